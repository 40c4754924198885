"""A schedule placed in a zone: a set of instants, in seconds since the epoch."""

from collections.abc import Hashable, Iterator
from datetime import datetime, timedelta, tzinfo
from math import ceil, floor

from ontick.schedule import search
from ontick.schedule.parser import Rule
from ontick.schedule.pattern import Pattern
from ontick.schedule.wall_clock import EARLIEST, LATEST, WallClock
from ontick.schedule.zones import to_timestamp

_MILLION = 1_000_000


class Timeline:
    """An immutable value. Equal schedules in equal zones are equal, so that jobs can share a timer entry."""

    __slots__ = ("_clock", "_hash", "_key")

    def __init__(self, clock: WallClock, key: Hashable) -> None:
        self._clock = clock
        self._key = key
        self._hash: int | None = None

    @property
    def zone(self) -> tzinfo:
        return self._clock.zone

    def after(self, instant: float) -> float | None:
        """The first run strictly after an instant, if there is one."""
        return self.beyond(instant, 1)

    def before(self, instant: float) -> float | None:
        """The last run strictly before an instant, if there is one."""
        return self.beyond(instant, -1)

    def beyond(self, instant: float, step: int) -> float | None:
        raise NotImplementedError

    def moments(self, instant: float, step: int) -> Iterator[datetime]:
        """Each run beyond an instant, in turn."""
        while (run := self.beyond(instant, step)) is not None:
            yield self._clock.moment(run)
            instant = run

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timeline) and self._key == other._key and self.zone == other.zone

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self._key, self.zone if isinstance(self.zone, Hashable) else None))
        return self._hash


class _Matches(Timeline):
    __slots__ = ()
    _key: Pattern

    def beyond(self, instant: float, step: int) -> float | None:
        return search.seek(self._key, self._clock, _next_second(instant, step), step)

    def moments(self, instant: float, step: int) -> Iterator[datetime]:
        return search.runs(self._key, self._clock, _next_second(instant, step), step)


def _next_second(instant: float, step: int) -> int:
    return floor(instant) + 1 if step > 0 else ceil(instant) - 1


class _Every(Timeline):
    """Counts in whole microseconds, so that a run survives a trip through a datetime or a database."""

    __slots__ = ()
    _key: tuple[int, int | None]

    def beyond(self, instant: float, step: int) -> float | None:
        period, origin = self._key
        nearest = round(instant * _MILLION)
        run = nearest + ((origin or 0) - nearest) % (period * step)
        if (run / _MILLION - instant) * step <= 0:
            run += period * step
        if origin is not None and run < origin:
            return origin / _MILLION if step > 0 else None
        return run / _MILLION if EARLIEST <= run / _MILLION <= LATEST else None


class _Once(Timeline):
    __slots__ = ()
    _key: float

    def beyond(self, instant: float, step: int) -> float | None:
        return self._key if (self._key - instant) * step > 0 else None


def place(rule: Rule, clock: WallClock, origin: float | None = None) -> Timeline:
    if isinstance(rule, Pattern):
        return _Matches(clock, rule)
    if isinstance(rule, timedelta):
        period = rule // timedelta.resolution
        return _Every(clock, (period, None if origin is None else round(origin * _MILLION)))
    return _Once(clock, to_timestamp(rule, clock.zone))
