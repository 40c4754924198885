"""A scheduler that stands for one process, and the faults that it can be given.

All that the fleet's tests know of ontick's private names is in this file.
"""

from contextlib import contextmanager
from threading import get_ident
from unittest.mock import patch

from ontick import Scheduler
from ontick.interpreter.lock import TRANSACTING
from ontick.runtime.engine import ENGINES
from ontick.store import StoreError
from ontick.store.db.database import Database
from ontick.testing import VirtualClock
from tests.proof.stage import SECOND, to_length

LEASE = 8 * SECOND


class PlannedStoreError(StoreError):
    """A failure of the store that the test has arranged."""


class FleetClock(VirtualClock):
    """It passes over the processes that are frozen or dead."""

    def __init__(self, start):
        super().__init__(start)
        self.asleep = set()

    def _engines(self):
        return [engine for engine in super()._engines() if engine not in self.asleep]


class FaultyDatabase(Database):
    is_down = False
    has_lost_connection = False  # as in a restore; its next transaction fails
    commit_fault = None  # what becomes of the next commit: "rolled back" or "unanswered"
    after_commit = None  # what to call once the next write is over
    interruption = None  # a number of statements, and what to call after that many, in the open transaction
    is_impatient = False  # it works within another's transaction, so a wait for a lock would never end
    on_fault = None

    @property
    def is_armed(self):
        return bool(self.has_lost_connection or self.commit_fault or self.after_commit or self.interruption)

    @contextmanager
    def transaction(self, mode="write", *args, **kwargs):
        if self.is_down or self.has_lost_connection:
            self.has_lost_connection = False
            self._fail("down")
        if mode in ("read", "schema"):
            with super().transaction(mode, *args, **kwargs) as tx:
                yield tx
            return
        fault = None
        try:
            with super().transaction("write", *args, **kwargs) as tx:
                if self.is_impatient:
                    tx.run("SET LOCAL lock_timeout = 1")
                if self.interruption:
                    self._count_statements(tx)
                yield tx
                fault, self.commit_fault = self.commit_fault, None
                if fault == "rolled back":
                    self._fail(fault)
        except StoreError as error:
            if "lock timeout" in str(error):
                self._fail("locked")
            raise
        finally:
            action, self.after_commit = self.after_commit, None
            if action:
                action()
        if fault:
            self._fail(fault)

    def _fail(self, fault):
        if self.on_fault:
            self.on_fault()
        raise PlannedStoreError(fault) from None

    def _count_statements(self, tx):
        ask = tx.ask

        def ask_and_count(statement, **parameters):
            query = ask(statement, **parameters)
            if self.interruption:
                left, action = self.interruption
                self.interruption = (left - 1, action) if left else None
                if not left:
                    _ = query.rows  # This sends all that has been put off.
                    TRANSACTING.discard(get_ident())
                    action()
                    TRANSACTING.add(get_ident())
            return query

        tx.ask = ask_and_count


class Process:
    """`state` is "new", "live", "stopping", "stopped" or "dead"."""

    def __init__(self, clock, url, host, queues=None):
        self.host = host
        self.queues = queues
        self.state = "new"
        self.started_at = None
        self.version = self.jobs = self.declared_at = self.has_every_task = None  # of the app that it runs
        self.database = FaultyDatabase(url)
        with self.on_its_host():
            self.scheduler = Scheduler(
                store=self.database, time_zone="UTC", lease=to_length(LEASE), queues=queues
            )
        self._clock = clock
        self._engine = None

    @property
    def is_asleep(self):
        return self._engine in self._clock.asleep

    def on_its_host(self):
        return patch("platform.node", lambda: self.host)

    def start(self):
        before = set(ENGINES)
        with self.on_its_host():
            self.scheduler.start()
        [engine] = set(ENGINES) - before
        engine.runner._time_limits._timers = {engine.timer}  # No time limit is kept in real time,
        engine._wait = lambda *_: engine.reporter.flush()  # and no shutdown waits in it.
        self._engine = engine
        self.state = "live"

    def sleep(self):
        self._clock.asleep.add(self._engine)

    def wake(self):
        self._clock.asleep.discard(self._engine)

    def begin_shutdown(self):
        self._engine.begin_shutdown(0)
        self.state = "stopping"

    def finish_shutdown(self):
        self.scheduler.stop("0s")
        self.state = "stopped"

    def kill(self):
        self.sleep()
        self.database.is_down = True
        self.state = "dead"
