"""The poller's slower chores: taking over from dead processes, pruning, and pointing out orphans."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.store import claims, jobs, processes
from ontick.store.database import Transaction, take_turn
from ontick.store.history import Pruner, Record
from ontick.store.lease import Lease

log = logging.getLogger("ontick")

# Orphans stay overdue, so looking for due jobs among all of them would get slower as they gather. Most looks
# reach back only this many microseconds, and one in each such span reaches all the way.
RECENT = 60_000_000
_OVERDUE = 1_500_000
_MOST_WARNINGS = 20


class Upkeep:
    def __init__(self, lease: Lease, pruner: Pruner, host: str) -> None:
        self._lease, self._pruner, self._host = lease, pruner, host
        self.due_at = 0.0
        self.working = 1  # how many processes are taking ticks
        self.floor = 0  # no job that this process can run was due before this
        self.unreadable: set[str] = set()
        self._reported: set[object] = set()
        self._swept_at = self._looked_at = 0
        self._spare_until = 0.0

    def spare_others(self) -> None:
        """The store may be away for everyone. When it is back, let them renew before taking them for dead."""
        self._spare_until = SYSTEM.monotonic() + self._lease.length / 2 + 1

    def recover(self, tx: Transaction) -> list[Record]:
        """The part that belongs in a round, so that what it frees is claimed at once."""
        records = claims.abandon(tx, processes.expired(tx)) if SYSTEM.monotonic() > self._spare_until else []
        self.working = max(processes.count_working(tx), 1)
        if abs(tx.now - self._swept_at) > RECENT:
            self._swept_at, self.floor = tx.now, 0
            self.unreadable.clear()
            records += claims.cancel_strays(tx, self._host)
        return records

    def saw(
        self, now: int, records: Sequence[Record], unreadable: Mapping[str, CronError], *, caught_up: bool
    ) -> None:
        self._pruner.wrote(records)
        if caught_up:
            self.floor = now - RECENT
        for name, error in unreadable.items():
            self.unreadable.add(name)
            if self._is_news((name, str(error))):
                log.error("Job %r is left as it is, and does not run: %s", name, error, extra={"job": name})

    def tidy(self, transaction: Callable[..., AbstractContextManager[Transaction]]) -> None:
        """The part that can wait until the round's ticks have started."""
        self.due_at = SYSTEM.monotonic() + min(self._lease.length / 4, 2)
        if self._pruner.is_due(self._lease.now()):
            with transaction() as tx:
                take_turn(tx.connection)  # two that prune at once could deadlock
                self._pruner.prune(tx)
        with transaction(write=False) as tx:
            until = tx.now - _OVERDUE
            unserved = jobs.unserved(tx, (self._looked_at, until) if self._looked_at else None)
        self._looked_at = until
        for need, queue, name, count in unserved[:_MOST_WARNINGS]:
            if self._is_news((need, queue)):
                more = f" (nor do {count - 1} more like it)" if count > 1 else ""
                message = "Job %r does not run%s until a process that runs queue %r %s"
                log.warning(message, name, more, queue, processes.explain(need), extra={"job": name})

    def _is_news(self, topic: object) -> bool:
        if len(self._reported) > 10_000:
            self._reported.clear()
        is_news = topic not in self._reported
        self._reported.add(topic)
        return is_news
