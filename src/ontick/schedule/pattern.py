"""Six fields, and the search for the wall times that they match. Time zones play no part here.

A wall time is a count of seconds from midnight on 1 January 1970, on a clock that never changes. Every
search takes a `step`, 1 or -1, for its direction, and may answer with the point it starts from.
"""

from ontick.errors import CronError
from ontick.schedule.fields import DayField, Field, TimeField
from ontick.schedule.years import DAY, EVERY_DAY, nearest_day


class DaySet:
    """The days that the date, month and weekday fields allow between them. There is at least one."""

    __slots__ = ("dates", "either", "is_full", "mask", "months", "weekdays")

    def __init__(self, dates: DayField, months: DayField, weekdays: DayField, either: bool) -> None:
        self.dates = dates
        self.months = months
        self.weekdays = weekdays
        self.either = either and not (dates.is_full or weekdays.is_full)
        self.mask = months.days & (dates.days | weekdays.days if self.either else dates.days & weekdays.days)
        self.is_full = self.mask == EVERY_DAY
        if not self.mask:
            raise CronError("no such day exists")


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
