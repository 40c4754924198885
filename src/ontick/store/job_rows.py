"""The table of jobs: reading, listing, locking and writing its rows. Times are microseconds."""

from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

from ontick.model import jobs
from ontick.model.problems import SKIPS
from ontick.runtime.ledger import JobQuery
from ontick.store.db.sql import Transaction
from ontick.store.failures import HAS_NOT_LEFT
from ontick.store.history_search import like_pattern
from ontick.store.processes import Process
from ontick.store.queue import MOST_BYTES, OF_A_JOB


class JobRow(NamedTuple):
    name: str
    need: str
    task: str | None
    timing: str
    config: str | None  # It is None for a declared job.
    queue: str | None  # It is None if the job's task decides.
    priority: int
    paused: bool
    next_due: int | None
    last_due: int | None
    skips: int
    history_from: int


class Progress(NamedTuple):
    """How far a job has got."""

    name: str
    next_due: int | None
    last_due: int | None
    skips: int


class Listed(NamedTuple):
    job: JobRow
    has_runs: bool
    is_served: bool


class Overdue(NamedTuple):
    name: str
    need: str
    timing: str
    queue: str
    next_due: int
    is_served: bool


_FIELDS = ", ".join(JobRow._fields)
_SELECT = f"SELECT {_FIELDS} FROM {{jobs}} AS j"
_COLUMNS = """name:text need:text task:text timing:text config:text queue:text priority:integer paused:boolean
    next_due:bigint last_due:bigint skips:integer history_from:bigint"""

# The jobs that come due between two times, and that the process `me` can run. It declares them or meets
# their need, it runs their queue, and it can read their timing. A subquery with a value is looked up row by
# row, where EXISTS could be turned into a join over every declaration.
MINE = """
    next_due BETWEEN :floor AND :until AND NOT timing {in unreadable:text} AND CASE
        WHEN config IS NULL THEN (
            SELECT :all_queues OR j.queue {in queues:text} FROM {declarations} AS d
            WHERE d.job = j.name AND d.process = :me
        )
        ELSE (
            SELECT :all_queues OR coalesce(j.queue, o.queue) {in queues:text} FROM {offers} AS o
            WHERE o.need = j.need AND o.process = :me
        )
    END
"""
# Whether some live process can run a job. Each of `served` is a process, a tab, and a queue or nothing.
_IS_SERVED = """(
    CASE WHEN config IS NULL THEN (
        SELECT 1 FROM {declarations} AS d WHERE d.job = j.name
            AND (d.process || :tab {in served:text} OR d.process || :tab || j.queue {in served:text})
        LIMIT 1
    ) ELSE (
        SELECT 1 FROM {offers} AS o WHERE o.need = j.need AND (
            o.process || :tab {in served:text}
            OR o.process || :tab || coalesce(j.queue, o.queue) {in served:text}
        )
        LIMIT 1
    ) END IS NOT NULL
)"""
_QUEUE = "coalesce(j.queue, (SELECT queue FROM {tasks} WHERE name = j.task), 'default')"
_HAS_RUNS = f"""(
    (SELECT 1 FROM {{queue}} WHERE {OF_A_JOB} AND job = j.name AND state <> 'notifying' LIMIT 1) IS NOT NULL
)"""
_HAS_WORK = f"(next_due IS NOT NULL OR {_HAS_RUNS} OR lower(timing) LIKE '%\"@never\"%')"


def read(tx: Transaction, names: Collection[str]) -> list[JobRow]:
    if not names:
        return []
    return _rows(tx.all(f"{_SELECT} WHERE name {{in names:text}}", names=names))


def lock(tx: Transaction, names: Collection[str], *, waits: bool = True) -> list[JobRow]:
    if not names:
        return []
    how = "{for_update}" if waits else "{skip_locked}"
    return _rows(tx.all(f"{_SELECT} WHERE name {{in names:text}} ORDER BY name {how}", names=names))


def lock_due(tx: Transaction, limit: int, **mine: object) -> list[JobRow]:
    """Lock the jobs that are due, passing over those that another process is handing out."""
    size = f"coalesce({'octet_length' if tx.is_postgres else 'length'}(config), 0)"
    statement = f"""
        SELECT {_FIELDS} FROM (
            SELECT *, sum({size}) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier FROM (
                {_SELECT} WHERE {MINE} ORDER BY next_due, priority LIMIT :limit {{skip_locked}}
            ) AS due
        ) AS weighed WHERE coalesce(earlier, 0) < {MOST_BYTES}
    """
    return _rows(tx.all(statement, until=tx.now, limit=limit, **mine))


def lock_ahead(tx: Transaction, ahead: int) -> list[JobRow]:
    statement = f"{_SELECT} WHERE next_due > :ahead OR last_due > :ahead {{skip_locked}}"
    return _rows(tx.all(statement, ahead=ahead))


def has_run_ahead(tx: Transaction, ahead: int) -> bool:
    """Whether a tick has been handed out for a time far in the future, so the clock was set back since."""
    return bool(tx.value("SELECT 1 FROM {jobs} WHERE last_due > :ahead LIMIT 1", ahead=ahead))


def waiting_for_ticks(tx: Transaction) -> list[tuple[str, str, int, int | None]]:
    """The name, the timing, and the next and last ticks of each job whose next tick is still to come."""
    return tx.all("SELECT name, timing, next_due, last_due FROM {jobs} WHERE next_due > {now}")


def paused_among(tx: Transaction, names: Collection[str]) -> set[str]:
    if not names:
        return set()
    return set(tx.column("SELECT name FROM {jobs} WHERE name {in names:text} AND paused", names=names))


