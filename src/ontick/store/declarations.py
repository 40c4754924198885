"""Which live processes declare each job, and whose definition is in force: that of the newest.

Changes here are made one at a time, under a mutex, so that each sees every other's declaration.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ontick.errors import CronError
from ontick.model.spec import describe_job
from ontick.store import job_rows, jobs
from ontick.store.change import Change
from ontick.store.db.sql import Transaction, chunks
from ontick.store.jobs import Definition
from ontick.store.timing import read_timing

log = logging.getLogger("ontick")

_AT_ONCE = 5000


class Declaration(NamedTuple):
    job: str
    timing: str
    since: int


class Conflict(NamedTuple):
    job: str
    process: str  # the one that disagrees
    since: int
    theirs: str
    in_force: str


def declare(
    change: Change, me: str, declared: Sequence[Declaration], *, strict: bool = False
) -> list[Definition]:
    """Put a process's definitions in force. Returns those that were refused as past."""
    tx = change.tx
    tx.take_mutex("declarations")
    timings = {each.job: each.timing for each in declared}
    differing = [Definition.of_code(name, timings[name]) for name in _publish(tx, me, declared)]
    saved = jobs.save(change, differing, strict=strict)
    for old in saved.replaced:
        if old.config is not None:
            message = "Job %r was registered, and is replaced by the one declared in this process"
            log.warning(message, old.name, extra={"job": old.name})
    withdraw(tx, me, [each.name for each in saved.past])
    mark_disagreement(tx, [each.name for each in differing])
    return saved.past


def restore(change: Change, me: str, declared: Sequence[Declaration]) -> None:
    """Restore a process's declarations that the store has lost, and add their jobs if those are gone.

    A job that another process has removed still has its declaration, so it stays removed. Where a definition
    differs, `reinstate` then decides which is in force.
    """
    tx = change.tx
    stored = dict(tx.all("SELECT job, since FROM {declarations} WHERE process = :me", me=me))
    lost = [each for each in declared if stored.get(each.job, -1) < each.since]
    if lost:
        tx.take_mutex("declarations")
    for batch in chunks(lost, _AT_ONCE):
        timings = {each.job: each.timing for each in batch}
        differing = _publish(tx, me, batch)
        jobs.save(change, [Definition.of_code(name, timings[name]) for name in differing], replace=False)
        mark_disagreement(tx, differing)


def _publish(tx: Transaction, me: str, declared: Sequence[Declaration]) -> list[str]:
    """Write a process's declarations, and return the jobs whose rows are missing or differ."""
    statement = """
        INSERT INTO {declarations} AS d (job, timing, since, process)
        SELECT r.*, :me FROM {rows job:text timing:text since:bigint} WHERE true
        ON CONFLICT (job, process) DO UPDATE
        SET timing = excluded.timing, since = excluded.since, disagrees = false
    """
    differing = """
        SELECT r.job FROM {rows job:text timing:text} WHERE (
            SELECT j.timing = r.timing AND j.config IS NULL FROM {jobs} AS j WHERE j.name = r.job
        ) IS NOT TRUE
    """
    if not declared:
        return []
    tx.run(statement, me=me, rows=declared)
    return tx.column(differing, rows=[(each.job, each.timing) for each in declared])


def withdraw(tx: Transaction, process: str, names: Collection[str]) -> None:
    if names:
        tx.run(
            "DELETE FROM {declarations} WHERE job {in names:text} AND process = :process",
            names=names,
            process=process,
        )


def withdraw_unless_renewed(tx: Transaction, process: str, dropped: Mapping[str, int]) -> None:
    """Withdraw declarations that were made at these times. A job may have been declared again meanwhile."""
    if dropped:
        found = tx.all(
            "SELECT job, since FROM {declarations} WHERE job {in names:text} AND process = :process"
            " {for_update}",
            names=dropped,
            process=process,
        )
        withdraw(tx, process, [job for job, since in found if since <= dropped[job]])


