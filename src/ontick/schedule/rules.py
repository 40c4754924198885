"""The three kinds of schedule, and `Timeline`, which places one in a zone. Instants are epoch seconds."""

from collections.abc import Hashable
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple, TypeAlias

from ontick.errors import CronError
from ontick.schedule.search import Recurrence
from ontick.schedule.wall_clock import EARLIEST, LATEST, WallClock, within_calendar

MICROSECONDS = 1_000_000


class Every(NamedTuple):
    """An interval, in whole microseconds so that a run survives a trip through a datetime or a database."""

    period: int
    origin: int | None = None

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        period, origin = self
        start = within_calendar(start)
        nearest = round(start * MICROSECONDS)
        run = nearest + ((origin or 0) - nearest) % (period * step)
        if (run / MICROSECONDS - start) * step <= 0:
            run += period * step
        if origin is not None and run < origin:
            return origin / MICROSECONDS if step > 0 else None
        return run / MICROSECONDS if EARLIEST <= run / MICROSECONDS <= LATEST else None


class Once:
    """A one-off date. A naive one is wall time on the clock that it is asked about."""

    __slots__ = ("moment",)

    def __init__(self, moment: datetime) -> None:
        if not EARLIEST <= moment.replace(tzinfo=UTC).timestamp() <= LATEST:
            raise CronError(f"the date {moment} is outside 0001-01-08 to 9999-12-24")
        self.moment = moment

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        run = clock.instant(self.moment)
        return run if (run - start) * step > 0 else None


Rule: TypeAlias = Recurrence | Every | Once


class Timeline:
    """A schedule's runs in one zone, as seconds since the epoch. `timeline_of` makes one.

    It is an immutable value. Equal schedules in equal zones are equal, so that jobs can share a timer entry.

    Args:
        rule: The parsed schedule.
        clock: The zone's wall clock.
    """

    __slots__ = ("_clock", "_hash", "_rule")

    def __init__(self, rule: Rule, clock: WallClock) -> None:
        self._rule = rule
        self._clock = clock
        self._hash: int | None = None

    @property
    def zone(self) -> tzinfo:
        """The zone whose clock the schedule is read on."""
        return self._clock.zone

    def after(self, instant: float) -> float | None:
        """The first run strictly after an instant, if there is one.

        Args:
            instant: Seconds since the epoch.
        """
        return self._rule.beyond(self._clock, instant, 1)

    def before(self, instant: float) -> float | None:
        """The last run strictly before an instant, if there is one.

        Args:
            instant: Seconds since the epoch.
        """
        return self._rule.beyond(self._clock, instant, -1)

    def _key(self) -> Hashable:
        # Datetimes will not do: the two passes of a repeated time compare equal.
        return self._clock.instant(self._rule.moment) if isinstance(self._rule, Once) else self._rule

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Timeline):
            return NotImplemented
        return (self._rule is other._rule or self._key() == other._key()) and self.zone == other.zone

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self._key(), self.zone if isinstance(self.zone, Hashable) else None))
        return self._hash
