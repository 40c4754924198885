"""What a process does in the store, from joining it to leaving it.

Each round is one transaction: renew the lease, write what has ended, hand out what is due, and claim what
there is room for. Between rounds one cheap query asks when there will next be something to do.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from math import ceil

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.runtime.engine import Engine
from ontick.runtime.entry import Attempt
from ontick.runtime.lock import LOCK
from ontick.store import claims, due, jobs
from ontick.store.claims import Waiting
from ontick.store.database import Database, PrivateLine, Transaction
from ontick.store.history import Record, date
from ontick.store.holdings import Holdings
from ontick.store.jobs import Stored
from ontick.store.lease import Lease
from ontick.store.pruner import Pruner
from ontick.store.search import Search
from ontick.store.sql import micros
from ontick.store.upkeep import Upkeep
from ontick.store.views import Views

log = logging.getLogger("ontick")

POLL_EVERY = 0.5
# The pause after leaving ticks for other processes, and how long those have to take them.
TURN = 0.02
FREE_FOR_ALL = 0.1


class Rounds:
    def __init__(
        self,
        database: Database,
        engine: Engine,
        lease: Lease,
        holdings: Holdings,
        queues: Collection[str] | None,
        pruner: Pruner,
        views: Views,
    ) -> None:
        self._database, self._engine, self._views, self._pruner = database, engine, views, pruner
        self._lease, self._holdings = lease, holdings
        self._line = PrivateLine()
        self._in_doubt = False  # the database may hold this process to claims that it does not know of
        self._search = Search(lease.id, queues)
        self._upkeep = Upkeep(lease, self._search, pruner, engine.runner.host)

    def join(self) -> None:
        """Take out the lease, in the caller's thread, so that a store that cannot be used raises there."""
        began = SYSTEM.monotonic()
        with self._database.transaction() as tx:
            self._lease.renew(tx)
        self._lease.renewed(began)

    def step(self) -> float:
        """Do what there is to do, and return how long to pause."""
        self._holdings.put_back_stale()
        until_upkeep = self._upkeep.due_at - SYSTEM.monotonic()
        must_write = self._holdings.has_endings() or self._lease.has_changes() or self._in_doubt
        if not must_write and until_upkeep > 0 and (wait := self._peek()) > 0:
            return min(wait, until_upkeep)
        pause = self._round(until_upkeep <= 0)
        if until_upkeep <= 0:
            self._upkeep.tidy(self._transaction, leaving=self._engine.is_halted)
        return pause

    def note_failure(self) -> None:
        """A transaction has failed, perhaps after its commit, and perhaps for every process."""
        self._line.close()
        self._in_doubt = True
        self._lease.spare_others()

    def leave(self) -> None:
        """Write what is left to write, and give up the lease."""
        with self._transaction() as tx:
            self._write_endings(tx)
            claims.abandon(tx, {self._lease.id: self._engine.runner.host})
        self._lease.end()
        self._line.close()
        self._database.close()

    def _transaction(self, *, write: bool = True) -> AbstractContextManager[Transaction]:
        return self._database.transaction(write=write, timeout=self._lease.length, on=self._line)

    def _peek(self) -> float:
        """Seconds until a job comes due or a claim can be taken."""
        if self._engine.is_halted:
            return POLL_EVERY
        with self._transaction(write=False) as tx:
            next_work = self._search.next_work(tx, self._holdings.room(), tx.now + micros(POLL_EVERY))
        self._lease.last_contact = SYSTEM.time()
        return (next_work - tx.now) / 1e6

    def _round(self, with_upkeep: bool) -> float:
        began = SYSTEM.monotonic()
        with self._transaction() as tx:
            written = self._write_endings(tx)
            # Jobs that it has become able to run may have been due for any time.
            if self._lease.has_learned():
                self._search.drop_floors()
            if with_upkeep:
                self._upkeep.recover(tx)
            locked = [] if self._engine.is_halted else self._search.lock_due(tx)
            unreadable = due.hand_out(tx, locked, self._engine.runner.host, self._lease.since)
            taken, left_some = ([], False) if self._engine.is_halted else self._claim(tx)
            stored = jobs.by_name(tx, {claim.job for claim in taken} | {record.job for record in tx.news})
        self._in_doubt = False
        self._lease.renewed(began)
        self._holdings.written()
        self._search.leave_out(unreadable | self._accept(taken, stored))
        self._pruner.wrote(written + tx.news)
        self._views.report(tx.news, stored)
        if len(locked) == due.AT_ONCE or ((locked or written or taken) and not left_some):
            # Other processes can only poll for SQLite's lock, so they need a gap in which to find it free.
            return TURN / 4 if self._database.dialect == "sqlite" and self._upkeep.working > 1 else 0
        return TURN

    def _write_endings(self, tx: Transaction) -> list[Record]:
        if not self._lease.renew(tx):
            log.error(
                "This process was out of touch with the store for longer than its lease, and lost its claims"
            )
            self._holdings.keep_only({})
        elif self._in_doubt:
            self._holdings.keep_only(claims.reconcile(tx, self._lease.id, self._holdings.believed()))
        return claims.end(tx, self._holdings.endings())

    def _claim(self, tx: Transaction) -> tuple[list[Waiting], bool]:
        """Take an even share of the new ticks, and any that others have left. Also says if some remain."""
        room = self._holdings.room()
        waiting = self._search.lock_claims(tx, room)
        left_over = tx.now - micros(FREE_FOR_ALL)
        old = sum(claim.run_at < left_over for claim in waiting)
        taken = room.choose(waiting[: old + ceil((len(waiting) - old) / self._upkeep.working)])
        claims.take(tx, self._lease.id, taken)
        return taken, len(taken) < len(waiting)

    def _accept(self, taken: Sequence[Waiting], stored: Mapping[str, Stored]) -> due.Unreadable:
        """Give the claims to the runner, now that they are committed."""
        runner, now = self._engine.runner, SYSTEM.monotonic()
        ready, unreadable = defaultdict(list), {}
        with LOCK:
            # Any of this can have changed since the claims were chosen.
            willing = self._lease.holds() and not self._engine.is_halted
            for claim in taken:
                job, entry = stored.get(claim.job), None
                if willing and job and self._lease.can(job.need):
                    try:
                        entry = self._views.runnable(job)
                    except CronError as error:
                        unreadable[job.timing] = job.name, error
                if entry is None:
                    self._in_doubt = True  # so the next round finds that it is not held, and puts it back
                    continue
                run = Attempt(entry, date(claim.scheduled_at, entry.timeline.zone), runner.host)
                run.attempt = claim.attempt
                self._holdings.add(claim, run, now)
                runner.accept(run)
                if claim.late and claim.attempt == 1:
                    runner.mark_late(run)
                ready[claim.priority].append(run)
            for priority, runs in ready.items():
                runner.enqueue(runs, priority)
        return unreadable