def withdraw_all(tx: Transaction, process: str) -> None:
    tx.run("DELETE FROM {declarations} WHERE process = :process", process=process)


def declarers(tx: Transaction, name: str) -> list[str]:
    statement = """
        SELECT process FROM {declarations}
        WHERE job = :name AND process IN (SELECT id FROM {workers} WHERE expires_at >= :now)
    """
    return tx.column(statement, name=name, now=tx.now)


def declared_by(tx: Transaction, processes: Collection[str], names: Collection[str]) -> list[str]:
    statement = (
        "SELECT job FROM {declarations} WHERE job {in names:text} AND process || '' {in processes:text}"
    )
    return tx.column(statement, names=names, processes=processes)


def mark_disagreement(tx: Transaction, names: Collection[str]) -> None:
    """Note who differs from these jobs' definitions, so that finding conflicts need not compare them all."""
    statement = "SELECT job, process, timing, disagrees FROM {declarations} WHERE job {in names:text}"
    found = tx.all(statement, names=names) if names else []
    in_force = {job.name: job for job in job_rows.read(tx, names) if job.config is None} if found else {}
    marks = []
    for name, process, timing, marked in found:
        disagrees = name in in_force and not jobs.agrees(Definition.of_code(name, timing), in_force[name])
        if disagrees != bool(marked):
            marks.append((name, process, disagrees))
    statement = """
        UPDATE {declarations} AS d SET disagrees = r.disagrees
        FROM {rows job:text process:text disagrees:boolean}
        WHERE d.job {is r.job} AND d.process || '' = r.process
    """
    tx.run(statement, rows=marks)


def reinstate(change: Change) -> None:
    """Where the process whose definition is in force has left, put back that of the newest that remains."""
    statement = """
        SELECT job, timing FROM {declarations} AS d WHERE disagrees AND (
            SELECT process FROM {declarations} WHERE job = d.job
            ORDER BY since DESC, disagrees, process LIMIT 1
        ) = process
        LIMIT :limit
    """
    tx = change.tx
    if not (tx.all(statement, limit=1) and tx.try_mutex("declarations")):
        return
    newest = dict(tx.all(statement, limit=_AT_ONCE))
    definitions = []
    for job in job_rows.lock(tx, newest, waits=False):
        with suppress(CronError):  # A later version of ontick has declared it, and will do this itself.
            if job.config is None and read_timing(newest[job.name]):
                definitions.append(Definition.of_code(job.name, newest[job.name]))
    jobs.save(change, definitions)
    mark_disagreement(tx, newest)


def conflicts(tx: Transaction, limit: int, involving: str | None = None) -> list[Conflict]:
    mine = "AND (SELECT 1 FROM {declarations} WHERE job = d.job AND process = :me) IS NOT NULL"
    statement = """
        SELECT job, process, (SELECT max(since) FROM {declarations} WHERE job = d.job), timing,
            (SELECT timing FROM {jobs} WHERE name = d.job)
        FROM {declarations} AS d WHERE disagrees %s LIMIT :limit
    """ % (mine if involving else "")
    return [
        Conflict(job, process, since, *_differences(theirs, in_force))
        for job, process, since, theirs, in_force in tx.all(statement, limit=limit, me=involving)
        if in_force
    ]


def _differences(*texts: str) -> tuple[str, str]:
    """Two timings in words, with only the options in which they differ."""
    try:
        timings = [read_timing(text) for text in texts]
    except CronError:
        return "one definition", "another"
    one, other = (
        {"time_zone": each.cron_time.time_zone} | describe_job(each.timeline, each.policy) for each in timings
    )
    words = [
        repr(str(timing.cron_time.source))
        + "".join(f", {key}={value}" for key, value in own.items() if theirs.get(key) != value)
        for timing, own, theirs in zip(timings, (one, other), (other, one), strict=True)
    ]
    return words[0], words[1]
