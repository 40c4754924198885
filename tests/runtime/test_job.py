"""CronJob's parameters, methods and properties."""

import functools
import inspect
import threading
from datetime import UTC, datetime
from unittest import mock
from zoneinfo import ZoneInfo

import pytest

from ontick import CronError, CronJob, CronTime, ExclusiveParametersError, current_run
from tests.runtime.support import NEVER, START, Ticks, at, fail, nothing

pytestmark = pytest.mark.usefixtures("clock")
EACH_SECOND = "* * * * * *"


def test_the_positional_parameters_are_node_crons():
    parameters = inspect.signature(CronJob).parameters.values()
    assert " ".join(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD) == (
        "cron_time on_tick on_complete start time_zone context run_on_init utc_offset unref_timeout "
        "wait_for_completion error_handler name threshold"
    )


def test_a_job_runs_only_between_start_and_stop(clock):
    job = CronJob(EACH_SECOND, ticks := Ticks())
    clock.advance("2s")
    assert not job.is_active
    job.start()
    job.start()
    assert job.is_active
    clock.advance("2s")
    job.stop()
    clock.advance("1h")
    job.start()
    clock.advance("1s")
    assert ticks == [3, 4, 3605]


@pytest.mark.parametrize(
    "name",
    [
        "is_active",
        "is_callback_running",
        "is_paused",
        "on_complete",
        "error_handler",
        "unref_timeout",
        "run_once",
    ],
)
def test_state_is_read_only(name):
    with pytest.raises(AttributeError):
        setattr(CronJob(NEVER, nothing), name, True)


def test_it_has_the_properties_of_node_crons_job():
    job = CronJob(START, nothing, nothing, unref_timeout=True, error_handler=print)
    assert (job.run_once, job.on_complete, job.unref_timeout, job.error_handler) == (
        True,
        nothing,
        True,
        print,
    )
    job.set_time(NEVER)
    assert not job.run_once


def test_defaults():
    job = CronJob(NEVER, nothing)
    assert (job.threshold, job.wait_for_completion, job.name, job.priority) == (250, False, None, 100)
    assert (job.last_run, job.last_date(), job.config) == (None, None, None)


@pytest.mark.parametrize("zone", [{"time_zone": "Asia/Kolkata"}, {"utc_offset": 330}])
def test_the_schedule_is_read_in_the_jobs_zone(clock, zone):
    job = CronJob("0 9 * * *", ticks := Ticks(), start=True, **zone)
    clock.advance(days=1)
    assert ticks == [3.5 * 3600]
    assert job.last_date().isoformat() == "2030-01-01T09:00:00+05:30"


def test_two_zones_are_refused():
    with pytest.raises(ExclusiveParametersError):
        CronJob(NEVER, nothing, time_zone="UTC", utc_offset=0)
    with pytest.raises(ExclusiveParametersError):
        CronJob(CronTime(NEVER, "Asia/Tokyo"), nothing, time_zone="UTC")


def test_a_year_of_runs_across_clock_changes_is_what_was_predicted(clock):
    seen = []
    job = CronJob("30 1,2 * * *", lambda: seen.append(clock.now()), None, True, "America/New_York")
    predicted = [date.astimezone(UTC) for date in job.next_dates(730)]
    clock.advance(days=365)
    assert seen == predicted


class TestArguments:
    def test_a_tick_gets_as_many_as_it_requires(self):
        def run(tick, **options):
            return CronJob(NEVER, tick, run_on_init=True, **options)

        job = run(lambda context: context)
        assert job.last_run.result is job
        assert run(lambda context: context, context=0).last_run.result == 0
        assert run(lambda optional="own", *rest: (optional, rest)).last_run.result == ("own", ())
        assert run(lambda _, done: done(), on_complete=lambda: "done").last_run.result == "done"
        assert run(lambda _, done: [done]).last_run.result == [None]
        assert run(functools.partial(lambda a, b: a + b, 1), context=2).last_run.result == 3

    def test_a_decorator_that_passes_arguments_on_is_seen_through(self):
        def tick(context):
            return context

        @functools.wraps(tick)
        def passes_on(*args, **kwargs):
            return tick(*args, **kwargs)

        @functools.wraps(tick)
        def supplies_its_own():
            return tick("its own")

        assert CronJob(NEVER, passes_on, context="ours", run_on_init=True).last_run.result == "ours"
        assert CronJob(NEVER, supplies_its_own, run_on_init=True).last_run.result == "its own"

    def test_mocks_work_as_callbacks(self, clock):
        tick, handler = mock.AsyncMock(side_effect=ValueError), mock.Mock(spec=lambda error: None)
        CronJob(EACH_SECOND, tick, start=True, error_handler=handler)
        clock.advance("2s")
        assert (tick.await_count, handler.call_count) == (2, 2)


