"""The recent starts of each task that has a `rate`, on all hosts together.

A run begins a moment after it is claimed. So a claim books a start for the latest time at which it may begin,
and its process then corrects that to the true time, or takes it back.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ontick.model.problems import WORKER_WAIT
from ontick.model.rates import Rate
from ontick.store.db.sql import Transaction, micros

BEGINS_WITHIN = 5.0  # A claim that has not begun after this many seconds must not.


class Usage(NamedTuple):
    room: int  # This many more runs may start now.
    frees_at: int  # At this time, one of the recent starts leaves the span.
    last_start: int


def usage(tx: Transaction, rates: Mapping[str, Rate]) -> dict[str, Usage]:
    if not rates:
        return {}
    statement = """
        SELECT r.task,
            (SELECT count(*) FROM {starts} WHERE task = r.task AND at > {now} - r.span),
            (SELECT at FROM {starts} WHERE task = r.task AND at > {now} - r.span ORDER BY at LIMIT 1)
                + r.span,
            (SELECT at FROM {starts} WHERE task = r.task ORDER BY at DESC LIMIT 1)
        FROM {rows task:text span:bigint}
    """
    found = tx.all(statement, rows=[(task, micros(rate.span)) for task, rate in rates.items()])
    return {
        task: Usage(rates[task].room(recent), frees_at or tx.now, last_start or 0)
        for task, recent, frees_at, last_start in found
    }


def reserve(tx: Transaction, rates: Mapping[str, Rate]) -> dict[str, Usage]:
    """The usage of those tasks whose starts nobody else is booking. They are ours until the commit."""
    if tx.is_postgres and rates:
        statement = "SELECT task FROM {rows task:text key:bigint} WHERE pg_try_advisory_xact_lock(key)"
        keys = [(task, tx.place.number(f"rate of {task}")) for task in rates]
        rates = {task: rates[task] for task in tx.column(statement, rows=keys)}
    return usage(tx, rates)


def book(tx: Transaction, task: str, rate: Rate, runs: Sequence[int]) -> None:
    """Old starts are kept a while longer than the span, to show that the task's line is moving."""
    statement = """
        INSERT INTO {starts} (run, attempt, at, task)
        SELECT id, attempt, :at, :task FROM {queue} WHERE id {in ids:bigint}
        ON CONFLICT (run, attempt) DO UPDATE SET at = excluded.at
    """
    tx.run(statement, ids=runs, task=task, at=tx.now + micros(BEGINS_WITHIN))
    long_ago = tx.now - micros(rate.span + WORKER_WAIT)
    tx.run("DELETE FROM {starts} WHERE task = :task AND at < :long_ago", task=task, long_ago=long_ago)


def correct(tx: Transaction, begun: Sequence[tuple[int, int, int]]) -> None:
    """Each comes as its run, its attempt and the time at which it began."""
    statement = """
        UPDATE {starts} AS s SET at = r.at FROM {rows run:bigint attempt:integer at:bigint}
        WHERE s.run {is r.run} AND s.attempt + 0 = r.attempt
    """
    tx.run(statement, rows=begun)


def take_back(tx: Transaction, unused: Sequence[tuple[int, int]]) -> None:
    """Each comes as its run and its attempt."""
    runs_by_attempt = defaultdict(list)
    for run, attempt in unused:
        runs_by_attempt[attempt].append(run)
    statement = "DELETE FROM {starts} WHERE run {in runs:bigint} AND attempt + 0 = :attempt"
    for attempt, runs in runs_by_attempt.items():
        tx.run(statement, runs=runs, attempt=attempt)


def follow_correction(tx: Transaction, ahead: int) -> None:
    tx.run("DELETE FROM {starts} WHERE at > :ahead", ahead=ahead)
