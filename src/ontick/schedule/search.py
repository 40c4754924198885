"""Wall times on a zone's clock: the rules for clock changes, in one search for both directions."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from math import ceil, floor

from ontick.schedule.fields import TimeField
from ontick.schedule.pattern import Pattern
from ontick.schedule.rules import Rule
from ontick.schedule.wall_clock import SPREAD, WallClock, within_calendar
from ontick.schedule.years import DAY


class WallRule(Rule):
    """A rule that picks wall times. A subclass says which, and this finds the instants at which they run."""

    __slots__ = ()

    hours: TimeField
    minutes: TimeField

    def seek(self, wall: int, step: int) -> int:
        """The nearest wall time that is picked, which may be `wall`. With none left, one off the calendar."""
        raise NotImplementedError

    def beyond(self, clock: WallClock, start: float, step: int) -> int | None:
        """The nearest run strictly beyond an instant. This walks the stretches between clock changes."""
        instant = floor(start) + 1 if step > 0 else ceil(start) - 1
        wall = None
        first, last, offset, change, hour = clock.recent
        while True:
            if not first <= instant <= last:
                if not (stretch := clock.stretch_at(instant)):
                    break
                first, last, offset, change, hour = stretch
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
            elif change > 0 and self._picks_any(instant + offset - change, instant + offset, step):
                return instant  # the second after a gap stands in for every wall time in it
            instant = last + 1 if step > 0 else first - 1
            wall = None
        edge = int(within_calendar(instant))
        if (edge - instant) * step > 0:  # a search from off the calendar, as from datetime.min, can enter it
            return self.beyond(clock, edge - step, step)
        return None

    def skipped_time(self, clock: WallClock, run: int) -> int | None:
        stretch = clock.stretch_at(run)
        if stretch is None:
            return None
        _, _, offset, change, _ = stretch
        wall = run + offset
        if change <= 0 or self.seek(wall, 1) == wall:
            return None
        due = self.seek(wall - change, 1)
        if due > wall:
            return None
        return due

    def _picks_any(self, first: int, last: int, step: int) -> bool:
        """Whether a wall time in a range is picked. It looks the way that the search is going."""
        if step > 0:
            return self.seek(first, 1) <= last
        return self.seek(last, -1) >= first

    def _keeps_beat(self, hour_after: int) -> bool:
        """Whether it runs in both passes of a repeat that ends in the given hour."""
        return self.hours.is_full or (len(self.minutes.values) > 1 and hour_after in self.hours.values)


class Recurrence(Pattern, WallRule):
    """The instants at which a cron expression runs."""

    __slots__ = ()

    def runs(self, clock: WallClock, start: float, step: int) -> Iterator[datetime]:
        return chain.from_iterable(self._batches(clock, start, step))

    def _batches(self, clock: WallClock, start: float, step: int) -> Iterator[Iterable[datetime]]:
        """The search finds a run. From there to the next clock change, every match is a run too."""
        run = self.beyond(clock, start, step)
        while run is not None:
            moment = clock.moment(run)
            yield [moment]
            first, last, offset, change, _ = clock.stretch_of(run)
            if not change:
                wall = run + offset
                end = (last if step > 0 else first) + offset
                yield self.later_today(moment, wall, end, step)
                if end // DAY != wall // DAY:
                    yield self.on_days_between(moment, wall, end // DAY, step)
                    # The search takes over for the day on which the stretch ends.
                    end = end // DAY * DAY - 1 if step > 0 else (end // DAY + 1) * DAY
                run = end - offset
            run = self.beyond(clock, run, step)
