"""Which ticks come due: late ones, steps of the clock, one-off dates, a job's dates and jitter."""

import gc
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ontick import CronError, CronJob, Scheduler, current_run
from ontick.model.due import MOST_OWED
from ontick.testing import VirtualClock
from tests.runtime.support import START, Ticks, at, nothing, seconds, slots, story


class TestLateTicks:
    @pytest.mark.parametrize(
        ("options", "ran", "missed"),
        [
            ({}, [30], [(10, 20)]),
            ({"missed": "run_all"}, [10, 20, 30], []),
            ({"missed": "skip"}, [], [(10, 30)]),
            ({"threshold": 250}, [], [(10, 30)]),
            ({"threshold": 250, "missed": "run_once"}, [30], [(10, 20)]),
            ({"threshold": 15_000}, [20, 30], [(10, 10)]),
        ],
    )
    def test_after_a_suspend(self, clock, scheduler, caplog, options, ran, missed):
        scheduler.add("@every 10s", ticks := Ticks(), name="sleeper", **options)
        clock.jump(seconds=35)
        assert ticks == ran
        runs = [run for run in scheduler.history() if run.outcome != "succeeded"]
        assert [(seconds(run.scheduled_at), seconds(run.last_scheduled_at)) for run in runs] == missed
        assert all(run.outcome == "missed" and run.started_at is None for run in runs)
        assert ("Job 'sleeper' missed" in caplog.text) == bool(missed)
        assert missed or "Job 'sleeper' runs its tick" in caplog.text
        clock.advance("5s")
        assert ticks == [*ran, 40]

    @pytest.mark.parametrize(("late", "ran"), [(250, [10]), (251, [])])
    def test_the_threshold_is_in_milliseconds(self, clock, late, ran):
        CronJob("@every 10s", ticks := Ticks(), start=True, threshold=250)
        clock.jump(seconds=10, milliseconds=late)
        assert ticks == ran

    def test_run_all_has_a_limit_however_long_the_stretch(self, clock, scheduler):
        scheduler.add("* * * * * *", ticks := Ticks(), missed="run_all")
        clock.jump(days=3650, milliseconds=500)
        end = 3650 * 86400
        assert ticks == list(range(end - MOST_OWED + 1, end + 1))
        assert seconds(scheduler.history(limit=2000)[-1].last_scheduled_at) == end - MOST_OWED

    def test_owed_ticks_take_turns_and_overlap_nothing(self, clock, scheduler):
        scheduler.add("@every 10s", lambda: clock.advance("3s"), missed="run_all")
        clock.jump(seconds=35)
        assert story(scheduler) == [(second, "succeeded") for second in (10, 20, 30, 40)]

    def test_waiting_for_a_worker_is_not_lateness(self, clock, scheduler):
        def slow():
            clock._time.wall += 2_000_000

        scheduler.add("@every 10s", slow, priority=1)
        job = scheduler.add("@every 10s", nothing, threshold=1)
        clock.advance("10s")
        assert (job.last_run.outcome, job.last_run.started_at) == ("succeeded", at(seconds=12))


class TestStepsBack:
    def test_nothing_repeats_even_after_a_restart(self, clock):
        job = CronJob("@every 1h", ticks := Ticks(), start=True)
        clock.advance(hours=2)
        clock.jump(hours=-2)
        clock.advance(hours=1)
        job.stop()
        job.start()
        clock.advance(hours=2)
        assert ticks == [3600, 7200, 10800]

    def test_one_of_over_three_hours_is_a_correction(self, clock, caplog):
        CronJob("@every 1h", ticks := Ticks(), start=True)
        clock.advance(hours=1)
        clock.jump(hours=-4)
        clock.advance(hours=2)
        assert ticks == [3600, -7200, -3600]
        assert "jobs follow the new time" in caplog.text


