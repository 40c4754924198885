"""An iCalendar recurrence rule (RFC 5545), as series of days and times.

dateutil says which days of a year the BY parts pick. It can find a run only by counting from DTSTART, so
INTERVAL, BYSETPOS and COUNT are worked out here, for any one year alone.
"""

from bisect import bisect_left
from calendar import isleap
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime, timedelta, tzinfo
from functools import lru_cache, partial
from math import lcm
from typing import Any, NamedTuple

from ontick.errors import CronError
from ontick.schedule.pattern import Pattern, daily
from ontick.schedule.series import Bounds, DaysOfYear, Series
from ontick.schedule.years import (
    DAY,
    day_number,
    days_between,
    every_nth_day,
    months_of,
    whole_year,
    year_days,
    year_like,
)

# The length in seconds of each frequency that is shorter than a day.
WITHIN_A_DAY = {"HOURLY": 3600, "MINUTELY": 60, "SECONDLY": 1}
MOST_YEARS_COUNTED = 100
_MOST_SERIES = 24


class Weekday(NamedTuple):
    """An item of BYDAY."""

    number: int  # Monday is 0
    nth: int = 0  # 0 for every one; a negative one counts from the end


_EVERY_WEEKDAY = tuple(map(Weekday, range(7)))


class Rrule(NamedTuple):
    """The parts of a rule, with the defaults that DTSTART implies. Its datetimes are naive, in `zone`."""

    start: datetime
    zone: tzinfo | None
    frequency: str
    interval: int
    most_runs: int | None  # COUNT
    until: datetime | None
    week_start: int
    # The BY parts, in order. One that is empty holds every value.
    months: tuple[int, ...]
    week_numbers: tuple[int, ...]
    year_days: tuple[int, ...]
    dates: tuple[int, ...]
    weekdays: tuple[Weekday, ...]
    hours: tuple[int, ...]
    minutes: tuple[int, ...]
    seconds: tuple[int, ...]
    positions: tuple[int, ...]
    # EXDATE
    except_days: tuple[date, ...]
    except_moments: tuple[datetime, ...]

    def series(self) -> list[Series]:
        """There is one, unless an interval within a day falls at different times from hour to hour."""
        picked = _PickedDays(self)
        all_series = [
            Series(partial(_in_both, picked.in_year, in_step), times) for in_step, times in _beats(self)
        ]
        ends = [self.until] if self.until else []
        if self.most_runs and all_series:
            ends.append(_last_counted(all_series, self.start, self.most_runs))
        bounds = Bounds((self.start,), tuple(ends))
        return [
            Series(partial(self._without_exdates, each.days), each.times, bounds, self.except_moments)
            for each in all_series
        ]

    def times(self) -> Pattern:
        """The times of day that its BY parts allow."""
        seconds = _bits(self.seconds or range(60))
        minutes = _bits(self.minutes or range(60))
        return daily(seconds, minutes, _bits(self.hours or range(24)))

    def _without_exdates(self, days: DaysOfYear, year: int) -> int:
        left_out = [day_number(day) - year_days(year).start for day in self.except_days if day.year == year]
        return days(year) & ~_bits(left_out)


def _bits(values: Iterable[int]) -> int:
    return sum(1 << value for value in set(values))


def _in_both(days: DaysOfYear, other_days: DaysOfYear, year: int) -> int:
    chosen = days(year)
    return chosen and chosen & other_days(year)


