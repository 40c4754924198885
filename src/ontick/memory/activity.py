"""Finished runs in outline, grouped from the history in memory."""

from collections.abc import Iterable, Sequence

from ontick.runtime.activity import Activity, ActivityQuery, activity_of
from ontick.runtime.attempt import Attempt


def read(newest_first: Iterable[Attempt], query: ActivityQuery) -> dict[str, list[Activity]]:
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
