"""The calendar as bits.

Which days a date or weekday field picks depends only on the shape of the month: its length and the weekday
it starts on. There are 28 shapes, so any choice of days, `LW` and `fri#2` included, fits one integer with
32 bits for each shape, and two fields combine with a single `&` or `|`.
"""

from collections.abc import Callable, Iterable
from datetime import date

from ontick.schedule.memo import Memo

DAY = 86400
EPOCH_ORDINAL = 719163  # of 1 January 1970, which is day 0 here

_SHAPES = [(length, weekday) for length in (28, 29, 30, 31) for weekday in range(7)]
_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_CYCLE = 146097  # days in 400 years, after which dates and weekdays repeat


def pick_days(dates: Callable[[int, int], Iterable[int]]) -> int:
    """The days that `dates(length, weekday of the 1st)` names in each shape. Sunday is 0."""
    return sum(
        sum(1 << (day - 1) for day in dates(length, weekday) if 1 <= day <= length) << (32 * index)
        for index, (length, weekday) in enumerate(_SHAPES)
    )


def days_within(month: int) -> int:
    """Every day of the shapes that a month can take."""
    lengths = (28, 29) if month == 2 else (_LENGTHS[month - 1],)
    return sum(
        ((1 << length) - 1) << (32 * index) for index, (length, _) in enumerate(_SHAPES) if length in lengths
    )


EVERY_DAY = days_within(1) | days_within(2) | days_within(4)


def _month_around(day: int) -> tuple[int, int, int, int]:
    today = date.fromordinal(EPOCH_ORDINAL + day % _CYCLE)
    leap = today.year % 4 == 0 and (today.year % 100 != 0 or today.year % 400 == 0)
    length = _LENGTHS[today.month - 1] + (leap and today.month == 2)
    first = day - today.day + 1
    return first, length, 1 << today.month, 32 * ((length - 28) * 7 + (first + 4) % 7)


# For a day: its month's first day, length, bit in a month field, and place among the shapes.
MONTH_AROUND = Memo(_month_around)
