"""Finished runs in the database: writing, reading and pruning them."""

import json
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from random import random
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from ontick.errors import CronError
from ontick.run import Outcome, Run
from ontick.store.database import Transaction
from ontick.store.sql import batch, insert_rows, maybe_micros, micros
from ontick.store.tables import jobs, runs
from ontick.store.timing import read_timing

LONGEST_TEXT = 4000
_AGED_AT_ONCE = 10_000


class RecordedError(Exception):
    """An error read from history. Its text is the original's type and message."""


class Record(NamedTuple):
    job: str
    scheduled_at: int
    last_scheduled_at: int
    attempt: int
    outcome: Outcome
    started_at: int | None
    finished_at: int
    host: str
    error: str | None = None
    result: str | None = None

    def fill(self, run: Run) -> Run:
        """Copy this into a run that has the job and the scheduled time."""
        run.last_scheduled_at = date(self.last_scheduled_at, run.scheduled_at.tzinfo)
        run.attempt, run.outcome, run.host = self.attempt, Outcome(self.outcome), self.host
        run._started = None if self.started_at is None else self.started_at / 1e6
        run._finished = self.finished_at / 1e6
        run.error = None if self.error is None else RecordedError(self.error)
        run.result = None if self.result is None else json.loads(self.result)
        return run


def date(moment: int, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(moment / 1e6, zone)


def record_of(run: Run, outcome: Outcome, scheduled_at: int) -> Record:
    """This calls the `repr` and `str` of users' objects, so it belongs in the tick's own thread."""
    error = None if run.error is None else _error_text(run.error)
    result = None if run.result is None else _result_text(run.result)
    started, finished = maybe_micros(run._started), micros(run._finished or 0)
    return Record(
        run.job, scheduled_at, scheduled_at, run.attempt, outcome, started, finished, run.host, error, result
    )


def _error_text(error: BaseException) -> str:
    text = type(error).__name__
    with suppress(Exception):
        text = f"{text}: {error}".removesuffix(": ")
    if len(text) > LONGEST_TEXT:  # a command's error ends with what matters most
        text = f"{text[: LONGEST_TEXT // 2]} ... {text[-LONGEST_TEXT // 2 :]}"
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()  # what a database accepts


def _result_text(result: object) -> str:
    with suppress(Exception):
        if len(text := json.dumps(result)) <= LONGEST_TEXT:
            return text
    with suppress(Exception):
        return json.dumps(_SHORT.repr(result)[:LONGEST_TEXT])
    return json.dumps(f"<{type(result).__name__}>")


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 1000

_INSERT = insert_rows(runs, *Record._fields)
_LATEST = (
    select(
        *(runs.c[name] for name in Record._fields),
        select(jobs.c.timing).where(jobs.c.name == runs.c.job).scalar_subquery(),
    )
    .order_by(runs.c.id.desc())
    .limit(bindparam("limit"))
)
_OF_JOB = runs.c.job == bindparam("name")
_PRUNE_JOB = delete(runs).where(
    _OF_JOB,
    runs.c.id
    <= select(runs.c.id)
    .where(_OF_JOB)
    .order_by(runs.c.id.desc())
    .offset(bindparam("keep"))
    .limit(1)
    .correlate(None)
    .scalar_subquery(),
)
_PRUNE_AGED = delete(runs).where(
    runs.c.id.in_(select(runs.c.id).order_by(runs.c.id).limit(_AGED_AT_ONCE).correlate(None)),
    runs.c.finished_at < bindparam("before"),
)


def write(tx: Transaction, records: Sequence[Record]) -> None:
    if records:
        tx.run(_INSERT, rows=batch(records))


def read(tx: Transaction, name: str | None, limit: int) -> list[Run]:
    found = tx.all(_LATEST if name is None else _LATEST.where(_OF_JOB), name=name, limit=limit)
    return [
        (record := Record(*row[:-1])).fill(
            Run(record.job, date(record.scheduled_at, _zone(row[-1])), record.host)
        )
        for row in found
    ]


def _zone(timing: str | None) -> tzinfo:
    with suppress(CronError):
        return read_timing(timing).timeline.zone if timing else UTC
    return UTC


class Pruner:
    """Keeps about `keep_runs` runs of each job, and none older than `keep_for` seconds."""

    def __init__(self, keep_runs: int, keep_for: float) -> None:
        self._keep_runs, self._keep_for = keep_runs, micros(keep_for)
        self._grown: set[str] = set()
        self._aged_at = 0

    def wrote(self, records: Sequence[Record]) -> None:
        """Prune a job each time that it has grown by about a tenth. Chance spares us the counting."""
        chance = 10 / self._keep_runs
        self._grown.update(record.job for record in records if random() < chance)

    def is_due(self, now: int) -> bool:
        return bool(self._grown) or now >= self._aged_at

    def prune(self, tx: Transaction) -> None:
        grown, self._grown = self._grown, set()
        tx.run_each(_PRUNE_JOB, [{"name": name, "keep": self._keep_runs} for name in grown])
        if (
            tx.now >= self._aged_at
            and tx.run(_PRUNE_AGED, before=tx.now - self._keep_for) < _AGED_AT_ONCE / 2
        ):
            self._aged_at = tx.now + min(60_000_000, self._keep_for)
