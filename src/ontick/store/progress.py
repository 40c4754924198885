"""Finding runs in progress, and showing them as the `Run`s that users see."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from ontick.model import waits
from ontick.model.waits import Wait
from ontick.run import Reason, Run, RunRecord, State, record_of
from ontick.runtime.ledger import ProgressQuery, TaskLoad
from ontick.store import history, ids, queue
from ontick.store.db.sql import Transaction, maybe_seconds, micros
from ontick.store.history_search import clue_terms, in_batches
from ontick.store.queue import OF_A_JOB, Row
from ontick.store.surroundings import Surroundings, plain_waiter
from ontick.store.tasks import Defaults
from ontick.store.timing import timeline_in

_CHECKED_AT_ONCE = 500
_HAS_LIVE_PROCESS = "coalesce((SELECT expires_at >= {now} FROM {workers} WHERE id = q.process), false)"
_IS_RUNNING = f"process IS NOT NULL AND state <> 'notifying' AND {_HAS_LIVE_PROCESS}"
# A run whose process has died is not shown as running.
_IS_WAITING = f"""
    CASE WHEN process IS NULL THEN state <> 'notifying' ELSE state = 'running' AND NOT {_HAS_LIVE_PROCESS} END
"""
_IS_CUT_OFF = f"process IS NOT NULL AND {_IS_WAITING}"
_IS_OF = {"job": OF_A_JOB, "task": "reason = 'enqueue'"}


class Contents(NamedTuple):
    payload: str | None
    meta: str | None
    output: str | None = None
    original: int | None = None


class Sized(NamedTuple):
    id: int
    size: int


def shown(tx: Transaction, defaults: Defaults, rows: Sequence[Row], zone: tzinfo) -> list[Run]:
    if not rows:
        return []
    statement = f"SELECT id, {', '.join(Contents._fields)} FROM {{queue}} WHERE id {{in ids:bigint}}"
    asked = tx.ask(statement, ids=[row.id for row in rows])
    around = Surroundings(tx, defaults, rows)
    outcomes = history.latest_of(tx, [row.id for row in rows if row.state in ("lingering", "notifying")])
    contents = {id: Contents(*rest) for id, *rest in asked.rows}
    runs = []
    for row in rows:
        host = around.host_of(row)
        if row.id in outcomes:
            record = outcomes[row.id].to_record(zone)._replace(position=maybe_seconds(row.claimed_at))
            is_going = row.state == "lingering" and host is not None
            runs.append(Run(record.lingering() if is_going else record))
        elif row.id in contents:  # Outside a snapshot, it may have finished meanwhile.
            runs.append(Run(_record(row, contents[row.id], around.wait_of(row), host, zone)))
    return runs


def just_added(row: Row, contents: Contents, zone: tzinfo) -> Run:
    """A run that has just been enqueued, shown without asking the database anything more."""
    return Run(_record(row, contents, waits.wait_of(plain_waiter(row, row.since)), None, zone))


def find(tx: Transaction, query: ProgressQuery) -> list[Row]:
    """A page of the runs that are running, then of those that wait, soonest first."""
    last = None if query.after is None else record_of(query.after)
    mark = (-(2**62), 0)
    if last is not None:
        mark = micros(last.position or last.scheduled), ids.to_number(str(last.id))
    is_waiting = _IS_CUT_OFF if query.begun else _IS_WAITING
    if last is not None and last.state is not State.running:
        return _page(tx, query, is_waiting, "run_at", mark)
    running = _page(tx, query, _IS_RUNNING, "claimed_at", mark)
    rest = query._replace(limit=query.limit - len(running))
    return running + _page(tx, rest, is_waiting, "run_at", (-(2**62), 0))


def count(tx: Transaction, query: ProgressQuery) -> tuple[int, int]:
    """How many are running, and how many wait, up to the query's limit."""
    if query.matching is not None:
        waiting = len(_fitting(tx, query, _IS_WAITING))
        return len(_fitting(tx, query, _IS_RUNNING)), min(waiting, query.limit)
    terms, parameters = _terms(query)
    statement = f"""
        SELECT (SELECT count(*) FROM {{queue}} AS q WHERE {terms} AND {_IS_RUNNING}), count(*) FROM (
            SELECT 1 FROM {{queue}} AS q WHERE {terms} AND {_IS_WAITING} LIMIT :limit
        ) AS waiting
    """
    [(running, waiting)] = tx.all(statement, limit=query.limit, **parameters)
    return running, waiting


