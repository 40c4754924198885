"""A scheduler's jobs by name, and seeing and steering them."""

import logging
import pickle
import weakref
from copy import deepcopy
from unittest import mock

import pytest

from ontick import CronError, CronTime, Scheduler
from ontick.memory import history
from ontick.runtime import logs
from tests.runtime.support import NEVER, START, Ticks, at, fail, nothing, outcomes, story


class TestJobs:
    def test_they_run_whenever_the_scheduler_does(self, clock):
        scheduler = Scheduler()
        job = scheduler.add("@every 1s", ticks := Ticks(), on_complete=(done := mock.Mock()))
        for _ in range(2):
            clock.advance("10s")
            assert not job.is_active
            with scheduler:
                clock.advance("2s")
        assert (ticks, done.call_count) == ([11, 12, 23, 24], 2)

    def test_one_that_was_stopped_stays_so(self, clock, scheduler):
        stopped = scheduler.add("@every 1s", nothing)
        unstarted = scheduler.add("@every 1s", nothing, start=False)
        stopped.stop()
        scheduler.stop()
        scheduler.start()
        assert (stopped.is_active, unstarted.is_active) == (False, False)
        unstarted.start()
        assert unstarted.is_active

    def test_the_decorator_names_the_job_and_returns_the_function(self, scheduler):
        assert scheduler.job(NEVER)(nothing) is nothing
        assert scheduler.jobs == [scheduler.get("nothing")]
        assert scheduler.get("nothing").wait_for_completion
        with pytest.raises(CronError, match="needs a schedule"):
            scheduler.job(nothing)

    def test_unnamed_jobs_get_names_of_their_own(self, scheduler):
        names = [scheduler.add(NEVER, tick).name for tick in (nothing, nothing, "echo secret")]
        assert names == ["nothing", "nothing-2", "echo"]

    def test_a_duplicate_name_needs_replace(self, clock, scheduler):
        first = scheduler.add("@every 1s", old := Ticks(), name="job")
        with pytest.raises(CronError, match="replace=True"):
            scheduler.add(NEVER, nothing, name="job")
        clock.advance("2s")
        scheduler.add("@every 2s", new := Ticks(), name="job", replace=True)
        clock.advance("2s")
        assert (old, new, first.is_active) == ([1, 2], [4], False)

    def test_a_replacement_does_not_overlap_the_run_it_finds(self, clock, scheduler):
        def replace_itself():
            scheduler.add("@every 1s", nothing, name="job", replace=True)
            clock.advance("1s")

        scheduler.add("@every 1s", replace_itself, name="job")
        clock.advance("3s")
        assert story(scheduler) == [(2, "overlapped"), (1, "succeeded"), (3, "succeeded")]

    def test_a_removed_job_is_stopped_and_forgotten(self, scheduler):
        job = scheduler.add(NEVER, nothing)
        scheduler.remove("nothing")
        assert (job.is_active, scheduler.jobs, scheduler.get("nothing")) == (False, [], None)
        with pytest.raises(CronError, match="was removed"):
            job.start()

    def test_the_schedulers_zone_is_only_a_default(self, clock):
        scheduler = Scheduler(time_zone="Asia/Tokyo")
        jobs = [
            scheduler.add(NEVER, nothing),
            scheduler.add(NEVER, nothing, utc_offset=60),
            scheduler.add(CronTime(NEVER, "UTC"), nothing),
        ]
        assert [f"{job.next_date():%z}" for job in jobs] == ["+0900", "+0100", "+0000"]

    def test_run_on_init_waits_for_the_first_start(self, clock):
        scheduler = Scheduler()
        scheduler.add(NEVER, ticks := Ticks(), run_on_init=True)
        for _ in range(2):
            clock.advance("5s")
            with scheduler:
                clock.advance()
        assert ticks == [5]

    def test_only_its_queues_run(self, clock):
        with Scheduler(queues=["mail"]) as scheduler:
            scheduler.add("@every 1s", nothing, name="mail", queue="mail")
            scheduler.add("@every 1s", nothing, name="other")
            clock.advance("1s")
            with pytest.raises(CronError, match="does not run"):
                scheduler.trigger("other")
        assert [run.job for run in scheduler.history()] == ["mail"]

    def test_the_most_urgent_leaves_the_line_first(self, clock, scheduler):
        for priority in (100, -5, 30):
            scheduler.add("@every 1s", nothing, name=str(priority), priority=priority)
        clock.advance("1s")
        assert [run.job for run in scheduler.history()[::-1]] == ["-5", "30", "100"]


