"""The clock that users test with, and freezegun."""

import asyncio
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from ontick import CronError, CronJob, Scheduler, send_at, timeout
from ontick.testing import VirtualClock
from tests.runtime.support import NEVER, START, Ticks, at, fail, nothing, story
from tests.support import run_python, wait_until


def test_ticks_run_in_order_in_this_thread_up_to_and_including_the_end(clock):
    seen = []
    for every in (3, 2):
        CronJob(f"@every {every}s", lambda: seen.append((clock.now(), threading.get_ident())), start=True)
    clock.advance(seconds=4)
    assert seen == [(at(seconds=second), threading.get_ident()) for second in (2, 3, 4)]


def test_small_steps_add_up_exactly(clock, scheduler):
    scheduler.add("@every 300ms", fail, retries=1, retry_delay="100ms", error_handler=repr)
    for step in range(1, 1000):
        clock.advance(seconds=0.1)
        assert clock.now() == at(milliseconds=100 * step)
        assert len(scheduler.history(limit=1000)) == step // 3 + (step - 1) // 3


def test_predictions_follow_it(clock):
    clock.advance(timedelta(minutes=30), seconds=1)
    assert (
        send_at("@hourly", "UTC") == CronJob("@hourly", nothing, time_zone="UTC").next_date() == at(hours=1)
    )
    assert timeout("@hourly", "UTC") == 1_799_000


def test_an_error_is_raised_at_its_tick_with_its_traceback(clock):
    CronJob(at(seconds=2), fail, start=True)
    CronJob("@every 1s", ticks := Ticks(), start=True, priority=200)
    with pytest.raises(ValueError, match="boom") as caught:
        clock.advance("1h")
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"
    assert clock.now() == at(seconds=2)
    clock.advance("1s")
    assert ticks == [1, 2, 3]


def test_jobs_stop_when_it_ends_and_start_afresh_on_the_next():
    scheduler = Scheduler()
    jobs = [CronJob("@every 1s", bare := Ticks()), scheduler.add("@every 1s", added := Ticks())]
    for _ in range(2):
        with VirtualClock(START) as clock:
            jobs[0].start()
            scheduler.start()
            clock.advance("2s")
        assert not any(job.is_active for job in jobs)
    assert bare == added == [1, 2, 1, 2]


def test_clocks_nest(clock):
    CronJob("@every 1s", outer := Ticks(), start=True)
    with VirtualClock("2030-01-01T01:00Z") as other:
        CronJob("@every 1s", inner := Ticks(), start=True)
        other.advance("1s")
        with pytest.raises(CronError, match="only inside"):
            clock.advance("1s")
    clock.advance("1s")
    assert (outer, inner) == ([1], [3601])


def test_a_job_started_outside_keeps_to_the_real_clock(bare):
    bare("@every 10ms", ticks := Ticks())
    with VirtualClock("2000-01-01"):
        wait_until(lambda: len(ticks) > 3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda clock: clock.advance(5),
        lambda clock: clock.advance(seconds=-1),
        lambda clock: VirtualClock("soon"),
        lambda clock: VirtualClock(0),
    ],
)
def test_mistakes_are_refused(clock, mistake):
    with pytest.raises(CronError):
        mistake(clock)


class TestCoroutines:
    def test_advance_waits_for_them_outside_a_loop(self, clock, scheduler):
        scheduler.add("@every 1s", lambda: asyncio.sleep(0.001))
        clock.advance("2s")
        assert story(scheduler) == [(1, "succeeded"), (2, "succeeded")]

    def test_aadvance_runs_them_on_the_tests_loop(self, clock):
        loops = []

        async def tick():
            await asyncio.sleep(0)
            loops.append(asyncio.get_running_loop())
            assert len(loops) < 4, "enough"

        async def main():
            async with Scheduler() as scheduler:
                scheduler.add("@every 1s", tick)
                await clock.aadvance("2s")
                with pytest.raises(CronError, match="aadvance"):
                    clock.advance("1s")
                with pytest.raises(AssertionError, match="enough"):
                    await clock.aadvance("1h")
            assert loops == [asyncio.get_running_loop()] * 4

        asyncio.run(main())

    def test_one_may_take_virtual_time(self, clock):
        async def main():
            async with Scheduler() as scheduler:
                scheduler.add("@every 10s", lambda: clock.aadvance("15s"))
                await clock.aadvance("10s")
            return story(scheduler)

        assert asyncio.run(main()) == [(20, "overlapped"), (10, "succeeded")]

    def test_one_that_is_left_unfinished_blocks_neither_astop_nor_the_exit(self, monkeypatch):
        async def main():
            with VirtualClock(START) as clock:
                job = CronJob("@every 1s", lambda: asyncio.sleep(0), start=True, wait_for_completion=True)
                clock.jump(seconds=1)
                await job.astop()
                assert job.last_run.outcome == "succeeded"
                job.start()
                clock.jump(seconds=1)
                monkeypatch.setattr(time, "sleep", pytest.fail)
            return job

        job = asyncio.run(main())
        assert (job.last_run.outcome, job.is_callback_running) == ("cancelled", False)


class TestFreezegun:
    def test_predictions_follow_it_and_the_timer_does_not(self, bare):
        with freeze_time("2001-01-01"):
            assert CronJob(NEVER, nothing, time_zone="UTC").next_date() == datetime(2004, 2, 29, tzinfo=UTC)
            job = bare("@every 10ms", ticks := Ticks())
            wait_until(lambda: len(ticks) > 2)
        assert job.last_date().year > 2001

    def test_the_timer_runs_when_ontick_is_first_imported_under_it(self):
        result = run_python("""
            from freezegun import freeze_time
            with freeze_time("2001-01-01"):
                import threading, ontick
                ticked = threading.Event()
                ontick.CronJob("@every 10ms", ticked.set, start=True, unref_timeout=True)
                print(ticked.wait(20))
        """)
        assert result.stdout == "True\n"


@pytest.mark.parametrize("units", [{"months": 1}, {"days": "1"}])
def test_a_bad_unit_is_named(clock, units):
    with pytest.raises(CronError, match=next(iter(units))):
        clock.advance(**units)
