"""What every kind of schedule can do, and the kinds that need no calendar. Instants are epoch seconds."""

from collections.abc import Iterator
from datetime import UTC, datetime

from ontick.durations import to_text
from ontick.errors import CronError
from ontick.schedule.wall_clock import EARLIEST, LATEST, WallClock, within_calendar

MICROSECONDS = 1_000_000


class Rule:
    """A parsed schedule. A search takes a `step` for its direction: 1 is forwards and -1 is backwards."""

    __slots__ = ()

    # The clock of the zone that the text itself names, as an RRULE can.
    own_clock: WallClock | None = None
    # Whether it is a `Combined`, which can be asked without importing all that one of those needs.
    is_combined = False

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        """The nearest run strictly beyond an instant, if there is one."""
        raise NotImplementedError

    def runs(self, clock: WallClock, start: float, step: int) -> Iterator[datetime]:
        """Each run beyond an instant in turn."""
        run = self.beyond(clock, start, step)
        while run is not None:
            yield clock.moment(run)
            run = self.beyond(clock, run, step)

    def window_start(self, clock: WallClock, instant: float) -> float | None:
        """The last run before an instant. Before the first run, it is the one that would have come then."""
        return self.beyond(clock, instant, -1)

    def skipped_time(self, clock: WallClock, run: int) -> int | None:
        """If a run stands in for a wall time that the clocks skipped, that time."""
        return None

    def counting_from(self, origin: float) -> "Rule":
        """The same schedule, with its elapsed intervals counted from an instant."""
        return self


class Every(Rule):
    """An interval, in whole microseconds so that a run survives a trip through a datetime or a database."""

    __slots__ = ("origin", "period")

    def __init__(self, period: int, origin: int = 0) -> None:
        self.period = period
        self.origin = origin

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        start = within_calendar(start)
        nearest = round(start * MICROSECONDS)
        run = nearest + (self.origin - nearest) % (self.period * step)
        if (run / MICROSECONDS - start) * step <= 0:
            run += self.period * step
        if EARLIEST <= run / MICROSECONDS <= LATEST:
            return run / MICROSECONDS
        return None

    def counting_from(self, origin: float) -> "Every":
        return Every(self.period, round(origin * MICROSECONDS))

    def __str__(self) -> str:
        return f"@every {to_text(self.period / MICROSECONDS)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Every) and (self.period, self.origin) == (other.period, other.origin)

    def __hash__(self) -> int:
        return hash((self.period, self.origin))


class Once(Rule):
    """A one-off date. A naive one is wall time on the clock that it is asked about."""

    __slots__ = ("moment",)

    def __init__(self, moment: datetime) -> None:
        check_on_calendar(moment)
        self.moment = moment

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        run = clock.instant(self.moment)
        if (run - start) * step > 0:
            return run
        return None


class Never(Rule):
    """A schedule with no runs, for a job that runs only when it is triggered. `NEVER` is the only one."""

    __slots__ = ()

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        return None

    def __str__(self) -> str:
        return "@never"


NEVER = Never()


def check_on_calendar(moment: datetime) -> None:
    if not EARLIEST <= moment.replace(tzinfo=UTC).timestamp() <= LATEST:
        raise CronError(f"the date {moment} is outside 0001-01-08 to 9999-12-24")
