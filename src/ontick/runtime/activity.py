"""Finished runs in outline, for charts: when they ran and how they ended, without their texts."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ontick.run import Outcome
from ontick.runtime.attempt import Attempt


class Activity(NamedTuple):
    """Runs of one job that had one outcome, and began within one step of time. See `Scheduler.activity()`.

    Attributes:
        outcome: How they ended.
        runs: How many they are. Each attempt counts, and a stretch of missed ticks is one.
        start: When the first began; for runs that never began, when it was due.
        end: When the last ended; for runs that never began, when it was due.
        run_id: The id of one of them.
    """

    outcome: Outcome
    runs: int
    start: datetime
    end: datetime
    run_id: str


class ActivityQuery(NamedTuple):
    names: Sequence[str]
    limit: int  # how many of each name's latest runs to read
    since: float
    step: float | None


def activity_of(outcome: str, runs: int, start: float, end: float, run_id: str) -> Activity:
    first, last = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
    return Activity(Outcome(outcome), runs, first, last, run_id)


def in_memory(newest_first: Iterable[Attempt], query: ActivityQuery) -> dict[str, list[Activity]]:
    latest: dict[str, list[Attempt]] = {name: [] for name in query.names}
    for run in newest_first if latest else ():
        if (runs := latest.get(run.work.name)) is not None and len(runs) < query.limit:
            runs.append(run)
    return {name: _grouped(runs, query) for name, runs in latest.items()}


def _grouped(newest_first: Sequence[Attempt], query: ActivityQuery) -> list[Activity]:
    groups: dict[tuple[float, str], list[tuple[float, float, int]]] = {}
    for index, run in enumerate(reversed(newest_first)):
        if run.outcome and run.finished is not None and run.finished >= query.since:
            start, end = run.started, run.finished
            if start is None:
                start, end = run.occasion.scheduled, run.snapshot().last_scheduled_at.timestamp()
            key = index if query.step is None else start // query.step
            groups.setdefault((key, run.outcome), []).append((start, end, run.id))
    found = []
    for (_, outcome), runs in groups.items():
        starts, ends, ids = zip(*runs, strict=True)
        found.append(activity_of(outcome, len(runs), min(starts), max(ends), str(ids[-1])))
    return sorted(found, key=lambda each: each.start)
