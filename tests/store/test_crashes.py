"""A crash is charged to the guilty run, and a process that only stalls repeats nothing."""

import ctypes
import os
import sqlite3
import time
from contextlib import closing

import pytest

from ontick import current_run
from tests.contract.support import endings, logged
from tests.support import start_python, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")

# The supervisor forks each worker, which saves the time that its imports take.
SUPERVISOR = """
    import logging, os, sys, time
    import ontick.store.backend
    from ontick import Scheduler, current_run

    def say(*words):
        os.write(1, f"{' '.join(map(str, words))}\\n".encode())

    def send(number):
        time.sleep(0.1 if current_run().attempt < 3 and number else 0.02)
        if number == 0:
            os.kill(os.getpid(), 9)
        say("sent", number)

    while os.fork():
        if os.wait()[1] == 0:
            sys.exit()
    logging.basicConfig(level="ERROR")
    scheduler = Scheduler(store=sys.argv[1], lease="1s")
    told = []
    scheduler.task(send, on_crash=sys.argv[2], error_handler=lambda error: told.append(current_run().payload))
    with scheduler:
        while scheduler.in_progress() or not told:
            time.sleep(0.05)
    say("told", told)
"""


def supervise(store, on_crash):
    with start_python(SUPERVISOR, store.url, on_crash, start_new_session=True) as process:
        try:
            stdout, stderr = process.communicate(timeout=90)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)
    return stdout.splitlines(), [line for line in stderr.splitlines() if "gave up" in line]


def test_a_run_that_kills_its_process_takes_no_other_with_it(store):
    admin = store.scheduler()
    guilty, *innocent = admin.enqueue_many("send", [{"number": number} for number in range(41)])
    said, errors = supervise(store, "rerun")
    assert set(said) == {"told [{'number': 0}]", *(f"sent {number}" for number in range(1, 41))}
    assert [run.outcome for run in admin.attempts(guilty)] == ["abandoned"] * 4
    assert {admin.get_run(id).outcome for id in innocent} == {"succeeded"}
    assert (admin.get_run(guilty).is_final, len(errors), admin.in_progress()) == (True, 1, [])


def test_a_crash_of_a_run_that_may_not_be_repeated_is_told_once(store):
    admin = store.scheduler()
    admin.enqueue("send", {"number": 0})
    said, errors = supervise(store, "skip")
    assert (said, len(errors), endings(admin)) == (["told [{'number': 0}]"], 1, [(1, "abandoned", True)])


def test_a_tick_that_holds_the_gil_past_the_lease_runs_once(store):
    scheduler, done = store.scheduler(lease="1s"), []
    scheduler.task("crunch")(
        lambda: (ctypes.PyDLL(None).usleep(1_600_000), time.sleep(0.2), done.append("crunch"))
    )
    scheduler.task("innocent")(lambda: (wait_until(lambda: done), done.append(current_run().is_cancelled)))
    scheduler.enqueue("innocent")
    scheduler.enqueue("crunch", at="0.1s")
    scheduler.start()
    wait_until(lambda: not scheduler.in_progress())
    assert (done, endings(scheduler)) == (["crunch", False], [(1, "succeeded", True)] * 2)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_tick_that_holds_the_stores_file_past_the_lease_commits_once(store, caplog):
    store.sql("CREATE TABLE charges (attempt)")

    def bill():
        with closing(sqlite3.connect(store.url.removeprefix("sqlite:///"))) as connection, connection:
            connection.execute("INSERT INTO charges VALUES (?)", [current_run().attempt])
            time.sleep(2)

    for scheduler in [store.scheduler(lease="1s") for _ in range(2)]:
        scheduler.task(bill)
        scheduler.start()
    scheduler.enqueue(bill)
    wait_until(lambda: not scheduler.in_progress())
    assert (store.sql("SELECT * FROM charges"), endings(scheduler)) == ([(1,)], [(1, "succeeded", True)])
    assert logged(caplog) == []


CRASH_AT_ONCE = """
    import os, sys, time
    from ontick import Scheduler

    for _ in range(4):
        if not os.fork():
            scheduler = Scheduler(store=sys.argv[1], lease="1s", worker_count=2)
            scheduler.task("thumbnail")(lambda: os._exit(9))
            scheduler.run()
        os.wait()
        time.sleep(1.1)  # Its lease ends.
"""


def test_processes_that_die_at_once_leave_history_and_a_problem(store):
    web = store.scheduler()
    web.enqueue_many("thumbnail", [None] * 50)
    with start_python(CRASH_AT_ONCE, store.url) as process:
        process.communicate(timeout=90)
    assert {run.outcome for run in web.history()} == {"abandoned"}
    assert "crashing" in [problem.kind for problem in web.problems()]
    assert (web.processes(), web.count_in_progress()[0]) == ([], 0)
