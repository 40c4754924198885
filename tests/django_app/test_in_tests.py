"""A project's own tests, which are in probe/check_*.py, under both runners."""

import pytest

CHECKS = ["shop.tests", "probe.check_scheduler"]
PYTEST = ["-m", "pytest", "-q", "shop/tests.py", "probe/check_scheduler.py", "probe/check_pytest.py"]
REAL_STORE = "print(scheduler.count_jobs(), scheduler.history(), scheduler.in_progress())"


def test_djangos_runner_leaves_the_real_database_alone(any_project):
    any_project.manage("migrate")
    any_project.manage("test", "--shuffle=1", *CHECKS)
    assert any_project.script(REAL_STORE) == "0 [] []\n"


def test_pytest_django_leaves_the_real_database_alone(any_project):
    pytest.importorskip("pytest_django")
    any_project.manage("migrate")
    any_project.python(*PYTEST)
    assert any_project.script(REAL_STORE) == "0 [] []\n"


def test_tests_run_in_parallel_on_sqlite_files(project):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db", "TEST": {"NAME": "test.db"}}
    project.configure(DATABASES={"default": database})
    project.manage("test", "--parallel=2", *CHECKS)
    assert not list(project.directory.glob("real.db*"))


def test_tests_run_in_memory_with_no_migrations(project):
    pytest.importorskip("pytest_django")
    project.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
    project.python(*PYTEST, "--no-migrations")
