"""The table of finished attempts: adding to it, and reading one run's. history_search.py finds runs in it."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, tzinfo
from typing import Any, NamedTuple

from ontick.errors import RecordedError
from ontick.run import Outcome, Reason, Run, RunRecord, State
from ontick.store import ids
from ontick.store.change import Change, News
from ontick.store.db.sql import Transaction, maybe_seconds
from ontick.store.timing import timeline_in


class Ended(NamedTuple):
    """An attempt's row of history, less what its row in the queue supplies."""

    id: int
    outcome: Outcome
    started_at: int | None
    finished_at: int
    is_final: bool = True
    result: str | None = None
    output: str | None = None
    error: str | None = None
    traceback: str | None = None


class Skipped(NamedTuple):
    """A tick that is never queued, or a stretch of missed ones."""

    job: str
    outcome: Outcome
    scheduled_at: int
    last_scheduled_at: int
    timing: str
    reason: str
    payload: str | None


class Entry(NamedTuple):
    """A row of history. Those from format 1 have no reason, and no payload was recorded for them."""

    id: int
    job: str
    outcome: str
    scheduled_at: int
    last_scheduled_at: int
    finished_at: int
    host: str
    timing: str | None
    reason: str | None
    payload: str | None
    run: int | None = None  # It is None for a tick that was never queued.
    attempt: int = 1
    started_at: int | None = None
    is_final: bool | None = True
    result: str | None = None
    error: str | None = None
    traceback: str | None = None
    output: str | None = None
    key: str | None = None
    meta: str | None = None
    original: int | None = None
    rerun: int | None = None

    @property
    def number(self) -> int:
        """Its run's, as ids.py explains."""
        return self.run or -self.id

    def to_run(self, default_zone: tzinfo) -> Run:
        return Run(self.to_record(default_zone))

    def to_record(self, default_zone: tzinfo) -> RunRecord:
        timeline = timeline_in(self.timing)
        return RunRecord(
            id=ids.to_id(self.number),
            job=self.job,
            zone=timeline.zone if timeline else default_zone,
            scheduled=self.scheduled_at / 1e6,
            reason=Reason(self.reason or "schedule"),
            state=State.finished,
            attempt=self.attempt,
            host=self.host,
            started=maybe_seconds(self.started_at),
            finished=self.finished_at / 1e6,
            outcome=Outcome(self.outcome),
            is_final=self.is_final is None or bool(self.is_final),
            result=None if self.result is None else json.loads(self.result),
            payload=self.payload,
            previous=timeline,
            last_scheduled=self.last_scheduled_at / 1e6,
            error=None if self.error is None else RecordedError(self.error),
            traceback=self.traceback,
            output=self.output or "",
            rerun_id=self.rerun,
            original_id=None if self.original is None else ids.to_id(self.original),
            meta=self.meta,
        )


_TIMING = "coalesce(timing, (SELECT timing FROM {jobs} WHERE name = job))"  # Format 1 recorded none.
SELECT = (
    f"SELECT {', '.join(_TIMING if name == 'timing' else name for name in Entry._fields)} FROM {{runs}} AS h"
)


def entries(found: Iterable[Sequence[Any]]) -> list[Entry]:
    return list(map(Entry._make, found))


def record(tx: Transaction, ended: Sequence[Ended], host: str) -> None:
    """Record attempts at runs that are still in the queue, and locked."""
    statement = """
        INSERT INTO {runs} (
            run, job, reason, scheduled_at, last_scheduled_at, attempt, timing, payload, key, meta, original,
            host, outcome, started_at, finished_at, is_final, result, output, error, traceback
        )
        SELECT q.id, q.job, q.reason, q.scheduled_at, q.scheduled_at, q.attempt, q.timing, q.payload, q.key,
            q.meta, q.original, :host, r.outcome, r.started_at, r.finished_at, r.is_final, r.result,
            coalesce(r.output, q.output), r.error, r.traceback
        FROM {rows id:bigint outcome:text started_at:bigint finished_at:bigint is_final:boolean
            result:text output:text error:text traceback:text}
        CROSS JOIN {queue} AS q WHERE q.id {is r.id}
    """
    if ended:
        ids.reserve(tx, "runs", len(ended))
        tx.run(statement, rows=ended, host=host)


