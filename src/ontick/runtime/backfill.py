"""The ticks that a backfill covers."""

from datetime import date, time

from ontick.checks import to_date
from ontick.errors import CronError
from ontick.runtime.backend import JobInfo
from ontick.runtime.due import first_due
from ontick.schedule.zones import to_timestamp

MOST_TICKS = 10_000


def ticks_between(job: JobInfo, start: date | str, end: date | str, now: float) -> list[float]:
    """The job's ticks from `start` through `end`, up to now. Naive dates are in the job's zone."""
    first = to_timestamp(to_date(start, "start"), job.timeline.zone)
    last = to_timestamp(to_date(end, "end", time.max), job.timeline.zone)
    if last < first:
        raise CronError(f"the end of a backfill ({end}) is before its start ({start})")
    ticks: list[float] = []
    tick = first_due(job.timeline, job.policy, first - 1e-5)
    while tick is not None and tick <= min(last, now):
        if len(ticks) == MOST_TICKS:
            raise CronError(f"a backfill covers at most {MOST_TICKS:,} ticks; split the range")
        ticks.append(tick)
        tick = first_due(job.timeline, job.policy, tick)
    return ticks
