"""A pattern on a zone's clock: the rules for clock changes, in one search for both directions."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from math import ceil, floor

from ontick.schedule.fields import TimeField
from ontick.schedule.pattern import Pattern
from ontick.schedule.wall_clock import (
    DELTA,
    EARLIEST,
    LATEST,
    LONGEST_CHANGE,
    SPREAD,
    WallClock,
    within_calendar,
)
from ontick.schedule.years import DAY

# If the offset is the same at these two wall times, counted from a midnight, no change touches that day.
_WELL_BEFORE = timedelta(seconds=-LONGEST_CHANGE - 1)
_WELL_AFTER = timedelta(seconds=DAY + LONGEST_CHANGE)


class Recurrence(Pattern):
    """The instants at which a pattern runs."""

    __slots__ = ()

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        """The nearest run strictly beyond an instant. This walks the stretches between clock changes."""
        instant = floor(start) + 1 if step > 0 else ceil(start) - 1
        wall = None
        while stretches := clock.stretches[instant // DAY]:
            first, last, offset, change, hour = stretches[0]  # on most days, the only one
            if instant > last:
                first, last, offset, change, hour = clock.stretch_at(instant)
            if not change or (change < 0 and self._keeps_beat(hour)):
                if wall is None:
                    wall = self.seek(instant + offset, step)
                run = wall - offset
                if first <= run <= last:
                    return run
                # With no change close by, no wall time that is behind can come again. None matches on the
                # way to `run` either, and other offsets can move that by only so much, so leap towards it.
                margin = step * SPREAD
                near = run - margin
                if first <= instant + margin <= last and not first <= near <= last:
                    instant = near
                    continue
            elif change > 0 and self.seek(instant + offset - change, 1) <= instant + offset:
                return instant  # the second after a gap stands in for every wall time in it
            instant = last + 1 if step > 0 else first - 1
            wall = None
        edge = within_calendar(instant)  # a search from off the calendar, as from datetime.min, can enter it
        return self.beyond(clock, edge - step, step) if (edge - instant) * step > 0 else None

    def _keeps_beat(self, hour_after: int) -> bool:
        """Whether it runs in both passes of a repeat that ends in the given hour."""
        return self.hours.is_full or (len(self.minutes.values) > 1 and hour_after in self.hours.values)

    def moments(self, clock: WallClock, start: float, step: int) -> Iterator[datetime]:
        """Each run in turn. `beyond` finds those near a clock change; on other days they are just listed."""
        utcoffset = clock.zone.utcoffset
        all_hours = _sums(self.hours)[::step]
        all_times = _sums(self.minutes, self.seconds)[::step]
        while (run := self.beyond(clock, start, step)) is not None:
            yield (moment := clock.moment(run))
            hours, times = all_hours, None
            for midnight in self._midnights(clock, moment, step):
                if utcoffset(midnight + _WELL_BEFORE) != utcoffset(midnight + _WELL_AFTER):
                    break
                if times is None:  # the first day goes on from the run that was found
                    hours = hours[hours.index(DELTA[moment.hour * 3600]) :]
                    times = all_times[all_times.index(DELTA[moment.minute * 60 + moment.second]) + 1 :]
                for hour in hours:
                    whole_hour = midnight + hour
                    for time in times:
                        yield (moment := whole_hour + time)
                    times = all_times
                hours = all_hours
            start = run if times is None else clock.instant(moment)

    def _midnights(self, clock: WallClock, run: datetime, step: int) -> Iterator[datetime]:
        """The start of a run's own day, which may not match if a gap moved it, and of each day that does."""
        today = (run - clock.epoch).days
        yield clock.midnights[today]
        for first, days in self.days.by_year(today + step, step):
            if not EARLIEST < first * DAY < LATEST - 366 * DAY:
                return
            new_year = clock.midnights[first]
            for day in days:
                yield new_year + day


@lru_cache(maxsize=256)
def _sums(*fields: TimeField) -> tuple[timedelta, ...]:
    """Every length of time that one value from each field adds up to, in order."""
    totals = [0]
    for field in fields:
        totals = [total + value * field.unit.seconds for total in totals for value in field.values]
    return tuple(DELTA[total] for total in totals)
