"""Remarks on RRULEs and clauses that are valid, but often written by mistake."""

from collections.abc import Iterator

from ontick.schedule.combined import Combined
from ontick.schedule.english import long_moment
from ontick.schedule.exclusions import slots_of
from ontick.schedule.hints import hints
from ontick.schedule.rrule import Rrule
from ontick.schedule.rules import Rule
from ontick.schedule.series import Series
from ontick.schedule.wall_clock import WallClock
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
        elif isinstance(member, Rule):
            yield from hints(member, clock, start_at)
    for exclusion in rule.clauses.except_patterns:
        if not any(slot.covered_by for times in rule.all_times() for slot in slots_of(times, [exclusion])):
            yield (
                "an 'except' leaves nothing out, as no run is at its times; "
                "for whole days, write * in its minute and hour fields"
            )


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
