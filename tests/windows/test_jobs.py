"""Jobs and tasks in real time: each kind of tick, time limits and isolation."""

import asyncio
import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ontick import CronTime, Scheduler, current_run
from ontick.testing import VirtualClock
from tests.support import wait_until
from tests.windows import functions
from tests.windows.support import PATIENCE, python_command, wait_for_end, wait_for_pid

WITHOUT_STREAMS = """
import time
from pathlib import Path
from ontick import Scheduler

def greet():
    print("hello")

if __name__ == "__main__":
    with Scheduler() as scheduler:
        scheduler.add("@yearly", "cmd /c echo hello", run_on_init=True)
        scheduler.add("@yearly", greet, run_on_init=True, isolate=True)
        while len(scheduler.history()) < 2:
            time.sleep(0.05)
    Path("outcomes").write_text(" ".join(run.outcome for run in scheduler.history()))
"""


@pytest.fixture
def scheduler():
    with Scheduler(grace="0s") as scheduler:
        yield scheduler


def ending(scheduler, name):
    """The first run of that name to end."""
    return wait_until(lambda: scheduler.history(name), PATIENCE)[-1]


def isolate(scheduler, function, payload=None, **options):
    scheduler.task("work", isolate=True, **options)(function)
    return scheduler.enqueue("work", payload)


def test_no_tick_starts_early_or_twice(scheduler):
    ticks = []
    scheduler.add("@every 100ms", lambda: ticks.append((current_run().scheduled_at, datetime.now(UTC))))
    wait_until(lambda: len(ticks) >= 10, PATIENCE)
    assert all(scheduled <= started for scheduled, started in ticks[:10])
    assert len({scheduled for scheduled, _ in ticks[:10]}) == 10


def test_the_default_zone_is_the_one_in_the_registry(monkeypatch):
    monkeypatch.delenv("TZ", raising=False)
    run = CronTime("* * * * *").send_at()
    assert run.tzinfo.key
    assert run.utcoffset() == timedelta(seconds=time.localtime(run.timestamp()).tm_gmtoff)


@pytest.mark.parametrize("year", [1960, 9000])
def test_dates_beyond_the_c_library(year):
    far = datetime(year, 1, 1, tzinfo=UTC)
    assert CronTime("@yearly", "UTC").get_next_date_from(far).year == year + 1
    with VirtualClock(far), Scheduler(time_zone="UTC") as scheduler:
        job = scheduler.add("@yearly", print)
        assert job.next_date().year == year + 1
        assert scheduler.trigger(job.name).scheduled_at == far


async def sleep_on_a_loop():
    await asyncio.sleep(600)


def sleep_until_cancelled():
    wait_until(lambda: current_run().is_cancelled, PATIENCE)


@pytest.mark.parametrize(
    "tick",
    [sleep_on_a_loop, sleep_until_cancelled, python_command("import time; time.sleep(600)")],
    ids=["coroutine", "function", "command"],
)
def test_a_time_limit_ends_a_tick(scheduler, tick):
    scheduler.add("@yearly", tick, name="slow", time_limit="500ms", run_on_init=True)
    assert ending(scheduler, "slow").outcome == "timed_out"
    wait_until(lambda: not scheduler.in_progress(), PATIENCE)


def test_an_isolated_function_gives_its_result_and_its_output(scheduler):
    isolate(scheduler, functions.talk, {"word": "é漢"})
    run = ending(scheduler, "work")
    job, pid = run.result
    assert (job, run.output) == ("work", "é漢\nWARNING shop: logged\n")
    assert pid != os.getpid()


@pytest.mark.parametrize(
    ("function", "words"), [(functions.fail, "order"), (functions.crash, "crashed with code 0xC0000005")]
)
def test_an_isolated_function_fails_alone(scheduler, function, words):
    isolate(scheduler, function)
    run = ending(scheduler, "work")
    assert run.outcome == "failed"
    assert words in str(run.error)


def test_a_time_limit_ends_an_isolated_function(scheduler, tmp_path):
    isolate(scheduler, functions.hang_with_a_child, {"folder": str(tmp_path)}, time_limit="2s")
    assert ending(scheduler, "work").outcome == "timed_out"
    wait_until(lambda: not scheduler.in_progress(), PATIENCE)


def test_a_cancel_kills_an_isolated_function_and_what_it_started(scheduler, tmp_path):
    run = isolate(scheduler, functions.hang_with_a_child, {"folder": str(tmp_path)})
    own, child = wait_for_pid(tmp_path / "own"), wait_for_pid(tmp_path / "child")
    scheduler.cancel(run.id)
    assert ending(scheduler, "work").outcome == "cancelled"
    wait_for_end(own)
    wait_for_end(child)


def test_every_kind_of_tick_runs_under_pythonw_which_has_no_streams(tmp_path):
    (tmp_path / "app.pyw").write_text(WITHOUT_STREAMS)
    with subprocess.Popen([Path(sys.executable).with_name("pythonw.exe"), "app.pyw"], cwd=tmp_path) as app:
        assert app.wait(PATIENCE) == 0
    assert (tmp_path / "outcomes").read_text() == "succeeded succeeded"
