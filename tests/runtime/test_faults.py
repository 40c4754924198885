"""Whatever goes wrong, the timer carries on and each due tick is accounted for exactly once."""

import asyncio
import math
import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from ontick import current_run
from ontick.clock import SYSTEM
from ontick.interpreter.threads import Bell
from ontick.runtime import reporter
from ontick.runtime.attempt import JobState
from ontick.runtime.engine import ENGINES
from tests.runtime.support import NEVER, assert_each_tick_once, fail, nothing, slots
from tests.support import wait_until


@pytest.fixture
def hasty_threads():
    """Has threads take turns so often that races show."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("kind", [ValueError, SystemExit, KeyboardInterrupt, GeneratorExit, "hang"])
@pytest.mark.parametrize("place", ["tick", "coroutine", "error_handler", "listener"])
def test_user_code_that_raises_or_hangs(live, gate, place, kind):
    def fault(*_):
        if kind != "hang":
            raise kind
        gate.wait()

    async def coroutine():
        await asyncio.to_thread(gate.wait) if kind == "hang" else fault()

    scheduler = live()
    if place == "listener":
        scheduler.add_listener(fault)
    tick = {"tick": fault, "coroutine": coroutine}.get(place, fail)
    scheduler.add(
        "@every 5ms", tick, name="faulty", error_handler=fault if place == "error_handler" else None
    )
    scheduler.add("@every 5ms", nothing)
    wait_until(lambda: sum(run.outcome == "succeeded" for run in scheduler.history("nothing")) >= 5)
    gate.set()
    scheduler.stop()
    for name in ("faulty", "nothing"):
        assert_each_tick_once(scheduler.history(name, 10_000), 5)


def test_a_stuck_listener_has_a_bounded_backlog(live, gate, monkeypatch, caplog):
    monkeypatch.setattr(reporter, "MOST_UNHEARD", 10)
    scheduler, heard = live(), []
    scheduler.add_listener(lambda run: gate.wait() and heard.append(run))
    job = scheduler.add(NEVER, nothing)
    for _ in range(100):
        job.fire_on_tick()
    gate.set()
    scheduler.stop()
    assert (len(scheduler.history()), len(heard) <= 11) == (100, True)
    assert "no listener will hear" in caplog.text


def test_an_edit_within_a_microsecond_of_a_tick_does_not_lose_it(clock, scheduler, monkeypatch):
    ticks = []
    job = scheduler.add("* * * * * *", lambda: ticks.append(1))
    just_before = math.nextafter(clock.now().timestamp() + 1, 0)
    with monkeypatch.context() as patch:
        patch.setattr("ontick.clock.current.time", lambda: just_before)
        job.set_time("* * * * * *")
    clock.advance("1500ms")
    assert ticks == [1]


@pytest.mark.usefixtures("hasty_threads")
class TestRaces:
    def test_set_time_from_many_threads_and_from_ticks_loses_and_repeats_nothing(self, live):
        scheduler, runs = live(), []
        scheduler.add_listener(runs.append)
        job = scheduler.add("@every 2ms", lambda job: job.set_time("@every 2ms"), wait_for_completion=False)

        def meddle():
            while len(runs) < 200:
                job.set_time("@every 2ms")
                job.start()

        with ThreadPoolExecutor() as threads:
            for future in [threads.submit(meddle) for _ in range(4)]:
                future.result()
        scheduler.stop()
        assert_each_tick_once(runs, 2)

    def test_replacing_a_job_again_and_again_loses_and_repeats_nothing(self, live):
        scheduler, runs = live(), []
        scheduler.add_listener(runs.append)
        while len(runs) < 100:
            scheduler.add("@every 1ms", nothing, replace=True)
        scheduler.stop()
        assert_each_tick_once(runs, 1)

    @pytest.mark.parametrize("wait", [True, False])
    def test_start_and_stop_from_many_threads_and_from_ticks(self, live, wait):
        scheduler, runs, began, alone = live(), [], [], threading.Lock()
        scheduler.add_listener(runs.append)

        def meddle():
            random.choice([job.start, job.start, job.stop, lambda: job.set_time("@every 1ms")])()

        def tick():
            began.append(current_run())
            is_alone = alone.acquire(blocking=False)
            meddle()
            if is_alone:
                alone.release()
            assert is_alone or not wait
            if current_run().attempt == 1:
                fail()

        def keep_meddling():
            while len(began) < 150:
                meddle()
                threading.Event().wait(0.001)

        job = scheduler.add(
            "@every 1ms", tick, start=False, wait_for_completion=wait, retries=1, retry_delay="0s"
        )
        with ThreadPoolExecutor() as threads:
            for future in [threads.submit(keep_meddling) for _ in range(4)]:
                future.result()
        scheduler.stop()
        numbers = slots([run for run in runs if run.attempt == 1], 1)
        assert len(numbers) == len(set(numbers))
        assert Counter(began) == Counter(run for run in runs if run.started_at)
        assert not any(isinstance(run.error, AssertionError) for run in runs)
        assert not job.is_callback_running

    def test_a_tick_that_ends_in_the_middle_of_stop(self, bare, gate, monkeypatch):
        completions, when_over = [], JobState.when_over

        def then_let_the_tick_end(state, *rest):
            when_over(state, *rest)
            gate.set()

        job = bare(NEVER, gate.wait, lambda: completions.append(1), wait_for_completion=True)
        threading.Thread(target=job.fire_on_tick).start()
        wait_until(lambda: job.is_callback_running)
        monkeypatch.setattr(JobState, "when_over", then_let_the_tick_end)
        job.stop()
        wait_until(lambda: all(engine.reporter.pools[0].is_idle() for engine in list(ENGINES)))
        assert completions == [1]

    def test_a_wait_that_is_over_as_it_begins_still_ends(self):
        bell, rang = Bell(), []

        def wait_briefly():
            for turn in range(10_000):
                bell.ring()
                bell.ring()
                rang.append((bell.wait(1), bell.wait(turn % 4 * 1e-7)))

        threading.Thread(target=wait_briefly, daemon=True).start()
        wait_until(lambda: len(rang) == 10_000)
        assert set(rang) == {(True, False)}

    def test_a_time_limit_that_passes_as_the_tick_ends(self, live):
        scheduler, runs, turn = live(), [], count()
        scheduler.add_listener(runs.append)
        scheduler.add(
            "@every 1ms",
            lambda: threading.Event().wait(next(turn) % 20 / 10_000),
            time_limit="1ms",
            wait_for_completion=False,
        )
        wait_until(lambda: len(runs) > 300)
        scheduler.stop()
        assert_each_tick_once(runs, 1)

    def test_a_scheduler_started_and_stopped_from_many_threads(self, live):
        scheduler, runs = live(), []
        scheduler.add_listener(runs.append)
        job = scheduler.add("@every 1ms", nothing)

        def cycle():
            while len(runs) < 50:
                scheduler.start()
                threading.Event().wait(0.003)
                scheduler.stop()

        with ThreadPoolExecutor() as threads:
            for future in [threads.submit(cycle) for _ in range(3)]:
                future.result()
        numbers = slots(runs, 1)
        assert (len(set(numbers)), job.is_active) == (len(numbers), False)


def test_a_step_of_the_clock_is_noticed_by_the_sleeping_timer(bare, monkeypatch):
    job = bare("@every 1h", nothing)
    real = SYSTEM.time
    monkeypatch.setattr(SYSTEM, "time", lambda: real() + 3600)
    assert wait_until(lambda: job.last_run).outcome == "succeeded"
