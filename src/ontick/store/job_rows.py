"""The rows of stored jobs: reading, listing, locking and writing them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ontick.runtime.backend import JobQuery
from ontick.store.db.sql import Transaction
from ontick.store.processes import Process


class JobRow(NamedTuple):
    name: str
    need: str
    timing: str
    config: str | None  # None for a declared job
    schedule: int | None
    queue: str
    priority: int
    paused: bool
    next_due: int | None
    last_due: int | None


_SELECT = f"SELECT {', '.join(JobRow._fields)} FROM {{jobs}} AS j"
_ROWS = """{rows name:text need:text timing:text config:text schedule:bigint queue:text priority:integer
                 paused:boolean next_due:bigint last_due:bigint}"""

# The jobs that come due between two times, and that the process `me` can run: it has their task or declares
# them with the schedule in force, it runs their queue, and it can read their timing. A subquery with a value
# is looked up row by row, where EXISTS could be turned into a join over every declaration.
MINE = """
    next_due BETWEEN :floor AND :until
    AND (:all_queues OR queue {in queues:text}) AND NOT timing {in unreadable:text}
    AND CASE WHEN config IS NOT NULL THEN need {in needs:text} ELSE (
        SELECT coalesce(j.schedule, d.schedule) = d.schedule FROM {declarations} AS d
        WHERE d.job = j.name AND d.process = :me
    ) END
"""
# Whether some live process can run a job. Each of `served` is a process or a need, a tab, and a queue or
# nothing.
_SERVED = """
    CASE WHEN config IS NOT NULL
    THEN need || :tab {in served:text} OR need || :tab || queue {in served:text}
    ELSE (
        SELECT 1 FROM {declarations} AS d
        WHERE d.job = j.name
            AND (d.process || :tab {in served:text} OR d.process || :tab || j.queue {in served:text})
        LIMIT 1
    ) IS NOT NULL END
"""
_HAS_RUNS = """
    (SELECT 1 FROM {queue} WHERE reason <> 'enqueue' AND job = j.name LIMIT 1) IS NOT NULL
"""
_HAS_WORK = f"(next_due IS NOT NULL OR {_HAS_RUNS})"
_STATES = {
    "paused": "paused",
    "finished": f"NOT paused AND NOT {_HAS_WORK}",
    "active": f"NOT paused AND {_HAS_WORK} AND {_SERVED}",
    "orphaned": f"NOT paused AND {_HAS_WORK} AND NOT {_SERVED}",
}


def read(tx: Transaction, names: Collection[str]) -> list[JobRow]:
    return _rows(tx.all(f"{_SELECT} WHERE name {{in names:text}}", names=names))


def lock(tx: Transaction, names: Collection[str], *, waits: bool = True) -> list[JobRow]:
    how = "{for_update}" if waits else "{skip_locked}"
    return (
        _rows(tx.all(f"{_SELECT} WHERE name {{in names:text}} ORDER BY name {how}", names=names))
        if names
        else []
    )


def lock_due(tx: Transaction, limit: int, **mine: object) -> list[JobRow]:
    """Lock the jobs that are due, passing over those that another process is handing out."""
    statement = f"{_SELECT} WHERE {MINE} ORDER BY next_due, priority LIMIT :limit {{skip_locked}}"
    return _rows(tx.all(statement, until=tx.now, limit=limit, **mine))


def lock_ahead(tx: Transaction, ahead: int) -> list[JobRow]:
    return _rows(
        tx.all(f"{_SELECT} WHERE next_due > :ahead OR last_due > :ahead {{skip_locked}}", ahead=ahead)
    )


def has_run_ahead(tx: Transaction, ahead: int) -> bool:
    """Whether a tick has been handed out for a time far in the future, so the clock was set back since."""
    return bool(tx.value("SELECT 1 FROM {jobs} WHERE last_due > :ahead LIMIT 1", ahead=ahead))


def find(tx: Transaction, query: JobQuery, live: Sequence[Process]) -> list[tuple[JobRow, bool, bool]]:
    """A page of jobs, each with whether it has runs in progress, and whether a live process can run it."""
    terms = [
        term
        for term, value in (
            ("name = :name", query.name),
            ("queue = :queue", query.queue),
            ("lower(name) LIKE lower(:pattern) ESCAPE '!'", query.search),
            (_STATES.get(query.state or "", ""), query.state),
        )
        if value is not None
    ]
    pattern = "%" + (query.search or "").translate({ord(each): f"!{each}" for each in "!%_"}) + "%"
    order = "name" if query.order == "name" else "next_due NULLS LAST, name"
    statement = f"""
        SELECT {", ".join(JobRow._fields)}, {_HAS_RUNS}, {_SERVED} FROM (
            {_SELECT} WHERE {" AND ".join(terms) or "true"} ORDER BY {order} LIMIT :limit OFFSET :offset
        ) AS j ORDER BY {order}
    """
    values = query._asdict() | {"limit": 2**62 if query.limit is None else query.limit, "pattern": pattern}
    return [
        (JobRow._make(row), bool(has_runs), bool(is_served))
        for *row, has_runs, is_served in tx.all(statement, **values, **_served_by(live))
    ]


def overdue(tx: Transaction, floor: int, until: int, limit: int, live: Sequence[Process]) -> list[Any]:
    """The name, need, queue and due time of jobs that nobody has handed out, and whether anybody can."""
    statement = f"""
        SELECT name, need, queue, next_due, {_SERVED} FROM {{jobs}} AS j
        WHERE next_due BETWEEN :floor AND :until ORDER BY next_due LIMIT :limit
    """
    return tx.all(statement, floor=floor, until=until, limit=limit, **_served_by(live))


def count(tx: Transaction) -> int:
    return int(tx.value("SELECT count(*) FROM {jobs}"))


def declared_names(tx: Transaction) -> list[str]:
    """Some names of declared jobs, for the suggestion in an error."""
    return [
        name
        for name, is_declared in tx.all("SELECT name, config IS NULL FROM {jobs} LIMIT 1000")
        if is_declared
    ]


def add(tx: Transaction, new: Sequence[JobRow]) -> set[str]:
    """Insert those whose names are free, and return the names."""
    statement = f"""
        INSERT INTO {{jobs}} ({", ".join(JobRow._fields)}) SELECT * FROM {_ROWS} WHERE true
        ON CONFLICT DO NOTHING RETURNING name
    """
    return set(tx.column(statement, rows=new)) if new else set()


def change(tx: Transaction, changed: Sequence[JobRow]) -> None:
    changes = ", ".join(f"{name} = r.{name}" for name in JobRow._fields[1:])
    tx.run(f"UPDATE {{jobs}} AS j SET {changes} FROM {_ROWS} WHERE j.name = r.name", rows=changed)


def move_on(tx: Transaction, moved: Sequence[tuple[str, int | None, int | None]]) -> None:
    statement = """
        UPDATE {jobs} AS j SET next_due = r.next_due, last_due = r.last_due
        FROM {rows name:text next_due:bigint last_due:bigint} WHERE j.name = r.name
    """
    tx.run(statement, rows=moved)


def delete(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM {jobs} WHERE name = :name", name=name)
    tx.run("DELETE FROM {failures} WHERE job = :name", name=name)


def _served_by(live: Sequence[Process]) -> dict[str, object]:
    served = {
        f"{what}\t{queue}"
        for each in live
        for what in (each.id, *each.profile.needs)
        for queue in ([""] if each.profile.queues is None else each.profile.queues)
    }
    return {"served": served, "tab": "\t"}


def _rows(found: Sequence[Any]) -> list[JobRow]:
    return list(map(JobRow._make, found))
