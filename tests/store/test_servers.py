"""A store under the servers that fork or patch a process, and under trio."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ontick import CronError, Scheduler
from tests.support import fetch, run_python, serving, wait_until

APP = """
import sys, time
from ontick import Scheduler, current_run

scheduler = Scheduler(store={url!r})

@scheduler.task
def double(number):
    time.sleep(0.01)
    return 2 * number

@scheduler.task
async def triple(number):
    return 3 * number

@scheduler.task(time_limit="100ms")
def linger():
    while not current_run().is_cancelled:
        time.sleep(0.01)

scheduler.add("@yearly", "echo hello", name="command")
scheduler.trigger("command")  # which opens a connection before the fork

def application(environ, start_response):
    number = int(environ["QUERY_STRING"])
    run = scheduler.enqueue(triple if number % 2 else double, dict(number=number))
    start_response("200 OK", [])
    return [str(scheduler.get_run(run.id).payload["number"]).encode()]

if "uwsgi" in sys.modules:
    import uwsgi
    uwsgi.post_fork_hook, uwsgi.atexit = scheduler.start, scheduler.stop
"""
HOOKS = """
def post_worker_init(worker):
    from app import scheduler
    scheduler.start()

def worker_exit(server, worker):
    from app import scheduler
    scheduler.stop()
"""
UWSGI = "--master --processes 2 --threads 2 --die-on-term --need-app --http-socket ./socket --module app"
GUNICORN = "--preload --workers 2 --no-control-socket --bind unix:socket -c hooks.py app:application -k"
SERVERS = {
    "uwsgi": ("pyuwsgi", ["-c", "import pyuwsgi; pyuwsgi.run()", *UWSGI.split()]),
    "gunicorn-gevent": ("gevent", ["-m", "gunicorn", *GUNICORN.split(), "gevent"]),
}


@pytest.mark.parametrize("name", SERVERS)
def test_workers_that_were_forked_after_a_store_call_share_its_runs(store, tmp_path, monkeypatch, name):
    module, arguments = SERVERS[name]
    pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)  # as a socket's path must be short
    (tmp_path / "app.py").write_text(APP.format(url=store.url))
    (tmp_path / "hooks.py").write_text(HOOKS)
    log, watcher = tmp_path / "log", store.scheduler()
    with log.open("w") as file, serving([sys.executable, *arguments], "socket", stderr=file) as server:
        wait_until(lambda: len(watcher.processes()) == 2, timeout=60)
        with ThreadPoolExecutor(4) as clients:
            answers = list(clients.map(lambda number: fetch("socket", f"/?{number}"), range(20)))
        assert answers == [(200, str(number)) for number in range(20)]
        late = watcher.enqueue("linger")  # its stack is read, which under uWSGI could crash the worker
        wait_until(lambda: not watcher.in_progress())
        server.send_signal(signal.SIGTERM)
        assert server.wait(40) == 0
    assert [run.output for run in watcher.history("command")] == ["hello\n"]
    assert sorted(run.result for run in watcher.history("double")) == list(range(0, 40, 4))
    assert sorted(run.result for run in watcher.history("triple")) == list(range(3, 60, 6))
    assert [run.outcome for run in watcher.attempts(late.id)] == ["timed_out"]
    assert watcher.processes() == []
    assert log.read_text().count("Traceback") <= 1  # that of the timeout


def test_under_gevent_coroutines_outlast_a_tick_that_has_a_loop_of_its_own():
    pytest.importorskip("gevent")
    result = run_python("""
        from gevent import monkey; monkey.patch_all()
        import asyncio, time
        from ontick import Scheduler
        scheduler = Scheduler()
        @scheduler.task
        async def coroutine(): ...
        async def enqueue():
            scheduler.enqueue(coroutine)
            await asyncio.sleep(0.3)
        with scheduler:
            asyncio.run(enqueue())
            while not scheduler.history():
                time.sleep(0.01)
        print(scheduler.history()[0].outcome)
    """)
    assert (result.stdout, result.stderr) == ("succeeded\n", "")


def test_no_greenlet_finds_a_shutdown_half_done_if_gevent_patches_late(tmp_path):
    pytest.importorskip("gevent")
    source = """
        from ontick import Scheduler
        import gevent.monkey; gevent.monkey.patch_all()
        with Scheduler(store="sqlite:///jobs.db") as scheduler:
            neighbour = gevent.spawn(scheduler.history)
        print(neighbour.get())
    """
    result = run_python(source, cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("[]\n", "")


def test_trio_is_refused_at_the_start_but_may_use_a_thread():
    trio = pytest.importorskip("trio")
    scheduler = Scheduler()

    async def main():
        with pytest.raises(CronError, match="under trio"):
            async with scheduler:
                pass
        assert not scheduler.status().running
        await trio.to_thread.run_sync(scheduler.start)
        assert scheduler.status().running
        await trio.to_thread.run_sync(scheduler.stop)

    trio.run(main)
    assert not scheduler.status().running
