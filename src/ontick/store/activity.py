"""Finished runs in outline, grouped by the database so that a chart does not fetch them one by one."""

from typing import NamedTuple

from ontick.run import Outcome
from ontick.runtime.activity import Activity, ActivityQuery, Period
from ontick.store import ids
from ontick.store.db.sql import Transaction, micros
from ontick.store.history_search import of_term


class _Group(NamedTuple):
    outcome: str
    runs: int
    start: int
    end: int
    number: int  # It is as ids.py explains.
    first_finished: int
    last_finished: int
    first_made_up: int | None
    last_made_up: int


def read(tx: Transaction, query: ActivityQuery) -> dict[str, list[Activity]]:
    # It reads a name's latest runs by the index `runs_job`, and only then filters them by time. So its cost
    # is bounded by the limit, even for a task with millions.
    statement = f"""
        SELECT outcome, count(*), min(began), max(ended), max(number),
            min(finished_at), max(finished_at), min(made_up), max(made_up)
        FROM (
            SELECT id, outcome, finished_at, coalesce(run, -id) AS number,
                coalesce(started_at, scheduled_at) AS began,
                CASE WHEN started_at IS NULL THEN last_scheduled_at ELSE finished_at END AS ended,
                CASE WHEN reason = 'backfill' OR original IS NOT NULL THEN scheduled_at END AS made_up
            FROM {{runs}} AS h WHERE {{of :name}} AND {of_term(query.of, ":name")}
            ORDER BY job DESC, id DESC LIMIT :limit
        ) AS latest
        WHERE finished_at >= :since
        GROUP BY coalesce(began / CAST(:step AS bigint), id), outcome, made_up IS NULL ORDER BY 3, min(id)
    """
    step = None if query.step is None else max(micros(query.step), 1)
    asked = {
        name: tx.ask(statement, name=name, limit=query.limit, since=micros(query.since), step=step)
        for name in query.names
    }
    return {name: [_activity(_Group._make(row)) for row in found.rows] for name, found in asked.items()}


def _activity(group: _Group) -> Activity:
    start, end = _period(group.start, group.end)
    finished = _period(group.first_finished, group.last_finished)
    made_up = None
    if group.first_made_up is not None:
        made_up = _period(group.first_made_up, group.last_made_up)
    return Activity(
        Outcome(group.outcome), group.runs, start, end, ids.to_id(group.number), finished, made_up
    )


def _period(first: int, last: int) -> Period:
    return Period.between(first / 1e6, last / 1e6)