def skipping(tx: Transaction, limit: int) -> dict[str, int]:
    statement = f"SELECT name, skips FROM {{jobs}} AS j WHERE skips >= {SKIPS} AND {_HAS_RUNS} LIMIT :limit"
    return dict(tx.all(statement, limit=limit))


def find(tx: Transaction, query: JobQuery, live: Sequence[Process]) -> list[Listed]:
    """A page of jobs."""
    terms, parameters = _terms(query, live)
    order = "folded, name" if query.order == "name" else "next_due NULLS LAST, folded, name"
    statement = f"""
        SELECT {_FIELDS}, {_HAS_RUNS}, {_IS_SERVED} FROM (
            SELECT * FROM {{jobs}} AS j WHERE {terms}
            ORDER BY {order} LIMIT :limit OFFSET :offset
        ) AS j ORDER BY {order}
    """
    limit = 2**62 if query.limit is None else query.limit
    found = tx.all(statement, limit=limit, offset=query.offset, **parameters)
    return [Listed(JobRow._make(row), bool(has_runs), bool(is_served)) for *row, has_runs, is_served in found]


def overdue(tx: Transaction, floor: int, until: int, limit: int, live: Sequence[Process]) -> list[Overdue]:
    """The jobs that came due between these times, and that nobody has handed out."""
    statement = f"""
        SELECT name, need, timing, {_QUEUE}, next_due, {_IS_SERVED} FROM {{jobs}} AS j
        WHERE next_due BETWEEN :floor AND :until ORDER BY next_due LIMIT :limit
    """
    found = tx.all(statement, floor=floor, until=until, limit=limit, **_served_by(live))
    return list(map(Overdue._make, found))


def count(tx: Transaction, query: JobQuery, live: Sequence[Process]) -> int:
    terms, parameters = _terms(query, live)
    return int(tx.value(f"SELECT count(*) FROM {{jobs}} AS j WHERE {terms}", **parameters))


def declared_names(tx: Transaction) -> list[str]:
    """Some names of declared jobs, for the suggestion in an error."""
    found = tx.all("SELECT name, config IS NULL FROM {jobs} LIMIT 1000")
    return [name for name, is_declared in found if is_declared]


def add(tx: Transaction, new: Sequence[JobRow]) -> set[str]:
    """Insert those whose names are free, and return the names.

    A job whose name is new to history owns all that it will have, even if the clock is set back.
    """
    if not new:
        return set()
    plain = ", ".join(name for name in JobRow._fields if name != "history_from")
    statement = f"""
        INSERT INTO {{jobs}} ({plain}, folded, history_from)
        SELECT {plain}, folded,
            coalesce((SELECT r.history_from FROM {{runs}} WHERE {{of r.name}} ORDER BY job LIMIT 1), 0)
        FROM {{rows {_COLUMNS} folded:text}} WHERE true
        ON CONFLICT DO NOTHING RETURNING name
    """
    return set(tx.column(statement, rows=[(*job, job.name.casefold()) for job in new]))


def change(tx: Transaction, changed: Sequence[JobRow]) -> None:
    changes = ", ".join(f"{name} = r.{name}" for name in JobRow._fields if name != "name")
    statement = f"UPDATE {{jobs}} AS j SET {changes} FROM {{rows {_COLUMNS}}} WHERE j.name {{is r.name}}"
    tx.run(statement, rows=changed)


def move_on(tx: Transaction, moved: Sequence[Progress]) -> None:
    statement = """
        UPDATE {jobs} AS j SET next_due = r.next_due, last_due = r.last_due, skips = r.skips
        FROM {rows name:text next_due:bigint last_due:bigint skips:integer} WHERE j.name {is r.name}
    """
    tx.run(statement, rows=moved)


def delete(tx: Transaction, names: Collection[str]) -> None:
    if names:
        tx.run("DELETE FROM {jobs} WHERE name {in names:text}", names=names)


def _terms(query: JobQuery, live: Sequence[Process]) -> tuple[str, dict[str, Any]]:
    terms = ["true"]
    if query.name is not None:
        terms.append("name = :name")
    if query.queue is not None:
        terms.append(f"{_QUEUE} = :queue")
    if query.search is not None:
        terms.append("folded LIKE :pattern ESCAPE '!'")
    if query.state == "failing":
        failing = f"SELECT job FROM {{failures}} AS f WHERE NOT is_task AND {HAS_NOT_LEFT}"
        terms.append(f"name {{any}} ({failing}) {{end}}")
    elif query.state is not None:
        terms.append(_has_status(query.state))
    pattern = like_pattern((query.search or "").casefold())
    return " AND ".join(terms), {
        "name": query.name,
        "queue": query.queue,
        "pattern": pattern,
        **_served_by(live),
    }


def _has_status(wanted: jobs.JobStatus) -> str:
    """The model's `status` as a condition, made by trying it on every combination of its facts."""
    cases = []
    for is_paused, has_work, is_served in product((True, False), repeat=3):
        if jobs.status(is_paused=is_paused, has_work=has_work, is_served=is_served) == wanted:
            cases.append(
                f"(paused = {is_paused} AND {_HAS_WORK} = {has_work} AND {_IS_SERVED} = {is_served})"
            )
    return f"({' OR '.join(cases)})"


def _served_by(live: Sequence[Process]) -> dict[str, object]:
    served: set[str] = set()
    for process in live:
        queues = [""] if process.profile.queues is None else process.profile.queues
        served.update(f"{process.id}\t{queue}" for queue in queues)
    return {"served": served, "tab": "\t"}


def _rows(found: Iterable[Any]) -> list[JobRow]:
    return list(map(JobRow._make, found))
