"""Finished runs in the database: what is kept of them, and reading them back."""

import json
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, tzinfo
from typing import Any, NamedTuple

from ontick.errors import CronError, RecordedError
from ontick.json_data import LARGEST_JSON
from ontick.masking import mask
from ontick.run import Outcome, Reason, Run, RunRecord, State
from ontick.runtime.backend import RunQuery
from ontick.schedule import Timeline
from ontick.store.sql import News, Transaction, maybe_seconds, micros
from ontick.store.timing import read_run

LONGEST_RESULT = 4000  # for a job's run. An enqueued run's result is someone's answer, and may be far longer.
_MANY = 5000  # runs under one name, above which its index is no use for a filter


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
    is_final, result, payload, error, traceback, output, coalesce(timing, (SELECT timing FROM {jobs} WHERE
    name = job))
"""


def skip(tx: Transaction, skipped: Sequence[Skipped], host: str) -> list[Run]:
    """Record these, to be reported once the transaction is committed."""
    statement = """
        INSERT INTO {runs}
            (job, outcome, scheduled_at, last_scheduled_at, timing, reason, payload, run, attempt,
            finished_at, host)
        SELECT r.*, :now, :host FROM {rows job:text outcome:text first:bigint last:bigint timing:text
            reason:text
                                          payload:text run:bigint attempt:integer}
        RETURNING id
    """
    ids = sorted(tx.column(statement, rows=skipped, now=tx.now, host=host)) if skipped else []
    runs = []
    for id, (job, outcome, first, last, timing, reason, payload, run, attempt) in zip(
        ids, skipped, strict=True
    ):
        row = (id, run, job, reason, first, last, attempt, host, None, tx.now, outcome, True, None, payload)
        runs.append(_run((*row, None, None, None, timing), UTC))
    tx.news += (News(run, each.timing) for run, each in zip(runs, skipped, strict=True))
    return runs


def read(tx: Transaction, query: RunQuery, zone: tzinfo) -> list[Run]:
    """Newest first.

    A job's runs are few, so its index serves any filter. A task's may be millions, so there a filter
    uses its own index: that of the outcomes other than success, or that of the finishing times.
    """
    name, limit, outcome, since, before = query
    is_timed = since is not None or isinstance(before, float)
    is_picky = is_timed or outcome not in (None, Outcome.succeeded)
    by_job = name is not None and not (is_picky and _has_many(tx, name))
    terms, order = ["true"], "finished_at DESC, id DESC" if is_timed and not by_job else "id DESC"
    if name is not None:
        terms.append("job = :name" if by_job else "job || '' = :name")
    if outcome is not None:
        terms.append(f"outcome = '{Outcome(outcome)}'")
        if outcome is not Outcome.succeeded and not by_job:
            terms.append("outcome <> 'succeeded'")
            order = "id DESC"
    finished = "finished_at + 0" if by_job else "finished_at"
    last = None if isinstance(before, Run) or before is None else micros(before)
    if since is not None:
        terms.append(f"{finished} >= :since")
    if last is not None:
        terms.append(f"{finished} < :last")
    last_id = None
    if isinstance(before, Run):
        [(last_id, last)] = [
            (row[0], row[9]) for row in _attempts(tx, before.id) if row[6] == before.attempt
        ][-1:] or [(0, 0)]
        terms.append("id < :last_id" if order == "id DESC" else "(finished_at, id) < (:last, :last_id)")
    statement = f"SELECT {_COLUMNS} FROM {{runs}} WHERE {' AND '.join(terms)} ORDER BY {order} LIMIT :limit"
    found = tx.all(
        statement, name=name, limit=limit, since=since and micros(since), last=last, last_id=last_id
    )
    return [_run(row, zone) for row in found]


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
    """The timing and the payload that a finished run had."""
    last = _attempts(tx, id)[-1]
    return last[17], last[13]


def last_started(tx: Transaction, name: str) -> int | None:
    """The scheduled time of the job's latest finished run that began."""
    statement = """
        SELECT scheduled_at FROM {runs} WHERE job = :name AND started_at IS NOT NULL ORDER BY id DESC LIMIT 1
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


def result_text(result: object, *, is_enqueued: bool) -> str:
    """JSON, or else a short `repr`. This calls users' code, so it belongs in the tick's own thread."""
    with suppress(BaseException):
        if to_record := getattr(type(result), "to_record", None):
            result = to_record(result)
        text = json.dumps(result)
        if len(text) <= (LARGEST_JSON if is_enqueued else LONGEST_RESULT):
            if (masked := mask(text)) != text:
                json.loads(masked)  # which fails if the secret was a number
            return masked
    with suppress(BaseException):
        return json.dumps(mask(_SHORT.repr(result))[:LONGEST_RESULT])
    return json.dumps(f"<{type(result).__name__}>")


def storable(text: str | None, *, any_text: bool) -> str | None:
    """Text that the database accepts. One that is not in UTF-8 is only sure to accept ASCII."""
    if not text:
        return None
    return text.replace("\0", "\\0").encode("utf-8" if any_text else "ascii", "backslashreplace").decode()


class _Short(reprlib.Repr):
    def repr_str(self, text: str, level: int) -> str:
        return super().repr_str(mask(text[:100_000]), level)  # before it is cut, perhaps through a secret


_SHORT = _Short()
_SHORT.maxstring = _SHORT.maxother = 1000


def _has_many(tx: Transaction, name: str) -> bool:
    return bool(
        tx.value("SELECT 1 FROM {runs} WHERE job = :name LIMIT 1 OFFSET :many", name=name, many=_MANY)
    )


def _attempts(tx: Transaction, id: str) -> list[Any]:
    statement = f"""
        SELECT {_COLUMNS} FROM {{runs}} WHERE run = :run
        UNION ALL SELECT {_COLUMNS} FROM {{runs}} WHERE id = :row AND run IS NULL
        ORDER BY 1
    """
    return [] if (number := number_of(id)) is None else tx.all(statement, run=number, row=-number)


def _run(row: Sequence[Any], zone: tzinfo) -> Run:
    id, run, job, reason, first, last, attempt, host, started, finished, outcome, is_final, *texts = row
    result, payload, error, traceback, output, timing = texts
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
        )
    )
