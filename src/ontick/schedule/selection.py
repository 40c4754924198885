"""The wall times that are left of a series once the calendar and the exclusions have been applied."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ontick.schedule.clauses import Clauses
from ontick.schedule.exclusions import slots_of
from ontick.schedule.pattern import Pattern
from ontick.schedule.search import WallRule
from ontick.schedule.series import DaysOfYear, Series
from ontick.schedule.wall_clock import LATEST
from ontick.schedule.workdays import Calendar, NoHolidayData
from ontick.schedule.years import DAY, day_number, days_between, nearest_in_year, year_days, year_of

# A search that finds no run in this many years takes it that there is none.
HORIZON = 400

# A schedule is refused unless it runs in a trial period. That starts in a fixed year, so that stored text
# stays valid, and it is shorter with a calendar, whose years are slow to load.
_TRIAL_START = 2026
_TRIAL_YEARS = 100
_TRIAL_YEARS_WITH_CALENDAR = 12

_OFF_THE_CALENDAR = 2 * LATEST


class _Year(NamedTuple):
    """A year's days, as bits."""

    with_runs: int
    by_slot: list[int]


class Selection(WallRule):
    """A series under a schedule's clauses. It keeps to the days of its bounds, but not to their times."""

    def __init__(self, series: Series, clauses: Clauses) -> None:
        if clauses.move:
            series = series.with_limits_as_days()
        self.series = series
        self.bounds = series.bounds.within(clauses.bounds)
        self.slots = slots_of(series.times, clauses.except_patterns)
        # An exclusion does not change whether a rule runs twice when the clocks go back.
        self.hours = series.times.hours
        self.minutes = series.times.minutes
        self._clauses = clauses
        self._first_day, self._last_day = self.bounds.days()
        self._times = [slot.times() for slot in self.slots]
        self._except_firsts = [day_number(dates.first) for dates in clauses.except_dates]
        self._except_lasts = [day_number(dates.last) for dates in clauses.except_dates]
        self._except_patterns = [days_of(pattern, clauses.calendar) for pattern in clauses.except_patterns]
        self._year = lru_cache(maxsize=64)(self._work_out)

    def seek(self, wall: int, step: int) -> int:
        day = self._nearest_day(wall // DAY, step)
        while day is not None:
            if day != wall // DAY:
                wall = day * DAY if step > 0 else (day + 1) * DAY - 1
            distance = min(abs(times.seek(wall, step) - wall) for times in self._times_on(day))
            nearest = wall + distance * step
            if nearest // DAY == day:
                return nearest
            day = self._nearest_day(day + step, step)
        return _OFF_THE_CALENDAR * step

    def ever_runs(self) -> bool:
        """Whether it runs in the trial period, which is moved to lie within its bounds."""
        length = _TRIAL_YEARS_WITH_CALENDAR if self._clauses.calendar else _TRIAL_YEARS
        first_year, last_year = year_of(self._first_day), year_of(self._last_day)
        start = max(first_year, min(_TRIAL_START, last_year - length))
        try:
            return any(
                self._year(year).with_runs for year in range(start, min(start + length, last_year) + 1)
            )
        except NoHolidayData:  # it may run in other years, and a search of this one will tell the user
            return True

    def _nearest_day(self, day: int, step: int) -> int | None:
        day = max(day, self._first_day) if step > 0 else min(day, self._last_day)
        for _ in range(HORIZON + 1):
            for first, last in self._except_dates_within(day, day):
                day = last + 1 if step > 0 else first - 1
            if not self._first_day <= day <= self._last_day:
                break
            year = year_of(day)
            days = year_days(year)
            index = nearest_in_year(self._year(year).with_runs, day - days.start, step)
            if index is not None:
                return days[index]
            day = days.stop if step > 0 else days.start - 1
        return None

    def _except_dates_within(self, first: int, last: int) -> Iterable[tuple[int, int]]:
        """The first and last day of each excluded range that touches some days."""
        if not self._except_firsts:
            return ()
        touching = slice(bisect_left(self._except_lasts, first), bisect_right(self._except_firsts, last))
        return zip(self._except_firsts[touching], self._except_lasts[touching], strict=True)

    def _times_on(self, day: int) -> list[Pattern]:
        year = year_of(day)
        bit = 1 << (day - year_days(year).start)
        return [
            times for times, days in zip(self._times, self._year(year).by_slot, strict=True) if days & bit
        ]

    def _work_out(self, year: int) -> _Year:
        """The calendar applies first, then `except`, then the bounds."""
        days = self._on_workdays(year)
        for first, last in self._except_dates_within(year_days(year)[0], year_days(year)[-1]):
            days &= ~days_between(first, last, year)
        days &= days_between(self._first_day, self._last_day, year)
        if not days:
            return _Year(0, [])
        excluded = [days_in(year) for days_in in self._except_patterns]
        with_runs = 0
        by_slot = []
        for slot in self.slots:
            left = days
            for position in slot.covered_by:
                left &= ~excluded[position]
            with_runs |= left
            by_slot.append(left)
        return _Year(with_runs, by_slot)

    def _on_workdays(self, year: int) -> int:
        calendar = self._clauses.calendar
        if calendar and self._clauses.move:
            return calendar.moved(self.series.days, year, self._clauses.move)
        days = self.series.days(year)
        if calendar and days:
            return days & calendar.workdays(year)
        return days


def days_of(pattern: Pattern, calendar: Calendar | None) -> DaysOfYear:
    """The days of a cron expression, whose `W` and `B` count the calendar's working days if there is one."""
    if calendar and pattern.days.dates.counts_workdays:
        return lambda year: pattern.days.in_year_with(calendar.workdays(year), year)
    return pattern.days.in_year
