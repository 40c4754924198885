"""The contract for history: what is kept of a run, and for how long."""

import os
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from ontick import JobConfig, current_run
from tests.support import wait_until

NEVER = "0 0 29 2 *"


class Awkward(Exception):
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


def one_run(store, tick):
    with store.scheduler(time_zone="Europe/Oslo") as scheduler:
        scheduler.add(NEVER, tick, name="job", run_on_init=True)
        wait_until(scheduler.history)
    [run] = store.scheduler().history("job")
    return run


def test_a_run_is_read_back_in_its_jobs_zone(store):
    run = one_run(store, lambda: {"rows": [1, 2]})
    assert (run.job, run.outcome, run.attempt, run.result, run.error) == (
        "job",
        "succeeded",
        1,
        {"rows": [1, 2]},
        None,
    )
    assert run.scheduled_at.tzinfo == ZoneInfo("Europe/Oslo")
    assert run.scheduled_at - timedelta(milliseconds=1) <= run.started_at <= run.finished_at
    assert run.host.endswith(f":{os.getpid()}")


@pytest.mark.parametrize(
    ("result", "begins"),
    [({1, 2}, "{1, 2}"), ("x" * 10**6, "'xxx"), (Awkward(), "<Awkward"), ("\0\ud800", "\0\ud800")],
    ids=["set", "huge", "awkward", "nul"],
)
def test_any_result_can_be_recorded(store, result, begins):
    run = one_run(store, lambda: result)
    assert run.result.startswith(begins)
    assert len(run.result) <= 4000


@pytest.mark.parametrize(
    ("error", "ends"),
    [
        (ValueError("a\0b\ud800"), "ValueError: a\\0b\\ud800"),
        (Awkward(), "Awkward"),
        (OSError("x" * 10**6 + "why"), "why"),
    ],
    ids=["nul", "awkward", "huge"],
)
def test_any_error_can_be_recorded(store, error, ends, caplog):
    def tick():
        raise error

    caplog.set_level("CRITICAL")
    text = str(one_run(store, tick).error)
    assert text.endswith(ends)
    assert len(text) < 4100


def test_a_frequent_job_is_pruned_without_losing_a_rare_one_or_repeating_a_tick(store):
    times = []
    with store.scheduler(keep_runs=5, lease="2s") as scheduler:
        scheduler.add(NEVER, print, name="rare", run_on_init=True)
        scheduler.add("@every 20ms", lambda: times.append(current_run().scheduled_at), name="frequent")
        wait_until(lambda: len(times) > 20)
        scheduler.pause("frequent")
        # Beside the five, there may be its latest success and a tick that the pause found due.
        wait_until(lambda: 5 <= len(scheduler.history("frequent")) <= 7)
    assert len(scheduler.history("rare")) == 1
    assert all(earlier < later for earlier, later in pairwise(times))


def test_old_runs_are_pruned_by_their_own_jobs_retention(store):
    for name, keep_for in (("long", "32d"), ("usual", "30d")):
        with store.scheduler(keep_for=keep_for) as scheduler:
            scheduler.add(NEVER, print, name=name, wait_for_completion=False)
            for _ in range(3):
                scheduler.trigger(name)
            wait_until(lambda name=name, scheduler=scheduler: len(scheduler.history(name)) == 3)
    store.sql("UPDATE ontick_runs SET finished_at = finished_at - :age", age=31 * 86400 * 10**6)
    with store.scheduler(keep_for="1h") as scheduler:
        wait_until(lambda: [run.job for run in scheduler.history()] == ["usual", "long", "long", "long"])


def test_a_registered_job_that_is_over_goes_with_its_last_run(store):
    now = datetime.now(UTC)
    kept = ["declared", "just-past", "paused", "recent", "recurring", "waiting"]
    scheduler = store.scheduler()
    scheduler.task("noop")(lambda: None)
    scheduler.add(now, print, name="declared")
    scheduler.register(JobConfig(NEVER, name="recurring", task="noop", run_on_init=True))
    for name in ("just-past", "over", "paused", "recent", "waiting"):
        scheduler.register(JobConfig(now, name=name, task="noop"))
    with scheduler:
        wait_until(lambda: len(scheduler.history()) == 7)
        store.sql("UPDATE ontick_runs SET finished_at = 1")
        long_ago = f"replace(timing, '{now.year}-', '2000-')"
        store.sql(f"UPDATE ontick_jobs SET timing = {long_ago} WHERE name != 'just-past'")
        scheduler.trigger("recent")
        wait_until(lambda: scheduler.history()[0].finished_at > now)
    scheduler.pause("paused")
    scheduler.trigger("waiting")
    with store.scheduler() as other:
        wait_until(lambda: sorted(run.job for run in other.history()) == ["paused", "recent", "recurring"])
        assert [job.name for job in other.jobs] == kept