class TestOneOffDates:
    def test_it_fires_once_and_goes_inactive(self, clock):
        job = CronJob(at(seconds=1.234567), ticks := Ticks(), start=True)
        clock.advance(seconds=1.234566)
        assert (ticks, job.is_active) == ([], True)
        clock.advance(microseconds=1)
        job.start()
        clock.advance(days=1)
        assert (ticks, job.is_active) == ([1.234567], False)

    def test_it_may_be_past_by_the_threshold_and_no_more(self, clock, scheduler):
        CronJob(at(milliseconds=-250), ticks := Ticks(), start=True)
        clock.advance()
        assert ticks == [-0.25]
        for start in (
            CronJob(at(milliseconds=-251), nothing).start,
            lambda: scheduler.add(at(days=-1), nothing),
        ):
            with pytest.raises(CronError, match="in the past"):
                start()

    def test_a_suspend_does_not_cost_it_its_run(self, clock):
        CronJob(at(hours=1), ticks := Ticks(), start=True)
        clock.jump(days=2)
        assert ticks == [3600]


def test_start_at_and_end_at_are_both_included(clock):
    job = CronJob(
        "*/10 * * * * *", ticks := Ticks(), start=True, start_at=at(seconds=20), end_at=at(seconds=40)
    )
    clock.advance("5m")
    assert (ticks, job.is_active) == ([20, 30, 40], False)


def test_no_tick_past_end_at_is_made_up(clock):
    CronJob("@every 10s", ticks := Ticks(), start=True, end_at=at(seconds=25), missed="run_all")
    clock.jump(hours=1)
    assert ticks == [10, 20]


class TestJitter:
    @pytest.mark.parametrize(("jitter", "longest"), [("4s", 4), ("1h", 10)])
    def test_it_only_delays(self, clock, scheduler, jitter, longest):
        scheduler.add("@every 10s", nothing, jitter=jitter, end_at=at(seconds=3000))
        clock.advance(seconds=2999, microseconds=999_999)
        assert story(scheduler) == [(second, "succeeded") for second in range(10, 3000, 10)]
        delays = [(run.started_at - run.scheduled_at).total_seconds() for run in scheduler.history(limit=300)]
        assert 0 <= min(delays) < longest / 2 < max(delays) <= longest

    def test_it_does_not_push_a_late_tick_onto_the_next(self, clock, scheduler):
        for _ in range(20):
            scheduler.add("@every 10s", nothing, jitter="9s")
        clock.jump(seconds=19)
        clock.advance("10s")
        assert Counter(story(scheduler)) == {(10, "succeeded"): 20, (20, "succeeded"): 20}


@settings(max_examples=150)
@given(
    moves=st.lists(
        st.tuples(st.sampled_from(["advance", "jump", "back"]), st.integers(0, 25_000)), max_size=8
    ),
    options=st.fixed_dictionaries(
        {
            "missed": st.sampled_from(["skip", "run_once", "run_all"]),
            "threshold": st.sampled_from([0, 250, 5000]),
            "jitter": st.sampled_from([None, "3s"]),
            "wait_for_completion": st.booleans(),
            "retries": st.integers(0, 2),
        }
    ),
)
def test_whatever_the_clock_does_each_due_tick_is_accounted_for_once(moves, options):
    def tick():
        assert current_run().scheduled_at.second % 3

    runs, latest = [], START
    with VirtualClock(START) as clock, Scheduler() as scheduler:
        scheduler.add_listener(runs.append)
        scheduler.add("@every 1s", tick, error_handler=lambda error: None, **options)
        for move, length in moves:
            step = clock.advance if move == "advance" else clock.jump
            step(milliseconds=-length if move == "back" else length)
            latest = max(latest, clock.now())
    first = [run for run in runs if run.attempt == 1]
    assert slots(first, 1000) == list(range(int(START.timestamp()) + 1, int(latest.timestamp()) + 1))


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_burst_of_ticks_leaves_the_garbage_collector_as_it_was(clock, is_enabled):
    seen = []
    for _ in range(1500):
        CronJob("* * * * * *", lambda: seen.append(gc.isenabled()), start=True)
    (gc.enable if is_enabled else gc.disable)()
    try:
        clock.advance("1s")
    finally:
        gc.enable()
    assert seen == [is_enabled] * 1500
