"""`CronTime` as a value, its predictions, and the timelines that timers use."""

import copy
import pickle
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from math import nextafter
from zoneinfo import ZoneInfo

import pytest
from freezegun import freeze_time
from hypothesis import given
from hypothesis import strategies as st

from ontick import CronError, CronTime, send_at, timeout
from ontick.schedule import moved_from, timeline_of
from tests.support import run_python

NEW_YORK = ZoneInfo("America/New_York")
SCHEDULES = [
    CronTime("0 9 13 * fri", "europe/paris", days="both"),
    CronTime("0 9 13 * fri", "Europe/Paris"),
    CronTime("0 9 13 * fri", utc_offset=60),
    CronTime("0 9 13 * fri"),
    CronTime("@every 90m"),
    CronTime("@never"),
    CronTime(datetime(2026, 11, 1, 1, 30), NEW_YORK),
    CronTime(datetime(2026, 11, 1, 1, 30, fold=1), NEW_YORK),
    CronTime(datetime(2026, 11, 1, 1, 30, tzinfo=NEW_YORK)),
    CronTime(datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=NEW_YORK)),
]


@pytest.mark.parametrize("cron_time", SCHEDULES, ids=repr)
def test_it_is_a_value(cron_time):
    reparsed = CronTime(str(cron_time), cron_time.time_zone, cron_time.utc_offset, days=cron_time.days)
    assert {pickle.loads(pickle.dumps(cron_time)), copy.deepcopy(cron_time), reparsed} == {cron_time}
    assert SCHEDULES.count(cron_time) == 1
    with pytest.raises(AttributeError):
        cron_time.source = "@daily"


def test_different_dates_do_not_share_a_hash():
    assert len({hash(CronTime(datetime(2030, 1, 1) + timedelta(n))) for n in range(100)}) == 100


def test_timelines_are_equal_by_meaning():
    texts = [("0 0 * 4 *", "asia/tokyo"), ("0 0 0 1-30 apr ?", ZoneInfo("Asia/Tokyo"))]
    (shared,) = {timeline_of(CronTime(*text)) for text in texts}
    assert shared != timeline_of(CronTime("0 0 * 4 *", "Asia/Seoul"))
    assert timeline_of(CronTime("@every 1h"), 5) != timeline_of(CronTime("@every 1h"), 6)


@freeze_time("2026-03-07 12:00:00.25")
def test_predictions_follow_frozen_time():
    cron_time = CronTime("30 2 * * *", NEW_YORK)
    assert [str(run) for run in cron_time.send_at(2)] == [
        "2026-03-08 03:00:00-04:00",
        "2026-03-09 02:30:00-04:00",
    ]
    assert cron_time.send_at(0) == []
    assert send_at(cron_time) == send_at("30 2 * * *", "America/New_York") == cron_time.send_at(1)[0]
    assert str(send_at(cron_time, "UTC")) == "2026-03-08 02:30:00+00:00"
    assert timeout("* * * * * *") == 750
    assert cron_time.get_timeout() == 19 * 3600_000 - 250
    assert send_at("@daily").utcoffset() is not None


def test_fold_survives_a_first_import_under_frozen_time():
    result = run_python("""
        from freezegun import freeze_time
        with freeze_time("2026-11-01 05:30", tz_offset=0):
            from ontick import CronTime
            print(*CronTime("@hourly", "America/New_York").send_at(2), CronTime("@hourly").get_timeout() > 0)
    """)
    assert (result.stdout, result.stderr) == (
        "2026-11-01 01:00:00-05:00 2026-11-01 02:00:00-05:00 True\n",
        "",
    )


def test_a_single_date():
    moment = datetime(2026, 5, 1, 9, 0, 0, 500_000, UTC)
    cron_time = CronTime(moment, "Asia/Tokyo")
    assert cron_time.real_date
    assert cron_time.matches(moment.replace(microsecond=0))
    with freeze_time(moment - timedelta(seconds=2)):
        assert str(cron_time.send_at()) == "2026-05-01 18:00:00.500000+09:00"
        assert (cron_time.send_at(3), cron_time.get_timeout()) == ([moment], 2000)
    with freeze_time(moment):
        assert cron_time.get_timeout() == 0
    with freeze_time("2026-06-01"), pytest.raises(CronError, match="in the past"):
        cron_time.send_at()
    assert list(cron_time.iter_from(moment)) == []
    assert list(cron_time.iter_from(datetime(2027, 1, 1), reverse=True)) == [moment]
    with pytest.raises(CronError, match="no run after"):
        cron_time.get_next_date_from(moment)
    with pytest.raises(CronError, match="no run before"):
        cron_time.get_previous_date_from(moment)


