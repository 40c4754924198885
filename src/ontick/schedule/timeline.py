"""`Timeline`: a schedule's runs in one zone, within a job's dates."""

from collections.abc import Hashable
from datetime import tzinfo
from math import inf, nextafter

from ontick.schedule.rules import MICROSECONDS, Once, Rule
from ontick.schedule.wall_clock import WallClock


class Timeline:
    """A schedule's runs in one zone, as seconds since the epoch. `timeline_of` makes one.

    It is an immutable value. Equal schedules with equal zones and bounds are equal, so that jobs can share a
    timer entry.

    Args:
        rule: The parsed schedule.
        clock: The zone's wall clock.
        start_at: No run comes before this instant. An elapsed interval counts from it.
        end_at: No run comes after this instant.
    """

    __slots__ = ("_clock", "_earliest", "_end_at", "_hash", "_latest", "_rule", "_start_at")

    def __init__(
        self, rule: Rule, clock: WallClock, start_at: float | None = None, end_at: float | None = None
    ) -> None:
        self._rule = rule
        self._clock = clock
        self._start_at = start_at
        self._end_at = end_at
        self._hash: int | None = None
        # Runs fall on whole microseconds, so the bounds are rounded to them.
        self._earliest = -inf
        self._latest = inf
        if start_at is not None:
            self._earliest = round(start_at * MICROSECONDS) / MICROSECONDS
            self._rule = rule.counting_from(start_at)
        if end_at is not None:
            self._latest = round(end_at * MICROSECONDS) / MICROSECONDS

    @property
    def zone(self) -> tzinfo:
        """The zone whose clock the schedule is read on."""
        return self._clock.zone

    @property
    def start_at(self) -> float | None:
        """The job's `start_at`, or None if it has none."""
        return self._start_at

    @property
    def end_at(self) -> float | None:
        """The job's `end_at`, or None if it has none."""
        return self._end_at

    @property
    def is_one_off(self) -> bool:
        """Whether the schedule is a single date."""
        return isinstance(self._rule, Once)

    def after(self, instant: float) -> float | None:
        """The first run strictly after an instant, if there is one.

        Args:
            instant: Seconds since the epoch.
        """
        if instant >= self._latest:
            return None
        if instant < self._earliest:
            instant = nextafter(self._earliest, -inf)
        run = self._rule.beyond(self._clock, instant, 1)
        if run is None or run > self._latest:
            return None
        return run

    def before(self, instant: float) -> float | None:
        """The last run strictly before an instant, if there is one.

        Args:
            instant: Seconds since the epoch.
        """
        if instant > self._latest:
            instant = nextafter(self._latest, inf)
        run = self._rule.beyond(self._clock, instant, -1)
        if run is None or run < self._earliest:
            return None
        return run

    def window_start(self, instant: float) -> float | None:
        """Where the window of the run at an instant begins: the schedule's last instant before it.

        This ignores the bounds and a `from` clause, so that a job's first run has a window too.

        Args:
            instant: Seconds since the epoch.
        """
        return self._rule.window_start(self._clock, instant)

    def ending_at(self, instant: float) -> "Timeline":
        """The same runs, up to and including an instant.

        Args:
            instant: Seconds since the epoch.
        """
        return Timeline(self._rule, self._clock, self._start_at, min(instant, self._latest))

    def _key(self) -> Hashable:
        if isinstance(self._rule, Once):
            # Datetimes will not do: the two passes of a repeated time compare equal.
            return self._clock.instant(self._rule.moment), self._earliest, self._latest
        return self._rule, self._earliest, self._latest

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Timeline):
            return NotImplemented
        return self is other or (self._key() == other._key() and self.zone == other.zone)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self._key(), self.zone if isinstance(self.zone, Hashable) else None))
        return self._hash
