"""Moving waiting runs on: to their time, through their series and their lock, and into their lane.

Whoever changes who holds or waits at a gate names that gate in its `Change`. If the same transaction does
not get to the gate, it leaves the names in the table of openings. One process at a time reads them and lets
the next run through. So no opening is lost, however transactions interleave, and a round reads only the
gates that moved.
"""

import json
from collections.abc import Collection, Sequence

from ontick.model import runs
from ontick.store import job_rows, queue
from ontick.store.change import Change
from ontick.store.fleet import Fleet
from ontick.store.queue import Row

_RUNS_AT_ONCE = 1000  # Each may be written three times, and the ticks that are due wait for that.
_OPENINGS_AT_ONCE = 20


def advance(change: Change) -> None:
    """Move on what can be. The caller has the mutex "gates", or two could each give one gate to a run."""
    tx = change.tx
    openings = """
        DELETE FROM {openings} WHERE id {any} (SELECT id FROM {openings} ORDER BY id LIMIT :limit) {end}
        RETURNING gates
    """
    left_by_others = tx.ask(openings, limit=_OPENINGS_AT_ONCE)
    come_due = queue.lock_come_due(tx, _RUNS_AT_ONCE)
    change.has_read_openings = len(left_by_others.rows) < _OPENINGS_AT_ONCE
    for (text,) in left_by_others.rows:
        gates = json.loads(text)
        change.opened_series.update(gates["series"])
        change.opened_locks.update(gates["locks"])
    place(change, queue.rows(come_due.rows))
    _open_series(change)
    _open_locks(change)


def leave_openings(change: Change) -> None:
    """Call it last in a transaction."""
    if change.opened_series or change.opened_locks:
        gates = json.dumps({"series": list(change.opened_series), "locks": list(change.opened_locks)})
        change.tx.run("INSERT INTO {openings} (gates) VALUES (:gates)", gates=gates)


def place(change: Change, rows: Sequence[Row], *, leads: bool = False, has_lock: bool = False) -> list[Row]:
    """Have locked runs wait for the first thing that each lacks, and return them as they then are.

    `leads` gives each the lead of its series, and `has_lock` its lock. A ready run keeps its lock.
    """
    now = change.tx.now
    fleet = Fleet(change.tx, [row for row in rows if row.lock is not None])
    retries = {row.job for row in rows if runs.is_held_by_pause(row.reason, row.attempt)}
    paused = job_rows.paused_among(change.tx, retries)
    placed = []
    for row in rows:
        if leads:
            row = row._replace(leads_since=now)
        state = runs.place(
            is_paused=row.job in paused and runs.is_held_by_pause(row.reason, row.attempt),
            is_early=row.state == "scheduled" and row.run_at > now,
            is_behind=row.series is not None and row.leads_since is None,
            has_lock=row.lock is not None,
            is_served=row.lock is not None and fleet.would_take(row),
            is_locked_out=not (has_lock or row.state == "ready"),
        )
        placed.append(row.in_state(state, now))
    queue.save(change, list(zip(rows, placed, strict=True)))
    return placed


def follow_pause(change: Change, name: str, paused: bool) -> None:
    """Hold back the retries of a locked job, or let them go. One that is let go queues for its lock anew."""
    now, moves = change.tx.now, []
    for row in queue.lock_of_job(change.tx, name):
        if row.state == "paused" and not paused:
            moves.append((row, row.in_state("scheduled", now)._replace(run_at=max(row.run_at, now))))
        elif row.state in runs.WAITING and paused and runs.is_held_by_pause(row.reason, row.attempt):
            moves.append((row, row.in_state("paused", now)))
    queue.save(change, moves)


def _open_series(change: Change) -> None:
    firsts = dict(queue.next_in_series(change.tx, change.opened_series))
    rows = [row for row in queue.lock_to_move(change.tx, firsts) if row.state == "blocked"]
    # A gate whose next run someone else is changing stays open, to be looked at again.
    change.opened_series = set(firsts.values()) - {row.series for row in rows}
    if rows:
        place(change, rows, leads=True)


def _open_locks(change: Change) -> None:
    firsts = dict(queue.next_at_locks(change.tx, change.opened_locks))
    rows = [row for row in queue.lock_to_move(change.tx, firsts) if row.state == "locked_out"]
    placed = place(change, rows, has_lock=True) if rows else []
    # A lock also stays open if its next run turns out to be one that no process would take.
    change.opened_locks = set(firsts.values()) - {row.lock for row in placed if row.state == "ready"}
    refused = {firsts[row.id] for row in placed if row.state != "ready"}
    if refused:
        _thin_lines(change, refused)


def _thin_lines(change: Change, locks: Collection[str]) -> None:
    """Take runs that no process would take out of the lines at these locks, many at a time.

    When a task is paused or its processes leave, its whole backlog may stand before the others' runs.
    """
    fronts = queue.fronts_at_locks(change.tx, locks, _RUNS_AT_ONCE // len(locks) + 1)
    place(change, [row for row in queue.lock_to_move(change.tx, fronts) if row.state == "locked_out"])
