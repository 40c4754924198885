"""The kinds of schedule. Instants are seconds since the epoch."""

from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

from ontick.errors import CronError
from ontick.schedule.search import Recurrence
from ontick.schedule.wall_clock import EARLIEST, LATEST, WallClock, within_calendar

MICROSECONDS = 1_000_000


class Every(NamedTuple):
    """An interval, in whole microseconds so that a run survives a trip through a datetime or a database."""

    period: int
    origin: int = 0

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        period, origin = self
        start = within_calendar(start)
        nearest = round(start * MICROSECONDS)
        run = nearest + (origin - nearest) % (period * step)
        if (run / MICROSECONDS - start) * step <= 0:
            run += period * step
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


class Never(NamedTuple):
    """A schedule with no runs, for a job that runs only when it is triggered."""

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        return None


Rule: TypeAlias = Recurrence | Every | Once | Never
