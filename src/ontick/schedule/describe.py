"""A schedule in plain English. The words follow what it means, not how it was written."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import pairwise, product

from ontick.schedule.fields import MONTH_NAMES, WEEKDAY_NAMES, DayField, Field
from ontick.schedule.pattern import DaySet, Pattern
from ontick.schedule.rules import Every, Never, Rule

_NTH = {"1": "first", "2": "second", "3": "third", "4": "fourth", "5": "fifth"}
_LENGTHS = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}
_MOST_LISTED = 6


def describe(rule: Rule) -> str:
    if isinstance(rule, Pattern):
        text = _pattern(rule)
    elif isinstance(rule, Every):
        text = _interval(rule)
    elif isinstance(rule, Never):
        text = "never, unless it is triggered"
    else:
        text = _date(rule.moment)
    return text[0].upper() + text[1:]


def _interval(rule: Every) -> str:
    left = rule.period // 1000
    if left == _LENGTHS["day"]:
        return "every 24 hours"  # "every day" would promise the same time of day after a clock change
    name, length = next(unit for unit in _LENGTHS.items() if left % unit[1] == 0)
    if left < 200 * length:
        return f"every {_count(left // length, name).removeprefix('1 ')}"
    parts = []
    for name, length in _LENGTHS.items():
        amount, left = divmod(left, length)
        if amount:
            parts.append(_count(amount, name))
    return f"every {_join(parts)}"


def _date(moment: datetime) -> str:
    time = _clock(moment.hour, moment.minute, moment.second or None)
    day = f"{moment.day} {MONTH_NAMES[moment.month - 1]} {moment.year}"
    return f"once, at {time} {moment.tzname() or ''}".rstrip() + f" on {day}"


def _pattern(pattern: Pattern) -> str:
    times, are_few = _times(pattern.seconds, pattern.minutes, pattern.hours)
    days = _days(pattern.days) or ("every day" if are_few else "")
    return f"{times} {days}".rstrip()


def _times(seconds: Field, minutes: Field, hours: Field) -> tuple[str, bool]:
    """The times of day, and whether they are few enough to be named one by one."""
    if len(hours.values) * len(minutes.values) * len(seconds.values) > _MOST_LISTED:
        return _beat(seconds, minutes, hours), False
    times = product(hours.values, minutes.values, [None] if seconds.values == (0,) else seconds.values)
    return f"at {_join([_clock(*time) for time in times])}", True


def _beat(seconds: Field, minutes: Field, hours: Field) -> str:
    if seconds.values == (0,) and len(minutes.values) == 1:
        if minutes.values == (0,) and (every := _every(hours)):
            return every
        first, *_, last = times = [_clock(hour, minutes.values[0]) for hour in hours.values]
        if not (step := _step(hours.values)):
            return f"at {_join(times)}"
        if not hours.is_full:
            return f"every {_count(step, 'hour').removeprefix('1 ')} from {first} to {last}"
    of_hours = "" if hours.is_full else f" {_windows(hours)}"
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
        return f"every {_ordinal(step)} {field.unit.name} from {field.values[0]} to {field.values[-1]}"
    return f"{field.unit.name}{'s' * (len(field.values) > 1)} {_join(_ranges(field.values, str))}"


def _windows(hours: Field) -> str:
    runs = _runs(hours.values)
    if len(runs) > 3:
        return f"in {_numbered(hours)}"
    return "from " + _join([f"{_clock(first, 0)} to {_clock(last, 59)}" for first, last in runs])


def _days(days: DaySet) -> str:
    dates, weekdays = days.dates, days.weekdays
    months = "" if days.months.is_full else _join(_ranges(days.months.values, _month))
    if months and len(_runs(days.months.values)) == 1 and len(days.months.values) > 2:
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
        first, last = _ordinal(field.values[0]), _ordinal(field.values[-1])
        return f"every {_ordinal(step)} day from the {first} to the {last}"
    parts = _ranges(field.values, _ordinal)
    for special in field.specials:
        if special.startswith("L-"):
            parts.append(f"{_ordinal(int(special[2:]) + 1)}-to-last day")
        elif special.startswith("L"):
            parts.append("last working day" if special == "LW" else "last day")
        else:
            parts.append(f"working day nearest the {_ordinal(int(special[:-1]))}")
    plain = len(parts) - len(field.specials)
    return _join([part if 0 < index < plain else f"the {part}" for index, part in enumerate(parts)])


def _weekdays(field: DayField, conjunction: str) -> str:
    from_monday = sorted(value or 7 for value in field.values)
    values = min(from_monday, field.values, key=lambda order: len(_runs(order)))
    parts = _ranges(values, lambda value: WEEKDAY_NAMES[value % 7])
    parts += [f"the {_NTH.get(part[-1], 'last')} {WEEKDAY_NAMES[int(part[0])]}" for part in field.specials]
    return _join(parts, conjunction)


def _runs(values: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive values."""
    if not values:
        return []
    edges = [values[0], *(v for a, b in pairwise(values) if b > a + 1 for v in (a, b)), values[-1]]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _ranges(values: Sequence[int], name: Callable[[int], str]) -> list[str]:
    parts: list[str] = []
    for first, last in _runs(values):
        parts += [f"{name(first)} to {name(last)}"] if last - first > 1 else map(name, range(first, last + 1))
    return parts


def _join(parts: Sequence[str], conjunction: str = "and") -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}"


def _clock(hour: int, minute: int, second: int | None = None) -> str:
    return f"{hour:02}:{minute:02}" + ("" if second is None else f":{second:02}")


def _month(number: int) -> str:
    return MONTH_NAMES[number - 1]


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 4 <= number <= 20 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _count(amount: int, name: str) -> str:
    return f"{amount} {name}{'s' * (amount != 1)}"
