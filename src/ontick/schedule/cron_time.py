"""`CronTime`, and the questions that are asked of one."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from math import floor, inf, nextafter
from typing import NamedTuple, overload

from ontick import clock as time_source
from ontick.durations import to_text
from ontick.errors import CronError
from ontick.schedule.parser import Days, parse
from ontick.schedule.pattern import Pattern
from ontick.schedule.rules import MICROSECONDS, Every, Once, Rule, Timeline
from ontick.schedule.wall_clock import EPOCH, WallClock
from ontick.schedule.zones import Zone, clock_for, clock_of, given_clock, system_clock

MAX_COUNT = 1_000_000


class Validation(NamedTuple):
    """Whether text is a cron expression, and if not, why. It is truthy when valid."""

    valid: bool
    error: CronError | None = None

    def __bool__(self) -> bool:
        return self.valid


_VALID = Validation(True)


def validate_cron_expression(text: object) -> Validation:
    """Check an expression. This never raises."""
    try:
        if not isinstance(text, str):
            raise CronError(f"a cron expression must be text, not {type(text).__name__}")
        if isinstance(parse(text, "either"), Once):
            raise CronError(f"{text!r} is a one-off date, not a cron expression")
    except CronError as error:
        return Validation(False, error)
    return _VALID


class CronTime:
    """When something runs: a cron expression, an interval or a one-off date, with or without a zone.

    `utc_offset` is in minutes east of UTC. `days` says whether "either" or "both" of the date and the
    weekday must match when each is restricted. A `CronTime` is immutable, hashable and picklable.
    """

    __slots__ = ("_clock", "_days", "_rule", "_source", "_time_zone", "_utc_offset")

    validate_cron_expression = staticmethod(validate_cron_expression)

    def __init__(
        self,
        source: str | datetime,
        time_zone: Zone | None = None,
        utc_offset: float | None = None,
        *,
        days: Days = "either",
    ) -> None:
        self._source = source
        self._time_zone = time_zone
        self._utc_offset = utc_offset
        self._days = days
        self._clock = None if time_zone is None and utc_offset is None else given_clock(time_zone, utc_offset)
        if days not in ("either", "both"):
            raise CronError(f"days must be 'either' or 'both', not {days!r}")
        if isinstance(source, str):
            self._rule: Rule = parse(source, days)
        elif isinstance(source, datetime):
            self._rule = Once(source)
        else:
            raise CronError(f"a schedule must be a cron expression or a datetime, not {source!r}")

    @property
    def source(self) -> str | datetime:
        return self._source

    @property
    def time_zone(self) -> Zone | None:
        return self._time_zone

    @property
    def utc_offset(self) -> float | None:
        return self._utc_offset

    @property
    def days(self) -> Days:
        return self._days

    @property
    def real_date(self) -> bool:
        """Whether this is a one-off date."""
        return isinstance(self._rule, Once)

    @overload
    def send_at(self, count: None = None) -> datetime: ...
    @overload
    def send_at(self, count: int) -> list[datetime]: ...
    def send_at(self, count: int | None = None) -> datetime | list[datetime]:
        """The next run, or a list of the next `count`. A one-off date that is past raises `CronError`."""
        if count is not None and not (isinstance(count, int) and 0 <= count <= MAX_COUNT):
            raise CronError(f"count must be a whole number from 0 to {MAX_COUNT:,}, not {count!r}")
        clock = self._clock or system_clock()
        now, run = self._upcoming(clock)
        if count is None:
            return clock.moment(run)
        return list(islice(self._rule.moments(clock, now, 1), count))

    def get_timeout(self) -> float:
        """Milliseconds until the next run."""
        now, run = self._upcoming(self._clock or system_clock())
        return round((run - now) * 1000.0, 3)

    def get_next_date_from(self, start: datetime, time_zone: Zone | None = None) -> datetime:
        """The first run strictly after `start`."""
        clock = clock_for(start, self._clock if time_zone is None else clock_of(time_zone))
        run = self._rule.beyond(clock, clock.instant(start), 1)
        if run is None:
            raise CronError(f"{self!r} has no run after {start}")
        return clock.moment(run)

    def get_previous_date_from(self, start: datetime, time_zone: Zone | None = None) -> datetime:
        """The last run strictly before `start`."""
        clock = clock_for(start, self._clock if time_zone is None else clock_of(time_zone))
        run = self._rule.beyond(clock, clock.instant(start), -1)
        if run is None:
            raise CronError(f"{self!r} has no run before {start}")
        return clock.moment(run)

    def iter_from(self, start: datetime, reverse: bool = False) -> Iterator[datetime]:
        """Each run after `start` in turn, or each before it."""
        clock = clock_for(start, self._clock)
        return self._rule.moments(clock, clock.instant(start), -1 if reverse else 1)

    def matches(self, moment: datetime) -> bool:
        """Whether a run falls in the same second as `moment`."""
        clock = clock_for(moment, self._clock)
        second = floor(clock.instant(moment))
        run = self._rule.beyond(clock, nextafter(second, -inf), 1)
        return run is not None and run - second < 1

    def describe(self) -> str:
        """The schedule in plain English."""
        from ontick.schedule.describe import describe

        return describe(self._rule)

    def hints(self) -> list[str]:
        """Remarks on a schedule that is valid, but may not mean what its author thinks."""
        from ontick.schedule.hints import hints

        return list(hints(self._rule)) if isinstance(self._rule, Pattern) else []

    def to_json(self) -> list[str]:
        """The six fields, each '*' or a list of values. An interval or a date is a single item."""
        if isinstance(self._rule, Pattern):
            return [str(field) for field in self._rule.fields]
        if isinstance(self._rule, Every):
            return [f"@every {to_text(self._rule.period / MICROSECONDS)}"]
        moment = self._rule.moment
        if moment.fold and moment.tzinfo is None:  # in text, only an offset tells the second pass
            moment = moment.replace(tzinfo=timeline_of(self).zone)
        return [moment.isoformat()]

    def __str__(self) -> str:
        return " ".join(self.to_json())

    def __repr__(self) -> str:
        days = None if self._days == "either" else self._days
        given = {"time_zone": self._time_zone, "utc_offset": self._utc_offset, "days": days}
        options = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
        return f"CronTime({self._source!r}{options})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CronTime):
            return NotImplemented
        return (self._clock is None) == (other._clock is None) and timeline_of(self) == timeline_of(other)

    def __hash__(self) -> int:
        return hash(timeline_of(self) if self.real_date else self._rule)

    def __reduce__(self) -> tuple[object, ...]:
        return partial(type(self), days=self._days), (self._source, self._time_zone, self._utc_offset)

    def _upcoming(self, clock: WallClock) -> tuple[float, float]:
        """The instant that predictions start from, and the first run after it."""
        now = time_source.now()
        if type(self._rule) is Once:  # one that is due this very moment is not yet past
            now = nextafter(now, -inf)
        run = self._rule.beyond(clock, now, 1)
        if run is None:
            raise CronError(f"the date {self} is in the past, so it will never run")
        return now, run


def send_at(cron_time: CronTime | str | datetime, time_zone: Zone | None = None) -> datetime:
    """The next run of a schedule, as an aware datetime."""
    return _in_zone(cron_time, time_zone).send_at()


def timeout(cron_time: CronTime | str | datetime, time_zone: Zone | None = None) -> float:
    """Milliseconds until the next run of a schedule."""
    return _in_zone(cron_time, time_zone).get_timeout()


def _in_zone(cron_time: CronTime | str | datetime, time_zone: Zone | None) -> CronTime:
    if not isinstance(cron_time, CronTime):
        return CronTime(cron_time, time_zone)
    return cron_time if time_zone is None else CronTime(cron_time.source, time_zone, days=cron_time.days)


def timeline_of(cron_time: CronTime, origin: float | None = None) -> Timeline:
    """A schedule's instants, in the system's zone if it has none. An interval counts from `origin`."""
    rule = cron_time._rule
    if origin is not None and isinstance(rule, Every):
        rule = Every(rule.period, round(origin * MICROSECONDS))
    return Timeline(rule, cron_time._clock or system_clock())


def moved_from(cron_time: CronTime, run: datetime) -> datetime | None:
    """If a run is off its usual time because the clocks went forward, the (naive) time that they skipped."""
    pattern = cron_time._rule
    clock = clock_for(run, cron_time._clock)
    if not isinstance(pattern, Pattern):
        return None
    instant = floor(clock.instant(run))
    _, _, offset, change, _ = clock.stretch_at(instant)
    wall = instant + offset
    if change <= 0 or pattern.seek(wall, 1) == wall or (due := pattern.seek(wall - change, 1)) > wall:
        return None
    return EPOCH.replace(tzinfo=None) + timedelta(0, due)
