"""Finished runs in the database: recording those that never began, and reading them all back."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, tzinfo
from typing import Any, NamedTuple

from ontick.errors import CronError, RecordedError
from ontick.run import Outcome, Reason, Run, RunRecord, State
from ontick.runtime.backend import RunQuery
from ontick.schedule import Timeline
from ontick.store.db.sql import News, Transaction, maybe_micros, maybe_seconds, micros
from ontick.store.timing import read_run

_DISORDER = 10_000


class Skipped(NamedTuple):
    """A run that ends without having begun, or a stretch of missed ticks."""

    job: str
    outcome: Outcome
    scheduled_at: int
    last_scheduled_at: int
    timing: str
    reason: str = Reason.schedule
    payload: str | None = None
    run: int | None = None
    attempt: int = 1


_COLUMNS = """
    id, run, job, reason, scheduled_at, last_scheduled_at, attempt, host, started_at, finished_at, outcome,
    is_final, result, payload, error, traceback, output,
    coalesce(timing, (SELECT timing FROM {jobs} WHERE name = job)), rerun
"""


def skip(tx: Transaction, skipped: Sequence[Skipped], host: str) -> list[Run]:
    """Record these, to be reported once the transaction is committed."""
    statement = """
        INSERT INTO {runs} (
            job, outcome, scheduled_at, last_scheduled_at, timing, reason, payload, run, attempt,
            finished_at, host
        )
        SELECT r.*, :now, :host
        FROM {rows job:text outcome:text first:bigint last:bigint timing:text reason:text
            payload:text run:bigint attempt:integer}
        RETURNING id
    """
    ids = sorted(tx.column(statement, rows=skipped, now=tx.now, host=host)) if skipped else []
    runs = []
    for id, (job, outcome, first, last, timing, reason, payload, run, attempt) in zip(
        ids, skipped, strict=True
    ):
        row = (id, run, job, reason, first, last, attempt, host, None, tx.now, outcome, True, None, payload)
        runs.append(_run((*row, None, None, None, timing, None), UTC))
    tx.news += (News(run, each.timing) for run, each in zip(runs, skipped, strict=True))
    return runs


def read(tx: Transaction, query: RunQuery, zone: tzinfo) -> list[Run]:
    """Newest first, in the order of whichever index leads straight to the runs that are wanted.

    Outcomes other than success have their own indexes, by finishing time. The index of names is in the order
    of recording, as it is written for every run, so there times are first turned into ids.
    """
    name, limit, outcome, since, before = query
    first, last, last_id = maybe_micros(since), None, None
    if isinstance(before, Run):
        rows = [row for row in _attempts(tx, before.id) if row[6] == before.attempt]
        if rows:
            last_id, last = rows[-1][0], rows[-1][9]
        elif before.finished_at:  # it has been pruned since
            last = micros(before.finished_at.timestamp())
    else:
        last = maybe_micros(before)
    is_success = outcome in (None, Outcome.succeeded)
    by_id = is_success and (name is not None or (first is None and (last is None or last_id is not None)))
    finished = "finished_at + 0" if by_id else "finished_at"
    terms, order = ["true"], "id DESC" if by_id else "finished_at DESC, id DESC"
    if name is not None:
        terms.append("{of :name}")
        order = f"job DESC, {order}"
    if outcome is not None:
        terms.append(
            f"outcome = '{Outcome(outcome)}'" + ("" if is_success else " AND outcome <> 'succeeded'")
        )
    if first is not None:
        terms.append(f"{finished} >= :first")
    if last_id is not None:
        terms.append("id < :last_id" if by_id else "(finished_at, id) < (:last, :last_id)")
    elif last is not None:
        terms.append(f"{finished} < :last")
    floor = ceiling = None
    if by_id and name is not None:
        if floor := first and _id_beyond(tx, name, first, is_later=False):
            terms.append("id > :floor")
        if ceiling := last and not last_id and _id_beyond(tx, name, last, is_later=True):
            terms.append("id < :ceiling")
    statement = f"SELECT {_COLUMNS} FROM {{runs}} WHERE {' AND '.join(terms)} ORDER BY {order} LIMIT :limit"
    bounds = {"first": first, "last": last, "last_id": last_id, "floor": floor, "ceiling": ceiling}
    return [_run(row, zone) for row in tx.all(statement, name=name, limit=limit, **bounds)]


def attempts(tx: Transaction, id: str, zone: tzinfo) -> list[Run]:
    return [_run(row, zone) for row in _attempts(tx, id)]


def latest_of(tx: Transaction, ids: Sequence[int], zone: tzinfo) -> list[Run]:
    """The last attempt of each of these runs."""
    statement = f"SELECT {_COLUMNS} FROM {{runs}} WHERE run {{in ids:bigint}} AND run IS NOT NULL ORDER BY id"
    return (
        [_run(row, zone) for row in {row[1]: row for row in tx.all(statement, ids=ids)}.values()]
        if ids
        else []
    )


def own_copy(tx: Transaction, id: str) -> tuple[str, str | None]:
    """The timing and the payload that a finished run had.

    No payload is empty text, and None if it is not known, as format 1 recorded no payloads and no reasons.
    """
    last = _attempts(tx, id)[-1]
    return last[17], last[3] and (last[13] or "")


def note_rerun(tx: Transaction, id: str, new: str) -> None:
    ids = [row[0] for row in _attempts(tx, id)]
    tx.run("UPDATE {runs} SET rerun = :new WHERE id {in ids:bigint}", new=int(new), ids=ids)


def last_started(tx: Transaction, name: str) -> int | None:
    """The scheduled time of the job's latest finished run that began."""
    statement = """
        SELECT scheduled_at FROM {runs} WHERE {of :name} AND started_at IS NOT NULL
        ORDER BY job DESC, id DESC LIMIT 1
    """
    return tx.value(statement, name=name)  # type: ignore[no-any-return]


