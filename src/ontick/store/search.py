"""Where a process looks for work: among the jobs that it can run, and no further back than need be."""

import logging
from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from ontick.runtime.home import LEEWAY
from ontick.store import claims, due, processes
from ontick.store.claims import Waiting
from ontick.store.database import Transaction
from ontick.store.holdings import LEAST_URGENT, MOST_URGENT, Room
from ontick.store.sql import batch

log = logging.getLogger("ontick")

MOST_WARNINGS = 20

_NEXT_WORK = select(due.EARLIEST_DUE, claims.EARLIEST_READY)
_OLDEST_WORK = select(due.EARLIEST_DUE, claims.EARLIEST_WAITING)


class Search:
    """Orphans stay overdue, and other processes' claims pile up, so a search through them all would get
    slower as they gather. It starts from a floor instead: the time of the oldest that this process can run.
    """

    def __init__(self, me: str, queues: Collection[str] | None) -> None:
        self._unreadable: set[str] = set()
        self._parameters: dict[str, Any] = {
            "me": me,
            "all_queues": queues is None,
            "queues": batch(queues or ()),
            "unreadable": batch(()),
        }
        self.drop_floors()

    def drop_floors(self) -> None:
        self._parameters |= {"due_floor": 0, "claims_floor": 0}

    def raise_floors(self, tx: Transaction) -> None:
        recently = tx.now - processes.SILENCE  # a transaction that began since then may yet commit
        # A date that has just passed can be saved at any time, and may lie below the floor.
        self._parameters["due_floor"] = min(self._parameters["due_floor"], recently - LEEWAY * 1000)
        [oldest] = tx.all(_OLDEST_WORK, until=recently, least_urgent=LEAST_URGENT, **self._parameters)
        for floor, time in zip(("due_floor", "claims_floor"), oldest, strict=True):
            self._parameters[floor] = recently if time is None else time

    def leave_out(self, unreadable: due.Unreadable) -> None:
        """Pass over the jobs that have these timings, until they are given others."""
        if unreadable:
            for name, error in list(unreadable.values())[:MOST_WARNINGS]:
                message = "Job %r, like any with the same schedule, is left as it is and does not run: %s"
                log.error(message, name, error, extra={"job": name})
            self._unreadable.update(unreadable)
            self._parameters["unreadable"] = batch(self._unreadable)

    def next_work(self, tx: Transaction, room: Room, until: int) -> int:
        """When a job next comes due or a claim can be taken, if that is before `until`."""
        [times] = tx.all(_NEXT_WORK, until=until, **self._fitting(room))
        return min((time for time in times if time is not None), default=until)

    def lock_due(self, tx: Transaction) -> list[Any]:
        return list(tx.all(due.LOCK_DUE, until=tx.now, **self._parameters))

    def lock_claims(self, tx: Transaction, room: Room) -> list[Waiting]:
        fitting = self._fitting(room)
        if fitting["least_urgent"] is None:
            return []
        found = tx.all(claims.LOCK_READY, until=tx.now, limit=room.free(MOST_URGENT), **fitting)
        return list(map(Waiting._make, found))

    def _fitting(self, room: Room) -> dict[str, Any]:
        return self._parameters | {"least_urgent": room.least_urgent(), "crowded": batch(room.crowded)}
