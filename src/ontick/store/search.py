"""What there is for this process to do, found in one statement."""

import logging
from typing import Any, NamedTuple

from ontick.clock import Clock
from ontick.runtime.due import LEEWAY
from ontick.store import job_rows, lanes, queue, turns
from ontick.store.db.sql import Transaction, micros
from ontick.store.due import Unreadable
from ontick.store.lease import Lease
from ontick.store.processes import SILENCE

log = logging.getLogger("ontick")

MOST_WARNINGS = 20
FAR_AHEAD = 3600 * 1_000_000

_LOOK = f"""
    {queue.LANES}
    SELECT 'lane', lane, run_at FROM lanes
    UNION ALL SELECT * FROM (
        SELECT 'due', name, next_due FROM {{jobs}} AS j WHERE {job_rows.MINE} ORDER BY next_due LIMIT 1
    ) AS due
    UNION ALL SELECT 'turn', '', min(run_at) FROM {{queue}} WHERE stage = 1 AND {{unpaused}}
    UNION ALL SELECT * FROM (SELECT 'turn', '', 0 FROM ({turns.NEXT_IN_TURN}) AS next LIMIT 1) AS free
    UNION ALL SELECT 'cancel', cancel, id FROM {{queue}} WHERE cancel IS NOT NULL AND process || '' = :me
"""


class View(NamedTuple):
    """What one look finds for this process."""

    # The lanes that it can serve, most urgent first, each with the time of its first run.
    lanes: list[tuple[str, int]]
    due: int | None  # when a job of its own is next due
    due_job: str
    turn: int | None  # when a turn can next be given
    cancels: list[tuple[int, str]]


class Search:
    """Finds this process's work.

    Jobs that no process can run stay overdue, and reading past them all would get slower as they gather. So
    the search for due jobs starts from a recent time, the floor. A full search is made as often as takes a
    twentieth of the time, which with few such jobs is always.
    """

    def __init__(self, lease: Lease, clock: Clock) -> None:
        self.unreadable: set[str] = set()
        self._lease, self._clock = lease, clock
        self._floor = 0
        self._next_full_search = 0.0

    def mine(self) -> dict[str, Any]:
        """The parameters of `job_rows.MINE`."""
        queues = self._lease.queues
        able = {"me": self._lease.id, "needs": self._lease.needs, "unreadable": self.unreadable}
        return able | {"floor": self._floor, "all_queues": queues is None, "queues": queues or ()}

    def look(self, tx: Transaction) -> View:
        began = self._clock.monotonic()
        if is_full := began >= self._next_full_search:
            self._floor = 0
        served, due, due_job, turn, cancels = [], None, "", None, []
        for kind, text, number in tx.all(_LOOK, until=tx.now + FAR_AHEAD, **self.mine()):
            if kind == "lane":
                if self._serves(text):
                    served.append((text, number))
            elif kind == "due":
                due, due_job = number, text
            elif kind == "cancel":
                cancels.append((number, text))
            elif number is not None:
                turn = number if turn is None else min(turn, number)
        if is_full:
            took = self._clock.monotonic() - began
            self._next_full_search = began + 20 * took if took > 0.005 else 0
        # A date that has just passed can be saved at any time.
        self._floor = min(due or tx.now, tx.now - micros(LEEWAY) - SILENCE)
        served.sort(key=lambda lane: (lanes.read_lane(lane[0]).priority, lane[1]))
        return View(served, due, due_job, turn, cancels)

    def leave_out(self, unreadable: Unreadable) -> None:
        """Pass over the jobs and runs that have these timings, until they are given others."""
        for name, error in list(unreadable.values())[:MOST_WARNINGS]:
            message = "Job %r, like any with the same schedule, is left as it is and does not run: %s"
            log.error(message, name, error, extra={"job": name})
        self.unreadable.update(unreadable)

    def _serves(self, text: str) -> bool:
        lane, queues = lanes.read_lane(text), self._lease.queues
        return (queues is None or lane.queue in queues) and (
            lane.need == lanes.DECLARED or lane.need in self._lease.needs
        )
