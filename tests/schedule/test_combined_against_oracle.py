"""Rules and clauses in any mixture agree with a walk through the days, one at a time."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import pytest
from dateutil.relativedelta import relativedelta
from dateutil.rrule import rrulestr
from hypothesis import given, settings
from hypothesis import strategies as st

from ontick import CronTime, validate_cron_expression
from tests.schedule import oracle

DAY = timedelta(days=1)
FIRST, LAST = date(2027, 10, 1), date(2028, 5, 31)
DAYS = st.dates(FIRST, LAST) | st.dates(date(2027, 12, 20), date(2028, 1, 5))
TIMES = st.sampled_from([time(0), time(9), time(9, 30), time(23, 59)])
# A weekend of Friday and Saturday, weekend days that are worked, and two markets at once.
CALENDARS = ["US", "DE-BY", "SA", "CN", "XNYS+XLON"]


class Rule(NamedTuple):
    text: str
    times_on: Callable  # of a day, and of the test for a working day


@cache
def workday_test(calendar):
    if calendar is None:
        return lambda day: day.weekday() < 5
    holidays = pytest.importorskip("holidays")
    places = [name.partition("-") for name in calendar.split("+")]
    books = [getattr(holidays, code)(subdiv=part or None) for code, _, part in places]
    return cache(lambda day: all(book.is_working_day(day) for book in books))


@st.composite
def expressions(draw):
    """The text is of the three fields for days, and `times_on` tells whether a day matches."""
    dates = draw(st.lists(oracle.DATE_PARTS, max_size=2))
    weekdays = draw(st.lists(oracle.WEEKDAY_PARTS, max_size=2))

    def is_day(day, is_workday):
        return (
            not (dates or weekdays)
            or any(oracle.is_date(part, day, is_workday) for part in dates)
            or any(oracle.is_weekday(part, day) for part in weekdays)
        )

    return Rule(f"{','.join(dates) or '*'} * {','.join(weekdays) or '*'}", is_day)


@st.composite
def cron_rules(draw):
    days = draw(expressions())
    hours = draw(st.sets(st.sampled_from([0, 9, 10, 23]), min_size=1, max_size=2))
    minutes = draw(st.sets(st.sampled_from([0, 30, 59]), min_size=1, max_size=2))
    times = [time(hour, minute) for hour in hours for minute in minutes]
    text = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} {days.text}"
    return Rule(text, lambda day, is_workday: times if days.times_on(day, is_workday) else [])


def rule_of(text, moments):
    times = {moment.date(): [moment.time()] for moment in moments}
    return Rule(text, lambda day, _: times.get(day, []))


@st.composite
def wall_intervals(draw, start):
    amount, unit = draw(st.integers(1, 4)), draw(st.sampled_from(["days", "weeks", "months", "years"]))
    return rule_of(
        f"@every {amount} {unit}", [start + relativedelta(**{unit: amount * n}) for n in range(300)]
    )


@st.composite
def rrules(draw):
    start = datetime.combine(draw(DAYS), draw(TIMES))
    parts = draw(st.sampled_from(["DAILY;INTERVAL=3", "WEEKLY;BYDAY=SA,MO", "MONTHLY;BYMONTHDAY=1,-1"]))
    until = datetime.combine(start.date() + DAY * draw(st.integers(35, 90)), draw(TIMES))
    end = draw(st.sampled_from(["COUNT=1", "COUNT=7", f"UNTIL={until:%Y%m%dT%H%M%S}"]))
    left_out = start + DAY * draw(st.integers(0, 9))
    text = f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:FREQ={parts};{end}\nEXDATE:{left_out:%Y%m%dT%H%M%S}"
    return rule_of(text, list(rrulestr(text)))


@st.composite
def exclusions(draw):
    """Here `times_on` is a test of a moment."""
    if draw(st.booleans()):
        first, last = sorted([draw(DAYS), draw(DAYS)])
        return Rule(f"{first}..{last}", lambda at, _: first <= at.date() <= last)
    days, minutes, hours = (
        draw(expressions()),
        draw(oracle.field(0, 59, [30])),
        draw(oracle.field(0, 23, [9])),
    )

    def covers(at, is_workday):
        return (
            at.minute in minutes.values and at.hour in hours.values and days.times_on(at.date(), is_workday)
        )

    return Rule(f"{minutes.text} {hours.text} {days.text}", covers)


def walk(rule, calendar, move):
    """The rule's moments on each day in turn, once the calendar has had its say."""
    is_workday = workday_test(calendar)
    for count in range(-20, (LAST - FIRST).days + 20):
        day = FIRST + DAY * count
        times = rule.times_on(day, is_workday)
        while calendar and move and not is_workday(day):
            day += DAY * {"before": -1, "after": 1}[move]
        if FIRST <= day <= LAST and (is_workday(day) or not calendar):
            yield from (datetime.combine(day, at) for at in times)