@pytest.mark.parametrize(
    "options",
    [
        {"queues": "mail"},
        {"grace": 25},
        {"worker_count": 0},
        {"worker_count": 10**6},
        {"worker_priorities": []},
        {"worker_priorities": "10,30"},
    ],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(CronError, match=next(iter(options))):
        Scheduler(**options)


class TestSteering:
    def test_a_pause_owes_no_ticks_and_allows_a_trigger(self, clock, scheduler):
        job = scheduler.add("@every 10s", ticks := Ticks(), name="job", missed="run_all")
        scheduler.pause("job")
        clock.advance("35s")
        scheduler.trigger("job")
        assert job.is_paused
        scheduler.resume("job")
        clock.advance("5s")
        assert (ticks, outcomes(scheduler)) == ([35, 40], ["succeeded"] * 2)

    def test_a_pause_outlasts_a_restart(self, clock, scheduler):
        scheduler.add("@every 1s", ticks := Ticks(), name="job")
        scheduler.pause("job")
        scheduler.stop()
        scheduler.start()
        clock.advance("5s")
        assert ticks == []

    @pytest.mark.parametrize("method", ["pause", "resume", "trigger", "remove"])
    def test_an_unknown_name_gets_a_suggestion(self, scheduler, method):
        scheduler.add(NEVER, nothing, name="report")
        with pytest.raises(CronError, match="did you mean 'report'"):
            getattr(scheduler, method)("reprot")

    def test_status(self, clock):
        scheduler = Scheduler()
        assert scheduler.status() == (False, False, None, None, None, None)
        first = scheduler.add("@every 5s", scheduler.status, priority=1)
        scheduler.add("@every 5s", nothing)
        with scheduler:
            clock.advance("6s")
            assert first.last_run.result.oldest_waiting_tick == at(seconds=5)
            assert scheduler.status() == (True, True, at(seconds=6), None, None, None)
            clock._time.elapsed += 10_000_000  # time passes, and the timer does not wake
            assert scheduler.status()[:2] == (True, False)
        assert scheduler.status()[:2] == (False, False)


class TestHistory:
    def test_it_is_newest_first_and_by_name(self, clock, scheduler):
        scheduler.add("@every 2s", nothing, name="two")
        scheduler.add("@every 3s", nothing, name="three")
        clock.advance("4s")
        assert [run.job for run in scheduler.history(limit=2)] == ["two", "three"]
        assert story(scheduler, "three") == [(3, "succeeded")]

    def test_it_is_bounded_and_a_frequent_job_does_not_push_out_a_rare_one(self, clock, scheduler):
        scheduler.add("@every 1s", nothing, name="rare", end_at=at(seconds=3))
        scheduler.add("@every 1s", nothing)
        clock.advance(seconds=5 * history.KEPT_PER_JOB)
        assert len(scheduler.history("rare")) == 3
        assert history.KEPT_PER_JOB <= len(scheduler.history(limit=10**6)) <= 2 * history.KEPT_PER_JOB + 10

    def test_it_keeps_no_frames_alive_though_handlers_and_listeners_see_them(
        self, clock, scheduler, monkeypatch
    ):
        monkeypatch.setattr(logs.log, "disabled", True)  # pytest keeps the records
        local, tracebacks = [], []

        def tick():
            large = set()
            local.append(weakref.ref(large))
            try:
                fail()
            except ValueError as error:
                raise ExceptionGroup("several", [error]) from error

        scheduler.add_listener(lambda run: tracebacks.append(bool(run.error.__traceback__)))
        scheduler.add(
            "@every 1s", tick, error_handler=lambda error: tracebacks.append(bool(error.__traceback__))
        )
        clock.advance("1s")
        assert isinstance(scheduler.history()[0].error, ExceptionGroup)
        assert (tracebacks, local[0]()) == ([True, True], None)

    def test_listeners_hear_every_outcome_in_order(self, clock, scheduler):
        heard, awaited = [], []

        async def listen(run):
            awaited.append(run.outcome)

        scheduler.add_listener(heard.append)
        scheduler.add_listener(listen)
        scheduler.add("@every 10s", fail, retries=1, retry_delay="15s")
        clock.jump(seconds=25)
        clock.advance("5s")
        assert heard == scheduler.history()[::-1]
        assert awaited == ["missed", "failed", "overlapped"]

    def test_a_listener_must_take_the_run(self, scheduler):
        with pytest.raises(CronError, match="must take one argument"):
            scheduler.add_listener(nothing)


class TestLogs:
    def test_success_is_silent(self, clock, scheduler, caplog):
        caplog.set_level(logging.DEBUG, "ontick")
        scheduler.add("@every 1s", nothing)
        clock.advance("5s")
        assert caplog.records == []

    def test_a_failure_has_its_fields_and_traceback(self, clock, scheduler, caplog):
        scheduler.add(START, fail, name="job", retries=1, error_handler=repr)
        clock.advance("1s")
        retried, final = caplog.records
        assert (retried.levelname, final.levelname, final.name) == ("WARNING", "ERROR", "ontick")
        assert retried.message.endswith("attempt 1 (ValueError: boom); retrying in 1s")
        assert (final.job, final.outcome, final.scheduled_at, final.attempt) == ("job", "failed", START, 2)
        assert 'raise ValueError("boom")' in caplog.text

    def test_a_job_that_fails_each_second_is_counted_and_does_not_flood(self, clock, scheduler, caplog):
        scheduler.add("@every 1s", fail, error_handler=repr)
        clock.advance("10m")
        scheduler.stop()
        assert len(caplog.records) < 15
        assert sum(record.repeats or 1 for record in caplog.records) == 600
        assert all("boom" in message for message in caplog.messages)

    def test_a_job_that_fails_each_minute_is_logged_in_full(self, clock, scheduler, caplog):
        scheduler.add("@every 1m", fail, error_handler=repr, jitter="1s")
        clock.advance("20m2s")
        assert [bool(record.exc_info) for record in caplog.records] == [True] * 20

    def test_a_lambda_is_named_after_its_place(self, scheduler, caplog):
        tick = lambda: 1 / 0  # noqa: E731
        scheduler.add(NEVER, tick).fire_on_tick()
        assert f"<lambda test_scheduler.py:{tick.__code__.co_firstlineno}>" in caplog.messages[0]

    def test_a_broken_log_filter_costs_nothing_else(self, clock, scheduler, monkeypatch, capsys):
        monkeypatch.setattr(logs.log, "filters", [lambda record: 1 / 0])
        scheduler.add("@every 1m", fail, error_handler=(handler := mock.Mock()))
        clock.advance("2m")
        assert handler.call_count == 2
        assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_run_can_be_pickled_and_copied(clock, scheduler):
    scheduler.add("@hourly", lambda: 1 / 0, name="sums", error_handler=repr)
    clock.advance("1h")
    [run] = scheduler.history()
    for twin in (pickle.loads(pickle.dumps(run)), deepcopy(run)):
        assert (repr(twin), twin.started_at, twin.host) == (repr(run), run.started_at, run.host)


def test_a_job_that_ran_out_follows_a_new_schedule_and_a_stopped_one_does_not(clock, scheduler):
    spent, stopped = (scheduler.add(at(minutes=1), nothing, name=name) for name in ("spent", "stopped"))
    clock.advance("10m")
    stopped.stop()
    with pytest.raises(CronError, match="in the past"):
        spent.set_time(at(seconds=90))
    spent.set_time("@hourly")
    stopped.set_time("@hourly")
    clock.advance("1h")
    assert story(scheduler, "spent") == [(60, "succeeded"), (3600, "succeeded")]
    assert story(scheduler, "stopped") == [(60, "succeeded")]


@pytest.mark.parametrize(("jump", "by"), [("1h300ms", "300ms"), ("1h30m300ms", "30m")])
def test_the_log_says_how_late_a_tick_runs(clock, scheduler, caplog, jump, by):
    scheduler.add("@hourly", nothing, name="report")
    clock.jump(jump)
    assert caplog.messages == [f"Job 'report' runs its tick of 2030-01-01 01:00:00+00:00 late, by {by}"]
