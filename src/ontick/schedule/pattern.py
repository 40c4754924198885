"""Six fields, and the search for the wall times that they match. Time zones play no part here.

A wall time is a count of seconds from midnight on 1 January 1970, on a clock that never changes. Every
search takes a `step`, 1 or -1, for its direction, and may answer with the point it starts from.
"""

from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from itertools import count, dropwhile
from operator import and_, or_

from ontick.errors import CronError
from ontick.schedule.fields import DayField, Field, TimeField
from ontick.schedule.memo import Memo
from ontick.schedule.years import CYCLE, DAY, EVERY_DAY, YEARS, YearMasks


class DaySet:
    """The days that the date, month and weekday fields allow between them. There is at least one."""

    __slots__ = ("dates", "either", "is_full", "months", "weekdays", "years")

    def __init__(self, dates: DayField, months: DayField, weekdays: DayField, either: bool) -> None:
        self.dates = dates
        self.months = months
        self.weekdays = weekdays
        self.either = either and not (dates.is_full or weekdays.is_full)
        in_any_month = map(or_ if self.either else and_, dates.years, weekdays.years)
        self.years: YearMasks = tuple(map(and_, in_any_month, months.years))
        self.is_full = self.years == EVERY_DAY
        if not any(self.years):
            raise CronError("no such day exists")

    def seek(self, day: int, step: int) -> int:
        year = day * 400 // CYCLE
        while True:
            first, end, shape = YEARS[year]
            if day < first:
                year -= 1
            elif day >= end:
                year += 1
            elif step > 0:
                if ahead := self.years[shape] >> (day - first):
                    return day + (ahead & -ahead).bit_length() - 1
                day, year = end, year + 1
            elif behind := self.years[shape] & ((2 << (day - first)) - 1):
                return first + behind.bit_length() - 1
            else:
                day, year = first - 1, year - 1

    def by_year(self, day: int, step: int) -> Iterator[tuple[int, tuple[timedelta, ...]]]:
        """The days from `day` on, as (a year's first day, times since it)."""
        day = self.seek(day, step)
        layouts = map(YEARS.__getitem__, count(day * 400 // CYCLE - step, step))
        for first, end, shape in dropwhile(lambda year: not year[0] <= day < year[1], layouts):
            days = _days_in(self.years[shape])[::step]
            yield first, days[days.index(_DAYS[day - first]) :] if first <= day < end else days


@lru_cache(maxsize=512)
def _days_in(mask: int) -> tuple[timedelta, ...]:
    return tuple(_DAYS[day] for day, bit in enumerate(reversed(f"{mask:b}")) if bit == "1")


_DAYS: Memo[int, timedelta] = Memo(timedelta)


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

    def _key(self) -> tuple[object, ...]:
        return self.seconds.mask, self.minutes.mask, self.hours.mask, self.days.years

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def seek(self, wall: int, step: int) -> int:
        """The nearest wall time that matches: in this minute, this hour, this day, or on another day."""
        time = wall % DAY
        hour = time // 3600
        hours = self.hours.nearest[step]
        later = None  # the nearest time of day that is still to come, whether or not today matches
        if hours[hour] == hour:
            minute = time // 60 % 60
            minutes = self.minutes.nearest[step]
            if minutes[minute] == minute and (second := self.seconds.nearest[step][time % 60]) is not None:
                later = time - time % 60 + second
            elif (next_minute := minutes[minute + step]) is not None:
                later = hour * 3600 + next_minute * 60 + self.seconds.entry[step]
        if later is None and (next_hour := hours[hour + step]) is not None:
            later = next_hour * 3600 + self.minutes.entry[step] + self.seconds.entry[step]
        days = self.days
        if later is None:
            day = wall // DAY + step if days.is_full else days.seek(wall // DAY + step, step)
        elif days.is_full or (day := days.seek(today := wall // DAY, step)) == today:
            return wall + (later - time)
        return day * DAY + (self.hours.entry[step] + self.minutes.entry[step] + self.seconds.entry[step])
