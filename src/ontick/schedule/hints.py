"""Remarks on schedules that are valid, but often written by mistake."""

from collections.abc import Iterator
from itertools import pairwise

from ontick import clock as time_source
from ontick.schedule.fields import Field
from ontick.schedule.pattern import Pattern
from ontick.schedule.rules import MICROSECONDS, Every, Rule
from ontick.schedule.wall_clock import LATEST, WallClock, within_calendar
from ontick.schedule.years import DAY


def hints(rule: Rule, clock: WallClock, start_at: float | None = None) -> Iterator[str]:
    """The remarks on a rule that is read on a clock, perhaps for a job with a `start_at`."""
    if isinstance(rule, Pattern):
        yield from _pattern_hints(rule)
    elif isinstance(rule, Every) and start_at is not None:
        yield from _drift(rule, clock, start_at)


def _drift(interval: Every, clock: WallClock, start: float) -> Iterator[str]:
    """Whoever starts an interval of whole days at some time of day mostly wants it to stay at that time."""
    days, rest = divmod(interval.period, DAY * MICROSECONDS)
    first = int(within_calendar(max(start, time_source.now())))
    year_ahead = range(first, min(first + 366 * DAY, LATEST), 7 * DAY)
    if rest or len({clock.wall_time(instant) - instant for instant in year_ahead}) < 2:
        return
    amount, unit = (days, "day") if days % 7 else (days // 7, "week")
    plural = "s" if amount > 1 else ""
    wall_time = clock.moment(within_calendar(start)).replace(tzinfo=None).isoformat(timespec="minutes")
    yield (
        f"it counts elapsed time, so its time of day shifts when the clocks change in {clock.zone}; "
        f"to keep that time, write '@every {amount} {unit}{plural} from {wall_time}'"
    )


def _pattern_hints(pattern: Pattern) -> Iterator[str]:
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
