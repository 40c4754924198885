"""The poller's slower chores: taking over from dead processes, pruning, and pointing out orphans."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

from ontick.clock import SYSTEM
from ontick.store import claims, jobs, needs, processes
from ontick.store.database import Transaction, try_turn
from ontick.store.lease import Lease
from ontick.store.pruner import Pruner
from ontick.store.search import MOST_WARNINGS, Search

log = logging.getLogger("ontick")

_SWEEP_EVERY = 60.0
_OVERDUE = 1_500_000


class Upkeep:
    def __init__(self, lease: Lease, search: Search, pruner: Pruner, host: str) -> None:
        self._lease, self._search, self._pruner, self._host = lease, search, pruner, host
        self.due_at = self._sweep_at = 0.0
        self.working = 1  # how many processes are taking ticks
        self._reported: set[object] = set()
        self._looked_at = 0

    def recover(self, tx: Transaction) -> None:
        """The part that belongs in a round, so that what it frees is claimed at once."""
        if not self._lease.spares_others():
            claims.abandon(tx, processes.expired(tx))
        self.working = max(processes.count_working(tx), 1)
        if self._is_sweep_due():
            claims.cancel_strays(tx, self._host)

    def tidy(self, transaction: Callable[..., AbstractContextManager[Transaction]], *, leaving: bool) -> None:
        """The part that can wait until the round's ticks have started."""
        sweeps = self._is_sweep_due()
        self.due_at = SYSTEM.monotonic() + min(self._lease.length / 4, 2)
        if leaving:  # it would take its own jobs for orphans
            return
        if self._pruner.is_due(self._lease.now()):
            with transaction() as tx:
                # Two that prune at once could deadlock, and waiting for a frozen one could cost the lease.
                if try_turn(tx.connection):
                    self._pruner.prune(tx)
        if sweeps:
            self._sweep_at = SYSTEM.monotonic() + _SWEEP_EVERY
            # A very slow transaction can leave work below them.
            self._search.drop_floors()
        with transaction(write=False) as tx:
            self._search.raise_floors(tx)
            until = tx.now - _OVERDUE
            unserved = jobs.unserved(tx, (self._looked_at, until) if self._looked_at else None)
        self._looked_at = until
        for need, queue, name, count in unserved[:MOST_WARNINGS]:
            if self._is_news((need, queue)):
                more = f" (nor do {count - 1} more like it)" if count > 1 else ""
                message = "Job %r does not run%s until a process that runs queue %r %s"
                log.warning(message, name, more, queue, needs.explain(need), extra={"job": name})

    def _is_sweep_due(self) -> bool:
        return self.due_at >= self._sweep_at

    def _is_news(self, topic: object) -> bool:
        if len(self._reported) > 10_000:
            self._reported.clear()
        is_news = topic not in self._reported
        self._reported.add(topic)
        return is_news
