"""Overlap, retries, time limits and wrappers."""

import asyncio
import contextvars
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from ontick import CronError, CronJob, Scheduler, ShellCommand, current_run
from tests.runtime.support import NEVER, at, fail, nothing, outcomes, seconds, story
from tests.support import wait_until


async def fail_async():
    raise ValueError("boom")


class TestOverlap:
    def test_a_scheduler_skips_ticks_while_a_run_is_in_progress(self, clock, scheduler):
        job = scheduler.add("@every 10s", lambda: clock.advance("25s"))
        clock.advance("10s")
        assert story(scheduler) == [(20, "overlapped"), (30, "overlapped"), (10, "succeeded")]
        assert job.last_date() == at(seconds=10)

    def test_a_bare_job_overlaps_itself_and_runs_until_every_tick_has_ended(self, clock):
        seen = []

        def tick(job):
            if job.last_date() == at(seconds=1):
                clock.advance("2s")
            seen.append((seconds(current_run().scheduled_at), job.is_callback_running))

        CronJob("@every 1s", tick, start=True)
        clock.advance("1s")
        assert seen == [(2, True), (3, True), (1, True)]

    def test_waiting_to_retry_counts(self, clock, scheduler):
        scheduler.add("@every 10s", fail, retries=1, retry_delay="15s", error_handler=repr)
        clock.advance("25s")
        assert story(scheduler) == [(10, "failed"), (20, "overlapped"), (10, "failed")]

    def test_firing_by_hand_counts(self, scheduler):
        scheduler.add(NEVER, lambda job: job.fire_on_tick()).fire_on_tick()
        assert outcomes(scheduler) == ["overlapped", "succeeded"]


class TestRetries:
    @pytest.mark.parametrize("tick", [fail, fail_async, lambda: fail_async(), "false"])
    def test_they_back_off_and_the_handler_hears_of_the_last(self, clock, scheduler, tick):
        errors = []
        scheduler.add(at(seconds=1), tick, retries=3, retry_delay="2s", error_handler=errors.append)
        clock.advance("1h")
        runs = scheduler.history()[::-1]
        assert [(run.attempt, seconds(run.started_at)) for run in runs] == [(1, 1), (2, 3), (3, 7), (4, 15)]
        assert repr(errors) == repr([runs[-1].error])
        assert [run.is_final for run in runs] == [False, False, False, True]

    def test_success_ends_them(self, clock, scheduler):
        scheduler.add(at(seconds=1), lambda: 1 / (current_run().attempt - 1), retries=5)
        clock.advance("1h")
        assert story(scheduler) == [(1, "failed"), (1, "succeeded")]

    def test_the_wait_stops_growing_at_an_hour(self, clock, scheduler):
        scheduler.add(at(seconds=1), fail, retries=20, error_handler=repr)
        clock.advance("1d")
        last, before = scheduler.history(limit=2)
        assert (last.attempt, (last.started_at - before.started_at).total_seconds()) == (21, 3600)

    def test_stopping_cancels_one_that_waits(self, clock, scheduler):
        job = scheduler.add(at(seconds=1), fail, retries=1, retry_delay="1m")
        clock.advance("2s")
        assert not job.is_callback_running
        job.stop()
        clock.advance("1h")
        assert outcomes(scheduler) == ["failed", "cancelled"]

    def test_they_hold_no_worker(self, live):
        scheduler = live(worker_count=1)
        scheduler.add(NEVER, fail, retries=1, retry_delay="1h", run_on_init=True)
        other = scheduler.add(NEVER, nothing, run_on_init=True)
        assert wait_until(lambda: other.last_run).outcome == "succeeded"


