"""`close_stale_connections`, in a Django project of its own."""

import pytest

from tests.support import run_python


@pytest.mark.parametrize(("max_age", "opened"), [(0, 3), (None, 1)])
@pytest.mark.parametrize("tick", ["query", "async_query"])
def test_connections_last_as_long_as_the_settings_say(tmp_path, tick, max_age, opened):
    pytest.importorskip("django")
    result = run_python(
        f"""
        import time, django
        from asgiref.sync import sync_to_async
        from django.conf import settings
        from django.db import connection
        from django.db.backends.signals import connection_created
        from ontick import Scheduler
        from ontick.django import close_stale_connections

        database = {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "CONN_MAX_AGE": {max_age}}}
        settings.configure(DATABASES={{"default": database}})
        django.setup()
        opened = []
        connection_created.connect(lambda **_: opened.append(1), weak=False)

        def query():
            connection.cursor().execute("select 1")

        async def async_query():
            await sync_to_async(query)()

        with Scheduler(around=[close_stale_connections], worker_count=1) as scheduler:
            job = scheduler.add("@yearly", {tick}, name="job")
            for count in range(1, 4):
                scheduler.trigger("job")
                while len(scheduler.history()) < count or job.is_callback_running:
                    time.sleep(0.005)
        print(len(opened))
        """,
        cwd=tmp_path,
    )
    assert (result.stdout, result.stderr) == (f"{opened}\n", "")


def test_the_log_of_queries_starts_empty_for_each_run(project):
    project.configure(DEBUG=True)
    project.manage("migrate")
    printed = project.script("""
        import time
        from django.db import connection

        @scheduler.task
        def query():
            connection.cursor().execute("select 1")
            return len(connection.queries)

        scheduler.configure(worker_count=1)
        scheduler.enqueue_many(query, [{}] * 3)
        with scheduler:
            while len(scheduler.history()) < 3:
                time.sleep(0.01)
        print([run.result for run in scheduler.history()])
    """)
    assert printed == "[1, 1, 1]\n"
