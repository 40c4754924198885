"""Turning the ticks that have come due into claims, or into a record of why they will not run."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Integer, bindparam, cast, func, select, update

from ontick.errors import CronError
from ontick.run import Outcome
from ontick.runtime.due import Due, jitter, settle
from ontick.runtime.overlap import overlaps
from ontick.runtime.policy import Policy
from ontick.store import history, processes
from ontick.store.database import Transaction
from ontick.store.history import Record
from ontick.store.sql import among, batch, insert_rows, maybe_micros, micros, rows
from ontick.store.tables import claims, jobs
from ontick.store.timing import Timing, read_timing

AT_ONCE = 2000

Unreadable: TypeAlias = dict[str, tuple[str, CronError]]  # each such timing, with a job that has it and why

_MINE = (jobs.c.next_due.between(bindparam("due_floor"), bindparam("until")), processes.CAN_RUN)
LOCK_DUE = (
    select(jobs.c.name, jobs.c.need, jobs.c.timing, jobs.c.next_due, jobs.c.last_due)
    .where(*_MINE)
    .order_by(jobs.c.next_due, jobs.c.priority)
    .limit(AT_ONCE)
    .with_for_update(skip_locked=True, of=jobs)
)
EARLIEST_DUE = select(jobs.c.next_due).where(*_MINE).order_by(jobs.c.next_due).limit(1).scalar_subquery()

# A statement of its own: as part of the one that locks the jobs, it would miss a claim committed in between.
_IN_PROGRESS = (
    select(claims.c.job, func.count(), func.sum(cast(claims.c.late, Integer)))
    .where(among(claims.c.job, "names"))
    .group_by(claims.c.job)
)
_ADD_CLAIMS = insert_rows(claims, "job", "priority", "scheduled_at", "run_at", "late", "in_turn")
_moved = rows(jobs.c.name, jobs.c.next_due, jobs.c.last_due).subquery()
_MOVE_ON = (
    update(jobs)
    .where(jobs.c.name == _moved.c.name)
    .values(next_due=_moved.c.next_due, last_due=_moved.c.last_due)
)


class _Settled(NamedTuple):
    policy: Policy
    due: Due
    next_due: int | None
    last_due: int | None


def hand_out(
    tx: Transaction,
    locked: Sequence[Sequence[Any]],
    host: str,
    since: Callable[[str], int],
    *,
    skip_late: bool = False,
) -> Unreadable:
    """Move locked jobs past their due ticks. `since(need)` is how long the caller has watched for those."""
    admission = _Admission(tx, host, [row[0] for row in locked])
    unreadable = {}
    moved = []
    settled: dict[tuple[str, int, int | None, int], _Settled] = {}
    others = processes.witnesses(tx, {need for _, need, _, due, _ in locked if due < since(need)})
    for name, need, text, due_at, last_due in locked:
        watched = max(since(need), due_at)  # ticks before this were nobody's to run
        try:
            if due_at < watched and _was_watched(others[need], read_timing(text), due_at, tx.now):
                watched = due_at
            key = (text, due_at, last_due, watched)
            if key not in settled:
                settled[key] = _settle(read_timing(text), due_at, last_due, watched, tx.now, skip_late)
        except CronError as error:
            unreadable[text] = name, error
            continue
        policy, due, following, last = settled[key]
        admission.add(name, policy, due)
        moved.append((name, following, last))
    if moved:
        tx.run(_MOVE_ON, rows=batch(moved))
    admission.write()
    return unreadable


def trigger(tx: Transaction, name: str, timing: Timing, host: str) -> None:
    """Add a tick for this moment to a locked job."""
    admission = _Admission(tx, host, [name])
    admission.add(name, timing.policy._replace(jitter=0.0), Due((tx.now / 1e6,), 0, None, None))
    admission.write()


def _was_watched(others: list[processes.Witness], timing: Timing, due: int, now: int) -> bool:
    """Whether a process that could run the tick was there for it, and has only not got round to it."""
    return any(
        other.runs(timing.policy.queue) and other.since <= due <= other.seen_at > now - processes.SILENCE
        for other in others
    )


def _settle(
    timing: Timing, due_at: int, last_due: int | None, watched: int, now: int, skip_late: bool
) -> _Settled:
    policy = timing.policy._replace(missed="skip") if skip_late else timing.policy
    first = timing.tick_at(due_at, last_due)
    if first > now / 1e6 + 0.001:  # its zone's rules have changed
        return _Settled(timing.policy, Due((), 0, None, first), micros(first), last_due)
    due = settle(
        timing.timeline, policy, first, max(now / 1e6, first), (watched - 1) / 1e6 - policy.threshold / 1000
    )
    return _Settled(timing.policy, due, maybe_micros(due.following), micros(due.latest(first)))


class _Admission:
    """The rules by which the engine admits ticks, applied to the runs in progress on every host."""

    def __init__(self, tx: Transaction, host: str, names: list[str]) -> None:
        self._tx, self._host = tx, host
        found = tx.all(_IN_PROGRESS, names=batch(names)) if names else ()
        self._in_progress = {job: (count, late) for job, count, late in found}
        self._claims: list[tuple[str, int, int, int, bool, bool]] = []
        self._records: list[Record] = []

    def add(self, name: str, policy: Policy, due: Due) -> None:
        if due.missed:
            self._skip(name, *due.missed, Outcome.missed)
        count, late = self._in_progress.get(name, (0, 0))
        makes_up = policy.missed == "run_all"
        was_idle, owed = not count, late if makes_up else 0
        for index, instant in enumerate(due.instants):
            is_late = index < due.late
            is_owed = is_late and makes_up
            if count and overlaps(policy, count, owed, is_owed=is_owed, was_idle=was_idle):
                self._skip(name, instant, instant, Outcome.overlapped)
                continue
            in_turn = count > 0 and (policy.wait_for_completion or (is_owed and owed > 0))
            at = micros(instant)
            run_at = max(at, self._tx.now)
            if policy.jitter:
                run_at += micros(jitter(policy, due, self._tx.now / 1e6))
            self._claims.append((name, policy.priority, at, run_at, is_late, in_turn))
            count, owed = count + 1, owed + is_owed

    def write(self) -> None:
        if self._claims:
            self._tx.run(_ADD_CLAIMS, rows=batch(self._claims))
        history.announce(self._tx, self._records)

    def _skip(self, name: str, first: float, last: float, outcome: Outcome) -> None:
        self._records.append(
            Record(name, micros(first), micros(last), 1, outcome, None, self._tx.now, self._host)
        )
