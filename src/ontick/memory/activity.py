"""Finished runs in outline, grouped from the history in memory."""

from collections.abc import Iterable, Sequence

from ontick.run import Outcome, Reason
from ontick.runtime.activity import Activity, ActivityQuery, Period
from ontick.runtime.attempt import Attempt


def read(newest_first: Iterable[Attempt], query: ActivityQuery) -> dict[str, list[Activity]]:
    latest: dict[str, list[Attempt]] = {name: [] for name in query.names}
    for run in newest_first if latest else ():
        runs = latest.get(run.work.name)
        if runs is not None and len(runs) < query.limit:
            runs.append(run)
    return {name: _grouped(runs, query) for name, runs in latest.items()}


def _grouped(newest_first: Sequence[Attempt], query: ActivityQuery) -> list[Activity]:
    groups: dict[tuple[float, Outcome, bool], list[Attempt]] = {}
    for index, run in enumerate(reversed(newest_first)):
        if run.outcome and run.finished is not None and run.finished >= query.since:
            step = index if query.step is None else _start(run) // query.step
            makes_up = run.occasion.reason == Reason.backfill or run.occasion.original is not None
            groups.setdefault((step, run.outcome, makes_up), []).append(run)
    found = [_summed_up(runs, outcome, makes_up) for (_, outcome, makes_up), runs in groups.items()]
    return sorted(found, key=lambda each: each.start)


def _summed_up(runs: Sequence[Attempt], outcome: Outcome, makes_up: bool) -> Activity:
    start, end = Period.between(min(map(_start, runs)), max(map(_end, runs)))
    finished = _period([run.finished or 0 for run in runs])
    made_up = None
    if makes_up:
        made_up = _period([run.occasion.scheduled for run in runs])
    return Activity(outcome, len(runs), start, end, str(runs[-1].id), finished, made_up)


def _start(run: Attempt) -> float:
    if run.started is None:
        return run.occasion.scheduled
    return run.started


def _end(run: Attempt) -> float:
    if run.started is None:
        return run.snapshot().last_scheduled_at.timestamp()
    return run.finished or 0


def _period(instants: Sequence[float]) -> Period:
    return Period.between(min(instants), max(instants))