def task_loads(tx: Transaction) -> dict[str, TaskLoad]:
    statement = (
        "SELECT job, count(*), min(id) FROM {queue} AS q WHERE reason = 'enqueue' AND WHICH GROUP BY job"
    )
    running = tx.all(statement.replace("WHICH", _IS_RUNNING))
    loads = {name: TaskLoad(running=count) for name, count, _ in running}
    for name, count, oldest in tx.all(statement.replace("WHICH", _IS_WAITING)):
        loads[name] = loads.get(name, TaskLoad())._replace(waiting=count, oldest_id=str(oldest))
    return loads


def waiting_ids(tx: Transaction, query: ProgressQuery) -> list[Sized]:
    """Every waiting run that fits a query, in the order in which they were added."""
    return sorted(_fitting(tx, query, "process IS NULL AND state <> 'notifying'"))


def _terms(query: ProgressQuery) -> tuple[str, dict[str, Any]]:
    terms, parameters = clue_terms(query.matching)
    if query.name is not None:
        terms.append("job = :name")
    if query.of is not None:
        terms.append(_IS_OF[query.of])
    return " AND ".join(terms) or "true", parameters | {"name": query.name}


def _page(tx: Transaction, query: ProgressQuery, which: str, time: str, mark: tuple[int, int]) -> list[Row]:
    terms, parameters = _terms(query)
    statement = f"""
        SELECT {time} + 0, id + 0 FROM {{queue}} AS q
        WHERE {terms} AND ({time}, id + 0) > (:at, :id) AND {which}
        ORDER BY 1, 2 LIMIT :limit
    """
    found: list[int] = []
    while len(found) < query.limit:
        page = tx.all(statement, at=mark[0], id=mark[1], limit=query.limit, **parameters)
        found += _checked(tx, query, [id for _, id in page])
        if len(page) < query.limit:
            break
        mark = page[-1]
    rows = {row.id: row for row in queue.read(tx, found[: query.limit])}
    return [rows[id] for id in found if id in rows]


def _fitting(tx: Transaction, query: ProgressQuery, which: str) -> list[Sized]:
    terms, parameters = _terms(query)
    statement = f"SELECT id, size FROM {{queue}} AS q WHERE {terms} AND {which}"
    found = list(map(Sized._make, tx.all(statement, **parameters)))
    if query.matching is None:
        return found
    fitting = {id for batch in in_batches(found, _CHECKED_AT_ONCE) for id in _checked(tx, query, batch)}
    return [each for each in found if each.id in fitting]


def _checked(tx: Transaction, query: ProgressQuery, some: list[int]) -> list[int]:
    """Those of these runs that match exactly, as the database looks only for clues."""
    if query.matching is None or not some:
        return some
    found = tx.all("SELECT id, payload, meta FROM {queue} WHERE id {in ids:bigint}", ids=some)
    fitting = {id for id, payload, meta in found if query.matching.fits(payload, meta)}
    return [id for id in some if id in fitting]


def _record(row: Row, contents: Contents, wait: Wait | None, host: str | None, zone: tzinfo) -> RunRecord:
    timeline = timeline_in(row.timing)
    record = RunRecord(
        id=row.id,
        job=row.job,
        zone=timeline.zone if timeline else zone,
        scheduled=row.scheduled_at / 1e6,
        reason=Reason(row.reason),
        state=State.waiting,
        attempt=row.attempt,
        payload=contents.payload,
        previous=timeline,
        output=contents.output or "",
        original_id=None if contents.original is None else ids.to_id(contents.original),
        meta=contents.meta,
        is_cancelled=row.cancel == "now",
        position=row.run_at / 1e6,
    )
    if wait is None:
        started = maybe_seconds(row.claimed_at)
        return record._replace(state=State.running, host=host or "", started=started, position=started)
    starts = row.run_at / 1e6 if wait.lack == "time" else None
    return record._replace(waits_for=wait.words, starts=starts)