class _PickedDays:
    """The days that a rule's BY parts pick. Years that are laid out alike share the work."""

    def __init__(self, rule: Rrule) -> None:
        self._rule = rule
        self._picked: dict[int, int] = {}

    def in_year(self, year: int) -> int:
        year = year_like(year)
        if year not in self._picked:
            self._picked[year] = self._by_position(year) if self._rule.positions else self._matches(year)
        return self._picked[year]

    def _matches(self, year: int) -> int:
        """The days that match every BY part."""
        rule = self._rule
        year = year_like(year)
        days = whole_year(year)
        if rule.months or rule.dates or rule.year_days:
            alike = 2004 if isleap(year) else 2001  # these parts do not depend on the days of the week
            days &= _ask_dateutil(alike, bymonth=rule.months, bymonthday=rule.dates, byyearday=rule.year_days)
        if rule.week_numbers:
            days &= _ask_dateutil(year, byweekno=rule.week_numbers, wkst=rule.week_start)
        if rule.weekdays:
            days &= self._on_weekdays(year)
        return days

    def _on_weekdays(self, year: int) -> int:
        """Given both `MO` and `1TU`, dateutil would want a day to be both, so it is asked only of `1TU`."""
        rule = self._rule
        numbered = tuple(weekday for weekday in rule.weekdays if weekday.nth)
        days = 0
        if numbered and (rule.months or rule.frequency == "MONTHLY"):  # then they count within each month
            days = _ask_dateutil(year, numbered, bymonth=range(1, 13))
        elif numbered:
            days = _ask_dateutil(year, numbered)
        for weekday in rule.weekdays:
            if not weekday.nth:
                days |= every_nth_day(7, _week_of(0, weekday.number), year)
        return days

    def _by_position(self, year: int) -> int:
        """BYSETPOS: of the matching days in each week, month or year, those at the given positions."""
        days = year_days(year)
        # A week may cross New Year, so bit 0 here is a week before that.
        matches = self._matches(year) << 7
        if self._rule.frequency == "WEEKLY":
            matches |= self._matches(year - 1) >> (len(year_days(year - 1)) - 7)
            matches |= self._matches(year + 1) << (len(days) + 7)
            first_week = _week_of(days.start, self._rule.week_start) - days.start
            periods = [range(start, start + 7) for start in range(first_week, len(days), 7)]
        elif self._rule.frequency == "MONTHLY":
            periods = list(months_of(year))
        else:
            periods = [range(len(days))]
        picked = 0
        for period in periods:
            in_period = matches >> (period.start + 7) & ((1 << len(period)) - 1)
            picked |= _at_positions(in_period, self._rule.positions) << (period.start + 7)
        return picked >> 7 & whole_year(year)


@lru_cache(maxsize=256)
def _at_positions(days: int, positions: tuple[int, ...]) -> int:
    in_order = [day for day in range(days.bit_length()) if days >> day & 1]
    indexes = [position - 1 if position > 0 else position for position in positions]
    return _bits(in_order[index] for index in indexes if -len(in_order) <= index < len(in_order))


@lru_cache(maxsize=512)
def _ask_dateutil(year: int, weekdays: tuple[Weekday, ...] = _EVERY_WEEKDAY, **parts: Any) -> int:
    """The days of one year that some BY parts pick. The parts have the names that dateutil gives them."""
    from dateutil import rrule

    new_year = datetime(year, 1, 1)
    days = rrule.rrule(
        rrule.YEARLY,
        dtstart=new_year,
        interval=10_000,  # which ends it after one year; `until` does not end a rule that finds nothing
        byweekday=[rrule.weekday(number, nth or None) for number, nth in weekdays],
        **parts,
    )
    return _bits((day - new_year).days for day in days)


def _week_of(day: int, week_start: int) -> int:
    """The first day of the week that holds a day. Day 0 was a Thursday."""
    return day - (day + 3 - week_start) % 7


def _beats(rule: Rrule) -> list[tuple[DaysOfYear, Pattern]]:
    """The days that are in step with INTERVAL, and the times on those days."""
    if rule.frequency not in WITHIN_A_DAY:
        return [(partial(_days_in_step, rule), rule.times())]
    if rule.frequency != "SECONDLY":
        return _beats_within_a_day(rule)
    if 60 % rule.interval:
        raise CronError(
            f"FREQ=SECONDLY is read only with an INTERVAL that divides 60; write '@every {rule.interval}s'"
        )
    times = rule.times()
    seconds = times.seconds.mask & _bits(range(rule.start.second % rule.interval, 60, rule.interval))
    if not seconds:
        return []
    return [(whole_year, daily(seconds, times.minutes.mask, times.hours.mask))]