def skip(change: Change, skipped: Sequence[Skipped]) -> list[Run]:
    """Record ticks that are not run, to be told of after the commit."""
    if not skipped:
        return []
    statement = f"""
        INSERT INTO {{runs}} ({", ".join(Skipped._fields)}, attempt, finished_at, host)
        SELECT r.*, 1, {{now}}, :host
        FROM {{rows job:text outcome:text first:bigint last:bigint timing:text reason:text payload:text}}
        RETURNING id
    """
    tx, host = change.tx, change.local.host
    ids.reserve(tx, "runs", len(skipped))
    numbers = tx.column(statement, rows=skipped, host=host)
    runs = []
    for number, tick in zip(numbers, skipped, strict=True):
        run = Entry(id=number, finished_at=tx.now, host=host, **tick._asdict()).to_run(UTC)
        runs.append(run)
        change.news.append(News(run, tick.timing))
    return runs


def note_reruns(tx: Transaction, new_ids: Sequence[tuple[int, int]]) -> None:
    """Link each run, by its number, to the run that repeats it."""
    queued = """
        UPDATE {runs} AS h SET rerun = r.new FROM {rows old:bigint new:bigint}
        WHERE h.run {is r.old}
    """
    tx.run(queued, rows=new_ids)
    skipped = "UPDATE {runs} AS h SET rerun = r.new FROM {rows old:bigint new:bigint} WHERE h.id {is -r.old}"
    tx.run(skipped, rows=[pair for pair in new_ids if pair[0] < 0])


def attempts(tx: Transaction, number: int) -> list[Entry]:
    """A run's attempts, oldest first."""
    statement = f"{SELECT} WHERE run = :run UNION ALL {SELECT} WHERE id = :row AND run IS NULL ORDER BY 1"
    return entries(tx.all(statement, run=number, row=-number)) if number else []


def latest_of(tx: Transaction, runs: Collection[int]) -> dict[int, Entry]:
    """The last attempt of each of these runs."""
    statement = f"{SELECT} WHERE run {{in ids:bigint}} AND run IS NOT NULL ORDER BY id"
    found = entries(tx.all(statement, ids=runs)) if runs else []
    return {entry.number: entry for entry in found}


def endings_of(tx: Transaction, runs: Collection[int]) -> set[tuple[int, int, int]]:
    """The run, the attempt and the finishing time of every attempt at these runs."""
    statement = "SELECT run, attempt, finished_at FROM {runs} WHERE run {in ids:bigint} AND run IS NOT NULL"
    return set(map(tuple, tx.all(statement, ids=runs))) if runs else set()


def lock(tx: Transaction, rows: Collection[int]) -> list[Entry]:
    return entries(tx.all(f"{SELECT} WHERE id {{in ids:bigint}} ORDER BY id {{for_update}}", ids=rows))


def last_started(tx: Transaction, name: str) -> int | None:
    """The scheduled time of the job's latest finished run that began."""
    statement = """
        SELECT scheduled_at FROM {runs} WHERE {of :name} AND started_at IS NOT NULL
            AND finished_at + 0 >= (SELECT history_from FROM {jobs} WHERE name = :name)
        ORDER BY job DESC, id DESC LIMIT 1
    """
    found: int | None = tx.value(statement, name=name)
    return found


def succeeded_ticks(tx: Transaction, name: str, since: int) -> list[int]:
    statement = """
        SELECT scheduled_at FROM {runs}
        WHERE job = :name AND outcome = 'succeeded' AND coalesce(reason, '') <> 'enqueue'
            AND finished_at + 0 >= :since
    """
    return tx.column(statement, name=name, since=since)
