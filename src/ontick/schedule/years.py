"""The calendar as bits.

Which days a date, month or weekday field picks depends only on the shape of the year: whether it is a leap
year, and the weekday it starts on. There are 14 shapes. So any choice of days, `LW` and `fri#2` included, is
one integer with a bit for each day of each shape, and fields combine with `&` and `|`.

Days are numbered from 1 January 1970, and years from 1970.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

DAY = 86400

_CYCLE = 146097  # days in 400 years
_YEAR_BITS = 366  # each shape's share of the integer
_ONE_YEAR = (1 << _YEAR_BITS) - 1


def _months() -> Iterator[tuple[int, int, int, int]]:
    """Each month of each shape, as (number, length, weekday of its 1st, bit of its 1st). Sunday is 0."""
    for shape in range(14):
        is_leap, new_years_weekday = divmod(shape, 7)
        day = 0
        for month, length in enumerate((31, 28 + is_leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31), 1):
            yield month, length, (new_years_weekday + day) % 7, shape * _YEAR_BITS + day
            day += length


@cache
def _firsts() -> dict[tuple[int, int], int]:
    """For a length and a starting weekday, the 1st of every month that has them."""
    firsts: dict[tuple[int, int], int] = defaultdict(int)
    for _, length, starts_on, bit in _months():
        firsts[length, starts_on] |= 1 << bit
    return firsts


def days_of_month(wanted: int) -> int:
    return sum(((1 << length) - 1) << bit for month, length, _, bit in _months() if month == wanted)


def days_in_each_month(dates: Callable[[int, int], Iterable[int]]) -> int:
    """The days that `dates(length of the month, weekday of its 1st)` names."""
    return sum(
        firsts << (date - 1)
        for (length, starts_on), firsts in _firsts().items()
        for date in dates(length, starts_on)
        if 1 <= date <= length
    )


EVERY_DAY = sum(((1 << (365 + shape // 7)) - 1) << (shape * _YEAR_BITS) for shape in range(14))


def nearest_day(days: int, day: int, step: int) -> int:
    """The first of some days from `day` on, in the direction of `step`."""
    year = day * 400 // _CYCLE  # close to New Year, this may be one out
    while True:
        first, end, bit = _layout(year)
        if day < first:
            year -= 1
        elif day >= end:
            year += 1
        elif step > 0:
            if ahead := (days >> bit & _ONE_YEAR) >> (day - first):
                return day + (ahead & -ahead).bit_length() - 1
            day, year = end, year + 1
        elif behind := days >> bit & ((2 << (day - first)) - 1):
            return first + behind.bit_length() - 1
        else:
            day, year = first - 1, year - 1


@lru_cache(maxsize=512)
def _layout(year: int) -> tuple[int, int, int]:
    """A year's first day, the first day of the next, and the bit at which its shape begins."""
    first, end = _new_year(year), _new_year(year + 1)
    shape = (end - first - 365) * 7 + (first + 4) % 7
    return first, end, shape * _YEAR_BITS


def _new_year(year: int) -> int:
    past = 1969 + year
    return 365 * past + past // 4 - past // 100 + past // 400 - 719162
