"""The thread on which a process does its rounds, so that its timer and workers never wait for the store."""

import logging
from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Literal, TypeAlias

from ontick.clock import SYSTEM
from ontick.errors import CronError, summarise
from ontick.interpreter.lock import LOCK, lock_freed_by_fork
from ontick.runtime.backend import Health, Parts
from ontick.runtime.engine import LAST_WAIT
from ontick.store.change import Change
from ontick.store.db.sql import StoreError
from ontick.store.store import Store
from ontick.store.worker import upkeep
from ontick.store.worker.claiming import SHORT_PAUSE
from ontick.store.worker.claims import Claims
from ontick.store.worker.lease import ENDLESS, Lease, Renewal
from ontick.store.worker.round import Outlook, Rounds
from ontick.store.worker.sleep import POLL_EVERY, RealSleep, VirtualSleep, ring_virtual_pollers
from ontick.store.worker.works import Works

log = logging.getLogger("ontick")

# A poller goes through these in order, and may pass over any.
State: TypeAlias = Literal[
    "joining",  # It has a lease, and its scheduler is saving its jobs.
    "recovering",  # A dead process has left runs. It claims none until it has charged those with their crash.
    "working",
    "visiting",  # Its scheduler is not started. It has a lease only for one run of `fire_on_tick`.
    "draining",  # Its scheduler is shutting down, so it only writes what ends.
    "leaving",
    "left",
]


