"""Intervals of days, weeks, months or years, which keep their time of day on the wall clock."""

from datetime import datetime
from typing import NamedTuple

from ontick.schedule.pattern import daily
from ontick.schedule.series import Series
from ontick.schedule.years import day_number, every_nth_day, months_of

# The most of each unit that an interval may have, which is 100 years.
LONGEST = {"day": 36_525, "week": 5_217, "month": 1_200, "year": 100}


class WallInterval(NamedTuple):
    """`@every 2 weeks from 2027-01-05T09:00`."""

    amount: int
    unit: str  # "day", "week", "month" or "year"
    anchor: datetime  # a naive time that is one of its runs

    def series(self) -> Series:
        times = daily(1 << self.anchor.second, 1 << self.anchor.minute, 1 << self.anchor.hour)
        return Series(self._days, times)

    def _days(self, year: int) -> int:
        if self.unit == "day":
            return every_nth_day(self.amount, day_number(self.anchor), year)
        if self.unit == "week":
            return every_nth_day(7 * self.amount, day_number(self.anchor), year)
        if self.unit == "month":
            return self._every_nth_month(self.amount, year)
        return self._every_nth_month(12 * self.amount, year)

    def _every_nth_month(self, period: int, year: int) -> int:
        """The anchor's date in those months, or the last day of one that is too short."""
        months_to_first = (12 * (self.anchor.year - year) + self.anchor.month - 1) % period
        days = 0
        for month in months_of(year)[months_to_first::period]:
            days |= 1 << (month.start + min(self.anchor.day, len(month)) - 1)
        return days
