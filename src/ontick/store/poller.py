"""The thread on which a process does its rounds, so that its timer and workers never wait for the store."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from threading import Event

from ontick.clock import SYSTEM
from ontick.config.builder import Builder
from ontick.errors import CronError, summarise
from ontick.interpreter.threads import host_name, spawn
from ontick.runtime.backend import Health, Parts
from ontick.runtime.engine import LAST_WAIT
from ontick.runtime.timer import Alarm
from ontick.store.db.database import PrivateLine
from ontick.store.db.sql import News, StoreError
from ontick.store.db.wakeup import Wakeup
from ontick.store.held import HeldClaims
from ontick.store.lease import Lease
from ontick.store.round import POLL_EVERY, Round
from ontick.store.store import Store
from ontick.store.works import Works

log = logging.getLogger("ontick")


class Poller:
    def __init__(
        self,
        store: Store,
        builder: Builder,
        parts: Parts,
        works: Works,
        lease: float,
        report: Callable[[Sequence[News]], object],
        *,
        keeps_output: bool,
    ) -> None:
        self._database, self._parts, self._is_virtual = store.database, parts, parts.timer.clock is not SYSTEM
        self.lease = Lease(host_name(), lease, parts, builder, store.retention, self._lapse)
        self.held = HeldClaims(self.lease, parts, store, works, self.ring, keeps_output=keeps_output)
        self._wakeup, self._line = Wakeup(), PrivateLine(self.ring)
        line = None if self._is_virtual else self._line
        self.round = Round(store, self.lease, self.held, parts.timer.clock, line, report)
        self._ended = Event()
        self._alarm: Alarm | None = None  # on a virtual clock, in place of the thread's sleep
        self._is_started = self._is_closing = False
        self._outage: str | None = None

    def health(self) -> Health:
        lapse = None if self.lease.holds() else "the lease has not been renewed"
        return Health(self.round.last_contact, self._outage or self.round.hindrance or lapse)

    def start(self) -> None:
        self._is_started = True
        if self._is_virtual:
            self.ring()
        elif not spawn("store", self._run):
            raise CronError("no thread can be started for the store")

    def ring(self) -> None:
        """Have it look now."""
        if not self._is_virtual:
            self._wakeup.ring()
        elif self._is_started and not self._is_closing:
            self._step_in(0)

    def halt(self) -> None:
        """Call it under the lock."""
        self.round.halt()
        self.ring()

    def close(self) -> None:
        self._is_closing = True
        if self._is_started and not self._is_virtual:
            self.ring()
            # A store that is away is waited for only if there are outcomes to write or claims to release.
            if self._outage is None or len(self.held):
                self._ended.wait(LAST_WAIT)
        else:
            self._try(self.round.leave)
            self._finish()
        if not self.round.has_left and len(self.held):
            log.warning(
                "The store was not told of this shutdown; its runs will be abandoned when the lease ends"
            )
        self.lease.end()

    def _run(self) -> None:
        while not self._is_closing:
            if (pause := self._try(self.round.step)) is None:
                time.sleep(POLL_EVERY)  # after a failure; `_wakeup` would retry for every run that ends
            else:
                self._wakeup.sleep(pause, self._line.socket)
        self._try(self.round.leave)
        while not self.round.has_left and len(self.held) and self.lease.holds():
            time.sleep(POLL_EVERY)
            self._try(self.round.leave)
        self._finish()

    def _finish(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._line.close()
        self._database.close()
        self._wakeup.close()
        self._ended.set()

    def _step_in(self, delay: float) -> None:
        def step() -> None:
            if not self._is_closing:
                self._alarm = None
                self.round.expect_work()
                pause = self._try(self.round.step)
                if self._alarm is None:
                    self._step_in(POLL_EVERY if pause is None else pause)

        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._parts.timer.call_later(delay, partial(self._parts.reporter.in_background, step))

    def _try(self, action: Callable[[], float | None]) -> float | None:
        """Live through a failure, and log it once."""
        try:
            result = action()
        except Exception as error:
            self._line.close()
            self.round.failed()
            if (cause := str(error) if isinstance(error, StoreError) else summarise(error)) != self._outage:
                self._outage = cause
                message = "No tick will start until the store works again: %s"
                log.error(message, cause, exc_info=not isinstance(error, StoreError | CronError))
            return None
        if self._outage is not None and not self.round.in_doubt:
            self._outage = None
            log.warning("The store works again")
        return result

    def _lapse(self) -> None:
        """Called by the timer. What keeps a process from a SQLite file keeps all from it, so ticks go on."""
        if len(self.held) and self._database.place.dialect == "postgresql":
            message = (
                "The lease of %gs was not renewed in time, so this process asks its running ticks to end"
            )
            self._parts.reporter.in_background(partial(log.error, message, self.lease.length))
            self.round.lapse()
