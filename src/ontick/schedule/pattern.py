"""Six fields, and the search for the wall times that they match. Time zones play no part here.

A wall time is a count of seconds from midnight on 1 January 1970, on a clock that never changes. Every
search takes a `step`, 1 or -1, for its direction, and may answer with the point it starts from.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial
from itertools import chain, compress, product, starmap, takewhile
from operator import add, ge, le
from typing import TypeVar

from ontick.schedule.fields import (
    DATE,
    HOUR,
    MINUTE,
    MONTH,
    SECOND,
    WEEKDAY,
    DayField,
    Field,
    TimeField,
    Unit,
    dates_in_month,
)
from ontick.schedule.years import DAY, EVERY_DAY, days_in_year, months_of, nearest_day, year_days, year_of

_SECOND = timedelta(seconds=1)
_DIGITS_AS_FLAGS = bytes.maketrans(b"01", b"\0\1")
_Start = TypeVar("_Start", datetime, timedelta)


class DaySet:
    """The days that the date, month and weekday fields allow between them."""

    __slots__ = ("dates", "either", "is_full", "mask", "months", "weekdays")

    def __init__(self, dates: DayField, months: DayField, weekdays: DayField, either: bool) -> None:
        self.dates = dates
        self.months = months
        self.weekdays = weekdays
        self.either = either and not (dates.is_full or weekdays.is_full)
        self.mask = self._allowed(dates.days, months.days, weekdays.days)
        self.is_full = self.mask == EVERY_DAY

    def _allowed(self, dates: int, months: int, weekdays: int) -> int:
        if self.either:
            return months & (dates | weekdays)
        return months & dates & weekdays

    def in_year(self, year: int) -> int:
        return days_in_year(self.mask, year)

    def in_year_with(self, workdays: int, year: int) -> int:
        """Its days in a year whose working days are the given ones, rather than Monday to Friday."""
        plain_dates = self.dates.mask >> 1
        dates = 0
        for month in months_of(year):
            dates |= (plain_dates & ((1 << len(month)) - 1)) << month.start
            working = [date for date, day in enumerate(month, 1) if workdays >> day & 1]
            for special in self.dates.specials:
                for date in dates_in_month(special, len(month), working):
                    dates |= 1 << month[date - 1]
        months = days_in_year(self.months.days, year)
        return self._allowed(dates, months, days_in_year(self.weekdays.days, year))

    def between(self, first: int, last: int) -> Iterator[timedelta]:
        """How far after `first` each of its days is, up to a `last` that is less than a year later."""
        year = year_of(first)
        days = year_days(year)
        chosen = self.in_year(year)
        if last >= days.stop:
            chosen |= self.in_year(year + 1) << len(days)
        chosen = chosen >> (first - days.start) & ((1 << last + 1 - first) - 1)
        return compress(_whole_days(), f"{chosen:b}".encode()[::-1].translate(_DIGITS_AS_FLAGS))


class Pattern:
    """A cron expression. Two are equal when they match the same wall times, however they were written."""

    __slots__ = ("days", "hours", "minutes", "seconds")

    def __init__(self, seconds: TimeField, minutes: TimeField, hours: TimeField, days: DaySet) -> None:
        self.seconds = seconds
        self.minutes = minutes
        self.hours = hours
        self.days = days

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.seconds, self.minutes, self.hours, self.days.dates, self.days.months, self.days.weekdays

    def times(self) -> "Pattern":
        """The same times on every day."""
        return Pattern(self.seconds, self.minutes, self.hours, _ALL_DAYS)

    @property
    def runs_a_day(self) -> int:
        return len(self.hours.values) * len(self.minutes.values) * len(self.seconds.values)

    def runs_through(self, time: int) -> int:
        """How many of a day's times match, from midnight through a given second."""
        hour, minute, second = time // 3600, time // 60 % 60, time % 60
        runs_a_minute = len(self.seconds.values)
        runs = bisect_right(self.hours.values, hour - 1) * len(self.minutes.values) * runs_a_minute
        if hour in self.hours.values:
            runs += bisect_right(self.minutes.values, minute - 1) * runs_a_minute
            if minute in self.minutes.values:
                runs += bisect_right(self.seconds.values, second)
        return runs

    def _key(self) -> tuple[int, ...]:
        return self.seconds.mask, self.minutes.mask, self.hours.mask, self.days.mask

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def seek(self, wall: int, step: int) -> int:
        """The nearest wall time that matches: in this minute, this hour, this day, or on another day.

        Going backwards, the day is seen in a mirror: its time is counted from 23:59:59, as its marks are.
        """
        days = self.days
        if days.is_full or (day := nearest_day(days.mask, today := wall // DAY, step)) == today:
            time = wall % DAY if step > 0 else DAY - 1 - wall % DAY
            hour = time // 3600
            hours = self.hours.marks[step]
            if hours[hour] == "1":
                minute = time // 60 % 60
                minutes = self.minutes.marks[step]
                if minutes[minute] == "1" and (second := self.seconds.marks[step].find("1", time % 60)) >= 0:
                    return wall + (second - time % 60) * step
                if (minute := minutes.find("1", minute + 1)) >= 0:
                    return wall + (minute * 60 + self.seconds.entry[step] - time % 3600) * step
            if (hour := hours.find("1", hour + 1)) >= 0:
                return (
                    wall + (hour * 3600 + self.minutes.entry[step] + self.seconds.entry[step] - time) * step
                )
            day = wall // DAY + step if days.is_full else nearest_day(days.mask, today + step, step)
        time = self.hours.entry[step] + self.minutes.entry[step] + self.seconds.entry[step]
        return day * DAY + (time if step > 0 else DAY - 1 - time)

    def later_today(self, moment: datetime, wall: int, end: int, step: int) -> Iterable[datetime]:
        """The matches that follow one in its hour, and then in its day.

        Args:
            moment: A match, as a datetime. The results are in its zone.
            wall: The same match, as a wall time.
            end: The last wall time that may be given.
            step: The direction. Going backwards, a day or an hour opens with its last second.
        """
        hours = _offsets(self.hours, step)
        within_hour = _within_hour(self.minutes, self.seconds, step)
        if len(hours) == len(within_hour) == 1:
            return ()
        time = wall % DAY if step > 0 else DAY - 1 - wall % DAY
        into_day = timedelta(0, time * step)
        into_hour = timedelta(0, time % 3600 * step)
        this_hour = within_hour[bisect_right(within_hour, abs(into_hour), key=abs) :]
        later_hours = hours[hours.index(into_day - into_hour) + 1 :]
        matches = chain(
            _sums([moment - into_hour], this_hour),
            _sums(_sums([moment - into_day], later_hours), within_hour),
        )
        if end // DAY != wall // DAY:
            return matches
        return takewhile(partial(ge if step > 0 else le, moment + timedelta(0, end - wall)), matches)

    def on_days_between(self, moment: datetime, wall: int, end_day: int, step: int) -> Iterator[datetime]:
        """The matches on the days strictly between that of one match and another, within a year of it."""
        early, late = sorted([wall // DAY, end_day])
        # The first of those days opens with its first second, or with its last one going backwards.
        opening = (early + 1) * DAY if step > 0 else (early + 2) * DAY - 1
        days = list(self.days.between(early + 1, late - 1))[::step]
        times = _sums(_offsets(self.hours, step), _within_hour(self.minutes, self.seconds, step))
        return _sums(_sums([moment + timedelta(0, opening - wall)], days), times)


def _sums(starts: Iterable[_Start], offsets: Iterable[timedelta]) -> Iterator[_Start]:
    """Each offset from each start in turn. No Python code runs for each one, which makes listing fast."""
    return starmap(add, product(starts, offsets))


@cache
def _whole_days() -> list[timedelta]:
    return [timedelta(days) for days in range(366)]


@lru_cache(maxsize=256)
def _offsets(field: TimeField, step: int) -> list[timedelta]:
    """How far into a day, an hour or a minute each of a field's values is, in the order met."""
    unit = _SECOND * field.unit.seconds * step
    return [unit * index for index, mark in enumerate(field.marks[step]) if mark == "1"]


@lru_cache(maxsize=32)
def _within_hour(minutes: TimeField, seconds: TimeField, step: int) -> list[timedelta]:
    return list(_sums(_offsets(minutes, step), _offsets(seconds, step)))


def daily(seconds: int, minutes: int, hours: int) -> Pattern:
    """The pattern that runs every day at some times. Each argument has a bit for each of its values."""
    return Pattern(_field(SECOND, seconds), _field(MINUTE, minutes), _field(HOUR, hours), _ALL_DAYS)


@lru_cache(maxsize=1024)
def _field(unit: Unit, mask: int) -> TimeField:
    return TimeField(unit, ",".join(str(value) for value in range(unit.size) if mask >> value & 1))


_ALL_DAYS = DaySet(DayField(DATE, "*"), DayField(MONTH, "*"), DayField(WEEKDAY, "*"), either=False)
