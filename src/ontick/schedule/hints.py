"""Remarks on patterns that are valid, but often written by mistake."""

from collections.abc import Iterator
from itertools import pairwise

from ontick.schedule.fields import Field
from ontick.schedule.pattern import Pattern


def hints(pattern: Pattern) -> Iterator[str]:
    seconds, minutes, hours = pattern.seconds, pattern.minutes, pattern.hours
    if seconds.is_full and not minutes.is_full:
        yield "it runs every second of each matching minute; to run once, write 0 in the second field"
    if minutes.is_full and not hours.is_full:
        yield "it runs every minute of each matching hour; to run once, write 0 in the minute field"
    if pattern.days.either:
        yield "it runs when either the date or the weekday matches; to demand both, set days to 'both'"
    times = [seconds, minutes, hours]
    for place, field in enumerate(times, 1):
        runs_all_day = pattern.days.is_full and all(larger.is_full for larger in times[place:])
        runs_once = all(len(smaller.values) == 1 for smaller in times[: place - 1])
        yield from _uneven_step(field, is_interval=runs_all_day and runs_once)
    dates = pattern.days.dates
    if not (pattern.days.either or dates.specials) and (earliest := dates.values[0]) > 28:
        longest = {2: 28, 4: 30, 6: 30, 9: 30, 11: 30}
        if any(longest.get(month, 31) < earliest for month in pattern.days.months.values):
            yield f"it skips months with fewer than {earliest} days; for the last day of a month, write L"


def _uneven_step(field: Field, is_interval: bool) -> Iterator[str]:
    """A step that does not divide its field, such as `*/45`, leaves one short gap.

    An interval is offered only for a schedule that is nothing but this beat, as it has no other fields.
    """
    gaps = {b - a for a, b in pairwise(field.values)}
    if len(gaps) == 1 and field.values[0] == 0:
        step, last_gap, name = gaps.pop(), field.unit.size - field.values[-1], field.unit.name
        if last_gap < step:
            fix = f"; for an even beat, write '@every {step}{name[0]}'" if is_interval else ""
            yield f"the {name} field starts again at 0, so one gap is {last_gap} and not {step} {name}s{fix}"
