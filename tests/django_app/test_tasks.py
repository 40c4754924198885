"""The backend for `django.tasks`. Most of its tests are in probe/check_tasks.py."""

import pytest

django = pytest.importorskip("django")

if django.VERSION >= (6, 0):  # not a skip, which would fail CI's run on the oldest Python

    def test_the_backend_keeps_djangos_contract(any_project):
        any_project.manage("test", "probe.check_tasks")

    def test_one_worker_runs_tasks_from_any_module_and_jobs(any_project):
        any_project.manage("migrate")
        ids = any_project.script("""
            from probe import elsewhere, tasks
            scheduler.trigger("greet")
            mail = tasks.echo.using(queue_name="mail")
            print([elsewhere.double.enqueue(21).id, tasks.count_orders.enqueue().id, mail.enqueue().id])
        """)
        assert "Hello, ada" in any_project.manage("ontick", "run", "--for", "2s", "--queue", "default")
        printed = any_project.script(f"""
            from django.tasks import default_task_backend
            double, count, mail = map(default_task_backend.get_result, {ids.strip()})
            print(double.return_value, count.return_value, mail.status)
        """)
        assert printed == "42 0 READY\n"

    def test_the_backend_asks_for_its_app(project):
        project.configure(INSTALLED_APPS=[], ROOT_URLCONF=None, MIDDLEWARE=[])
        check = "import django.tasks; django.core.management.call_command('check')"
        assert "ontick.E001" in project.script(check, code=1)
