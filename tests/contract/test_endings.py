"""A tick ends once, and never quietly."""

import asyncio
import functools
import logging
import time
from datetime import timedelta

import pytest

from ontick import CronError, JobConfig, UnknownJobError, current_run
from tests.contract.support import EVERY_10S, NEVER, Ticks, at, endings, fail, ignore, logged, nothing, story
from tests.support import wait_until


def test_the_last_failure_is_final_and_is_told_once(scheduler, clock, caplog):
    told = []
    scheduler.add(at(1), fail, retries=2, error_handler=lambda error: told.append((error, current_run())))
    clock.advance("10s")
    assert endings(scheduler) == [(1, "failed", False), (2, "failed", False), (3, "failed", True)]
    assert [run.started_at for run in scheduler.history()] == [at(4), at(2), at(1)]
    [(error, run)] = told
    assert (type(error), run.attempt, run.is_final) == (ValueError, 3, True)
    assert {each.id for each in scheduler.history()} == {run.id}
    assert len(logged(caplog)) == 1


def test_a_job_is_failing_with_its_latest_error_until_it_succeeds(scheduler, onlooker, clock):
    errors, seen = [ValueError("first"), ValueError("second")], []

    @scheduler.job(EVERY_10S, error_handler=ignore)
    def report():
        if errors:
            raise errors.pop(0)

    for _ in range(3):
        clock.advance("10s")
        seen.append([(each.kind, each.since, "second" in each.message) for each in onlooker.problems()])
    assert seen == [[("failing", at(10), False)], [("failing", at(10), True)], []]


def test_a_function_that_returns_past_its_limit_is_not_run_again(scheduler, clock, caplog):
    done, told = [], []

    @scheduler.job(at(1), time_limit="1s", retries=2, error_handler=told.append)
    def slow():
        clock.advance("1.3s")
        done.append(True)

    clock.advance("10s")
    assert (len(done), list(map(type, told)), len(logged(caplog))) == (1, [TimeoutError], 1)
    assert endings(scheduler) == [(1, "timed_out", True)]


def test_a_function_that_gives_up_at_its_limit_is_retried(scheduler, clock):
    @scheduler.job(at(1), time_limit="1s", retries=1, error_handler=ignore)
    def polite():
        while not current_run().is_cancelled:
            clock.advance("0.5s")

    clock.advance("10s")
    assert endings(scheduler) == [(1, "timed_out", False), (2, "timed_out", True)]


def test_a_stuck_thread_is_given_up_whatever_retries_it_has(scheduler, onlooker, clock, caplog):
    told, seen = [], []

    @scheduler.job(at(1), time_limit="1s", retries=5, error_handler=told.append)
    def hang():
        clock.advance("6s")
        seen.extend([len(told), len(logged(caplog)), endings(onlooker), len(onlooker.in_progress())])

    clock.advance("20s")
    assert seen == [1, 1, [(1, "timed_out", True)], 1]
    assert (len(told), endings(scheduler), scheduler.in_progress()) == (1, [(1, "timed_out", True)], [])


def test_a_timeout_keeps_the_stack_at_which_the_tick_was(scheduler, onlooker, clock):
    def wait_for_the_printer():
        clock.advance("2s")

    scheduler.add(at(1), lambda: wait_for_the_printer(), name="print", time_limit="1s", error_handler=ignore)
    clock.advance("5s")
    assert "in wait_for_the_printer" in onlooker.history()[0].traceback


def test_a_coroutine_is_ended_at_its_limit_and_keeps_its_stack(place):
    scheduler = place.started()

    @scheduler.task(time_limit="0.7s")
    async def coroutine():
        await asyncio.sleep(60)

    scheduler.enqueue(coroutine)
    wait_until(lambda: not scheduler.in_progress())
    assert endings(scheduler) == [(1, "timed_out", True)]
    assert "await asyncio.sleep(60)" in scheduler.history()[0].traceback


def test_a_tick_that_ends_within_the_grace_has_succeeded(place, gate):
    scheduler = place.started()
    scheduler.task("slow")(lambda: (gate.set(), time.sleep(0.1)))
    run = scheduler.enqueue("slow")
    assert gate.wait(20)
    scheduler.stop()
    assert scheduler.get_run(run.id).outcome == "succeeded"


def passed_through(function):
    return functools.wraps(function)(lambda: function())


def numbers():
    yield 1


async def async_numbers():
    yield 1


@pytest.mark.parametrize("tick", [passed_through(numbers), lambda: async_numbers()], ids=["sync", "async"])
def test_a_tick_that_only_makes_a_generator_fails(scheduler, clock, tick):
    scheduler.add(at(1), tick, name="lazy", error_handler=ignore)
    clock.advance("2s")
    [run] = scheduler.history()
    assert run.outcome == "failed"
    assert "generator" in str(run.error)


