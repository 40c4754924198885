"""What there is for this process to do, found in one round trip."""

import logging
from typing import Any, NamedTuple

from ontick.clock import SYSTEM, Clock
from ontick.model.jobs import LEEWAY
from ontick.model.runs import Cancel
from ontick.store import job_rows, queue
from ontick.store.change import Change
from ontick.store.db.sql import Query, Transaction, micros
from ontick.store.due import Unreadable
from ontick.store.processes import SILENCE
from ontick.store.queue import Head
from ontick.store.timing import can_be_read
from ontick.store.worker.lease import Lease

log = logging.getLogger("ontick")

MOST_WARNINGS = 20
LANES_AT_ONCE = 500
_FAR_AHEAD = 3600 * 1_000_000  # The search for a job of its own reads no further than this.

_LOOK = f"""
    SELECT * FROM (
        SELECT 'due', name, next_due FROM {{jobs}} AS j WHERE {job_rows.MINE} ORDER BY next_due LIMIT 1
    ) AS due
    UNION ALL SELECT 'scheduled', '', (
        SELECT run_at FROM {{queue}} WHERE state = 'scheduled' ORDER BY 1 LIMIT 1
    )
    UNION ALL SELECT 'opening', '', (SELECT id FROM {{openings}} ORDER BY 1 LIMIT 1)
    UNION ALL SELECT 'cancel', cancel, id FROM {{queue}} WHERE cancel IS NOT NULL AND {queue.IS_MINE}
    UNION ALL SELECT 'paused', name, 0 FROM {{tasks}} WHERE paused
"""


class View(NamedTuple):
    """What one look finds."""

    heads: list[Head]  # These are the first runs of the lanes in the window.
    due: int | None  # At this time a job of this process's is next due.
    due_job: str
    scheduled: int | None  # At this time a scheduled run is next due.
    has_openings: bool
    cancels: list[tuple[int, Cancel]]
    paused_tasks: frozenset[str]

    def with_readied(self, change: Change) -> "View":
        """Add what this round has made ready since the look, also in lanes outside the window."""
        heads = {head.lane: head for head in self.heads}
        for lane, (priority, run_at) in change.readied_lanes.items():
            first = Head(priority, run_at, 0, lane)
            heads[lane] = min(first, heads.get(lane, first))
        return self._replace(heads=list(heads.values()))


class LaneWindow:
    """The lanes that a round looks at. That is all of them, or a moving window if they are very many."""

    def __init__(self, which: str) -> None:
        self._which = which
        self._after = ""

    @property
    def is_mid_lap(self) -> bool:
        return bool(self._after)

    def ask(self, tx: Transaction) -> Query:
        return queue.ask_heads(tx, self._which, self._after, LANES_AT_ONCE)

    def move_past(self, heads: list[Head]) -> None:
        self._after = heads[-1].lane if len(heads) == LANES_AT_ONCE else ""


class Search:
    """Finds this process's work.

    Jobs that no process can run stay overdue, and reading past them all would get slower as they gather. So
    the search for due jobs starts from a recent time, the floor. A full search is made as often as takes a
    twentieth of the time, which with few such jobs is always.
    """

    def __init__(self, lease: Lease, clock: Clock) -> None:
        self.unreadable: set[str] = set()  # No run that has one of these timings is claimed.
        self._unfollowed: set[str] = set()  # No tick is handed out for a job that has one of these.
        self.window = LaneWindow(queue.IS_READY)
        self._lease, self._clock = lease, clock
        self._floor = 0
        self._next_full_search = 0.0

    def mine(self) -> dict[str, Any]:
        """The parameters of `job_rows.MINE`."""
        queues = self._lease.queues
        return {
            "me": self._lease.id,
            "unreadable": self._unfollowed,
            "floor": self._floor,
            "all_queues": queues is None,
            "queues": queues or (),
        }

    def look(self, tx: Transaction) -> View:
        began = self._clock.monotonic()
        is_full = began >= self._next_full_search
        if is_full:
            self._floor = 0
        heads = self.window.ask(tx)
        view = read_view(self.ask_besides_lanes(tx).rows, list(map(Head._make, heads.rows)))
        if is_full:
            took = self._clock.monotonic() - began
            self._next_full_search = began + min(20 * took, 2.0) if took > 0.005 else 0
        # A date that has just passed can be saved at any time.
        self._floor = min(view.due or tx.now, tx.now - micros(LEEWAY) - SILENCE)
        return view

    def ask_besides_lanes(self, tx: Transaction) -> Query:
        """The rest of a look, whose rows are for `read_view`."""
        # A virtual clock has no polls, so it must know of a tick however far off that is.
        horizon = _FAR_AHEAD if self._clock is SYSTEM else 2**60
        statement = _LOOK.replace(":until", "{now} + CAST(:horizon AS bigint)")
        return tx.ask(statement, horizon=horizon, **self.mine())

    def leave_out(self, unreadable: Unreadable) -> None:
        """Pass over the jobs and runs that have these timings, until they are given others.

        A schedule whose calendar has run out of data can still be read, so the runs of its job go on.
        """
        for name, error in list(unreadable.values())[:MOST_WARNINGS]:
            message = "Job %r, like any with the same schedule, is left as it is and does not run: %s"
            log.error(message, name, error, extra={"job": name})
        self._unfollowed.update(unreadable)
        self.unreadable.update(timing for timing in unreadable if not can_be_read(timing))


def read_view(rows: list[Any], heads: list[Head]) -> View:
    def of_kind(wanted: str) -> list[tuple[Any, Any]]:
        return [(text, number) for kind, text, number in rows if kind == wanted and number is not None]

    due_job, due = next(iter(of_kind("due")), ("", None))
    return View(
        heads=heads,
        due=due,
        due_job=due_job,
        scheduled=next((at for _, at in of_kind("scheduled")), None),
        has_openings=bool(of_kind("opening")),
        cancels=[(id, how) for how, id in of_kind("cancel")],
        paused_tasks=frozenset(name for name, _ in of_kind("paused")),
    )
