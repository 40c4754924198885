"""Carrying out the model's decisions on runs that end an attempt, lose their process, or are cancelled."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from typing import NamedTuple

from ontick.errors import CronError
from ontick.model import runs
from ontick.model.failing import Failing
from ontick.model.policy import DEFAULT, Policy
from ontick.model.runs import WAITING, Cancel, RunState, Verdict
from ontick.run import Outcome, Reason
from ontick.store import failures, history, job_rows, lanes, queue
from ontick.store.change import Change, News
from ontick.store.db.sql import micros
from ontick.store.history import Ended
from ontick.store.processes import machine_of
from ontick.store.queue import Claim, Row
from ontick.store.timing import read_run

_CRASHED = "InterruptedError: its process died or fell silent while it ran"


class Ending(NamedTuple):
    """What becomes of a locked run that a process holds."""

    row: Row
    state: RunState
    verdict: Verdict | None = None  # It has none if it never began, or if history has its outcome already.
    record: Ended | None = None


def write(
    change: Change, succeeded: Sequence[tuple[Claim, Ended]], others: Sequence[Ending], host: str
) -> None:
    """Record attempts in the order in which they ended, and move their runs on.

    A success always finishes its run, so those are written as a set, with no need of their rows.
    """
    records = [record for _, record in succeeded]
    if others:
        records += [ending.record for ending in others if ending.record]
        records.sort(key=lambda record: record.finished_at)
    history.record(change.tx, records, host)
    _note_failures(change, succeeded, others, machine_of(host))
    queue.delete(change, [claim for claim, _ in succeeded])
    queue.delete(change, [ending.row for ending in others if ending.state == "finished"])
    moves = [(ending.row, _moved(ending, change.tx.now)) for ending in others if ending.state != "finished"]
    queue.save(change, moves)
    marked = [new for old, new in moves if old.cancel is not None and new.state in WAITING]
    tell_of(change, cancel_waiting(change, marked))


def give_back(row: Row) -> Ending:
    """The ending of a claim that its process has not begun."""
    return Ending(row, runs.after_giving_back(row.state))


def recover(change: Change, process: str, host: str) -> None:
    """Let others have what a dead process was running. Each such run is charged with a crash."""
    endings = [_after_crash(change, row) for row in queue.lock_held_by(change.tx, process)]
    write(change, [], endings, host)
    tell_of(change, [ending.row for ending in endings if ending.record], Outcome.abandoned)


def cancel(change: Change, rows: Sequence[Row], how: Cancel) -> int:
    """End locked runs for good, or mark those that are running. Returns how many were either."""
    waiting = [row for row in rows if row.state in WAITING]
    running = [row for row in rows if row.state == "running"]
    tell_of(change, cancel_waiting(change, waiting))
    queue.save(change, [(row, row._replace(cancel=how)) for row in running if row.cancel != "now"])
    change.cancels += [(row.id, how) for row in running]
    return len(waiting) + len(running)


def cancel_waiting(change: Change, rows: Sequence[Row]) -> Sequence[Row]:
    """Finish locked runs that wait, and return them."""
    if rows:
        now = change.tx.now
        history.record(
            change.tx, [Ended(row.id, Outcome.cancelled, None, now) for row in rows], change.local.host
        )
        queue.delete(change, rows)
    return rows


def tell_of(change: Change, rows: Sequence[Row], outcome: Outcome = Outcome.cancelled) -> None:
    """Have users told of the last attempt of each of these runs, where it has this outcome."""
    latest = history.latest_of(change.tx, [row.id for row in rows])
    change.news += [News(entry.to_run(UTC)) for entry in latest.values() if entry.outcome == outcome]


def _after_crash(change: Change, row: Row) -> Ending:
    if row.state != "running":
        state = runs.after_death(row.state, row.tally)
        return Ending(row, state, Verdict(Outcome.abandoned, row.tally._replace(crashes=row.crashes + 1)))
    now = change.tx.now
    verdict = runs.judge("cancel" if row.cancel == "now" else "crash", _policy_of(change, row), row.tally)
    record = Ended(row.id, verdict.outcome, row.claimed_at, now, is_final=verdict.retry_in is None)
    if verdict.is_given_up:
        again = f", as happened {verdict.tally.crashes} times" if verdict.tally.crashes > 1 else ""
        record = record._replace(error=_CRASHED + again)
    # A run that is marked has been cancelled or has lost its job, so no handler is owed a call.
    state = runs.after_attempt(verdict, has_stopped=True, is_told=row.cancel is not None)
    return Ending(row, state, verdict, record)


def _policy_of(change: Change, row: Row) -> Policy:
    with suppress(CronError):  # A later version of ontick has written its options.
        task = lanes.read_lane(row.lane).task
        return change.local.defaults.policy(change.tx, task, read_run(row.timing).options)
    return DEFAULT


def _moved(ending: Ending, now: int) -> Row:
    row, verdict = ending.row.in_state(ending.state, now), ending.verdict
    if ending.state == "lingering":
        return row._replace(cancel=None)
    row = row._replace(process=None, cancel=None)
    if verdict is not None:
        row = row._replace(**verdict.tally._asdict())
        if runs.is_suspect(verdict.tally):
            row = row._replace(lane=lanes.for_suspect(row.lane))
    if ending.state == "notifying":
        return row._replace(series=None, leads_since=None, lock=None)
    if verdict is None:
        return row
    if verdict.outcome is Outcome.abandoned and not verdict.retry_in:  # It keeps its place in every line.
        return row._replace(attempt=row.attempt + 1, run_at=min(row.run_at, now))
    return row._replace(attempt=row.attempt + 1, run_at=now + micros(verdict.retry_in or 0))


def _note_failures(
    change: Change, succeeded: Sequence[tuple[Claim, Ended]], others: Sequence[Ending], machine: str
) -> None:
    mended_at = {claim.job: record.finished_at for claim, record in succeeded if claim.reason != "enqueue"}
    marked = {ending.row.job for ending in others if ending.row.cancel == "later"}
    removed = marked - {job.name for job in job_rows.read(change.tx, marked)}
    spells = []
    for row, _, verdict, record in others:
        if verdict is None or record is None or not verdict.is_given_up:
            continue
        is_task = row.reason == Reason.enqueue
        if is_task or (row.job not in removed and record.finished_at >= mended_at.get(row.job, 0)):
            at = record.finished_at / 1e6
            host = machine if lanes.read_lane(row.lane).host else ""
            spells.append(Failing(row.job, is_task, since=at, latest=at, error=record.error or "", host=host))
    mended_here = {claim.job for claim, _ in succeeded if lanes.read_lane(claim.lane).host}
    failures.end(change.tx, mended_at.keys() - mended_here)
    failures.end_on(change.tx, mended_here, machine)
    failures.add(change.tx, spells)
