"""A schedule of several rules, or of one with clauses. Its runs are those of all its strands."""

from collections.abc import Hashable, Sequence
from copy import copy
from datetime import date
from functools import cached_property
from typing import TypeAlias

from ontick.errors import CronError
from ontick.schedule.clauses import Clauses
from ontick.schedule.exclusions import MOST_SLOTS, TOO_INTRICATE
from ontick.schedule.pattern import Pattern, daily
from ontick.schedule.rrule import Rrule
from ontick.schedule.rules import Every, Never, Rule
from ontick.schedule.selection import Selection, days_of
from ontick.schedule.series import Bounds, Series
from ontick.schedule.strands import IntervalStrand, Strand
from ontick.schedule.wall_clock import WallClock
from ontick.schedule.wall_intervals import WallInterval
from ontick.schedule.workdays import Calendar, NoHolidayData
from ontick.schedule.years import day_number, year_days
from ontick.schedule.zones import clock_of

# What can stand between the `and`s.
Member: TypeAlias = Pattern | Every | Never | WallInterval | Rrule


class MemberError(CronError):
    """One of a schedule's rules cannot go with the rest of it."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class Combined(Rule):
    """Two are equal when they have the same rules and clauses, in any order and any spelling.

    Args:
        text: The schedule as it was written, on one line.
        members: Its rules.
        clauses: Its clauses.

    Raises:
        MemberError: A rule would never run, or cannot go with the others or with the clauses.
    """

    is_combined = True

    def __init__(self, text: str, members: Sequence[Member], clauses: Clauses) -> None:
        self.members = members
        self.clauses = clauses
        self.series: list[list[Series]] = []  # those of each member in turn
        self._text = text
        self._origin: float | None = None
        self._strands: list[Strand] = []
        self._slots = 0
        for position, member in enumerate(members):
            try:
                self._add(member)
            except CronError as error:
                raise MemberError(str(error), position) from None
        self._key = (
            frozenset(map(_key_of, members)),
            frozenset(map(_key_of, clauses.except_patterns)),
            clauses._replace(except_patterns=()),
        )

    def _add(self, member: Member) -> None:
        if isinstance(member, Rrule) and member.zone:
            if self.own_clock and self.own_clock.zone != member.zone:
                raise CronError("all the RRULEs of one schedule must name the same zone")
            self.own_clock = clock_of(member.zone)
        if isinstance(member, Every) and self.clauses.move:
            raise CronError(
                "'else' cannot move the ticks of an elapsed interval; "
                "write the times as fields, or count in days, weeks, months or years"
            )
        all_series = _series_of(member, self.clauses.calendar)
        self.series.append(all_series)
        strands = [_strand(member, series, self.clauses) for series in all_series]
        self._slots += sum(len(strand.selection.slots) for strand in strands)
        if self._slots > MOST_SLOTS:
            raise CronError(TOO_INTRICATE)
        running = [strand for strand in strands if _ever_runs(strand)]
        if not running and not isinstance(member, Never):
            raise CronError(f"it would never run{_under(self.clauses)}")
        self._strands += running

    def beyond(self, clock: WallClock, start: float, step: int) -> float | None:
        return _nearest(self._strands, self.own_clock or clock, start, step)

    def window_start(self, clock: WallClock, instant: float) -> float | None:
        run = self.beyond(clock, instant, -1)
        if run is None:
            return _nearest(self._strands_without_a_start, self.own_clock or clock, instant, -1)
        return run

    @cached_property
    def _strands_without_a_start(self) -> list[Strand]:
        strands: list[Strand] = []
        for member, all_series in zip(self.members, self.series, strict=True):
            for series in all_series:
                strand = _strand(member, series, self.clauses, has_start=False)
                strands.append(strand if self._origin is None else strand.counting_from(self._origin))
        return strands

    def skipped_time(self, clock: WallClock, run: int) -> int | None:
        clock = self.own_clock or clock
        earliest = None
        for strand in self._strands:
            if _runs_at(strand, clock, run):
                skipped = strand.skipped_time(clock, run)
                if skipped is None:  # this strand's run is at its usual time
                    return None
                earliest = min(skipped, earliest or skipped)
        return earliest

    def counting_from(self, origin: float) -> "Combined":
        if not any(isinstance(member, Every) for member in self.members):
            return self
        counted = copy(self)
        counted._origin = origin
        counted._strands = [strand.counting_from(origin) for strand in self._strands]
        vars(counted).pop("_strands_without_a_start", None)
        return counted

    def all_times(self) -> list[Pattern]:
        """The times of day that its rules have before any is excluded."""
        return [series.times for all_series in self.series for series in all_series]

    def without_calendar(self) -> Rule:
        """The schedule as it would be if every day were a working day, but for its `W` and `B`."""
        try:
            return Combined(self._text, self.members, self.clauses._replace(calendar=None, move=0))
        except MemberError:  # such as `25B`, which only a calendar with a six-day week has
            return self

    def names_day(self, day: date) -> bool:
        """Whether one of its rules picks a day, before any clause applies."""
        bit = 1 << (day_number(day) - year_days(day.year).start)
        return any(strand.selection.series.days(day.year) & bit for strand in self._strands)

    def __str__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combined) and (self._key, self._origin) == (other._key, other._origin)

    def __hash__(self) -> int:
        return hash(self._key)


def _series_of(member: Member, calendar: Calendar | None) -> list[Series]:
    """The wall times that a rule can run at. For an elapsed interval, that is all of them."""
    if isinstance(member, Pattern):
        return [Series(days_of(member, calendar), member.times())]
    if isinstance(member, Every):
        every_second = daily(seconds=2**60 - 1, minutes=2**60 - 1, hours=2**24 - 1)
        return [Series(every_second.days.in_year, every_second)]
    if isinstance(member, WallInterval):
        return [member.series()]
    if isinstance(member, Rrule):
        return member.series()
    return []


def _strand(member: Member, series: Series, clauses: Clauses, has_start: bool = True) -> Strand:
    origin = clauses.start
    if not has_start:
        series = series._replace(bounds=Bounds(ends=series.bounds.ends))
        clauses = clauses._replace(start=None)
    if isinstance(member, Every):
        return IntervalStrand(Selection(series, clauses), member, origin)
    return Strand(Selection(series, clauses))


def _nearest(strands: list[Strand], clock: WallClock, start: float, step: int) -> float | None:
    """A year with no holiday data is an error only if no strand has a run before the search gets there."""
    nearest = None
    unknown: list[NoHolidayData] = []
    for strand in strands:
        try:
            run = strand.beyond(clock, start, step)
        except NoHolidayData as error:
            unknown.append(error)
            continue
        if run is not None and (nearest is None or (run - nearest) * step < 0):
            nearest = run
    for missing in unknown:
        if nearest is None or (missing.year - clock.moment(nearest).year) * step <= 0:
            raise missing
    return nearest


def _runs_at(strand: Strand, clock: WallClock, instant: int) -> bool:
    try:
        return strand.beyond(clock, instant - 1, 1) == instant
    except NoHolidayData:  # its next run is in another year
        return False


def _ever_runs(strand: Strand) -> bool:
    """Bounds that are a day or two apart may have no run between their times, whatever the zone."""
    selection = strand.selection
    if not selection.ever_runs():
        return False
    starts, ends = selection.bounds
    first_day, last_day = selection.bounds.days()
    if isinstance(strand, IntervalStrand) or last_day - first_day > 1 or not (starts and ends):
        return True
    return _nearest([strand], clock_of("UTC"), -1e18, 1) is not None


def _under(clauses: Clauses) -> str:
    causes = []
    if clauses.calendar:
        causes.append(f"'on {clauses.calendar} workdays'")
    if clauses.except_dates or clauses.except_patterns:
        causes.append("'except'")
    if clauses.start:
        causes.append("'from'")
    if clauses.end:
        causes.append("'until'")
    if not causes:
        return ""
    return f", as no run is left after {' and '.join(causes)}"


def _key_of(member: Member) -> Hashable:
    """Expressions that pick the same days may still count a calendar's working days differently."""
    if isinstance(member, Pattern) and member.days.dates.counts_workdays:
        return tuple(map(str, member.fields)), member.days.either
    return member
