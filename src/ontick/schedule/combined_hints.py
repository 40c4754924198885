"""Remarks on RRULEs and clauses that are valid, but often written by mistake."""

from collections.abc import Iterator
from contextlib import suppress

from ontick.schedule.combined import Combined
from ontick.schedule.english import long_moment
from ontick.schedule.exclusions import slots_of
from ontick.schedule.hints import hints
from ontick.schedule.rrule import Rrule
from ontick.schedule.rules import Rule
from ontick.schedule.series import Series
from ontick.schedule.wall_clock import WallClock
from ontick.schedule.wall_intervals import WallInterval
from ontick.schedule.workdays import NoHolidayData
from ontick.schedule.years import day_number, days_between


def combined_hints(rule: Combined, clock: WallClock, start_at: float | None) -> Iterator[str]:
    if rule.own_clock and rule.own_clock.zone != clock.zone:
        yield f"its RRULE names {rule.own_clock.zone}, so it keeps that zone's time, not {clock.zone}'s"
    clock = rule.own_clock or clock
    if rule.clauses.start:
        start_at = clock.instant(rule.clauses.start)
    for member, all_series in zip(rule.members, rule.series, strict=True):
        if isinstance(member, Rrule):
            yield from _rrule_hints(member, all_series)
        elif isinstance(member, WallInterval):
            if _loses_first_run(rule, member):
                yield "its first run is left out, as it falls on a day off and moves to before 'from'"
        elif isinstance(member, Rule):
            yield from hints(member, clock, start_at)
    for exclusion in rule.clauses.except_patterns:
        if not any(slot.covered_by for times in rule.all_times() for slot in slots_of(times, [exclusion])):
            yield (
                "an 'except' leaves nothing out, as no run is at its times; "
                "for whole days, write * in its minute and hour fields"
            )


def _loses_first_run(rule: Combined, interval: WallInterval) -> bool:
    calendar, first = rule.clauses.calendar, interval.anchor
    if calendar is None or rule.clauses.move >= 0:
        return False
    day = days_between(day_number(first), day_number(first), first.year)
    with suppress(NoHolidayData):
        return not calendar.workdays(first.year) & day
    return False


def _rrule_hints(rule: Rrule, all_series: list[Series]) -> Iterator[str]:
    if rule.frequency == "MONTHLY" and not rule.positions and min(rule.dates, default=0) > 28:
        yield (
            f"it skips months with fewer than {min(rule.dates)} days; to use their last day, "
            "write '@every 1 month' with 'from'"
        )
    first_day = day_number(rule.start)
    start_day = days_between(first_day, first_day, rule.start.year)
    is_picked = any(series.days(rule.start.year) & start_day for series in all_series)
    if not is_picked and rule.start.date() not in rule.except_days:
        yield f"DTSTART ({long_moment(rule.start)}) is not a day that the rule picks, so nothing runs then"
