"""Commands and isolated ticks in a process that gevent or eventlet patches after ontick is imported."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX programs and signals")

APP = """
import os, threading, time
from functools import partial
from ontick import CronJob, ShellCommand
from ontick.testing import running
from ontick.ticks.isolated import IsolatedError, run_isolated

def outcome(call):
    with running() as run:
        try:
            call()
        except Exception as error:
            return str(error)
    return run.output

def check():
    # Each command waits for the other, so neither may block the event loop.
    meet = "touch {}; until [ -e a -a -e b ]; do sleep 0.01; done; seq 30000 >&2"
    commands = [ShellCommand(meet.format(name), shell=True, timeout="20s") for name in "ab"]
    results = []
    threads = [threading.Thread(target=lambda c=c: results.append(outcome(c)[-6:])) for c in commands]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    results.append(outcome(ShellCommand("cat", input="x" * 300_000))[-3:])
    results.append(outcome(ShellCommand("echo why; exit 3", shell=True)))
    results.append(outcome(ShellCommand("sleep 600", timeout="50ms", input="x" * 300_000)))
    results.append(outcome(ShellCommand("./absent"))[:27])
    results.append(outcome(partial(run_isolated, partial(print, "isolated"))))
    results.append(outcome(partial(run_isolated, partial(os._exit, 4)))[:22])
    job = CronJob("* * * * * *", "true", start=True)
    while not (job.last_run and job.last_run.outcome):
        time.sleep(0.02)
    job.stop()
    with open("results.tmp", "w") as file:
        file.write(repr([*results, str(job.last_run.outcome)]))
    os.rename("results.tmp", "results")

def application(environ, start_response): ...
"""
EXPECTED = [
    *("30000\n", "30000\n", "xxx", "echo exited with code 3: why"),
    *("sleep timed out after 50ms and was killed by SIGTERM", "absent could not be started"),
    *("isolated\n", "the process of _exit e", "succeeded"),
]


def results_of(directory, *arguments, to_file):
    (directory / "app.py").write_text(APP)
    with (directory / "log").open("w") as log:
        if to_file:
            process = subprocess.Popen([sys.executable, *arguments], cwd=directory, stdout=log, stderr=log)
        else:
            through_cat = ["sh", "-c", 'mkfifo pipe; cat pipe & exec "$@" > pipe 2>&1', "sh", sys.executable]
            process = subprocess.Popen([*through_cat, *arguments], cwd=directory, stdout=log)
    with process:
        try:
            wait_until(lambda: (directory / "results").exists() or process.poll() is not None, timeout=40)
        finally:
            process.terminate()
            print((directory / "log").read_text()[-3000:])
    return (directory / "results").read_text()


@pytest.mark.parametrize("to_file", [True, False], ids=["file", "pipe"])
def test_gunicorn_with_preload_and_gevent(tmp_path, to_file):
    pytest.importorskip("gunicorn")
    pytest.importorskip("gevent")
    (tmp_path / "gunicorn.conf.py").write_text(
        "def post_worker_init(worker):\n    import app, gevent\n    gevent.spawn(app.check)"
    )
    options = ["--preload", "-k", "gevent", "--bind", "127.0.0.1:0", "--no-control-socket"]
    assert results_of(tmp_path, "-m", "gunicorn", *options, "app", to_file=to_file) == repr(EXPECTED)


@pytest.mark.parametrize(
    ("source", "to_file"),
    [("eventlet.monkey_patch(); import app", True), ("import app; eventlet.monkey_patch()", False)],
    ids=["patched first", "imported first"],
)
def test_eventlet(tmp_path, source, to_file):
    if not find_spec("eventlet"):
        pytest.skip("needs eventlet")
    assert results_of(tmp_path, "-c", f"import eventlet; {source}; app.check()", to_file=to_file) == repr(
        EXPECTED
    )
