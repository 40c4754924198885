"""Stored jobs: saving, reading, pausing and removing them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, select, true, update
from sqlalchemy.dialects import postgresql, sqlite

from ontick.errors import CronError
from ontick.runtime.home import is_past
from ontick.runtime.timer import CORRECTION
from ontick.store import claims, due, processes
from ontick.store.database import Transaction, take_turn
from ontick.store.history import Record
from ontick.store.sql import among, batch, micros, rows
from ontick.store.tables import jobs
from ontick.store.timing import Timing, keeping_zone, read_timing


class Definition(NamedTuple):
    name: str
    need: str
    timing: str
    config: str | None = None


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


class Saved(NamedTuple):
    added: set[str]
    replaced: list[Stored]  # as they were
    past: list[str]  # one-off dates that were refused
    records: list[Record]


_COLUMNS = [jobs.c[name] for name in Stored._fields]
_ALL = select(*_COLUMNS).order_by(jobs.c.name)
_NAMED = _ALL.where(among(jobs.c.name, "names"))
_LOCK = _NAMED.with_for_update()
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


def some_names(tx: Transaction) -> list[str]:
    """Enough names to suggest one from."""
    return [name for (name,) in tx.all(select(jobs.c.name).limit(1000))]


def lock(tx: Transaction, names: Collection[str]) -> list[Stored]:
    return _stored(tx.all(_LOCK, names=batch(names)))


def save(
    tx: Transaction,
    definitions: Sequence[Definition],
    host: str,
    *,
    paused: bool = False,
    strict: bool = False,
) -> Saved:
    """Add or change jobs. A job keeps its pause, and its due tick unless its schedule has changed.

    A one-off date that is past is refused for a new job; with `strict`, also as a change to a known one.
    """
    if len(definitions) > 1:
        take_turn(tx.connection)  # or two processes that start together could lock rows in opposite orders
        known = {job.name: job for job in read(tx, [each.name for each in definitions])}
        definitions = [each for each in definitions if not _is_unchanged(each, known.get(each.name))]
    new = [_new(tx, each, paused) for each in definitions if not _is_past(tx, each.timing)]
    added = {name for (name,) in tx.all(_ADD[tx.connection.dialect.name], rows=batch(new))} if new else set()
    wanted = {each.name: each for each in definitions if each.name not in added}
    found = {job.name: job for job in lock(tx, wanted)} if wanted else {}
    past = [name for name, each in wanted.items() if name not in found and _is_past(tx, each.timing)]
    replaced = [job for job in found.values() if not _is_unchanged(wanted[job.name], job)]
    records, current = _settled(tx, replaced, host)
    changed = []
    for old in current:
        definition = wanted[old.name]
        text = keeping_zone(definition.timing, old.timing)
        timing, next_due = read_timing(text), old.next_due
        if not _has_same_ticks(timing, old):
            if strict and _is_past(tx, text):
                past.append(old.name)
                continue
            next_due = None if old.paused else _first_due(tx, timing, old.last_due)
        changed.append(_row(definition._replace(timing=text), old.paused, next_due, old.last_due))
    _change(tx, changed)
    return Saved(added, replaced, past, records)


def set_paused(tx: Transaction, job: Stored, paused: bool, host: str) -> tuple[list[Record], Stored]:
    """Pause or resume a locked job, and return it as it is then."""
    if job.paused == paused:
        return [], job
    records, (job,) = _settled(tx, [job], host, skip_late=True)
    next_due = None if paused else read_timing(job.timing).next_due(tx.now, job.last_due)
    job = job._replace(paused=paused, next_due=next_due)
    _change(tx, [job])
    return records, job


def forgive(tx: Transaction, job: Stored) -> None:
    """Drop the ticks that a locked job owes, unless some process is there to run them."""
    if job.next_due is not None and not processes.is_served(
        processes.witnesses(tx, [job.need])[job.need], job.queue
    ):
        _change(tx, [job._replace(next_due=read_timing(job.timing).next_due(tx.now, job.last_due))])


def remove(tx: Transaction, job: Stored, host: str) -> list[Record]:
    """Delete a locked job. Its history stays, and a tick that is running goes on."""
    records, _ = _settled(tx, [job], host, skip_late=True)
    tx.run(delete(jobs).where(jobs.c.name == job.name))
    return records + claims.cancel_strays(tx, host, job.name)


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
    _change(tx, changed)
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


def _change(tx: Transaction, changed: Sequence[Stored]) -> None:
    if changed:
        tx.run(_CHANGE, rows=batch(changed))


def _settled(
    tx: Transaction, locked: list[Stored], host: str, *, skip_late: bool = False
) -> tuple[list[Record], list[Stored]]:
    """Account for what locked jobs owe under their present schedules, and return them as they are then."""
    owing = [
        (job.name, job.need, job.timing, job.next_due, job.last_due)
        for job in locked
        if job.next_due and job.next_due <= tx.now
    ]
    if not owing:
        return [], locked
    records = due.hand_out(tx, owing, host, lambda need: tx.now, skip_late=skip_late).records
    return records, read(tx, [job.name for job in locked])


def _new(tx: Transaction, definition: Definition, paused: bool) -> Stored:
    timing = read_timing(definition.timing)
    next_due = None if paused else _first_due(tx, timing, None)
    return _row(definition, paused, next_due, None)


def _row(definition: Definition, paused: bool, next_due: int | None, last_due: int | None) -> Stored:
    policy = read_timing(definition.timing).policy
    return Stored(*definition, policy.queue, policy.priority, paused, next_due, last_due)


def _first_due(tx: Transaction, timing: Timing, last_due: int | None) -> int | None:
    if timing.cron_time.real_date:  # a date that has passed is a late tick like any other
        return timing.due_after(last_due or 0)
    return timing.next_due(tx.now, last_due)


def _is_past(tx: Transaction, text: str) -> bool:
    timing = read_timing(text)
    return timing.cron_time.real_date and is_past(timing.timeline, timing.policy.threshold, tx.now / 1e6)


def _is_unchanged(definition: Definition, old: Stored | None) -> bool:
    if old is None or (definition.need, definition.config) != (old.need, old.config):
        return False
    return old.timing in (definition.timing, keeping_zone(definition.timing, old.timing))


def _has_same_ticks(timing: Timing, old: Stored) -> bool:
    with suppress(CronError):
        return timing.same_ticks(read_timing(old.timing))
    return False
