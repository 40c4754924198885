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


def test_listeners_handlers_and_alerts_leave_no_connection_open(any_project):
    any_project.manage("migrate")
    printed = any_project.script("""
        import time
        from asgiref.sync import sync_to_async
        from django.db import connections

        used = []

        def query(_):
            connections["default"].cursor().execute("select 1")
            used.append(connections["default"])

        async def async_query(_):
            await sync_to_async(query)(None)

        scheduler.configure(alerts=[query])
        for callback in (query, async_query):
            scheduler.add_listener(callback)
            scheduler.task(callback.__name__, error_handler=callback)(lambda: 1 / 0)
            scheduler.enqueue(callback.__name__)
        with scheduler:
            while len(used) < 8:
                time.sleep(0.01)
        print([each.connection for each in used if each.connection])
    """)
    assert printed == "[]\n"


def test_backlogs_share_a_few_dozen_threads_and_hold_up_no_other_task(project):
    project.manage("migrate")
    printed = project.script("""
        import threading, time
        from collections import Counter

        gate, running, most = threading.Event(), [], Counter()

        def make_task(name):
            def hang():
                running.append(name)
                most[name] = max(most[name], running.count(name))
                most["all"] = max(most["all"], len(running))
                gate.wait()
                running.remove(name)

            # Tasks with the same code would share one limit.
            scope = {"hang": hang}
            exec(f"def {name}(): hang()", scope)
            return scheduler.task(scope[name])

        with scheduler:
            for name, share in zip("abcde", (20, 10, 5, 2, 1)):
                scheduler.enqueue_many(make_task(name), [{}] * 25)
                while most[name] < share:
                    time.sleep(0.01)
            print(scheduler.wait_for(scheduler.enqueue("place").id, "30s").outcome, len(running))
            gate.set()
            while scheduler.in_progress():
                time.sleep(0.01)
        print(most["all"] <= 40)
    """)
    assert printed == "succeeded 38\nTrue\n"
