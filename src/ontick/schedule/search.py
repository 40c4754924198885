"""A pattern on a zone's clock: the rules for clock changes, in one search for both directions."""

from math import ceil, floor

from ontick.schedule.pattern import Pattern
from ontick.schedule.wall_clock import SPREAD, WallClock, within_calendar


class Recurrence(Pattern):
    """The instants at which a pattern runs."""

    __slots__ = ()

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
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
            elif change > 0 and self.seek(instant + offset - change, 1) <= instant + offset:
                return instant  # the second after a gap stands in for every wall time in it
            instant = last + 1 if step > 0 else first - 1
            wall = None
        edge = within_calendar(instant)  # a search from off the calendar, as from datetime.min, can enter it
        return self.beyond(clock, edge - step, step) if (edge - instant) * step > 0 else None

    def _keeps_beat(self, hour_after: int) -> bool:
        """Whether it runs in both passes of a repeat that ends in the given hour."""
        return self.hours.is_full or (len(self.minutes.values) > 1 and hour_after in self.hours.values)
