"""Finding finished runs, in the order of whichever index leads straight to them.

Outcomes other than success have their own indexes, by finishing time. The index of names is in the order of
recording, as it is written for every run, so there times are first turned into ids.
"""

from collections.abc import Iterator
from string import ascii_lowercase
from typing import Any, NamedTuple

from ontick.model.matching import Matching
from ontick.model.reruns import GIVEN_UP
from ontick.run import Outcome, Run
from ontick.runtime.activity import RunsOf
from ontick.runtime.ledger import RunQuery
from ontick.store import history, ids
from ontick.store.db.sql import Transaction, maybe_micros, micros
from ontick.store.history import Entry

_DISORDER = 10_000
_CHECKED_AT_ONCE = 500
# This is `reruns.needs_rerun`, which has two indexes of its own. A run that lingers is not yet over.
_NEEDS_RERUN = f"""
    outcome IN ({", ".join(f"'{outcome}'" for outcome in GIVEN_UP)})
    AND coalesce(is_final, true) AND rerun IS NULL
    AND coalesce(run, 0) NOT IN (SELECT id FROM {{queue}} WHERE process IS NOT NULL AND state = 'lingering')
"""


class _Mark(NamedTuple):
    """Only runs before this are wanted. With an id it is a row, and without one a time."""

    finished_at: int | None = None
    id: int | None = None


class Found(NamedTuple):
    finished_at: int
    id: int
    size: int


def read(tx: Transaction, query: RunQuery) -> list[Entry]:
    """A page of runs, newest first."""
    mark = _mark_of(tx, query.before)
    if query.matching is None:
        return _page(tx, query, mark)
    found: list[Entry] = []
    while len(found) < query.limit:
        page = _page(tx, query, mark)
        found += [entry for entry in page if query.matching.fits(entry.payload, entry.meta)]
        if len(page) < query.limit:
            break
        mark = _Mark(page[-1].finished_at, page[-1].id)
    return found[: query.limit]


def count(tx: Transaction, query: RunQuery) -> int:
    if query.matching is None:
        terms, parameters = _terms(query, _mark_of(tx, query.before), by_id=False)
        return int(tx.value(f"SELECT count(*) FROM {{runs}} AS h WHERE {' AND '.join(terms)}", **parameters))
    statement = "SELECT payload, meta FROM {runs} WHERE id {in ids:bigint}"
    return sum(
        query.matching.fits(payload, meta)
        for batch in in_batches(every(tx, query), _CHECKED_AT_ONCE)
        for payload, meta in tx.all(statement, ids=batch)
    )


def every(tx: Transaction, query: RunQuery) -> list[Found]:
    """The rows that may fit a query, oldest first. It is left to the caller to check `matching` exactly."""
    terms, parameters = _terms(query, _mark_of(tx, query.before), by_id=False)
    length = "octet_length" if tx.is_postgres else "length"
    statement = f"""
        SELECT finished_at, id, coalesce({length}(payload), 0) FROM {{runs}} AS h WHERE {" AND ".join(terms)}
    """
    return sorted(map(Found._make, tx.all(statement, **parameters)))


def in_batches(found: list[Any], most: int, most_bytes: int = 16_000_000) -> Iterator[list[int]]:
    """The ids of rows that have an `id` and a `size`, in batches that are bounded in rows and in bytes."""
    batch: list[int] = []
    size = 0
    for row in found:
        batch.append(row.id)
        size += row.size
        if len(batch) == most or size > most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def clue_terms(matching: Matching | None) -> tuple[list[str], dict[str, Any]]:
    """Conditions that every run which matches meets, and few others do. They serve the queue too."""
    terms, parameters = [], {}
    for number, group in enumerate(matching.clues if matching else ()):
        either = []
        for letter, clue in zip(ascii_lowercase, group, strict=False):
            name = f"clue_{'x' * number}{letter}"
            parameters[name] = like_pattern(clue)
            either += [f"{column} LIKE :{name} ESCAPE '!'" for column in ("payload", "meta")]
        terms.append(f"({' OR '.join(either)})")
    return terms, parameters


def of_term(of: RunsOf | None, name: str) -> str:
    """The condition that a run is a job's or a task's. `name` is the SQL for the name that the run has."""
    if of == "task":
        return "reason = 'enqueue'"
    if of == "job":
        history_from = f"(SELECT history_from FROM {{jobs}} AS j WHERE j.name = {name})"
        return f"coalesce(reason, '') <> 'enqueue' AND finished_at + 0 >= {history_from}"
    return "true"


