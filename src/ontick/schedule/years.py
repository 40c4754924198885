"""The calendar as bits.

Which days a date, month or weekday field picks depends only on the shape of the year: whether it is a leap
year, and the weekday it starts on. There are 14 shapes, so any choice of days, `LW` and `fri#2` included, is
14 integers with a bit for each day, and fields combine with `&` and `|`.

Days are numbered from 1 January 1970, and years from 1970.
"""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate
from typing import TypeAlias

from ontick.schedule.memo import Memo

DAY = 86400

YearMasks: TypeAlias = tuple[int, ...]

CYCLE = 146097  # days in 400 years, so `day * 400 // CYCLE` is a day's year, or close to New Year one out
_MONTH_LENGTHS = [(31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31) for february in (28, 29)]

EVERY_DAY: YearMasks = tuple((1 << sum(lengths)) - 1 for lengths in _MONTH_LENGTHS for _ in range(7))


def pick_days(dates: Callable[[int, int], Iterable[int]], months: Iterable[int] = range(1, 13)) -> YearMasks:
    """The days that `dates(length of the month, weekday of its 1st)` names in some months. Sunday is 0."""

    @cache
    def in_month(length: int, starts_on: int) -> int:
        return sum(1 << (day - 1) for day in set(dates(length, starts_on)) if 1 <= day <= length)

    masks = []
    for lengths in _MONTH_LENGTHS:
        firsts = [0, *accumulate(lengths)]
        places = [(firsts[month - 1], lengths[month - 1]) for month in months]
        for weekday in range(7):
            masks.append(sum([in_month(length, (weekday + first) % 7) << first for first, length in places]))
    return tuple(masks)


def _new_year(year: int) -> int:
    past = 1969 + year
    return 365 * past + past // 4 - past // 100 + past // 400 - 719162


def _layout(year: int) -> tuple[int, int, int]:
    first, end = _new_year(year), _new_year(year + 1)
    return first, end, (end - first - 365) * 7 + (first + 4) % 7


# For a year: its first day, the first day of the next, and its shape.
YEARS = Memo(_layout)
