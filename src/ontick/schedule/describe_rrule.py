"""An RRULE in plain English."""

from datetime import time

from ontick.schedule.describe_fields import describe_hours, describe_times
from ontick.schedule.english import (
    every,
    listed,
    long_date,
    long_moment,
    month_name,
    nth,
    ordinal,
    ranges,
)
from ontick.schedule.fields import WEEKDAY_NAMES
from ontick.schedule.rrule import WITHIN_A_DAY, Rrule

_UNITS = {
    "YEARLY": "year",
    "MONTHLY": "month",
    "WEEKLY": "week",
    "DAILY": "day",
    "HOURLY": "hour",
    "MINUTELY": "minute",
    "SECONDLY": "second",
}


def describe_rrule(rule: Rrule) -> str:
    if rule.frequency in WITHIN_A_DAY:
        phrases = [f"{_beat(rule)} {_days(rule)}".rstrip()]
    else:
        times = rule.times()
        times_of_day, _ = describe_times(times.seconds, times.minutes, times.hours)
        phrases = [f"{times_of_day} {_days_of_each_period(rule)}"]
    if rule.times().runs_a_day == 1:
        phrases.append(f"from {long_date(rule.start)}")
    else:
        phrases.append(f"from {long_moment(rule.start)}")
    if rule.until:
        phrases[-1] += f" until {long_moment(rule.until, time.max)}"
    if rule.most_runs:
        phrases.append({1: "once", 2: "twice"}.get(rule.most_runs, f"{rule.most_runs} times"))
    left_out = [*map(long_date, rule.except_days), *(long_moment(at, None) for at in rule.except_moments)]
    if left_out:
        phrases.append(f"except {listed(left_out)}")
    return ", ".join(phrase.removesuffix(",") for phrase in phrases)


def _beat(rule: Rrule) -> str:
    """An interval of hours, minutes or seconds, and the times that it keeps to."""
    times = rule.times()
    text = every(rule.interval, _UNITS[rule.frequency])
    if not times.hours.is_full:
        text += f" {describe_hours(times.hours)}"
    if rule.minutes and (rule.frequency != "HOURLY" or rule.minutes != (0,)):
        text += f" at {_values('minute', rule.minutes)}"
    if rule.seconds and (rule.frequency == "SECONDLY" or rule.seconds != (0,)):
        text += f" at {_values('second', rule.seconds)}"
    return text


def _values(unit: str, values: tuple[int, ...]) -> str:
    plural = "s" if len(values) > 1 else ""
    return f"{unit}{plural} {listed(ranges(values, str))}"


def _days_of_each_period(rule: Rrule) -> str:
    period = every(rule.interval, _UNITS[rule.frequency])
    days = _days(rule)
    if rule.frequency == "DAILY":
        if rule.interval == 1 and days.startswith("on "):
            return days
        return f"{period} {days}".rstrip()
    if rule.positions:
        which = listed([nth(position) for position in _from_start_then_end(rule.positions)])
        return f"on the {which} of these days {period}: {days.removeprefix('on ')}"
    if rule.frequency == "MONTHLY" and days.endswith(" of the month"):
        return f"{days.removesuffix('the month')}{period}"
    if rule.frequency == "YEARLY" and rule.interval == 1 and days.endswith(" of the year"):
        return f"{days.removesuffix('the year')}{period}"
    return f"{days} {period}"


def _days(rule: Rrule) -> str:
    """What the BY parts ask of a day, beginning with "on" or "in". It is empty if they ask nothing."""
    months = listed(ranges(rule.months, month_name)) if rule.months else ""
    in_months = months and f" in {months}"
    of_months = f" of {months or 'the month'}"
    conditions = []
    if rule.year_days:
        days = listed([nth(day) for day in _from_start_then_end(rule.year_days)])
        conditions.append(f"the {days} day of the year")
    if rule.dates:
        conditions.append(_dates(rule.dates) + of_months)
        in_months = ""
    if rule.weekdays:
        weekdays = _weekdays(rule, "or" if conditions else "and")
        if any(weekday.nth for weekday in rule.weekdays) and (months or rule.frequency == "MONTHLY"):
            weekdays += of_months
            in_months = ""
        elif any(weekday.nth for weekday in rule.weekdays):
            weekdays += " of the year"
        conditions.append(weekdays)
    if rule.week_numbers:
        weeks = listed([nth(week) for week in _from_start_then_end(rule.week_numbers)])
        in_months += f" in the {weeks} week of the year"
    if not conditions:
        return in_months.lstrip()
    if len(conditions) == 1:
        return f"on {conditions[0]}{in_months}"
    return f"on {conditions[0]}{in_months}, if it is {' and '.join(conditions[1:])},"


def _dates(dates: tuple[int, ...]) -> str:
    from_start = ranges([date for date in dates if date > 0], ordinal)
    from_end = [f"{nth(date)} day" for date in reversed(dates) if date < 0]
    return f"the {listed(from_start + from_end)}"


def _weekdays(rule: Rrule, conjunction: str) -> str:
    plain = [weekday.number for weekday in rule.weekdays if not weekday.nth]
    numbered = [f"the {nth(day.nth)} {_weekday_name(day.number)}" for day in rule.weekdays if day.nth]
    return listed(ranges(plain, _weekday_name) + numbered, conjunction)


def _weekday_name(number: int) -> str:
    return WEEKDAY_NAMES[(number + 1) % 7]


def _from_start_then_end(positions: tuple[int, ...]) -> list[int]:
    return sorted(positions, key=lambda position: (position < 0, position))
