"""The rows of stored jobs: reading, writing, pausing and removing them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, select, true, update
from sqlalchemy.dialects import postgresql, sqlite

from ontick.errors import CronError
from ontick.runtime.timer import CORRECTION
from ontick.store import claims, due, processes
from ontick.store.database import Transaction
from ontick.store.sql import among, batch, micros, rows
from ontick.store.tables import jobs
from ontick.store.timing import read_timing


class Stored(NamedTuple):
    name: str
    need: str
    timing: str
    config: str | None
    queue: str
    priority: int
    paused: bool
    next_due: int | None
    last_due: int | None

    @property
    def has_ticks(self) -> bool:
        return self.paused or self.next_due is not None

    def is_defined_like(self, other: "Stored") -> bool:
        return (self.need, self.timing, self.config) == (other.need, other.timing, other.config)


_COLUMNS = [jobs.c[name] for name in Stored._fields]
_ALL = select(*_COLUMNS).order_by(jobs.c.name)
_NAMED = _ALL.where(among(jobs.c.name, "names"))
_LOCK = _NAMED.with_for_update()
_SOME_NAMES = select(jobs.c.name, jobs.c.config.is_(None)).limit(1000)
_ADD = {
    dialect.dialect.name: dialect.insert(jobs)
    .from_select(Stored._fields, rows(*_COLUMNS).where(true()))  # SQLite's grammar needs the WHERE
    .on_conflict_do_nothing()
    .returning(jobs.c.name)
    for dialect in (postgresql, sqlite)
}
_changed = rows(*_COLUMNS).subquery()
_CHANGE = (
    update(jobs)
    .where(jobs.c.name == _changed.c.name)
    .values({name: _changed.c[name] for name in Stored._fields[1:]})
)
_BY_NEED = select(jobs.c.need, jobs.c.queue, func.min(jobs.c.name), func.count()).group_by(
    jobs.c.need, jobs.c.queue
)
_REGISTERED_BY_NEED = _BY_NEED.where(jobs.c.config.is_not(None), jobs.c.next_due.is_not(None))
_OVERDUE_BY_NEED = _BY_NEED.where(jobs.c.next_due.between(bindparam("floor"), bindparam("until")))


def read(tx: Transaction, names: Collection[str] | None = None) -> list[Stored]:
    return _stored(tx.all(_ALL) if names is None else tx.all(_NAMED, names=batch(names)))


def by_name(tx: Transaction, names: Collection[str]) -> dict[str, Stored]:
    return {job.name: job for job in read(tx, names)} if names else {}


def declared_names(tx: Transaction) -> list[str]:
    """Some to suggest one from. Those of registered jobs are data, which may be another tenant's."""
    return [name for name, is_declared in tx.all(_SOME_NAMES) if is_declared]


def lock(tx: Transaction, names: Collection[str]) -> list[Stored]:
    return _stored(tx.all(_LOCK, names=batch(names)))


def add(tx: Transaction, new: Sequence[Stored]) -> set[str]:
    """Insert those whose names are free, and return the names."""
    return {name for (name,) in tx.all(_ADD[tx.connection.dialect.name], rows=batch(new))} if new else set()


def change(tx: Transaction, changed: Sequence[Stored]) -> None:
    if changed:
        tx.run(_CHANGE, rows=batch(changed))


def settle(tx: Transaction, locked: list[Stored], host: str, *, skip_late: bool = False) -> list[Stored]:
    """Account for what locked jobs owe under their present schedules, and return them as they are then."""
    owing = [
        (job.name, job.need, job.timing, job.next_due, job.last_due)
        for job in locked
        if job.next_due and job.next_due <= tx.now
    ]
    if not owing:
        return locked
    due.hand_out(tx, owing, host, lambda need: tx.now, skip_late=skip_late)
    return read(tx, [job.name for job in locked])


def set_paused(tx: Transaction, job: Stored, paused: bool, host: str) -> Stored:
    """Pause or resume a locked job, and return it as it is then."""
    if job.paused != paused:
        [job] = settle(tx, [job], host, skip_late=True)
        next_due = None if paused else read_timing(job.timing).next_due(tx.now, job.last_due)
        job = job._replace(paused=paused, next_due=next_due)
        change(tx, [job])
    return job


def forgive(tx: Transaction, job: Stored) -> None:
    """Drop the ticks that a locked job owes, unless some process is there to run them."""
    if job.next_due is not None and not processes.is_served(
        processes.witnesses(tx, [job.need])[job.need], job.queue
    ):
        change(tx, [job._replace(next_due=read_timing(job.timing).next_due(tx.now, job.last_due))])


def remove(tx: Transaction, job: Stored, host: str) -> None:
    """Delete a locked job. Its history stays, and a tick that is running goes on."""
    settle(tx, [job], host, skip_late=True)
    tx.run(delete(jobs).where(jobs.c.name == job.name))
    claims.cancel_strays(tx, host, job.name)


def has_run_ahead(tx: Transaction) -> bool:
    """Whether a tick has been handed out for a time far in the future, so the clock was set back since."""
    ahead = select(jobs.c.name).where(jobs.c.last_due > tx.now + micros(CORRECTION))
    return bool(tx.all(ahead.limit(1)))


def follow_correction(tx: Transaction) -> None:
    """After the database's clock was set far back, work out again when the jobs are due."""
    ahead = tx.now + micros(CORRECTION)
    changed = []
    is_ahead = (jobs.c.next_due > ahead) | (jobs.c.last_due > ahead)
    for job in _stored(tx.all(_ALL.where(is_ahead).with_for_update(skip_locked=True))):
        with suppress(CronError):
            next_due = job.next_due and read_timing(job.timing).due_after(tx.now)
            changed.append(job._replace(next_due=next_due, last_due=None if next_due else tx.now))
    change(tx, changed)
    claims.follow_correction(tx, ahead)


def unserved(tx: Transaction, overdue: tuple[int, int] | None) -> list[tuple[str, str, str, int]]:
    """(need, queue, a name, how many) for jobs that no live process can run: those that came due between two
    times, or else all that are registered."""
    groups = (
        tx.all(_OVERDUE_BY_NEED, floor=overdue[0], until=overdue[1])
        if overdue
        else tx.all(_REGISTERED_BY_NEED)
    )
    witnesses = processes.witnesses(tx, {group[0] for group in groups})
    return [group for group in groups if not processes.is_served(witnesses[group[0]], group[1])]


def _stored(found: Sequence[Any]) -> list[Stored]:
    return list(map(Stored._make, found))
