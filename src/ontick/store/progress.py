"""The queue's rows as the `Run`s that users see, each waiting one with what it waits for."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import Any

from ontick.run import Reason, Run, RunRecord, State
from ontick.runtime import rules
from ontick.store import history, lanes, processes, queue, turns
from ontick.store.db.sql import Transaction, maybe_seconds
from ontick.store.queue import NewRun

_LISTED = """
    id, job, reason, scheduled_at, run_at, claimed_at, attempt, stage, turn, lane, paused, process,
    timing, payload, output
"""


def by_id(tx: Transaction, id: int, zone: tzinfo) -> list[Run]:
    return _shown(tx, tx.all(f"SELECT {_LISTED} FROM {{queue}} WHERE id = :id AND NOT recorded", id=id), zone)


def by_key(tx: Transaction, task: str, key: str, zone: tzinfo) -> list[Run]:
    statement = f"SELECT {_LISTED} FROM {{queue}} WHERE job = :task AND key = :key"
    return _shown(tx, tx.all(statement, task=task, key=key), zone)


def in_progress(tx: Transaction, name: str | None, limit: int, zone: tzinfo) -> list[Run]:
    """Those that are running, then the soonest of those that wait, from the front of each index."""
    named = "true" if name is None else "job = :name"

    def first(where: str, order: str, **parameters: object) -> list[Any]:
        statement = f"SELECT {_LISTED} FROM {{queue}} WHERE {where} AND {named} ORDER BY {order} LIMIT :limit"
        return tx.all(statement, name=name, limit=limit, **parameters)

    running = first("process IS NOT NULL", "claimed_at, id")
    waiting = []
    if len(running) < limit:
        heads = sorted(queue.lane_heads(tx), key=lambda head: head[1])
        if name is not None:
            heads = [head for head in heads if lanes.read_lane(head[0]).need == lanes.need_of_task(name)]
            waiting += first("reason <> 'enqueue' AND process IS NULL AND NOT recorded", "run_at, id")
        for lane, *_ in heads[:limit]:
            waiting += first("{ready} AND lane = :lane AND NOT recorded", "run_at, id", lane=lane)
        waiting += first("stage = 1 AND {unpaused}", "run_at")
        waiting += first("stage = 2 AND {unpaused}", "turn, reason = 'backfill', run_at, id")
        waiting += first("paused AND attempt > 1 AND process IS NULL AND NOT recorded", "id")
    soonest = sorted(set(map(tuple, waiting)), key=lambda row: (row[4], row[0]))
    return _shown(tx, [*running, *soonest][:limit], zone)


def count_in_progress(tx: Transaction) -> tuple[int, int]:
    """How many are running, and how many wait. It reads the whole queue."""
    [(running, waiting)] = tx.all(
        "SELECT count(process), count(*) FILTER (WHERE process IS NULL AND NOT recorded) FROM {queue}"
    )
    return running, waiting


def waiting_run(id: int, new: NewRun, now: int, zone: tzinfo) -> Run:
    """A run that has just been added."""
    row = (id, new.job, new.reason, new.scheduled_at, new.run_at, None, 1, new.stage, new.turn, new.lane)
    return _run((*row, False, None, new.timing, new.payload, None), None, now, zone)


def _shown(tx: Transaction, rows: Sequence[Any], zone: tzinfo) -> list[Run]:
    everyone = processes.every(tx) if rows else []
    return [_run(row, everyone, tx.now, zone) for row in rows]


def _run(row: Sequence[Any], everyone: Sequence[processes.Process] | None, now: int, zone: tzinfo) -> Run:
    id, job, reason, scheduled_at, run_at, claimed_at, attempt, stage, turn, lane, *rest = row
    paused, process, timing, payload, output = rest
    timeline = history.timeline_in(timing)
    record = RunRecord(
        id, job, timeline.zone if timeline else zone, scheduled_at / 1e6, Reason(reason), State.waiting
    )
    record = record._replace(attempt=attempt, payload=payload, previous=timeline)
    if process is not None:
        host = next((each.host for each in everyone or () if each.id == process), "")
        return Run(
            record._replace(
                state=State.running, host=host, started=maybe_seconds(claimed_at), output=output or ""
            )
        )
    if paused and attempt > 1:
        waits_for = "its job to be resumed"
    elif run_at > now:
        return Run(
            record._replace(waits_for="its time" if attempt == 1 else "its retry", starts=run_at / 1e6)
        )
    elif everyone is not None and (needed := processes.unserved(lane, everyone, now)):
        waits_for = needed
    elif stage != turns.READY:
        waits_for = rules.describe_turn(turns.lock_in(turn))
    else:
        waits_for = "a worker"
    return Run(record._replace(waits_for=waits_for))
