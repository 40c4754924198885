"""Numbers, lists and dates in English."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from itertools import pairwise

from ontick.schedule.fields import MONTH_NAMES

_NTH = ("first", "second", "third", "fourth", "fifth")


def runs_in(values: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive values."""
    if not values:
        return []
    edges = [values[0], *(v for a, b in pairwise(values) if b > a + 1 for v in (a, b)), values[-1]]
    return list(zip(edges[::2], edges[1::2], strict=True))


def ranges(values: Sequence[int], name: Callable[[int], str]) -> list[str]:
    parts: list[str] = []
    for first, last in runs_in(values):
        parts += [f"{name(first)} to {name(last)}"] if last - first > 1 else map(name, range(first, last + 1))
    return parts


def listed(parts: Sequence[str], conjunction: str = "and") -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}"


def time_of_day(hour: int, minute: int, second: int | None = None) -> str:
    return f"{hour:02}:{minute:02}" + ("" if second is None else f":{second:02}")


def month_name(number: int) -> str:
    return MONTH_NAMES[number - 1]


def ordinal(number: int) -> str:
    if 4 <= number % 100 <= 20:
        return f"{number}th"
    return str(number) + {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")


def nth(number: int) -> str:
    """A position in a list. A negative one counts from the end."""
    if number == -1:
        return "last"
    if number < 0:
        return f"{ordinal(-number)}-to-last"
    if number <= len(_NTH):
        return _NTH[number - 1]
    return ordinal(number)


def long_date(day: date) -> str:
    return f"{day.day} {month_name(day.month)} {day.year}"


def counted(amount: int, name: str) -> str:
    return f"{amount} {name}{'s' * (amount != 1)}"


def long_moment(moment: datetime, unsaid: time | None = time.min) -> str:
    """A date and its time of day, unless that is the one which goes without saying."""
    if moment.tzinfo is None and moment.time() == unsaid:
        return long_date(moment)
    at = time_of_day(moment.hour, moment.minute, moment.second or None)
    return f"{long_date(moment)} at {at} {moment.tzname() or ''}".rstrip()


def every(amount: int, unit: str) -> str:
    if amount == 1:
        return f"every {unit}"
    if amount == 2:
        return f"every other {unit}"
    if unit == "month":  # which follows "the 5th of"
        return f"every {nth(amount)} month"
    return f"every {counted(amount, unit)}"
