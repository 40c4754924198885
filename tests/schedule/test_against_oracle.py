"""The search agrees with the oracle, from any start and in both directions."""

from bisect import bisect_left, bisect_right
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ontick import CronTime, validate_cron_expression
from ontick.schedule import timeline_of
from ontick.schedule.wall_clock import ERA, LONGEST_CHANGE, SPREAD
from tests.schedule import oracle
from tests.schedule.tz_changes import changes_by_zone, shapes

DAY = 86400


@cache
def readings_around(change):
    reach = abs(change.after - change.before) + 3 * 3600
    return oracle.read_clock(ZoneInfo(change.zone), oracle.utc(change.instant - reach), reach // 30)


def check(cron_time, readings, expected, starts):
    """Compare every way of asking with the runs that are expected while the clock was read."""
    low, high = readings[0][0], readings[-1][0] + 59
    timeline = timeline_of(cron_time)

    def listed(start, reverse):
        instants = (run.timestamp() for run in cron_time.iter_from(oracle.utc(start), reverse))
        return list(takewhile(lambda instant: low <= instant <= high, instants))

    assert listed(low - 1, reverse=False) == expected
    assert listed(high + 1, reverse=True) == expected[::-1]
    for start in starts:
        later, earlier = expected[bisect_right(expected, start) :], expected[: bisect_left(expected, start)]
        assert timeline.after(start) == later[0] if later else timeline.after(start) > high
        assert timeline.before(start) == earlier[-1] if earlier else timeline.before(start) < low
        assert cron_time.matches(oracle.utc(start)) == (start // 1 in expected)


def test_every_shape_of_change_with_schedules_aimed_at_it():
    assert len(shapes()) > 100
    for change in shapes():
        readings = readings_around(change)
        old, new = (oracle.utc(change.instant + offset) for offset in (change.before, change.after))
        inside = min(old, new)
        starts = [change.instant + n for n in (-3600, -1, -0.5, 0, 0.5, 1, 3600)]
        for minutes in ({inside.minute}, {0, 20, 59}):
            for hours in ({inside.hour}, {old.hour, new.hour}, range(24)):
                text = " ".join(",".join(map(str, values)) for values in ([15], minutes, hours)) + " * * *"
                expected = oracle.runs(readings, [15], minutes, hours)
                check(CronTime(text, change.zone), readings, expected, starts)


@settings(max_examples=300)
@given(st.data())
def test_any_schedule_around_any_shape_of_change(data):
    change = data.draw(st.sampled_from(shapes()))
    walls = [oracle.utc(change.instant + offset) for offset in (change.before, change.after)]
    seconds = data.draw(oracle.field(0, 59).filter(lambda field: len(field.values) < 7))
    minutes = data.draw(oracle.field(0, 59, [wall.minute for wall in walls]))
    hours = data.draw(oracle.field(0, 23, [wall.hour for wall in walls]))
    dates = data.draw(oracle.field(1, 31, [wall.day for wall in walls]))
    readings = readings_around(change)
    halves = st.integers(2 * readings[0][0], 2 * readings[-1][0])
    starts = [n / 2 for n in data.draw(st.lists(halves, max_size=5))]
    expected = oracle.runs(
        readings, seconds.values, minutes.values, hours.values, lambda d: d.day in dates.values
    )
    cron_time = CronTime(f"{seconds.text} {minutes.text} {hours.text} {dates.text} * *", change.zone)
    check(cron_time, readings, expected, [*starts, change.instant, *expected[:3]])


@settings(max_examples=200)
@given(st.data())
def test_rules_and_exclusions_around_any_shape_of_change(data):
    change = data.draw(st.sampled_from(shapes()))
    walls = [oracle.utc(change.instant + offset) for offset in (change.before, change.after)]
    times = st.tuples(
        oracle.field(0, 59, [wall.minute for wall in walls]),
        oracle.field(0, 23, [wall.hour for wall in walls]),
    )
    rules = data.draw(st.lists(times, min_size=1, max_size=3))
    exclusions = data.draw(st.lists(times, max_size=2))
    period = data.draw(st.none() | st.integers(1, 100))
    readings = readings_around(change)

    def is_excluded(wall):  # exclusions hold in this month alone, so that some run is always left
        return wall.month == walls[0].month and any(
            wall.minute in minutes.values and wall.hour in hours.values for minutes, hours in exclusions
        )

    texts = [f"{minutes.text} {hours.text} * * *" for minutes, hours in rules]
    expected = set()
    for minutes, hours in rules:
        expected.update(oracle.runs(readings, [0], minutes.values, hours.values, is_excluded=is_excluded))
    if period:
        texts.append(f"@every {period}m")
        expected.update(at for at, wall in readings if at % (period * 60) == 0 and not is_excluded(wall))
    clauses = [f" except {minutes.text} {hours.text} * {walls[0].month} *" for minutes, hours in exclusions]
    cron_time = CronTime(" and ".join(texts) + "".join(clauses), change.zone)
    check(cron_time, readings, sorted(expected), [change.instant + n for n in (-1800, -1, 0, 0.5, 1800)])


@pytest.mark.parametrize("days_away", [1, 2, 3, 4, 5, 200])
def test_a_search_from_afar_lands_on_the_same_runs(days_away):
    for change in shapes():
        for offset in (change.before, change.after):
            wall = oracle.utc(change.instant + offset - 600)
            text = f"{wall.minute} {wall.hour} {wall.day} {wall.month} *"
            timeline = timeline_of(CronTime(text, change.zone))
            (run,) = oracle.runs(readings_around(change), [0], [wall.minute], [wall.hour], wall.date().__eq__)
            assert timeline.after(run - days_away * DAY) == timeline.before(run + days_away * DAY) == run


def test_changes_where_two_of_the_periods_that_a_zone_is_learnt_in_meet():
    changes = [change for changes in changes_by_zone().values() for change in changes]
    at_a_seam = {
        change[1:]: change
        for change in changes
        if (change.instant + 7200) % ERA <= 14400 and not any(seconds % 60 for seconds in change[1:])
    }
    assert {change.after > change.before for change in at_a_seam.values()} == {True, False}
    for change in at_a_seam.values():
        readings = readings_around(change)
        seam = round(change.instant / ERA) * ERA
        for text, hours in [("30 * * * *", range(24)), ("30 0-22 * * *", range(23))]:
            expected = oracle.runs(readings, [0], [30], hours)
            check(CronTime(text, change.zone), readings, expected, [seam - 1, seam, change.instant])


def test_a_leap_across_offsets_that_are_over_a_day_apart():
    start = datetime(2011, 6, 1, tzinfo=ZoneInfo("Pacific/Apia"))
    assert CronTime("0 0 1 2 *").get_next_date_from(start).isoformat() == "2012-02-01T00:00:00+14:00"


def test_the_database_keeps_within_what_the_search_assumes():
    for changes in filter(None, changes_by_zone().values()):
        offsets = [changes[0].before, *(change.after for change in changes)]
        assert max(offsets) - min(offsets) <= SPREAD
        assert all(abs(change.after - change.before) <= LONGEST_CHANGE for change in changes)
        for change, following in pairwise(changes):
            assert following.instant - change.instant > 3 * DAY + 1 or following.after != change.before


@settings(max_examples=150)
@given(
    dates=st.lists(oracle.DATE_PARTS, max_size=3),
    months=oracle.field(1, 12, [2]),
    weekdays=st.lists(oracle.WEEKDAY_PARTS, max_size=2),
    days=st.sampled_from(["either", "both"]),
    year=st.sampled_from([1899, 1969, 1999, 2099]) | st.integers(2020, 2050),
)
def test_days(dates, months, weekdays, days, year):
    def is_day(day):
        sides = [(oracle.is_date, dates), (oracle.is_weekday, weekdays)]
        verdicts = [any(test(part, day) for part in parts) for test, parts in sides if parts]
        return not verdicts or (any if days == "either" else all)(verdicts)

    first = date(year, 7, 1)
    window = [day for n in range(400) if (day := first + timedelta(n)).month in months.values]
    expected = [datetime.combine(day, time(12), UTC) for day in window if is_day(day)]
    assume(expected)
    text = f"0 12 {','.join(dates) or '*'} {months.text} {','.join(weekdays) or '*'}"
    cron_time = CronTime(text, "UTC", days=days)
    start = datetime.combine(first, time())
    end = start + timedelta(400)
    assert list(islice(cron_time.iter_from(start), len(expected))) == expected
    assert list(islice(cron_time.iter_from(end, reverse=True), len(expected))) == expected[::-1]
    assert [cron_time.get_next_date_from(run) for run in [start, *expected[:-1]]] == expected
    assert [cron_time.get_previous_date_from(run) for run in [*expected[1:], end]] == expected
    assert CronTime(str(cron_time), "UTC", days=days) == cron_time
    assert cron_time.describe().startswith("At 12:00 ")


@settings(max_examples=200)
@given(
    oracle.EXPRESSIONS.filter(validate_cron_expression),
    st.sampled_from(["America/New_York", "Australia/Lord_Howe", "Antarctica/Troll", "America/Santiago"]),
    st.datetimes(datetime(1950, 1, 1), datetime(2200, 1, 1)),
)
def test_listing_stepping_and_retracing_agree_and_text_round_trips(text, zone, start):
    cron_time = CronTime(text, zone)
    again = CronTime(str(cron_time), zone)
    assert (again, hash(again), again.describe()) == (cron_time, hash(cron_time), cron_time.describe())
    runs = list(islice(cron_time.iter_from(start), 80))
    written = [run.isoformat() for run in runs]
    assert [again.get_next_date_from(run).isoformat() for run in [start, *runs[:-1]]] == written
    back = islice(cron_time.iter_from(runs[-1], reverse=True), 79)
    assert [run.isoformat() for run in back] == written[-2::-1]


@pytest.mark.parametrize("zone", ["America/Santiago", "Australia/Lord_Howe", "UTC"])
@pytest.mark.parametrize(
    "text", ["0 0,23 * * *", "15,45 0 2 * * sat,sun", "30 */7 L,1 * *", "59 59 23 31 12 *"]
)
def test_a_long_listing_is_the_same_as_one_search_after_another(text, zone):
    cron_time = CronTime(text, zone)
    timeline = timeline_of(cron_time)
    for reverse, search in [(False, timeline.after), (True, timeline.before)]:
        instant = 1_800_000_000
        for run in islice(cron_time.iter_from(oracle.utc(instant), reverse), 40 if "31" in text else 1500):
            instant = search(instant)
            assert run.isoformat() == oracle.utc(instant).astimezone(ZoneInfo(zone)).isoformat()
