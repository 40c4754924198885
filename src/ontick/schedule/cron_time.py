"""`CronTime`, and the questions that are asked of one."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from math import floor, inf, nextafter
from typing import TYPE_CHECKING, NamedTuple, Self, cast, overload

from ontick import clock as time_source
from ontick.errors import CronError
from ontick.schedule.faults import faults_behind, find_faults, whole_fault
from ontick.schedule.parser import Days, parse
from ontick.schedule.pattern import Pattern
from ontick.schedule.rules import Once, Rule
from ontick.schedule.timeline import Timeline
from ontick.schedule.wall_clock import WallClock
from ontick.schedule.zones import Zone, clock_for, clock_of, given_clock, system_clock
from ontick.timestamps import EPOCH

if TYPE_CHECKING:
    from ontick.schedule.combined import Combined
    from ontick.schedule.dialects import Dialect

MAX_COUNT = 1_000_000


class Validation(NamedTuple):
    """Whether text is a cron expression, and if not, why. It is truthy when valid.

    Args:
        valid: Whether it is one.
        error: What `CronTime` would raise for it, or None.
    """

    valid: bool
    error: CronError | None = None

    def __bool__(self) -> bool:
        return self.valid


_VALID = Validation(True)


def validate_cron_expression(text: object) -> Validation:
    """Check an expression. This never raises.

    Args:
        text: Any text that `CronTime` takes, but for a one-off date, which is invalid here.
    """
    if not isinstance(text, str):
        return Validation(False, CronError(f"a cron expression must be text, not {type(text).__name__}"))
    try:
        rule = parse(text, "either")
    except CronError as error:
        return Validation(False, faults_behind(error, text, "either")[0])
    if isinstance(rule, Once):
        return Validation(False, CronError(f"{text!r} is a one-off date, not a cron expression"))
    return _VALID


class CronTime:
    """When something runs: a schedule or a one-off date, with or without a zone.

    A `CronTime` is immutable, hashable and picklable. Two are equal if they mean the same runs in the same
    zone, however they were written. Those with "and", a clause or an RRULE must have the same rules and
    clauses, in any order. `str()` gives text that parses back to an equal one, given its zone and `days`.

    Args:
        source: A cron expression ("30 9 * * mon-fri"), a preset ("@daily"), an interval ("@every 90m")
            or an iCalendar RRULE; several of those joined by "and"; any of that followed by the clauses
            "from", "until", "on ... workdays" and "except"; or a one-off date, as a datetime or ISO text.
        time_zone: The zone whose clock it is read on: an IANA name, an offset such as "UTC+05:30", or a
            `tzinfo`. The default is the system's. An RRULE that names a zone is always read on that zone's
            clock, and this is then only the zone of the answers.
        utc_offset: Whole minutes east of UTC, instead of `time_zone`.
        days: Whether "either" or "both" of the date and the weekday must match when each is restricted.

    Raises:
        CronError: The text is no schedule or can never run, or the zone is unknown.

    Example:
        >>> stand_up = CronTime("30 9 * * mon-fri", "Europe/Paris")
        >>> print(stand_up.get_next_date_from(datetime(2026, 7, 4)))
        2026-07-06 09:30:00+02:00
    """

    __slots__ = (
        "_clock",
        "_days",
        "_dialect_hints",
        "_rule",
        "_source",
        "_time_zone",
        "_timeline",
        "_utc_offset",
    )

    _dialect_hints: tuple[str, ...]  # set only by `from_dialect`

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
        self._timeline: Timeline | None = None
        if days not in ("either", "both"):
            raise CronError(f"days must be 'either' or 'both', not {days!r}")
        if isinstance(source, str):
            try:
                self._rule: Rule = parse(source, days)
            except CronError as error:
                raise faults_behind(error, source, days)[0] from None
            if self._clock is None:
                self._clock = self._rule.own_clock
        elif isinstance(source, datetime):
            self._rule = Once(source)
        else:
            raise CronError(
                f"a schedule must be a cron expression or a datetime, not {type(source).__name__}"
            )

    @classmethod
    def from_dialect(
        cls, text: str, dialect: "Dialect", time_zone: Zone | None = None, *, seed: str | None = None
    ) -> Self:
        """Read another system's schedule. The result's `repr` shows how to write it in ontick.

        Args:
            text: The schedule as that system has it. One that is valid there but never runs is `@never`.
            dialect: "quartz", "spring", "aws" (EventBridge), "kubernetes", "systemd", "jenkins" or
                "croniter".
            time_zone: The zone that the system runs it in. The default is the one that the text names; else
                UTC for AWS and Kubernetes, and this host's for the others.
            seed: What the value of an `H` is chosen from: the full name of Jenkins's job, or croniter's
                `hash_id`.

        Raises:
            CronError: The text is no schedule in that dialect, or ontick has no equivalent.

        Example:
            >>> CronTime.from_dialect("cron(0 9 ? * 2-6 *)", "aws")
            CronTime('0 9 * * mon-fri', time_zone='UTC')
        """
        from ontick.schedule.dialects import SYSTEMS, default_zone, translate

        if not isinstance(dialect, str) or dialect not in SYSTEMS:
            raise CronError(f"dialect must be one of {', '.join(SYSTEMS)}, not {dialect!r}")
        if not isinstance(text, str):
            raise CronError(f"a schedule in a dialect must be text, not {type(text).__name__}")
        if not isinstance(seed, str | None):
            raise CronError(f"seed must be text, such as the job's name, not {type(seed).__name__}")
        try:
            source, days, named_zone, hints = translate(text, dialect, seed)
            faults = find_faults(source, days)
            if faults:
                raise faults[0]
            if named_zone and clock_of(named_zone).zone != clock_of(time_zone or named_zone).zone:
                raise CronError(f"it names the zone {named_zone!r}, and time_zone is {time_zone!r}")
        except CronError as error:
            raise whole_fault(text, str(error), f"a schedule to take from {SYSTEMS[dialect]}") from None
        if time_zone is None:
            time_zone = named_zone or default_zone(dialect)
        cron_time = cls(source, time_zone, days=days)
        cron_time._dialect_hints = hints
        return cron_time

    @property
    def source(self) -> str | datetime:
        """The text or the datetime, as it was given."""
        return self._source

    @property
    def time_zone(self) -> Zone | None:
        """The zone as it was given, or None."""
        return self._time_zone

    @property
    def utc_offset(self) -> float | None:
        """Minutes east of UTC as they were given, or None."""
        return self._utc_offset

    @property
    def days(self) -> Days:
        """Whether "either" or "both" of the date and the weekday must match."""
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
        """The next run, or a list of the next `count`. A one-off date that is past raises `CronError`.

        Args:
            count: How many runs to list, from 0 to 1,000,000. Without it, the result is one datetime.
        """
        if count is not None and not (isinstance(count, int) and 0 <= count <= MAX_COUNT):
            raise CronError(f"count must be a whole number from 0 to {MAX_COUNT:,}, not {count!r}")
        clock = self._clock or system_clock()
        now, run = self._upcoming(clock)
        if count is None:
            return clock.moment(run)
        return list(islice(self._rule.runs(clock, now, 1), count))

    def get_timeout(self) -> float:
        """Milliseconds until the next run."""
        now, run = self._upcoming(self._clock or system_clock())
        return round((run - now) * 1000.0, 3)

    def get_next_date_from(self, start: datetime, time_zone: Zone | None = None) -> datetime:
        """The first run strictly after `start`.

        Args:
            start: Where to search from. A naive datetime is wall time in the zone that answers.
            time_zone: The zone to answer in. The default is the schedule's, then `start`'s, then
                the system's.
        """
        clock = clock_for(start, self._clock if time_zone is None else clock_of(time_zone))
        run = self._rule.beyond(clock, clock.instant(start), 1)
        if run is None:
            raise CronError(f"{self!r} has no run after {start}")
        return clock.moment(run)

    def get_previous_date_from(self, start: datetime, time_zone: Zone | None = None) -> datetime:
        """The last run strictly before `start`.

        Args:
            start: Where to search from. A naive datetime is wall time in the zone that answers.
            time_zone: The zone to answer in. The default is the schedule's, then `start`'s, then
                the system's.
        """
        clock = clock_for(start, self._clock if time_zone is None else clock_of(time_zone))
        run = self._rule.beyond(clock, clock.instant(start), -1)
        if run is None:
            raise CronError(f"{self!r} has no run before {start}")
        return clock.moment(run)

    def iter_from(self, start: datetime, reverse: bool = False) -> Iterator[datetime]:
        """Each run after `start` in turn, or each before it.

        Args:
            start: Where to search from. A naive datetime is wall time in the schedule's zone.
            reverse: Whether to go back in time.
        """
        clock = clock_for(start, self._clock)
        return self._rule.runs(clock, clock.instant(start), -1 if reverse else 1)

    def matches(self, moment: datetime) -> bool:
        """Whether a run falls in the same second as `moment`.

        Args:
            moment: The time to ask about. A naive datetime is wall time in the schedule's zone.
        """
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
        return hints_for(self, None)

    def to_json(self) -> list[str]:
        """The six fields, each '*' or a list of values. Any other schedule is a single item."""
        if isinstance(self._rule, Pattern):
            return [str(field) for field in self._rule.fields]
        if not isinstance(self._rule, Once):
            return [str(self._rule)]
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
        if run is None and not self.real_date:
            raise CronError(f"the schedule {str(self)!r} has no run to come")
        if run is None:
            raise CronError(f"the date {self} is in the past, so it will never run")
        return now, run


def send_at(cron_time: CronTime | str | datetime, time_zone: Zone | None = None) -> datetime:
    """The next run of a schedule, as an aware datetime.

    Args:
        cron_time: A `CronTime`, or the text or datetime to make one from.
        time_zone: The zone to read it in. The default is its own, or else the system's.
    """
    return _in_zone(cron_time, time_zone).send_at()


def timeout(cron_time: CronTime | str | datetime, time_zone: Zone | None = None) -> float:
    """Milliseconds until the next run of a schedule.

    Args:
        cron_time: A `CronTime`, or the text or datetime to make one from.
        time_zone: The zone to read it in. The default is its own, or else the system's.
    """
    return _in_zone(cron_time, time_zone).get_timeout()


def _in_zone(cron_time: CronTime | str | datetime, time_zone: Zone | None) -> CronTime:
    if not isinstance(cron_time, CronTime):
        return CronTime(cron_time, time_zone)
    return cron_time if time_zone is None else CronTime(cron_time.source, time_zone, days=cron_time.days)


def timeline_of(cron_time: CronTime, start_at: float | None = None, end_at: float | None = None) -> Timeline:
    """A schedule's instants, in the system's zone if it has none.

    Args:
        cron_time: The schedule.
        start_at: No run comes before this, in seconds since the epoch. An elapsed interval counts from it.
        end_at: No run comes after this. Infinity is the same as None.
    """
    rule, clock = cron_time._rule, cron_time._clock or system_clock()
    if end_at == inf:
        end_at = None
    if start_at is not None or end_at is not None:
        return Timeline(rule, clock, start_at, end_at)
    # The jobs that share a `CronTime` share its timeline too, unless the system's zone has changed.
    timeline = cron_time._timeline
    if timeline is None or timeline.zone is not clock.zone:
        timeline = cron_time._timeline = Timeline(rule, clock)
    return timeline


def hints_for(cron_time: CronTime, start_at: float | None) -> list[str]:
    """A schedule's `hints()`, with any that follow from a job's `start_at`.

    Args:
        cron_time: The schedule.
        start_at: The job's first moment, in seconds since the epoch, or None if it has none.
    """
    from ontick.schedule.foreign import other_readings
    from ontick.schedule.hints import hints

    rule, clock = cron_time._rule, cron_time._clock or system_clock()
    remarks = list(getattr(cron_time, "_dialect_hints", ()))
    if rule.is_combined:
        from ontick.schedule.combined_hints import combined_hints

        return [*remarks, *dict.fromkeys(combined_hints(cast("Combined", rule), clock, start_at))]
    remarks += hints(rule, clock, start_at)
    if isinstance(rule, Pattern):
        return [*other_readings(str(cron_time.source)), *remarks]
    return remarks


def moved_from(cron_time: CronTime, run: datetime) -> datetime | None:
    """If a run is off its usual time because the clocks went forward, the (naive) time that they skipped.

    Args:
        cron_time: The schedule.
        run: One of its runs.
    """
    clock = clock_for(run, cron_time._clock)
    skipped = cron_time._rule.skipped_time(clock, floor(clock.instant(run)))
    if skipped is None:
        return None
    return EPOCH.replace(tzinfo=None) + timedelta(0, skipped)


def rule_of(cron_time: CronTime) -> Rule:
    """For the other modules of this package."""
    return cron_time._rule
