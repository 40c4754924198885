"""The thread that talks to the store, so that the timer and the workers never wait for it."""

import logging
import time
from collections.abc import Collection
from functools import partial
from threading import Event

from ontick.errors import CronError
from ontick.runtime.engine import LAST_WAIT, Engine
from ontick.runtime.entry import Entry
from ontick.runtime.threads import Bell, spawn
from ontick.store import needs
from ontick.store.database import Database, StoreError
from ontick.store.holdings import Holdings
from ontick.store.lease import Lease
from ontick.store.pruner import Pruner
from ontick.store.rounds import POLL_EVERY, Rounds
from ontick.store.views import Views

log = logging.getLogger("ontick")


class Poller:
    """Decides when a round is made, and lives through those that fail.

    It is its engine's timetable: a job that is added to it is one that this process is able to run.
    """

    def __init__(
        self,
        database: Database,
        engine: Engine,
        lease: float,
        queues: Collection[str] | None,
        pruner: Pruner,
        views: Views,
    ) -> None:
        self._engine = engine
        self._bell = Bell()
        self._rung = self._closing = self._has_left = False
        self._trouble: str | None = None  # why the last step failed
        self._ended = Event()
        self._entries: dict[str, Entry] = {}
        self._holdings = Holdings(engine.runner, self.ring)
        self.lease = Lease(engine, lease, queues, self._lapse)
        self.rounds = Rounds(database, engine, self.lease, self._holdings, queues, pruner, views)

    def add(self, entry: Entry) -> None:
        self._entries[entry.name] = entry
        self.learn(needs.of_code(entry.name))

    def learn(self, need: str) -> None:
        self.lease.learn(need)
        self.ring()

    def remove(self, entry: Entry) -> None:
        # A shutdown says so once, for all its jobs. And by now, the name may be another job's.
        if not self._engine.is_halted and self._entries.get(entry.name) is entry:
            del self._entries[entry.name]
            self.lease.unlearn(needs.of_code(entry.name))
        self.ring()

    def ring(self) -> None:
        """Have the thread look now."""
        if not self._rung:
            self._rung = True
            self._bell.ring()

    def is_in_touch(self) -> bool:
        return self.lease.holds() and self._trouble is None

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

    def _run(self) -> None:
        while True:
            try:
                if self._closing:
                    self.rounds.leave()
                    self._has_left = True
                    break
                pause = self.rounds.step()
            except Exception as error:
                self._fail(error)
                if self._closing and (self._holdings.is_empty() or not self.lease.holds()):
                    break
                time.sleep(POLL_EVERY)  # the bell would ring for every run that ends
                continue
            if self._trouble is not None:
                self._trouble = None
                log.warning("The store works again")
            self._bell.wait(pause)
            self._rung = False
        self._ended.set()

    def _fail(self, error: Exception) -> None:
        self.rounds.note_failure()
        if str(error) != self._trouble:
            self._trouble = str(error)
            message = "No tick will start until the store works again: %s"
            log.error(message, error, exc_info=not isinstance(error, StoreError | CronError))

    def _lapse(self) -> None:
        """Called by the timer, which leaves logging to another thread."""
        if not self._holdings.is_empty():
            message = "The lease of %gs was not renewed in time, so this process abandons its running ticks"
            self._engine.reporter.aside(partial(log.error, message, self.lease.length))
            self._holdings.give_up()
