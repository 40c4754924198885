"""Six fields, and the search for the wall times that they match. Time zones play no part here.

A wall time is a count of seconds from midnight on 1 January 1970, on a clock that never changes. Every
search takes a `step`, 1 or -1, for its direction, and may answer with the point it starts from.
"""

from ontick.errors import CronError
from ontick.schedule.fields import NONE, DayField, Field, TimeField
from ontick.schedule.months import DAY, EVERY_DAY, MONTH_AROUND


class Pattern:
    """A cron expression. Two are equal when they match the same wall times, however they were written."""

    __slots__ = ("daily", "dates", "days", "either", "hours", "minutes", "months", "seconds", "weekdays")

    def __init__(
        self,
        seconds: TimeField,
        minutes: TimeField,
        hours: TimeField,
        dates: DayField,
        months: DayField,
        weekdays: DayField,
        either: bool,
    ) -> None:
        self.seconds = seconds
        self.minutes = minutes
        self.hours = hours
        self.dates = dates
        self.months = months
        self.weekdays = weekdays
        self.either = either = either and not (dates.is_full or weekdays.is_full)
        self.days = days = dates.days | weekdays.days if either else dates.days & weekdays.days
        self.daily = months.is_full and days == EVERY_DAY
        if not days & months.days:
            raise CronError("no such day exists")

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.seconds, self.minutes, self.hours, self.dates, self.months, self.weekdays

    def _key(self) -> tuple[int, ...]:
        return self.seconds.mask, self.minutes.mask, self.hours.mask, self.months.mask, self.days

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def seek(self, wall: int, step: int) -> int:
        """The nearest wall time that matches: in this minute, this hour, this day, or on another day."""
        today = wall // DAY
        day = today if self.daily else self.seek_day(today, step)
        if day == today:
            time = wall % DAY
            hour = time // 3600
            hours = self.hours.nearest[step]
            if hours[hour] == hour:
                minute = time // 60 % 60
                minutes = self.minutes.nearest[step]
                if minutes[minute] == minute and (second := self.seconds.nearest[step][time % 60]) != NONE:
                    return wall + (second - time % 60)
                if (minute := minutes[minute + step]) != NONE:
                    return wall + (minute * 60 + self.seconds.entry[step] - time % 3600)
            if (hour := hours[hour + step]) != NONE:
                return wall + (hour * 3600 + self.minutes.entry[step] + self.seconds.entry[step] - time)
            day = today + step if self.daily else self.seek_day(today + step, step)
        return day * DAY + (self.hours.entry[step] + self.minutes.entry[step] + self.seconds.entry[step])

    def seek_day(self, day: int, step: int) -> int:
        """The nearest day that matches. There always is one: a pattern without any cannot be made."""
        months = self.months.mask
        while True:
            first, length, month, shape = MONTH_AROUND[day]
            if months & month:
                days = self.days >> shape & 0x7FFFFFFF
                if step > 0:
                    days &= -1 << (day - first)
                    days &= -days  # keep the lowest bit
                else:
                    days &= (2 << (day - first)) - 1
                if days:
                    return first + days.bit_length() - 1
            day = first + length if step > 0 else first - 1

    def keeps_beat(self, hour_after: int) -> bool:
        """Whether it runs in both passes of a repeat that ends in the given hour."""
        hours = self.hours
        return hours.is_full or (len(self.minutes.values) > 1 and hour_after in hours.values)