def succeeded_ticks(tx: Transaction, name: str) -> list[int]:
    statement = """
        SELECT scheduled_at FROM {runs}
        WHERE job = :name AND outcome = 'succeeded' AND coalesce(reason, '') <> 'enqueue'
    """
    return tx.column(statement, name=name)


def number_of(id: str) -> int | None:
    """A queued run's id is its row's number. Any other is `r` and its row's in history, negated here."""
    digits = id.removeprefix("r")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
        return None
    return int(digits) if digits == id else -int(digits)


def timeline_in(timing: str | None) -> Timeline | None:
    with suppress(CronError):
        return read_run(timing)[0] if timing else None
    return None


def _id_beyond(tx: Transaction, name: str, moment: int, *, is_later: bool) -> int | None:
    """An id past which every run of this name finished later than `moment`, or else earlier.

    Runs are recorded in about the order in which they finish, and this allows `_DISORDER` places for "about".
    None if the name has fewer runs than that on that side, which are then quick to read.
    """
    side, furthest, way = (">=", "max", "ASC") if is_later else ("<", "min", "DESC")
    nearest = f"""
        SELECT {furthest}(id) FROM (
            SELECT id FROM {{runs}} WHERE finished_at {side} :moment ORDER BY finished_at {way} LIMIT 100
        ) AS nearest
    """
    beyond = f"""
        SELECT id FROM {{runs}} WHERE {{of :name}} AND id {side} :id ORDER BY job {way}, id {way}
        LIMIT 1 OFFSET :places
    """
    id = tx.value(nearest, moment=moment)
    return id and tx.value(beyond, name=name, id=id, places=_DISORDER)  # type: ignore[no-any-return]


def _attempts(tx: Transaction, id: str) -> list[Any]:
    statement = f"""
        SELECT {_COLUMNS} FROM {{runs}} WHERE run = :run
        UNION ALL SELECT {_COLUMNS} FROM {{runs}} WHERE id = :row AND run IS NULL
        ORDER BY 1
    """
    return [] if (number := number_of(id)) is None else tx.all(statement, run=number, row=-number)


def _run(row: Sequence[Any], zone: tzinfo) -> Run:
    id, run, job, reason, first, last, attempt, host, started, finished, outcome, is_final, *texts = row
    result, payload, error, traceback, output, timing, rerun = texts
    timeline = timeline_in(timing)
    return Run(
        RunRecord(
            id=run if run and run > 0 else f"r{-run if run else id}",
            job=job,
            zone=timeline.zone if timeline else zone,
            scheduled=first / 1e6,
            reason=Reason(reason or "schedule"),
            state=State.finished,
            attempt=attempt,
            host=host,
            started=maybe_seconds(started),
            finished=finished / 1e6,
            outcome=Outcome(outcome),
            is_final=is_final is None or bool(is_final),
            result=None if result is None else json.loads(result),
            payload=payload,
            previous=timeline,
            last_scheduled=last / 1e6,
            error=None if error is None else RecordedError(error),
            traceback=traceback,
            output=output or "",
            rerun_id=rerun,
        )
    )
