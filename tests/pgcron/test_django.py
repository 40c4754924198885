"""A Django project run through its own commands, whose migrations are the generator's."""

import os
from pathlib import Path

import pytest

from tests.pgcron.support import AWKWARD, python, write

pytest.importorskip("django")

V1 = ("purge", "0 3 * * *", "SELECT 1")
V2 = ("purge", "0 4 * * *", AWKWARD)
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "test.db"}


def configure(database, **more):
    settings = {"INSTALLED_APPS": ["shop"], "BASE_DIR": str(Path.cwd()), "DATABASES": {"default": database}}
    Path("settings.py").write_text(
        "".join(f"{key} = {value!r}\n" for key, value in (settings | more).items())
    )


def manage(*args, **options):
    return python("-B", "-m", "django", *args, **options)


@pytest.fixture(autouse=True)
def shop(project, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "settings")
    monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    configure(SQLITE)
    script = (
        "from ontick.pgcron import generate\nfor drop in 0, 0, 1: generate('purge', django='shop', drop=drop)"
    )
    assert python("-B", "-c", script).stderr == ""
    write()
    write("purge", 2, *V2[1:])


@pytest.fixture
def postgres(server):
    host = str(server.cluster.directory)
    configure(
        {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres", "HOST": host}
    )
    yield server
    server.execute("DROP TABLE IF EXISTS django_migrations")


def test_up_and_down(postgres):
    assert sorted(path.stem for path in Path("shop/migrations").glob("0*")) == [
        "0001_create_cron_job_purge",
        "0002_update_cron_job_purge_to_version_2",
        "0003_drop_cron_job_purge",
    ]
    for target, expected in [("0002", [V2]), ("0003", []), ("0002", [V2]), ("0001", [V1]), ("zero", [])]:
        assert manage("migrate", "shop", target, cwd="shop").stderr == ""
        assert postgres.jobs() == expected


def test_sqlmigrate_prints_and_does_not_apply(postgres):
    write(command=AWKWARD)
    script = manage("sqlmigrate", "shop", "0001").stdout
    assert postgres.jobs() == []
    assert postgres.psql(script).stderr == ""
    assert postgres.jobs() == [("purge", "0 3 * * *", AWKWARD)]


def test_a_failed_migration_takes_its_job_with_it(postgres):
    path = Path("shop/migrations/0001_create_cron_job_purge.py")
    start, _, end = path.read_text().rpartition("]")
    path.write_text(f"{start}migrations.RunSQL('SELECT 1 / 0')]{end}")
    assert "division by zero" in manage("migrate").stderr
    assert postgres.jobs() == []


def test_a_test_database_and_reversing_without_revert_to_version():
    path = Path("shop/migrations/0003_drop_cron_job_purge.py")
    path.write_text(path.read_text().replace("revert_to_version=2,", ""))
    forwards = manage("migrate")
    assert (forwards.returncode, forwards.stderr.count("pg_cron is not installed")) == (0, 3)
    backwards = manage("migrate", "shop", "0002")
    assert backwards.returncode == 1
    assert "DropCronJob('purge'), which has no revert_to_version, in shop.0003" in backwards.stderr


def test_settings_and_routers_are_heeded():
    configure(SQLITE, ONTICK_PGCRON={"required": True})
    assert "CronError: create_cron_job('purge') did nothing" in manage("migrate").stderr
    Path("routers.py").write_text(
        "class NoJobs:\n def allow_migrate(s, db, app, **hints): return not hints.get('cron_job')"
    )
    configure(SQLITE, ONTICK_PGCRON={"required": True}, DATABASE_ROUTERS=["routers.NoJobs"])
    assert manage("migrate").returncode == 0
