"""Telling people what a calendar's days off do to a schedule's runs."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from math import inf, nextafter
from typing import TYPE_CHECKING, NamedTuple, cast

from ontick.schedule.cron_time import CronTime, rule_of
from ontick.schedule.years import day_number, year_days
from ontick.schedule.zones import clock_of

if TYPE_CHECKING:
    from ontick.schedule.combined import Combined
    from ontick.schedule.workdays import Calendar

_ONE_DAY = timedelta(days=1)


class DayOff(NamedTuple):
    """A day on which a schedule would run, but for its calendar."""

    day: date
    holiday: str | None  # None for a plain weekend day
    moved_to: date | None  # None if its runs are left out

    def reason(self) -> str:
        return self.holiday or "the weekend"


def days_off(cron_time: CronTime, start: datetime, runs: list[datetime]) -> list[DayOff]:
    """Each day off whose runs moved to one of these runs, and each holiday that left a gap among them.

    Args:
        cron_time: The schedule.
        start: An aware datetime, from which the runs were listed.
        runs: The schedule's runs from then on.
    """
    if not (rule_of(cron_time).is_combined and runs):
        return []
    rule = cast("Combined", rule_of(cron_time))
    calendar = rule.clauses.calendar
    if calendar is None:
        return []
    days = sorted({day_of(cron_time, run) for run in runs})
    if rule.clauses.move:
        return list(_moved_days(rule, calendar, days))
    clock = rule.own_clock or clock_of(runs[0].tzinfo or "local")
    regardless = rule.without_calendar()
    left_out = []
    for day in _holidays(calendar, day_of(cron_time, start), days[-1]):
        midnight = clock.instant(datetime.combine(day, time.min))
        run = regardless.beyond(clock, max(nextafter(midnight, -inf), start.timestamp()), 1)
        if run is not None and clock.moment(run).date() == day:
            left_out.append(DayOff(day, calendar.holiday_on(day), None))
    return left_out


def _moved_days(rule: "Combined", calendar: "Calendar", days_with_runs: list[date]) -> Iterator[DayOff]:
    for workday in days_with_runs:
        for day in _days_off_beside(calendar, workday, -rule.clauses.move):
            if rule.names_day(day):
                yield DayOff(day, calendar.holiday_on(day), workday)


def day_of(cron_time: CronTime, moment: datetime) -> date:
    """The date of a moment on the clock that the schedule is read on."""
    own_clock = rule_of(cron_time).own_clock
    if own_clock:
        return moment.astimezone(own_clock.zone).date()
    return moment.date()


def _is_workday(calendar: "Calendar", day: date) -> bool:
    return bool(calendar.workdays(day.year) >> (day_number(day) - year_days(day.year).start) & 1)


def _days_off_beside(calendar: "Calendar", workday: date, step: int) -> Iterator[date]:
    day = workday + _ONE_DAY * step
    while not _is_workday(calendar, day):
        yield day
        day += _ONE_DAY * step


def _holidays(calendar: "Calendar", first: date, last: date) -> Iterator[date]:
    """The days off that are not weekend days."""
    for count in range((last - first).days + 1):
        day = first + _ONE_DAY * count
        if not _is_workday(calendar, day) and not calendar.is_weekend(day):
            yield day