def test_what_cannot_be_described_holds_nothing_up(scheduler, clock):
    class Rude(Exception):
        def __repr__(self):
            raise KeyboardInterrupt

        __str__ = __repr__

    def throw(error):
        raise error

    scheduler.add(EVERY_10S, Rude, name="result")
    scheduler.add(EVERY_10S, lambda: throw(Rude()), name="error", error_handler=ignore)
    scheduler.add(EVERY_10S, lambda: throw(ValueError("\0 \ud800 €")), name="text", error_handler=ignore)
    scheduler.add(EVERY_10S, lambda: {"\0\ud800": float("nan")}, name="value")
    scheduler.add(EVERY_10S, lambda: throw(SystemExit(3)), name="exit", error_handler=ignore)
    clock.advance("20s")
    for name in ("result", "value"):
        assert story(scheduler, name) == [(10, "succeeded"), (20, "succeeded")]
    for name in ("error", "text", "exit"):
        assert story(scheduler, name) == [(10, "failed"), (20, "failed")]


def test_a_tick_that_meets_a_running_one_is_overlapped(scheduler, clock):
    scheduler.add(EVERY_10S, lambda: clock.advance("15s"), name="slow", end_at=at(30))
    clock.advance("50s")
    assert sorted(story(scheduler)) == [(10, "succeeded"), (20, "overlapped"), (30, "succeeded")]


@pytest.mark.parametrize(("missed", "ran"), [("skip", []), ("run_once", [30]), ("run_all", [10, 20, 30])])
def test_late_ticks_follow_the_missed_policy(scheduler, clock, missed, ran):
    scheduler.add(EVERY_10S, ticks := Ticks(), name="beat", missed=missed)
    clock.advance("1s")
    clock.jump("37s")
    clock.advance("3s")
    assert ticks == [*ran, 40]
    stretches = [(run.scheduled_at, run.last_scheduled_at) for run in scheduler.history(outcome="missed")]
    assert stretches == {"skip": [(at(10), at(30))], "run_once": [(at(10), at(20))], "run_all": []}[missed]


def test_the_warning_for_a_missed_tick_has_its_lateness_and_schedule(scheduler, clock, caplog):
    scheduler.add("30 0 * * * *", nothing, missed="skip")
    clock.jump("75s")
    [warning] = logged(caplog, logging.WARNING)
    assert "by 45s" in warning
    assert "30 0 * * * *" in warning


def test_many_late_reminders_make_no_flood(scheduler, clock, caplog):
    sent = []
    scheduler.task("send")(lambda: sent.append(True))
    for number in range(300):
        scheduler.register(JobConfig(at(5), name=f"reminder-{number}", task="send"))
    clock.jump("1h")
    scheduler.stop()
    warnings = logged(caplog, logging.WARNING)
    assert (len(sent), len(warnings)) == (300, 101)
    assert "200 like it" in warnings[-1]


def test_finished_reminders_do_not_pile_up(place, clock):
    scheduler = place.started(keep_for="1m")
    scheduler.task(nothing)
    count = 20 if place.url else 1100  # memory keeps the latest thousand
    for batch in range(2):
        for number in range(count):
            scheduler.register(JobConfig(clock.now(), name=f"{batch}-{number}", task="nothing"))
        clock.advance()
        clock.jump("5m")
        clock.advance("3s")
    assert (scheduler.get("0-0"), scheduler.count_jobs() < 2 * count) == (None, True)


def test_missed_ticks_are_logged_with_the_lateness_of_the_first_and_the_schedule(scheduler, clock, caplog):
    scheduler.add("0 * * * *", nothing, name="hourly", missed="skip")
    clock.jump("5h30m")
    assert ", by up to 4h30m (its schedule is '0 * * * *')" in caplog.text


def test_an_end_date_includes_its_day(scheduler, clock):
    scheduler.add("0 12 * * *", ticks := Ticks(), name="noon", end_at="2030-01-01")
    clock.jump(hours=12)
    clock.jump(hours=24)
    assert ticks == [12 * 3600]
    assert not scheduler.get("noon").is_active


def test_an_interval_that_starts_now_runs_its_first_tick(scheduler, clock):
    clock.advance("1s")
    scheduler.add("@every 5m", ticks := Ticks(), name="sync", start_at=clock.now() - timedelta(seconds=0.5))
    clock.advance()
    assert ticks == [0.5]


def test_an_unknown_job_has_its_own_error(scheduler):
    scheduler.add(NEVER, nothing, name="report")
    assert issubclass(UnknownJobError, CronError)
    for command in (scheduler.pause, scheduler.resume, scheduler.trigger, scheduler.remove):
        with pytest.raises(UnknownJobError, match="did you mean 'report'"):
            command("reprot")
    with pytest.raises(UnknownJobError):
        scheduler.backfill("reprot", at(-60), at(0))
    with pytest.raises(UnknownJobError):
        scheduler.unregister("reprot")
    assert (scheduler.get("reprot"), scheduler.history("reprot")) == (None, [])


@pytest.mark.parametrize("name", ["a\0", "\ud800"])
def test_a_name_that_no_job_could_have_is_unknown(scheduler, name):
    assert (scheduler.get(name), scheduler.history(name), scheduler.in_progress(name)) == (None, [], [])
    assert scheduler.find_jobs(queue=name) == scheduler.find_jobs(str(name)) == []
    for command in (scheduler.remove, scheduler.pause, lambda name: scheduler.trigger(name, at(0))):
        with pytest.raises(UnknownJobError):
            command(name)