@pytest.mark.parametrize("calendars", [[None], CALENDARS], ids=["no calendar", "calendars"])
@settings(max_examples=100)
@given(data=st.data())
def test_any_mixture(calendars, data):
    calendar = data.draw(st.sampled_from(calendars))
    is_workday = workday_test(calendar)
    move = calendar and data.draw(st.sampled_from(["", "before", "after"]))
    start = data.draw(st.none() | st.builds(datetime.combine, DAYS, TIMES))
    last_day = data.draw(st.none() | st.dates(start.date() if start else FIRST, LAST))
    kinds = [cron_rules(), rrules(), *([wall_intervals(start)] if start else [])]
    rules = data.draw(st.lists(st.one_of(kinds), min_size=1, max_size=3))
    left_out = data.draw(st.lists(exclusions(), max_size=3))
    clauses = [f"except {each.text}" for each in left_out]
    clauses += [f"from {start.isoformat()}"] if start else []
    clauses += [f"until {last_day}"] if last_day else []
    clauses += [f"on {calendar} workdays {move and 'else'} {move}"] if calendar else []
    text = " ".join([" and ".join(rule.text for rule in rules), *data.draw(st.permutations(clauses))])

    def is_kept(at):
        is_within = (start or at) <= at and at.date() <= (last_day or LAST)
        return is_within and not any(each.times_on(at, is_workday) for each in left_out)

    by_rule = [set(filter(is_kept, walk(rule, calendar, move))) for rule in rules]
    validation = validate_cron_expression(text)
    if not validation:
        assert "would never run" in str(validation.error)
        assert not all(by_rule)
        return
    expected = [at.replace(tzinfo=UTC) for at in sorted(set().union(*by_rule))]
    cron_time = CronTime(text, "UTC")
    earliest = datetime.combine(FIRST, time.min, UTC) - timedelta(seconds=1)
    latest = datetime.combine(LAST + DAY, time.min, UTC)
    assert list(takewhile(lambda run: run < latest, cron_time.iter_from(earliest))) == expected
    backwards = cron_time.iter_from(latest, reverse=True)
    assert list(takewhile(lambda run: run > earliest, backwards)) == expected[::-1]
    moment = datetime.combine(data.draw(DAYS), data.draw(TIMES), UTC)
    assert cron_time.matches(moment) == (moment in expected)
    again = CronTime(str(cron_time), "UTC")
    assert (again, hash(again), again.describe()) == (cron_time, hash(cron_time), cron_time.describe())


@settings(max_examples=100)
@given(st.lists(st.tuples(*[oracle.field(0, 59)] * 2, oracle.field(0, 23)), min_size=2, max_size=4))
def test_exclusions_to_the_second(all_fields):
    hour = min(all_fields[0][2].values)
    seconds = [datetime(2027, 1, 1, hour, tzinfo=UTC) + timedelta(seconds=n) for n in range(-1, 3600)]

    def holds(fields, at):
        return all(
            value in field.values
            for field, value in zip(fields, [at.second, at.minute, at.hour], strict=True)
        )

    rule, *left_out = all_fields
    texts = [" ".join(field.text for field in fields) for fields in all_fields]
    cron_time = CronTime(f"{texts[0]} * * *" + "".join(f" except {text} 1 1 *" for text in texts[1:]), "UTC")
    expected = [at for at in seconds[1:] if holds(rule, at) and not any(holds(each, at) for each in left_out)]
    assert list(takewhile(lambda run: run <= seconds[-1], cron_time.iter_from(seconds[0]))) == expected