def generator():
    yield


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_tick": lambda a, b, c: None}, r"requires \(a, b, c\)"),
        ({"on_tick": lambda *, key: None}, r"requires \(key\)"),
        ({"on_tick": None}, "without calling it"),
        ({"on_tick": generator}, "is a generator"),
        ({"on_complete": 5}, "on_complete must be a function"),
        ({"error_handler": nothing}, "must take one argument, the exception"),
        ({"error_handler": lambda a, b: None}, "must take one argument"),
        ({"error_handler": "echo"}, "error_handler must be a function"),
        ({"cron_time": "0 0 30 2 *"}, "30"),
        ({"cron_time": "*/90 * * * *"}, "@every 90m"),
        ({"start": "Europe/Paris"}, "start must be True or False"),
        ({"threshold": "1s"}, "milliseconds"),
        ({"missed": "run-all"}, "did you mean 'run_all'"),
        ({"time_limit": 30}, "time_limit must be a timedelta or text"),
        ({"retry_delay": 1}, "retry_delay must be a timedelta or text"),
        ({"jitter": 5}, "jitter must be a timedelta or text"),
        ({"retries": -1}, "retries must be a whole number"),
        ({"priority": "high"}, "priority must be a whole number"),
        ({"name": "two\nlines"}, "name must be text"),
        ({"start_at": "soon"}, "start_at must be a date"),
        ({"start_at": "2031-01-01", "end_at": "2030-01-01T09:00"}, "is before start_at"),
        ({"start_at": at(days=1), "end_at": START}, "is before start_at"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(CronError, match=message):
        CronJob(**{"cron_time": NEVER, "on_tick": nothing} | options)


class TestFromConfig:
    def test_both_spellings_are_read_and_keywords_win(self):
        config = {"cronTime": NEVER, "onTick": nothing, "waitForCompletion": True, "timeZone": "Asia/Tokyo"}
        job = CronJob.from_config(config | {"utcOffset": None}, time_zone="UTC", start=True)
        assert (job.is_active, job.wait_for_completion, job.cron_time.time_zone) == (True, True, "UTC")

    @pytest.mark.parametrize(
        ("config", "message"),
        [
            ({"timezone": "UTC"}, "did you mean 'time_zone'"),
            ({"onTik": nothing}, "did you mean 'on_tick'"),
            ({"cronTime": NEVER, "cron_time": NEVER}, "given twice"),
            ({"cronTime": NEVER}, "needs on_tick"),
            (NEVER, "must be a mapping"),
        ],
    )
    def test_mistakes_are_named(self, config, message):
        with pytest.raises(CronError, match=message):
            CronJob.from_config(config)


class TestFiringByHand:
    def test_it_finishes_in_the_callers_thread(self):
        job = CronJob(NEVER, threading.current_thread, run_on_init=True)
        first = job.last_run
        job.fire_on_tick()
        assert first is not job.last_run
        assert first.result is job.last_run.result is threading.current_thread()
        assert (job.is_active, current_run()) == (False, None)

    def test_an_error_goes_to_the_handler(self):
        errors = []
        job = CronJob(NEVER, fail, run_on_init=True, error_handler=errors.append)
        assert (job.last_run.outcome, repr(errors)) == ("failed", repr([job.last_run.error]))

    def test_ctrl_c_reaches_the_caller(self):
        job = CronJob(NEVER, mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            job.fire_on_tick()
        assert not job.is_callback_running


def test_a_run_describes_itself(clock):
    def tick(job):
        run = current_run()
        assert (run.outcome, run.finished_at, job.is_callback_running) == (None, None, True)
        clock.advance("3s")
        return 7

    job = CronJob("@every 10s", tick, start=True, name="seven")
    clock.advance("15s")
    run = job.last_run
    assert (run.job, run.attempt, run.outcome, run.result, run.error) == ("seven", 1, "succeeded", 7, None)
    assert (run.scheduled_at, run.started_at, run.finished_at) == (*[at(seconds=10)] * 2, at(seconds=13))
    assert not job.is_callback_running


def test_added_callbacks_run_in_order_whatever_their_kind(clock):
    seen = []

    async def second():
        seen.append(2)

    job = CronJob(EACH_SECOND, lambda: seen.append(1), start=True, context=3)
    job.add_callback(second)
    job.add_callback(seen.append)
    clock.advance("2s")
    assert seen == [1, 2, 3] * 2


def test_next_dates_keep_within_the_jobs_dates():
    job = CronJob("@every 1h", nothing, start_at=at(minutes=10), end_at=at(minutes=70))
    assert job.next_dates(5) == [at(minutes=10), at(minutes=70)]
    assert (job.next_date(), job.next_dates()) == (at(minutes=10), [])
    assert CronJob(at(days=-1), nothing).next_date() is None


class TestOnComplete:
    def test_it_is_called_once_for_each_start(self):
        job = CronJob(NEVER, nothing, done := mock.Mock())
        for count in (1, 2):
            job.start()
            job.stop()
            job.stop()
            assert done.call_count == count

    @pytest.mark.parametrize("wait", [True, False])
    def test_it_follows_a_tick_that_stops_its_own_job(self, clock, wait):
        seen = []

        def tick(job):
            job.stop()
            seen.append("tick")

        CronJob(EACH_SECOND, tick, lambda: seen.append("complete"), True, wait_for_completion=wait)
        clock.advance("5s")
        assert seen == ["tick", "complete"]

    def test_its_error_is_logged(self, caplog):
        CronJob(NEVER, nothing, fail, True, name="tidy").stop()
        assert caplog.messages == ["Job 'tidy' met an error in its on_complete"]


class TestSetTime:
    def test_it_keeps_the_zone_and_does_not_complete_the_job(self):
        job = CronJob(NEVER, nothing, done := mock.Mock(), True, "Asia/Tokyo")
        job.set_time("0 12 * * *")
        assert job.next_date() == datetime(2030, 1, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))
        assert job.is_active
        done.assert_not_called()

    def test_a_date_job_set_to_a_pattern_repeats(self, clock):
        job = CronJob(at(hours=1), ticks := Ticks(), start=True)
        job.set_time(CronTime(EACH_SECOND))
        clock.advance("3s")
        assert ticks == [1, 2, 3]

    def test_it_does_not_start_a_stopped_job(self):
        job = CronJob(NEVER, nothing)
        job.set_time(EACH_SECOND)
        assert not job.is_active

    @pytest.mark.parametrize("bad", ["nonsense", at(days=-1)])
    def test_a_refused_time_changes_nothing(self, clock, bad):
        job = CronJob(EACH_SECOND, ticks := Ticks(), start=True)
        with pytest.raises(CronError):
            job.set_time(bad)
        clock.advance("1s")
        assert ticks == [1]
