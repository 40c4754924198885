"""The thread that talks to the store, so that the timer and the workers never wait for it.

Each round is one transaction: renew the lease, write what has ended, hand out what is due, and claim what
there is room for. Between rounds one cheap query asks when there will next be something to do.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from math import ceil
from queue import Empty, SimpleQueue
from threading import Event

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.runtime.engine import LAST_WAIT, Engine
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.threads import LOCK, spawn
from ontick.store import claims, due, jobs, processes
from ontick.store.claims import Waiting
from ontick.store.database import Database, PrivateLine, Transaction
from ontick.store.history import Pruner, Record, date
from ontick.store.holdings import Holdings
from ontick.store.jobs import Stored
from ontick.store.lease import Lease
from ontick.store.search import Search
from ontick.store.sql import micros
from ontick.store.upkeep import Upkeep
from ontick.store.views import Views

log = logging.getLogger("ontick")

POLL_EVERY = 0.5
# The pause after leaving ticks for other processes, and how long those have to take them.
TURN = 0.02
FREE_FOR_ALL = 0.1


class Poller:
    """It is its engine's timetable: a job that is added to it is one that this process is able to run."""

    def __init__(
        self,
        database: Database,
        engine: Engine,
        lease: float,
        queues: Collection[str] | None,
        pruner: Pruner,
        views: Views,
    ) -> None:
        self._database, self._engine, self._views, self._pruner = database, engine, views, pruner
        self._line = PrivateLine()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._rung = self._closing = self._has_left = False
        self._trouble: str | None = None  # why the last step failed
        self._in_doubt = False  # the database may hold this process to claims that it does not know of
        self._ended = Event()
        self._holdings = Holdings(engine.runner, self.ring)
        self.lease = Lease(engine, lease, queues, self._lapse)
        self._search = Search(self.lease.id, queues)
        self._upkeep = Upkeep(self.lease, self._search, pruner, engine.runner.host)

    def add(self, entry: Entry) -> None:
        self.learn(processes.code_need(entry.name))

    def learn(self, need: str) -> None:
        self.lease.learn(need)
        self.ring()

    def remove(self, entry: Entry) -> None:
        if not self._engine.is_halted:  # a shutdown says so once, for all its jobs
            self.lease.unlearn(processes.code_need(entry.name))
        self.ring()

    def ring(self) -> None:
        """Have the thread look now."""
        if not self._rung:
            self._rung = True
            self._bell.put(None)

    def is_in_touch(self) -> bool:
        return self.lease.holds() and self._trouble is None

    def join(self) -> None:
        """Take out the lease, in the caller's thread, so that a store that cannot be used raises there."""
        began = SYSTEM.monotonic()
        with self._database.transaction() as tx:
            self.lease.renew(tx)
        self.lease.renewed(began)

    def start(self) -> None:
        if not spawn("store", self._run):
            raise CronError("no thread can be started for the store")

    def close(self) -> None:
        self._closing = True
        self.ring()
        # A store that is away is waited for only if there are outcomes to write or claims to release.
        if self._trouble is None or not self._holdings.is_empty():
            self._ended.wait(LAST_WAIT)
        if not (self._has_left or self._holdings.is_empty()):
            log.warning(
                "The store was not told of this shutdown; its runs will be abandoned when the lease ends"
            )
        self.lease.end()

    def leave(self) -> None:
        """Write what is left to write, and give up the lease."""
        with self._transaction() as tx:
            self._write_endings(tx)
            claims.abandon(tx, {self.lease.id: self._engine.runner.host})
        self.lease.end()
        self._line.close()
        self._database.close()
        self._has_left = True

    def _run(self) -> None:
        while not self._has_left:
            try:
                pause = self._step()
            except Exception as error:
                self._fail(error)
                if self._closing and (self._holdings.is_empty() or not self.lease.holds()):
                    break
                time.sleep(POLL_EVERY)  # the bell would ring for every run that ends
                continue
            if self._trouble is not None:
                self._trouble = None
                log.warning("The store works again")
            with suppress(Empty):
                self._bell.get(timeout=pause)
            self._rung = False
        self._ended.set()

    def _fail(self, error: Exception) -> None:
        self._line.close()
        self._in_doubt = True
        self.lease.spare_others()
        if str(error) != self._trouble:
            self._trouble = str(error)
            message = "No tick will start until the store works again: %s"
            log.error(message, error, exc_info=not isinstance(error, CronError))

    def _lapse(self) -> None:
        """Called by the timer, which leaves logging to another thread."""
        if not self._holdings.is_empty():
            message = "The lease of %gs was not renewed in time, so this process abandons its running ticks"
            self._engine.reporter.aside(partial(log.error, message, self.lease.length))
            self._holdings.give_up()

    def _step(self) -> float:
        """Do what there is to do, and return how long to pause."""
        if self._closing:
            self.leave()
            return 0
        self._holdings.put_back_stale()
        until_upkeep = self._upkeep.due_at - SYSTEM.monotonic()
        must_write = self._holdings.has_endings() or self.lease.has_changes() or self._in_doubt
        if not must_write and until_upkeep > 0 and (wait := self._peek()) > 0:
            return min(wait, until_upkeep)
        pause = self._round(until_upkeep <= 0)
        if until_upkeep <= 0:
            self._upkeep.tidy(self._transaction, leaving=self._engine.is_halted)
        return pause

    def _transaction(self, *, write: bool = True) -> AbstractContextManager[Transaction]:
        return self._database.transaction(write=write, timeout=self.lease.length, on=self._line)

    def _peek(self) -> float:
        """Seconds until a job comes due or a claim can be taken."""
        if self._engine.is_halted:
            return POLL_EVERY
        with self._transaction(write=False) as tx:
            next_work = self._search.next_work(tx, self._holdings.room(), tx.now + micros(POLL_EVERY))
        self.lease.last_contact = SYSTEM.time()
        return (next_work - tx.now) / 1e6

    def _round(self, with_upkeep: bool) -> float:
        began = SYSTEM.monotonic()
        with self._transaction() as tx:
            written = self._write_endings(tx)
            if self.lease.has_learned():  # jobs that it has become able to run may have been due for any time
                self._search.drop_floors()
            recovered = self._upkeep.recover(tx) if with_upkeep else []
            locked = [] if self._engine.is_halted else self._search.lock_due(tx)
            skipped, unreadable = due.hand_out(tx, locked, self._engine.runner.host, self.lease.since)
            taken, left_some = ([], False) if self._engine.is_halted else self._claim(tx)
            news = recovered + skipped
            names = {claim.job for claim in taken} | {record.job for record in news}
            stored = {job.name: job for job in jobs.read(tx, names)} if names else {}
        self._in_doubt = False
        self.lease.renewed(began)
        self._holdings.written()
        self._accept(taken, stored, unreadable)
        self._search.leave_out(unreadable)
        self._pruner.wrote(written + news)
        self._views.report(news, stored)
        if len(locked) == due.AT_ONCE or ((locked or written or taken) and not left_some):
            # Other processes can only poll for SQLite's lock, so they need a gap in which to find it free.
            return TURN / 4 if self._database.dialect == "sqlite" and self._upkeep.working > 1 else 0
        return TURN

    def _write_endings(self, tx: Transaction) -> list[Record]:
        if not self.lease.renew(tx):
            log.error(
                "This process was out of touch with the store for longer than its lease, and lost its claims"
            )
            self._holdings.keep_only({})
        elif self._in_doubt:
            self._holdings.keep_only(claims.reconcile(tx, self.lease.id, self._holdings.believed()))
        return claims.end(tx, self._holdings.endings())

    def _claim(self, tx: Transaction) -> tuple[list[Waiting], bool]:
        """Take an even share of the new ticks, and any that others have left. Also says if some remain."""
        room = self._holdings.room()
        waiting = self._search.lock_claims(tx, room)
        left_over = tx.now - micros(FREE_FOR_ALL)
        old = sum(claim.run_at < left_over for claim in waiting)
        taken = room.choose(waiting[: old + ceil((len(waiting) - old) / self._upkeep.working)])
        claims.take(tx, self.lease.id, taken)
        return taken, len(taken) < len(waiting)

    def _accept(
        self,
        taken: Sequence[Waiting],
        stored: dict[str, Stored],
        unreadable: dict[str, tuple[str, CronError]],
    ) -> None:
        runner, now = self._engine.runner, SYSTEM.monotonic()
        ready = defaultdict(list)
        with LOCK:
            # Any of this can have changed since the claims were chosen.
            willing = self.lease.holds() and not self._engine.is_halted
            for claim in taken:
                job, entry = stored.get(claim.job), None
                if willing and job and self.lease.can(job.need):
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