def like_pattern(part: str) -> str:
    """For `LIKE ... ESCAPE '!'`, to find text that holds `part`. SQLite refuses a very long pattern."""
    escaped = part[:1000].translate({ord(character): f"!{character}" for character in "!%_"})
    return f"%{escaped}%"


def _mark_of(tx: Transaction, before: float | Run | None) -> _Mark:
    if not isinstance(before, Run):
        return _Mark(maybe_micros(before))
    for entry in history.attempts(tx, ids.to_number(before.id)):
        if entry.attempt == before.attempt:
            return _Mark(entry.finished_at, entry.id)
    if before.finished_at is None:
        return _Mark()
    return _Mark(micros(before.finished_at.timestamp()))  # It has been pruned since.


def _terms(query: RunQuery, mark: _Mark, *, by_id: bool) -> tuple[list[str], dict[str, Any]]:
    """With `by_id` they are written so that the database does not choose an index of times."""
    finished_at = "finished_at + 0" if by_id else "finished_at"
    terms, parameters = clue_terms(query.matching)
    parameters |= {"name": query.name, "since": maybe_micros(query.since)}
    parameters |= {"mark_at": mark.finished_at, "mark_id": mark.id}
    if query.name is not None:
        terms.append("{of :name}")
    if query.outcome is not None:
        terms.append(f"outcome = '{Outcome(query.outcome)}'")
    if query.outcome not in (None, Outcome.succeeded):
        terms.append("outcome <> 'succeeded'")
    if query.needs_rerun:
        terms.append(_NEEDS_RERUN)
    if query.since is not None:
        terms.append(f"{finished_at} >= :since")
    if mark.id is not None:
        terms.append("id < :mark_id" if by_id else "(finished_at, id) < (:mark_at, :mark_id)")
    elif mark.finished_at is not None:
        terms.append(f"{finished_at} < :mark_at")
    terms.append(of_term(query.of, "h.job" if query.name is None else ":name"))
    return terms, parameters


def _page(tx: Transaction, query: RunQuery, mark: _Mark) -> list[Entry]:
    has_own_index = query.needs_rerun or query.outcome not in (None, Outcome.succeeded)
    has_times = query.since is not None or (mark.finished_at is not None and mark.id is None)
    by_id = not has_own_index and (query.name is not None or not has_times)
    terms, parameters = _terms(query, mark, by_id=by_id)
    parameters["limit"] = query.limit
    if by_id and query.name is not None:
        if query.since is not None:
            parameters["floor"] = _id_beyond(tx, query.name, micros(query.since), is_later=False)
        if mark.finished_at is not None and mark.id is None:
            parameters["ceiling"] = _id_beyond(tx, query.name, mark.finished_at, is_later=True)
        bounds = {"floor": "id > :floor", "ceiling": "id < :ceiling"}
        terms += [term for name, term in bounds.items() if parameters.get(name)]
    order = "id DESC" if by_id else "finished_at DESC, id DESC"
    if query.name is not None:
        order = f"job DESC, {order}"
    statement = f"{history.SELECT} WHERE {' AND '.join(terms)} ORDER BY {order} LIMIT :limit"
    return history.entries(tx.all(statement, **parameters))


def _id_beyond(tx: Transaction, name: str, moment: int, *, is_later: bool) -> int | None:
    """An id past which every run of this name finished later than `moment`, or else earlier.

    Runs are recorded in about the order in which they finish, and this allows `_DISORDER` places for "about".
    None if the name has fewer runs than that on that side, which are then quick to read.
    """
    side, furthest, way = (">=", "max", "ASC") if is_later else ("<", "min", "DESC")
    nearest = f"""
        SELECT {furthest}(id) FROM (
            SELECT id FROM {{runs}} WHERE finished_at {side} :moment ORDER BY finished_at {way} LIMIT 100
        ) AS nearest
    """
    beyond = f"""
        SELECT id FROM {{runs}} WHERE {{of :name}} AND id {side} :id ORDER BY job {way}, id {way}
        LIMIT 1 OFFSET :places
    """
    id = tx.value(nearest, moment=moment)
    if id is None:
        return None
    found: int | None = tx.value(beyond, name=name, id=id, places=_DISORDER)
    return found
