"""docs/django.md, followed from an empty directory."""

import os
import subprocess
import sysconfig

import pytest

from tests.test_docs_commands import blocks

django = pytest.importorskip("django")

TASK_TEST = """
    def test_a_task(self):
        from shop.tasks import add

        result = add.enqueue(1, 2)
        run_enqueued()
        self.assertEqual(add.get_result(result.id).return_value, 3)
"""


def test_the_guide_works(tmp_path):
    pytest.importorskip("starlette")
    env = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    site = tmp_path / "mysite"

    def shell(script, directory=site):
        return subprocess.check_output(["sh", "-ec", script], cwd=directory, env=env, text=True)

    create, run = blocks("docs/django.md", "sh")
    apps, jobs, accounts, tests, urls, options, backend, tasks = blocks("docs/django.md", "python")
    shell(create.partition("\n")[2], tmp_path)
    has_tasks = django.VERSION >= (6, 0)
    for name, text in {
        "mysite/settings.py": apps + options + backend * has_tasks,
        "mysite/urls.py": urls,
        "shop/jobs.py": jobs,
        "shop/accounts.py": accounts,
        "shop/tasks.py": tasks * has_tasks,
        "shop/tests.py": tests + TASK_TEST * has_tasks,
    }.items():
        with (site / name).open("a") as file:
            file.write(text)
    printed = shell(run)
    assert "| 0 users" in printed
    assert "succeeded" in printed
    assert f"Found {2 + has_tasks} test" in shell("python manage.py test")
