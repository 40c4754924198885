"""Finished runs in outline, grouped by the database so that a chart does not fetch them one by one."""

from ontick.runtime.activity import Activity, ActivityQuery, activity_of
from ontick.store import ids
from ontick.store.db.sql import Transaction, micros

# It reads a name's latest runs by the index `runs_job`, and only then filters them by time. So its cost is
# bounded by the limit, even for a task with millions. A run's number is as ids.py explains.
_GROUPS = """
    SELECT outcome, count(*), min(began), max(ended), max(number) FROM (
        SELECT id, outcome, finished_at, coalesce(run, -id) AS number,
            coalesce(started_at, scheduled_at) AS began,
            CASE WHEN started_at IS NULL THEN last_scheduled_at ELSE finished_at END AS ended
        FROM {runs} WHERE {of :name} ORDER BY job DESC, id DESC LIMIT :limit
    ) AS latest
    WHERE finished_at >= :since
    GROUP BY coalesce(began / CAST(:step AS bigint), id), outcome ORDER BY 3, min(id)
"""


def read(tx: Transaction, query: ActivityQuery) -> dict[str, list[Activity]]:
    step = None if query.step is None else max(micros(query.step), 1)
    return {
        name: [
            activity_of(outcome, runs, start / 1e6, end / 1e6, ids.to_id(number))
            for outcome, runs, start, end, number in tx.all(
                _GROUPS, name=name, limit=query.limit, since=micros(query.since), step=step
            )
        ]
        for name in query.names
    }
