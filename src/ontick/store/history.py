"""Finished runs in the database: writing and reading them."""

import json
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from sqlalchemy import bindparam, select

from ontick.errors import CronError, summarise
from ontick.run import Outcome, Run
from ontick.store.database import Transaction
from ontick.store.sql import batch, insert_rows, maybe_micros, micros
from ontick.store.tables import jobs, runs
from ontick.store.timing import read_timing

LONGEST_TEXT = 4000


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
    text = summarise(error)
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
_LATEST_OF_JOB = _LATEST.where(runs.c.job == bindparam("name"))


def write(tx: Transaction, records: Sequence[Record]) -> None:
    if records:
        tx.run(_INSERT, rows=batch(records))


def announce(tx: Transaction, records: Sequence[Record]) -> None:
    """Write runs that did not end in this process's runner, to be reported once `tx` is committed."""
    write(tx, records)
    tx.news.extend(records)


def read(tx: Transaction, name: str | None, limit: int) -> list[Run]:
    found = tx.all(_LATEST if name is None else _LATEST_OF_JOB, name=name, limit=limit)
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
