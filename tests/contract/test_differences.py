"""Where memory and a store differ. Each test shows both sides, and docs/store.md has them as a table."""

from datetime import date

import pytest

from ontick import CronError, JobConfig, current_run
from ontick.errors import RecordedError
from tests.contract.support import (
    EVERY_10S,
    NEVER,
    Ticks,
    at,
    endings,
    fail,
    ignore,
    in_memory,
    logged,
    nothing,
)
from tests.support import wait_until


def test_stopping_a_declared_job_leaves_its_waiting_runs_in_a_store(place, scheduler, clock):
    job = scheduler.add(at(1), fail, retries=1, retry_delay="3s", error_handler=ignore)
    clock.advance("2s")
    job.stop()
    clock.advance("5s")
    assert (endings(scheduler)[1:], len(scheduler.in_progress())) == (
        ([], 1) if place.url else ([(2, "cancelled", True)], 0)
    )


def test_a_store_gives_recorded_errors_and_json_results(place, scheduler, clock):
    scheduler.add(at(1), fail, error_handler=ignore)
    scheduler.add(at(2), lambda: (1, 2), name="tuple")
    scheduler.add(at(3), lambda: date(2030, 1, 1), name="date")
    clock.advance("3s")
    day, pair, failed = scheduler.history()
    assert (type(failed.error), str(failed.error), pair.result, day.result) == (
        (RecordedError, "ValueError: boom", [1, 2], "datetime.date(2030, 1, 1)")
        if place.url
        else (ValueError, "boom", (1, 2), date(2030, 1, 1))
    )


def test_a_tick_that_a_shutdown_cuts_short_is_run_again_only_with_a_store(place, gate, caplog):
    scheduler, told = place.started(), []

    @scheduler.task(error_handler=told.append)
    def long():
        gate.set()
        wait_until(lambda: current_run().is_cancelled)

    scheduler.enqueue(long)
    assert gate.wait(20)
    scheduler.stop("0s")
    assert (endings(scheduler), len(scheduler.in_progress()), len(told), len(logged(caplog))) == (
        ([(1, "abandoned", False)], 1, 0, 0) if place.url else ([(1, "cancelled", True)], 0, 1, 1)
    )


def test_a_shutdown_gives_up_a_ticks_retry_only_in_memory(place, scheduler, clock, caplog):
    told = []
    scheduler.add(EVERY_10S, fail, retries=1, retry_delay="3s", error_handler=told.append)
    clock.advance("11s")
    scheduler.stop()
    scheduler.start()
    clock.advance("3s")
    assert endings(scheduler) == [(1, "failed", False), (2, "failed" if place.url else "cancelled", True)]
    assert [isinstance(error, InterruptedError) for error in told] == [not place.url]
    assert len(logged(caplog)) == 1


def test_ticks_that_pass_while_nothing_runs_are_owed_only_with_a_store(place, scheduler, clock):
    scheduler.add(EVERY_10S, ticks := Ticks(), name="beat")
    scheduler.stop()
    clock.advance("25s")
    scheduler.start()
    clock.advance("1s")
    assert ticks == ([20] if place.url else [])


def test_only_a_store_takes_work_that_this_process_cannot_run(place, clock):
    scheduler = place.started(queues=["web"])
    if place.url:
        run = scheduler.enqueue("send")
        assert scheduler.get_run(run.id).waits_for == "a process that has the task 'send'"
    else:
        with pytest.raises(CronError, match="no task named 'send'"):
            scheduler.enqueue("send")


@in_memory
def test_a_connection_needs_a_store(scheduler):
    scheduler.task(nothing)
    for command, argument in [
        (scheduler.enqueue, nothing),
        (scheduler.register, JobConfig(NEVER, task="nothing")),
        (scheduler.unregister, "report"),
    ]:
        with pytest.raises(CronError, match=r"connection=.* store"):
            command(argument, connection=object())
