"""The form that every wall-clock rule takes before clauses apply: some times of day, on some days."""

from collections.abc import Callable
from datetime import datetime, time
from math import inf
from typing import NamedTuple, TypeAlias

from ontick.errors import CronError
from ontick.schedule.pattern import Pattern
from ontick.schedule.wall_clock import EARLIEST, LATEST, WallClock
from ontick.schedule.years import DAY, day_number, days_between

# Gives a bit for each chosen day of a year, with 1 January as bit 0.
DaysOfYear: TypeAlias = Callable[[int], int]

# The end of a day. If the clocks repeat its last hour, that is in the second pass.
END_OF_DAY = time.max.replace(fold=1)


class Bounds(NamedTuple):
    """The moments that no run comes before, and those that none comes after. A naive one is wall time."""

    starts: tuple[datetime, ...] = ()
    ends: tuple[datetime, ...] = ()

    def within(self, other: "Bounds") -> "Bounds":
        return Bounds(self.starts + other.starts, self.ends + other.ends)

    def instants(self, clock: WallClock) -> tuple[float, float]:
        """The earliest and the latest instant that a run may have."""
        earliest = max(map(clock.instant, self.starts), default=-inf)
        latest = min(map(clock.instant, self.ends), default=inf)
        return earliest, latest

    def days(self) -> tuple[int, int]:
        """The first and the last day that can have a run, in any zone."""
        firsts = [day_number(start) - _days_of_doubt(start) for start in self.starts]
        lasts = [day_number(end) + _days_of_doubt(end) for end in self.ends]
        return max([EARLIEST // DAY - 1, *firsts]), min([LATEST // DAY + 1, *lasts])


def _days_of_doubt(moment: datetime) -> int:
    """By how many days the date of a moment may differ on another zone's clock."""
    if moment.tzinfo is None:
        return 0
    return 2


class Series(NamedTuple):
    """The same times on each of some days."""

    days: DaysOfYear
    times: Pattern  # only its seconds, minutes and hours count
    # An RRULE has limits of its own. They are naive.
    bounds: Bounds = Bounds()
    left_out: tuple[datetime, ...] = ()

    def with_limits_as_days(self) -> "Series":
        """The same series, with its limits applied to its days, so that a calendar can then move those."""
        if self.bounds == Bounds() and not self.left_out:
            return self
        if self.times.runs_a_day > 1:
            raise CronError(
                "'else' can move an RRULE only if that has one time of day; "
                "write one RRULE for each time, joined by 'and'"
            )
        at = time(self.times.hours.values[0], self.times.minutes.values[0], self.times.seconds.values[0])
        first, last = self.bounds.days()
        partial_days = [start for start in self.bounds.starts if start.time() > at]
        partial_days += [end for end in self.bounds.ends if end.time() < at]
        partial_days += [moment for moment in self.left_out if moment.time() == at]
        dropped = [day_number(moment) for moment in partial_days]

        def days(year: int) -> int:
            chosen = self.days(year) & days_between(first, last, year)
            for day in dropped:
                chosen &= ~days_between(day, day, year)
            return chosen

        return Series(days, self.times)