class Poller:
    """Besides its `state`, a poller may be in doubt about what it holds. It then finds that out first.

    Attributes:
        mutex: It is held during each step, and by whoever else changes this process's claims.
    """

    def __init__(
        self,
        store: Store,
        parts: Parts,
        works: Works,
        lease: float,
        report: Callable[[Change], object],
        *,
        keeps_output: bool,
    ) -> None:
        self.state: State = "joining"
        self.is_in_doubt = False
        self.mutex = lock_freed_by_fork()
        self.lease = Lease(store, parts, lease, self._lapse)
        self.claims = Claims(self.lease, parts, works, self.ring, keeps_output=keeps_output)
        self._database, self._parts, self._report = store.database, parts, report
        self._sleep: RealSleep | VirtualSleep
        if parts.timer.clock is SYSTEM:
            self._sleep = RealSleep(self._step)
        else:
            self._sleep = VirtualSleep(self._step, parts)
        self.rounds = Rounds(store, parts, self.lease, self.claims, self._sleep.line, self._committed)
        self._has_left = Event()
        self._must_recover = False
        self._last_contact: float | None = None
        self._outage: str | None = None

    def health(self) -> Health:
        lapse = None if self.lease.holds() else "the lease has not been renewed"
        return Health(self._last_contact, self._outage or self.rounds.hindrance or lapse)

    def join(self, change: Change) -> Renewal:
        """Before the start, take out or renew the lease. `joined` must follow the commit."""
        renewal = self.lease.renew(change, 0)
        if renewal.outcome == "ended":
            self._must_recover = upkeep.has_unrecovered_runs(change.tx)
        return renewal

    def joined(self, renewal: Renewal) -> None:
        if not self.lease.known.renewed_at:
            self.rounds.note_start(renewal.known.renewed_at)
        self.lease.renewed(renewal)
        self._last_contact = self._parts.timer.clock.time()

    def start(self, *, is_visit: bool = False) -> None:
        if is_visit:
            self.state = "visiting"
        else:
            self.state = "recovering" if self._must_recover else "working"
        self._sleep.start()

    def ring(self) -> None:
        """Have it look now."""
        self._sleep.ring()

    def halt(self) -> None:
        """Take no more work. Call it under the lock."""
        if self.state in ("recovering", "working"):
            self.state = "draining"
        self.lease.halt()
        self.claims.put_back_all()
        self.ring()

    def close(self) -> None:
        """Write what is left to write, and give up the lease."""
        with LOCK:
            if self.state == "left":
                return
            has_thread = self.state != "joining" and isinstance(self._sleep, RealSleep)
            self.state = "leaving"
        if not has_thread:
            if self._step() is not None:  # It was in doubt, which the next step settles.
                self._step()
            self._finish()
        # A store that is away is waited for only if there are outcomes to write or claims to release.
        elif self._outage is None or self.claims.held:
            self.ring()
            self._has_left.wait(LAST_WAIT)
        if self.claims.held:
            log.warning(
                "The store was not told of this shutdown; its runs will be abandoned when the lease ends"
            )
        self.lease.end()

    def _step(self) -> Outlook | None:
        """Do what there is to do, and live through any failure. None means that the poller has ended."""
        with self.mutex:
            if self._sleep.line:
                self._sleep.line.forget_notices()
            try:
                outlook = self._do_state()
            except Exception as error:
                self._note_outage(error)
                if self.state == "leaving" and not (self.claims.held and self.lease.holds()):
                    self._finish()
                    return None
                return Outlook(POLL_EVERY, is_in_doubt=True)
            self._last_contact = self._parts.timer.clock.time()
            if self._outage is not None:
                self._outage = None
                log.warning("The store works again")
            if outlook is None:
                return None
            self.is_in_doubt |= outlook.is_in_doubt
            return Outlook(self._pause_after(outlook), rest=outlook.rest)

    def _do_state(self) -> Outlook | None:
        self.claims.put_back_stale()
        if self.is_in_doubt and self.state != "left":
            self.is_in_doubt = not self.rounds.reconcile()
        with LOCK:
            if self.state == "recovering" and not self.lease.sparing_ends_in():
                self.state = "working"
                self.rounds.ask_for_upkeep()
            if self.state == "visiting" and all(run.phase == "over" for run in self.claims.held.values()):
                self.state = "leaving"
            state = self.state
        if state in ("recovering", "working"):
            outlook = self.rounds.peek() if self._database.place.dialect == "sqlite" else None
            return outlook or self.rounds.work(may_claim=state == "working")
        if state in ("visiting", "draining"):
            return self.rounds.drain()
        if state == "leaving":
            if not self.rounds.leave():
                return Outlook(SHORT_PAUSE / 1e6, is_in_doubt=True)
            self._finish()
        return None

    def _pause_after(self, outlook: Outlook) -> float:
        """A run that ends here, and a notification, cut the pause short."""
        lease = self.lease
        pauses = [ENDLESS if outlook.pause is None else outlook.pause]
        if lease.length != ENDLESS:
            pauses.append(lease.known.began + lease.renew_every - self._parts.timer.clock.monotonic())
        elif outlook.did_work or self.rounds.recorder.has_unsaved_output():
            # With nothing to renew, upkeep only follows what has happened.
            pauses.append(lease.renew_every)
        if self.state == "recovering":
            pauses.append(lease.sparing_ends_in())
        if self.is_in_doubt:
            pauses.append(POLL_EVERY)
        return max(min(pauses), 0)

    def _committed(self, change: Change) -> None:
        self._report(change)
        if change.has_moved_runs or change.opened_series or change.opened_locks:
            ring_virtual_pollers(other_than=self._sleep)

    def _note_outage(self, error: Exception) -> None:
        """A step has raised, perhaps after its commit, and perhaps as every process's has."""
        self.is_in_doubt = True
        self._sleep.hang_up()
        self.rounds.note_break()
        self.lease.spare_others()
        cause = str(error) if isinstance(error, StoreError) else summarise(error)
        if cause != self._outage:
            self._outage = cause
            is_our_fault = not isinstance(error, StoreError | CronError)
            log.error("No tick will start until the store works again: %s", cause, exc_info=is_our_fault)

    def _finish(self) -> None:
        self.state = "left"
        self._sleep.close()
        self._database.close()
        self.lease.end()
        self._has_left.set()

    def _lapse(self) -> None:
        """The timer calls it. What keeps one process from a SQLite file keeps all, so there ticks go on."""
        if self.claims.held and self._database.place.dialect == "postgresql":
            message = (
                "The lease of %gs was not renewed in time, so this process asks its running ticks to end"
            )
            self._parts.reporter.in_background(partial(log.error, message, self.lease.length))
            self.claims.lapse()