class TestTimeLimits:
    def test_a_thread_is_reported_at_the_limit_and_runs_until_it_returns(self, live, gate):
        errors, saw = [], []

        def tick():
            saw.append(wait_until(lambda: current_run().is_cancelled))
            gate.wait()

        scheduler = live()
        job = scheduler.add(NEVER, tick, time_limit="20ms", run_on_init=True, error_handler=errors.append)
        wait_until(lambda: errors and saw)
        assert isinstance(errors[0], TimeoutError)
        assert job.is_callback_running
        scheduler.trigger("tick")
        gate.set()
        wait_until(lambda: not job.is_callback_running)
        assert outcomes(scheduler) == ["timed_out", "overlapped"]

    def test_a_coroutine_is_cancelled_and_retried(self, live):
        async def tick():
            await asyncio.sleep(60)

        scheduler = live()
        job = scheduler.add(NEVER, tick, time_limit="20ms", retries=1, retry_delay="0s", run_on_init=True)
        wait_until(lambda: len(scheduler.history()) == 2 and not job.is_callback_running)
        assert outcomes(scheduler) == ["timed_out"] * 2

    def test_a_command_is_ended(self, live):
        job = live().add(NEVER, "sleep 60", time_limit="50ms", run_on_init=True)
        wait_until(lambda: job.last_run and not job.is_callback_running)
        assert job.last_run.outcome == "timed_out"

    def test_the_handler_knows_the_run_and_can_run_a_command_of_its_own(self, clock, scheduler):
        seen = []

        def alert(error):
            seen.append((current_run().job, ShellCommand("true")().exit_code))

        scheduler.add(
            at(seconds=1), lambda: clock.advance("1h"), time_limit="1m", error_handler=alert, name="slow"
        )
        clock.advance("1s")
        assert seen == [("slow", 0)]
        assert scheduler.history()[0].finished_at == at(seconds=61)

    def test_a_tick_that_ends_in_time_hears_nothing_of_it(self, clock, scheduler):
        job = scheduler.add(at(seconds=1), nothing, time_limit="1m")
        clock.advance("1h")
        assert (outcomes(scheduler), job.last_run.is_cancelled) == (["succeeded"], False)


class TestAround:
    @staticmethod
    def run(clock, around, tick, **options):
        with Scheduler(around=around) as scheduler:
            scheduler.add(at(seconds=1), tick, name="job", error_handler=repr, **options)
            clock.advance("1m")
        return scheduler.history()[0]

    @pytest.mark.parametrize("tick", [fail, fail_async])
    def test_each_attempt_is_wrapped_in_order_and_its_error_is_seen(self, clock, tick):
        seen = []

        @contextmanager
        def outer(run):
            seen.append((run.job, run.attempt))
            try:
                yield
            except ValueError as error:
                seen.append(str(error))
                raise

        @contextmanager
        def inner():
            seen.append("inner")
            yield

        self.run(clock, [outer, inner], tick, retries=1)
        assert seen == [("job", 1), "inner", "boom", ("job", 2), "inner", "boom"]

    def test_it_is_entered_in_the_ticks_own_thread_or_task(self, live):
        place = contextvars.ContextVar("place")

        @contextmanager
        def note():
            place.set(threading.current_thread())
            yield

        def sync():
            return place.get() is threading.current_thread()

        class Coroutine:
            async def __call__(self):
                return sync()

        scheduler = live(around=[note])
        for tick in (sync, Coroutine(), lambda: Coroutine()()):
            job = scheduler.add(NEVER, tick, run_on_init=True)
            assert wait_until(lambda job=job: job.last_run).result is True

    def test_a_coroutine_may_have_an_async_one(self, clock):
        seen = []

        @asynccontextmanager
        async def wrapper():
            seen.append("in")
            yield
            seen.append("out")

        async def tick():
            seen.append("tick")

        self.run(clock, [wrapper], tick)
        assert seen == ["in", "tick", "out"]

    @pytest.mark.parametrize("tick", [nothing, fail_async])
    def test_one_that_fails_fails_the_attempt(self, clock, tick):
        assert isinstance(self.run(clock, [lambda: 1 / 0], tick).error, ZeroDivisionError)

    def test_a_reusable_manager_is_taken_as_it_is(self, clock):
        lock = threading.Lock()
        assert self.run(clock, [lock], lock.locked).result is True

    @pytest.mark.parametrize("around", [nothing, [5], [contextmanager(lambda: (yield))()]])
    def test_what_cannot_work_is_refused(self, around):
        with pytest.raises(CronError, match="around"):
            Scheduler(around=around)


def test_no_tick_sees_the_context_variables_of_another(live):
    user = contextvars.ContextVar("user", default=None)

    def sync():
        return user.set("someone").old_value

    async def coroutine():
        return sync()

    scheduler = live(worker_count=1)
    for tick in (sync, coroutine):
        scheduler.add("@every 10ms", tick)
    wait_until(lambda: outcomes(scheduler, "coroutine").count("succeeded") > 3)
    assert {run.result for run in scheduler.history() if run.started_at} == {contextvars.Token.MISSING}