def test_an_interval_is_elapsed_time_from_the_epoch():
    runs = CronTime("@every 90m", NEW_YORK).iter_from(datetime(2026, 3, 8))
    assert [f"{run:%H:%M%z}" for run in islice(runs, 3)] == ["01:00-0500", "03:30-0400", "05:00-0400"]


def test_an_interval_starts_at_its_origin():
    timeline = timeline_of(CronTime("@every 10s"), start_at=1003.5)
    assert [timeline.after(t) for t in (0, nextafter(1003.5, 0), 1003.5)] == [1003.5, 1003.5, 1013.5]
    assert [timeline.before(t) for t in (0, 1003.5, 1013.5, 1014)] == [None, None, 1003.5, 1013.5]


def test_a_timeline_keeps_to_its_bounds_but_a_window_does_not():
    hourly = CronTime("@hourly", "UTC")
    timeline = timeline_of(hourly, start_at=7200, end_at=10800)
    assert [timeline.after(t) for t in (0, 7200, 10800)] == [7200, 10800, None]
    assert [timeline.before(t) for t in (99999, 10800, 7200)] == [10800, 7200, None]
    assert (timeline.window_start(7200), timeline.start_at, timeline.end_at) == (3600, 7200, 10800)
    assert (
        len({timeline, timeline_of(hourly, 7200, 10800), timeline_of(hourly, 7200), timeline_of(hourly)}) == 3
    )


def test_never_has_no_runs():
    never = CronTime("@never")
    assert list(never.iter_from(datetime(2027, 1, 1))) == []
    with pytest.raises(CronError, match="no run to come"):
        never.send_at()


@given(st.integers(1, 10**7), st.floats(1e9, 2e9), st.floats(2e9, 4e9))
def test_an_interval_never_repeats_a_run_that_went_through_a_datetime(milliseconds, origin, start):
    timeline = timeline_of(CronTime(f"@every {milliseconds}ms"), origin)
    run = timeline.after(start)
    following = timeline.after(datetime.fromtimestamp(run, UTC).timestamp())
    assert timeline.before(run) <= start < run == timeline.before(following)
    assert round((following - run) * 1000) == milliseconds


def test_matches_is_to_the_second():
    cron_time = CronTime("30 2 * * *", NEW_YORK)
    assert cron_time.matches(datetime(2026, 3, 7, 2, 30, 0, 999_999))
    assert not cron_time.matches(datetime(2026, 3, 7, 2, 30, 1))
    assert cron_time.matches(datetime(2026, 3, 8, 3))


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("30 2 * * *", datetime(2026, 3, 8, 2, 30)),
        ("0 2,3 * * *", None),
        ("0 4 * * *", None),
        ("@every 7h", None),
    ],
)
def test_a_moved_run_tells_the_time_it_was_due(text, skipped):
    cron_time = CronTime(text, NEW_YORK)
    assert moved_from(cron_time, cron_time.get_next_date_from(datetime(2026, 3, 8, 1, 59))) == skipped


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/New_York"])
@pytest.mark.parametrize("text", ["@daily", "0 0 29 2 *", "@every 1d"])
def test_the_ends_of_the_calendar(text, zone):
    cron_time = CronTime(text, zone)
    assert list(cron_time.iter_from(datetime(9995, 1, 1)))[-1].year >= 9996
    assert list(cron_time.iter_from(datetime(5, 1, 1), reverse=True))[-1].year <= 4
    assert cron_time.get_next_date_from(datetime.min).year <= 4
    assert cron_time.get_previous_date_from(datetime.max).year >= 9996
    with pytest.raises(CronError, match="no run after"):
        cron_time.get_next_date_from(datetime.max)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CronTime(None), "cron expression or a datetime, not None"),
        (lambda: CronTime(date(2030, 1, 1)), "cron expression or a datetime"),
        (lambda: CronTime(datetime.max), "outside"),
        (lambda: CronTime("@daily", days="and"), "'either' or 'both'"),
        (lambda: CronTime("@daily").send_at(-1), "from 0 to 1,000,000"),
        (lambda: CronTime("@daily").send_at(10**9), "from 0 to 1,000,000"),
        (lambda: CronTime("@daily").iter_from("2030-01-01"), "expected a datetime"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(CronError, match=message):
        call()


@pytest.mark.parametrize("moment", [datetime.min, datetime.max, datetime.max.replace(tzinfo=UTC)])
def test_no_run_is_found_or_moved_off_the_calendar(moment):
    cron_time = CronTime("* * * * * *", NEW_YORK)
    assert (cron_time.matches(moment), moved_from(cron_time, moment)) == (False, None)
