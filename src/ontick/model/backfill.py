"""Which of a job's past ticks a backfill runs."""

from collections.abc import Iterable, Sequence
from datetime import date, time
from math import inf

from ontick.checks import to_date
from ontick.errors import CronError
from ontick.schedule import Timeline
from ontick.schedule.zones import to_timestamp

MOST_TICKS = 10_000


def ticks_between(timeline: Timeline, start: date | str, end: date | str, now: float) -> list[float]:
    """The ticks from `start` through `end`, up to now. Naive dates are in the schedule's zone."""
    first = to_timestamp(to_date(start, "start"), timeline.zone)
    last = to_timestamp(to_date(end, "end", time.max), timeline.zone)
    if last < first:
        raise CronError(f"the end of a backfill ({end}) is before its start ({start})")
    ticks: list[float] = []
    tick = timeline.after(first - 1e-5)
    while tick is not None and tick <= min(last, now):
        if len(ticks) == MOST_TICKS:
            raise CronError(f"a backfill covers at most {MOST_TICKS:,} ticks; split the range")
        ticks.append(tick)
        tick = timeline.after(tick)
    return ticks


def ticks_to_run(ticks: Sequence[float], covered: Iterable[float], next_due: float | None) -> list[float]:
    """Those ticks that no run covers, and that the schedule is not itself about to hand out."""
    taken = {round(instant, 3) for instant in covered}
    coming = inf if next_due is None else next_due - 1e-5
    return [tick for tick in ticks if round(tick, 3) not in taken and tick < coming]
