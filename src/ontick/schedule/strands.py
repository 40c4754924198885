"""A strand is one source of a combined schedule's runs, with the clauses applied."""

from datetime import datetime
from math import floor, inf, nextafter
from typing import NamedTuple

from ontick.errors import CronError
from ontick.schedule.rules import Every, Rule
from ontick.schedule.selection import Selection
from ontick.schedule.wall_clock import WallClock

# How many closed periods in a row an interval's ticks may fall in before a search gives up.
MOST_LEAPS = 400


class _Placed(NamedTuple):
    """A strand's limits as instants, on the clock that last asked."""

    clock: WallClock
    earliest: float
    latest: float
    left_out: frozenset[float]


class Strand(Rule):
    """The runs of a selection that lie within its bounds."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._placed: _Placed | None = None

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        limits = self._limits(clock)
        if step > 0:
            start = max(start, nextafter(limits.earliest, -inf))
        else:
            start = min(start, nextafter(limits.latest, inf))
        run = self._unbounded(clock, start, step)
        while run in limits.left_out:
            run = self._unbounded(clock, run, step)
        if run is not None and limits.earliest <= run <= limits.latest:
            return run
        return None

    def counting_from(self, origin: float) -> "Strand":
        return self

    def skipped_time(self, clock: WallClock, run: int) -> int | None:
        return self.selection.skipped_time(clock, run)

    def _unbounded(self, clock: WallClock, start: float, step: int) -> float | None:
        return self.selection.beyond(clock, start, step)

    def _limits(self, clock: WallClock) -> _Placed:
        placed = self._placed
        if placed is None or placed.clock is not clock:
            earliest, latest = self.selection.bounds.instants(clock)
            left_out = frozenset(map(clock.instant, self.selection.series.left_out))
            placed = self._placed = _Placed(clock, earliest, latest, left_out)
        return placed


class IntervalStrand(Strand):
    """The ticks of an elapsed interval that fall in a selection, which holds every second that is open."""

    def __init__(self, selection: Selection, interval: Every, origin: datetime | None) -> None:
        super().__init__(selection)
        self._interval = interval
        self._origin = origin

    def counting_from(self, origin: float) -> "IntervalStrand":
        """A `from` clause still comes first."""
        return IntervalStrand(self.selection, self._interval.counting_from(origin), self._origin)

    def skipped_time(self, clock: WallClock, run: int) -> int | None:
        return None

    def _unbounded(self, clock: WallClock, start: float, step: int) -> float | None:
        interval = self._interval
        if self._origin:
            interval = interval.counting_from(clock.instant(self._origin))
        for _ in range(MOST_LEAPS):
            tick = interval.beyond(clock, start, step)
            if tick is None:
                return None
            wall = clock.wall_time(floor(tick))
            if self.selection.seek(wall, step) == wall:
                return tick
            open_second = self.selection.beyond(clock, floor(tick), step)
            if open_second is None:
                return None
            start = nextafter(open_second, -inf) if step > 0 else open_second + 1
        raise CronError(
            f"the ticks of '{interval}' fall in {MOST_LEAPS} excluded periods in a row, "
            "so it may never run; move them with 'from', or write the times as fields"
        )
