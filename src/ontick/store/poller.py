"""The thread that talks to the store, so that the timer and the workers never wait for it.

Each round is one transaction: renew the lease, write what has ended, hand out what is due, and claim what
there is room for. Between rounds one cheap query asks when there will next be something to do.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from math import ceil
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

from sqlalchemy import select

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.runtime.engine import LAST_WAIT, Engine
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.threads import LOCK, spawn
from ontick.store import claims, due, jobs, processes
from ontick.store.claims import Waiting
from ontick.store.database import Database, PrivateLine, Transaction
from ontick.store.history import Pruner, Record, date
from ontick.store.holdings import Holdings, Room
from ontick.store.jobs import Stored
from ontick.store.lease import Lease
from ontick.store.sql import batch, micros
from ontick.store.upkeep import Upkeep
from ontick.store.views import Views

log = logging.getLogger("ontick")

POLL_EVERY = 0.5
# The pause after leaving ticks for other processes, and how long those have to take them.
TURN = 0.02
FREE_FOR_ALL = 0.1

_PEEK = select(due.EARLIEST_DUE, claims.EARLIEST_WAITING)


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
        self._database, self._engine, self._views = database, engine, views
        self._line = PrivateLine()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._rung = self._closing = self._has_failed = self._in_doubt = self._is_busy = False
        self._closed = Event()
        self._holdings = Holdings(engine.runner, self.ring)
        self.lease = Lease(engine, lease, queues, self._holdings.give_up)
        self._upkeep = Upkeep(self.lease, pruner, engine.runner.host)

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
        return self.lease.holds() and not self._has_failed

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
        if not self._closed.wait(LAST_WAIT):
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
        self._closed.set()

    def _run(self) -> None:
        trouble = None
        while not self._closed.is_set():
            try:
                pause = self._step()
            except Exception as error:
                self._line.close()
                self._has_failed = self._in_doubt = True
                self._upkeep.spare_others()
                if str(error) != trouble:
                    message = "No tick will start until the store works again: %s"
                    log.error(message, trouble := str(error), exc_info=not isinstance(error, CronError))
                if self._closing and not self.lease.holds():
                    break
                self._closed.wait(POLL_EVERY)
                continue
            if trouble:
                trouble, self._has_failed = None, False
                log.warning("The store works again")
            with suppress(Empty):
                self._bell.get(timeout=pause)
            self._rung = False

    def _step(self) -> float:
        """Do what there is to do, and return how long to pause."""
        if self._closing:
            self.leave()
            return 0
        self._holdings.put_back_stale()
        until_upkeep = self._upkeep.due_at - SYSTEM.monotonic()
        must_write = self._holdings.has_endings() or self.lease.has_changes() or self._in_doubt
        if not (must_write or self._is_busy or until_upkeep <= 0) and (wait := self._peek()) > 0:
            return min(wait, until_upkeep)
        pause = self._round(until_upkeep <= 0)
        if until_upkeep <= 0:
            self._upkeep.tidy(self._transaction)
        return pause

    def _transaction(self, *, write: bool = True) -> AbstractContextManager[Transaction]:
        return self._database.transaction(write=write, timeout=self.lease.length, on=self._line)

    def _peek(self) -> float:
        """Seconds until a job comes due or a claim can be taken."""
        if self._engine.is_halted:
            return POLL_EVERY
        with self._transaction(write=False) as tx:
            times = tx.all(_PEEK, **self._filter(self._holdings.room(), tx.now + micros(POLL_EVERY)))[0]
        self.lease.last_contact = SYSTEM.time()
        return min(((time - tx.now) / 1e6 for time in times if time is not None), default=POLL_EVERY)

    def _filter(self, room: Room, until: int) -> dict[str, Any]:
        return self.lease.filter | {
            "until": until,
            "floor": self._upkeep.floor,
            "unreadable": batch(self._upkeep.unreadable),
            "least_urgent": room.least_urgent(),
            "crowded": batch([*room.crowded, *self._upkeep.unreadable]),
        }

    def _round(self, with_upkeep: bool) -> float:
        began = SYSTEM.monotonic()
        with self._transaction() as tx:
            if self.lease.has_changes():  # jobs that it has become able to run may have been due for any time
                self._upkeep.floor = 0
            written = self._write_endings(tx)
            news = self._upkeep.recover(tx) if with_upkeep else []
            room = self._holdings.room()
            parameters = self._filter(room, tx.now) | {"limit": room.free(-(10**9))}
            locked = () if self._engine.is_halted else tx.all(due.LOCK_DUE, **parameters)
            records, unreadable = due.hand_out(tx, locked, self._engine.runner.host, self.lease.since)
            news += records
            waiting = self._lock_waiting(tx, parameters)
            taken = room.choose(self._share_of(waiting, tx.now))
            claims.take(tx, self.lease.id, taken)
            names = {claim.job for claim in taken} | {record.job for record in news}
            stored = {job.name: job for job in jobs.read(tx, names)} if names else {}
        self._in_doubt = False
        self.lease.renewed(began)
        self._holdings.written()
        self._accept(taken, stored, unreadable)
        self._upkeep.saw(tx.now, written + news, unreadable, caught_up=len(locked) < due.AT_ONCE)
        self._views.report(news, stored)
        self._is_busy = len(locked) == due.AT_ONCE
        if self._is_busy or ((locked or written or taken) and len(taken) == len(waiting)):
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

    def _lock_waiting(self, tx: Transaction, parameters: dict[str, Any]) -> list[Waiting]:
        if self._engine.is_halted or parameters["least_urgent"] is None:
            return []
        return list(map(Waiting._make, tx.all(claims.LOCK_WAITING, **parameters)))

    def _share_of(self, waiting: list[Waiting], now: int) -> list[Waiting]:
        """Take an even share of the new ticks, and any that the other processes have left."""
        left_over = now - micros(FREE_FOR_ALL)
        old = sum(claim.run_at < left_over for claim in waiting)
        return waiting[: old + ceil((len(waiting) - old) / self._upkeep.working)]

    def _accept(
        self, taken: Sequence[Waiting], stored: dict[str, Stored], unreadable: dict[str, CronError]
    ) -> None:
        runner, now = self._engine.runner, SYSTEM.monotonic()
        ready = defaultdict(list)
        with LOCK:
            # Any of this can have changed since the claims were chosen.
            willing = self.lease.holds() and not self._engine.is_halted
            for claim in taken:
                job, entry = stored.get(claim.job), None
                try:
                    entry = (
                        self._views.runnable(job) if willing and job and self.lease.can(job.need) else None
                    )
                except CronError as error:
                    unreadable[claim.job] = error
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