def _days_in_step(rule: Rrule, year: int) -> int:
    start = day_number(rule.start)
    if rule.frequency == "DAILY":
        return every_nth_day(rule.interval, start, year)
    if rule.frequency == "WEEKLY":
        return every_nth_day(7 * rule.interval, _week_of(start, rule.week_start), year, width=7)
    if rule.frequency == "MONTHLY":
        months_to_first = (12 * (rule.start.year - year) + rule.start.month - 1) % rule.interval
        months = months_of(year)[months_to_first :: rule.interval]
        return sum((1 << month.stop) - (1 << month.start) for month in months)
    if (year - rule.start.year) % rule.interval:
        return 0
    return whole_year(year)


def _beats_within_a_day(rule: Rrule) -> list[tuple[DaysOfYear, Pattern]]:
    """Follow an interval of hours or minutes until it comes round to the same time of day, some days on."""
    allowed = rule.times()
    stride = rule.interval * WITHIN_A_DAY[rule.frequency]
    cycle = lcm(stride, DAY)
    start = day_number(rule.start) * DAY + rule.start.hour * 3600 + rule.start.minute * 60
    minutes_by_hour: dict[tuple[int, int], int] = defaultdict(int)
    for tick in range(start % stride, cycle, stride):
        day, time = divmod(tick, DAY)
        hour, minute = divmod(time // 60, 60)
        if rule.frequency == "HOURLY":
            minutes_by_hour[day, hour] = allowed.minutes.mask
        else:
            minutes_by_hour[day, hour] |= allowed.minutes.mask & 1 << minute
    hours_by_minutes: dict[tuple[int, int], int] = defaultdict(int)
    for (day, hour), minutes in minutes_by_hour.items():
        if minutes and allowed.hours.mask >> hour & 1:
            hours_by_minutes[day, minutes] |= 1 << hour
    if len(hours_by_minutes) > _MOST_SERIES:
        raise CronError(
            f"FREQ=MINUTELY with INTERVAL={rule.interval} is not read, as its times differ too much from day "
            f"to day; write '@every {rule.interval}m' with 'from'"
        )
    return [
        (partial(every_nth_day, cycle // DAY, day), daily(allowed.seconds.mask, minutes, hours))
        for (day, minutes), hours in hours_by_minutes.items()
    ]


def _last_counted(all_series: list[Series], start: datetime, count: int) -> datetime:
    """The wall time at which COUNT is reached."""
    start_of_year = datetime(start.year, 1, 1)
    seconds_to_start = int((start - start_of_year).total_seconds())
    left = count + _runs_through(all_series, start.year, seconds_to_start - 1)
    for year in range(start.year, min(start.year + MOST_YEARS_COUNTED, 9999) + 1):
        seconds = range(len(year_days(year)) * DAY)
        in_year = sum(series.days(year).bit_count() * series.times.runs_a_day for series in all_series)
        if left <= in_year:
            last = bisect_left(seconds, left, key=partial(_runs_through, all_series, year))
            return datetime(year, 1, 1) + timedelta(seconds=last)
        left -= in_year
    raise CronError(f"COUNT={count} is not reached within {MOST_YEARS_COUNTED} years; leave it out")


def _runs_through(all_series: list[Series], year: int, second: int) -> int:
    """How many wall times match from New Year through a given second of the year."""
    day, time = divmod(second, DAY)
    today = year_days(year).start + day
    runs = 0
    for series in all_series:
        days = series.days(year)
        runs += (days & days_between(today - day, today - 1, year)).bit_count() * series.times.runs_a_day
        if days & days_between(today, today, year):
            runs += series.times.runs_through(time)
    return runs
