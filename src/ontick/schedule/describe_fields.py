"""The fields of a cron expression in plain English."""

from collections.abc import Sequence
from itertools import pairwise, product

from ontick.schedule.english import counted, listed, month_name, nth, ordinal, ranges, runs_in, time_of_day
from ontick.schedule.fields import WEEKDAY_NAMES, DayField, Field
from ontick.schedule.pattern import DaySet, Pattern

_MOST_LISTED = 6


def describe_pattern(pattern: Pattern) -> str:
    times, are_few = describe_times(pattern.seconds, pattern.minutes, pattern.hours)
    days = describe_days(pattern.days) or ("every day" if are_few else "")
    return f"{times} {days}".rstrip()


def describe_times(seconds: Field, minutes: Field, hours: Field) -> tuple[str, bool]:
    """The times of day, and whether they are few enough to be named one by one."""
    if len(hours.values) * len(minutes.values) * len(seconds.values) > _MOST_LISTED:
        return _beat(seconds, minutes, hours), False
    times = product(hours.values, minutes.values, [None] if seconds.values == (0,) else seconds.values)
    return f"at {listed([time_of_day(*time) for time in times])}", True


def _beat(seconds: Field, minutes: Field, hours: Field) -> str:
    if seconds.values == (0,) and len(minutes.values) == 1:
        if minutes.values == (0,) and (every := _every(hours)):
            return every
        first, *_, last = times = [time_of_day(hour, minutes.values[0]) for hour in hours.values]
        if not (step := _step(hours.values)):
            return f"at {listed(times)}"
        if not hours.is_full:
            return f"every {counted(step, 'hour').removeprefix('1 ')} from {first} to {last}"
    of_hours = "" if hours.is_full else f" {describe_hours(hours)}"
    at_minutes = _numbered(minutes) + (of_hours or " of every hour")
    if seconds.values == (0,):
        return every + of_hours if (every := _every(minutes)) else f"at {at_minutes}"
    if minutes.is_full:
        return (_every(seconds) or f"at {_numbered(seconds)} of every minute") + of_hours
    return (
        f"{every} during {at_minutes}"
        if (every := _every(seconds))
        else f"at {_numbered(seconds)} of {at_minutes}"
    )


def _every(field: Field) -> str:
    """Only a beat that starts at 0 and stays even as the field wraps round is called "every"."""
    values, unit = field.values, field.unit
    if len(values) < 2 or unit.size % values[1] or values != tuple(range(0, unit.size, values[1])):
        return ""
    return f"every {unit.name}" if field.is_full else f"every {values[1]} {unit.name}s"


def _step(values: Sequence[int]) -> int:
    """The distance between values, if it is always the same and there are too many to list; else 0."""
    gaps = {b - a for a, b in pairwise(values)}
    return gaps.pop() if len(gaps) == 1 and len(values) > _MOST_LISTED else 0


def _numbered(field: Field) -> str:
    if (step := _step(field.values)) > 1:
        return f"every {ordinal(step)} {field.unit.name} from {field.values[0]} to {field.values[-1]}"
    return f"{field.unit.name}{'s' * (len(field.values) > 1)} {listed(ranges(field.values, str))}"


def describe_hours(hours: Field) -> str:
    runs = runs_in(hours.values)
    if len(runs) > 3:
        return f"in {_numbered(hours)}"
    return "from " + listed([f"{time_of_day(first, 0)} to {time_of_day(last, 59)}" for first, last in runs])


def describe_days(days: DaySet) -> str:
    dates, weekdays = days.dates, days.weekdays
    months = "" if days.months.is_full else listed(ranges(days.months.values, month_name))
    if months and len(runs_in(days.months.values)) == 1 and len(days.months.values) > 2:
        in_months, of_months = f" from {months}", f" of each month from {months}"
    else:
        in_months, of_months = months and f" in {months}", f" of {months or 'the month'}"
    if dates.is_full and weekdays.is_full:
        return months and f"every day{in_months}"
    on_weekdays = _weekdays(weekdays, "and" if dates.is_full or days.either else "or")
    if dates.is_full:
        only_specials = weekdays.specials and not weekdays.values
        return f"on {on_weekdays}" + (of_months if only_specials else _of_month(weekdays) + in_months)
    on_dates = f"on {_dates(dates)}{of_months}"
    if weekdays.is_full:
        return on_dates
    if days.either:
        return f"{on_dates}, and also on {on_weekdays}{_of_month(weekdays)}{in_months}"
    return f"{on_dates}, if it is {on_weekdays}{_of_month(weekdays)}"


def _of_month(weekdays: DayField) -> str:
    return " of the month" if weekdays.specials else ""


def _dates(field: DayField) -> str:
    if (step := _step(field.values)) > 1 and not field.specials:
        first, last = ordinal(field.values[0]), ordinal(field.values[-1])
        return f"every {ordinal(step)} day from the {first} to the {last}"
    parts = ranges(field.values, ordinal)
    for special in field.specials:
        parts.append(_special_date(special))
    plain = len(parts) - len(field.specials)
    return listed([part if 0 < index < plain else f"the {part}" for index, part in enumerate(parts)])


def _special_date(special: str) -> str:
    kind = "working day" if special[-1] in "WB" else "day"
    number = int(special.strip("L-WB") or 0)
    if special.startswith("L"):
        return f"{nth(-1 - number)} {kind}"
    if special.endswith("B"):
        return f"{nth(number)} {kind}"
    return f"{kind} nearest the {ordinal(number)}"


def _weekdays(field: DayField, conjunction: str) -> str:
    from_monday = sorted(value or 7 for value in field.values)
    values = min(from_monday, field.values, key=lambda order: len(runs_in(order)))
    parts = ranges(values, lambda value: WEEKDAY_NAMES[value % 7])
    for special in field.specials:
        position = -1 if special.endswith("L") else int(special[-1])
        parts.append(f"the {nth(position)} {WEEKDAY_NAMES[int(special[0])]}")
    return listed(parts, conjunction)
