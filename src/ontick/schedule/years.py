"""The calendar as bits.

Which days a date, month or weekday field picks depends only on the shape of the year: whether it is a leap
year, and the weekday it starts on. There are 14 shapes. So any choice of days, `LW` and `fri#2` included, is
one integer with a bit for each day of each shape, and fields combine with `&` and `|`.

Other choices, such as every other week, differ from year to year. They are worked out for one year at a time,
as an integer whose bit 0 is 1 January.

Days are numbered from 1 January 1970.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import cache, lru_cache
from itertools import accumulate, pairwise, starmap

DAY = 86400

_CYCLE = 146097  # days in 400 years
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_YEAR_BITS = 366  # each shape's share of the integer
_ONE_YEAR = (1 << _YEAR_BITS) - 1


def _months() -> Iterator[tuple[int, int, int, int]]:
    """Each month of each shape, as (number, length, weekday of its 1st, bit of its 1st). Sunday is 0."""
    for shape in range(14):
        is_leap, new_years_weekday = divmod(shape, 7)
        for number, month in enumerate(_month_layout(365 + is_leap), 1):
            yield number, len(month), (new_years_weekday + month.start) % 7, shape * _YEAR_BITS + month.start


@cache
def _month_layout(year_length: int) -> tuple[range, ...]:
    lengths = (31, year_length - 337, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
    return tuple(starmap(range, pairwise(accumulate(lengths, initial=0))))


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
        firsts << (number - 1)
        for (length, starts_on), firsts in _firsts().items()
        for number in dates(length, starts_on)
        if 1 <= number <= length
    )


EVERY_DAY = sum(((1 << (365 + shape // 7)) - 1) << (shape * _YEAR_BITS) for shape in range(14))


def nearest_day(days: int, day: int, step: int) -> int:
    """The first of some days from `day` on, in the direction of `step`. They are given for every shape."""
    year = 1970 + day * 400 // _CYCLE  # close to New Year, this may be one out
    while True:
        first, end, bit = _layout(year)
        if day < first:
            year -= 1
        elif day >= end:
            year += 1
        else:
            index = nearest_in_year(days >> bit & _ONE_YEAR, day - first, step)
            if index is not None:
                return first + index
            day = end if step > 0 else first - 1
            year += step


def nearest_in_year(days: int, index: int, step: int) -> int | None:
    """The first of a year's days from the one at `index` on, in the direction of `step`."""
    if step > 0:
        ahead = days >> index
        if ahead:
            return index + (ahead & -ahead).bit_length() - 1
    else:
        behind = days & ((2 << index) - 1)
        if behind:
            return behind.bit_length() - 1
    return None


def days_in_year(days: int, year: int) -> int:
    """One year's share of days that are given for every shape."""
    return days >> _layout(year)[2] & _ONE_YEAR


def whole_year(year: int) -> int:
    first, end, _ = _layout(year)
    return (1 << end - first) - 1


def days_between(first: int, last: int, year: int) -> int:
    """Those of a year's days that lie from `first` to `last`."""
    new_year, end, _ = _layout(year)
    if last < new_year or first >= end or last < first:
        return 0
    return (1 << min(last + 1, end) - new_year) - (1 << max(first - new_year, 0))


def every_nth_day(period: int, anchor: int, year: int, width: int = 1) -> int:
    """A year's days that are a whole number of periods from an anchor, each widened to at most a week."""
    new_year, end, _ = _layout(year)
    first = (anchor - (new_year - 7)) % period  # counted from a week before, which may reach into the year
    if first > _YEAR_BITS + 7:
        return 0
    return (_comb(period, width) << first >> 7) & ((1 << end - new_year) - 1)


@lru_cache(maxsize=256)
def _comb(period: int, width: int) -> int:
    return sum(((1 << width) - 1) << start for start in range(0, _YEAR_BITS + 7, period))


def year_days(year: int) -> range:
    """The number of each day in a year."""
    first, end, _ = _layout(year)
    return range(first, end)


def months_of(year: int) -> tuple[range, ...]:
    """The bits that each month has in its year."""
    return _month_layout(len(year_days(year)))


def year_of(day: int) -> int:
    year = 1970 + day * 400 // _CYCLE  # close to New Year, this may be one out
    first, end, _ = _layout(year)
    if day < first:
        return year - 1
    if day >= end:
        return year + 1
    return year


def year_like(year: int) -> int:
    """One of 21 years that stands for all those with the same shape, after a year of the same shape."""
    return _years_by_shapes()[_layout(year - 1)[2], _layout(year)[2]]


@cache
def _years_by_shapes() -> dict[tuple[int, int], int]:
    return {(_layout(year - 1)[2], _layout(year)[2]): year for year in range(2001, 2029)}


def day_number(day: date) -> int:
    return day.toordinal() - _EPOCH_ORDINAL


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


@lru_cache(maxsize=512)
def _layout(year: int) -> tuple[int, int, int]:
    """A year's first day, the first day of the next, and the bit at which its shape begins."""
    first, end = _new_year(year), _new_year(year + 1)
    shape = (end - first - 365) * 7 + (first + 4) % 7
    return first, end, shape * _YEAR_BITS


def _new_year(year: int) -> int:
    past = year - 1
    return 365 * past + past // 4 - past // 100 + past // 400 - 719162
