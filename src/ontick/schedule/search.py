"""A pattern on a zone's clock: the rules for clock changes, in one search for both directions."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from ontick.schedule.fields import SECONDS_DELTA
from ontick.schedule.months import DAY
from ontick.schedule.pattern import Pattern
from ontick.schedule.wall_clock import EARLIEST, EPOCH, LATEST, SPREAD, WallClock


def seek(pattern: Pattern, clock: WallClock, instant: int, step: int) -> int | None:
    """The nearest run, starting with `instant` itself. It walks the stretches between clock changes."""
    while EARLIEST <= instant <= LATEST:
        for first, last, offset, change, hour in clock.stretches[instant // DAY]:  # noqa: B007
            if instant <= last:
                break
        if change > 0:  # the second after a gap stands in for every wall time in it
            if pattern.seek(instant + offset - change, 1) <= instant + offset:
                return instant
        elif not change or pattern.keeps_beat(hour):
            run = pattern.seek(instant + offset, step) - offset
            if first <= run <= last:
                return run
            # Far from any change, no wall time that is behind can come again. Nothing matches before `run`
            # either, and the changes on the way can move that by only so much.
            near = run - step * SPREAD
            if first <= instant + step * SPREAD <= last and not first <= near <= last:
                instant = near
                continue
        instant = last + 1 if step > 0 else first - 1
    return None


def runs(pattern: Pattern, clock: WallClock, start: int, step: int) -> Iterator[datetime]:
    """Each run in turn. `seek` finds those near a clock change; on other days they are just listed."""
    while (instant := seek(pattern, clock, start, step)) is not None:
        moment = clock.moment(instant)
        yield moment
        for midnight, hours, minutes, seconds in _steady_days(pattern, clock, moment, step):
            for hour in hours:
                for minute in minutes:
                    whole_minute = midnight + hour + minute
                    for second in seconds:
                        yield (moment := whole_minute + second)
        start = (moment - EPOCH) // SECONDS_DELTA[1] + step


Deltas = tuple[timedelta, ...]


def _steady_days(
    pattern: Pattern, clock: WallClock, run: datetime, step: int
) -> Iterator[tuple[datetime, Deltas, Deltas, Deltas]]:
    """The times that follow a run, as (midnight, hours, minutes, seconds), until the clock next changes."""
    day = (run - clock.epoch).days
    midnight = clock.epoch + timedelta(day)
    if not clock.is_steady(midnight):
        return
    hours, minutes, seconds = (f.deltas[::step] for f in (pattern.hours, pattern.minutes, pattern.seconds))
    h = hours.index(SECONDS_DELTA[run.hour * 3600])
    m = minutes.index(SECONDS_DELTA[run.minute * 60])
    s = seconds.index(SECONDS_DELTA[run.second])
    yield midnight, hours[h : h + 1], minutes[m : m + 1], seconds[s + 1 :]
    yield midnight, hours[h : h + 1], minutes[m + 1 :], seconds
    yield midnight, hours[h + 1 :], minutes, seconds
    while True:
        following = day + step if pattern.daily else pattern.seek_day(day + step, step)
        if not EARLIEST // DAY < following < LATEST // DAY:
            return
        midnight += SECONDS_DELTA[(following - day) * DAY]
        day = following
        if not clock.is_steady(midnight):
            return
        yield midnight, hours, minutes, seconds
