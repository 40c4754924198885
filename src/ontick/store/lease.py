"""This process's place in the store: its lease, its abilities, and how long it has been watching."""

import json
import logging
import secrets
from collections.abc import Callable, Collection

from ontick.clock import SYSTEM
from ontick.runtime.engine import Engine
from ontick.runtime.lock import LOCK
from ontick.runtime.timer import CORRECTION, CORRECTION_NOTICE, Alarm
from ontick.store import jobs, processes
from ontick.store.database import Transaction, take_turn
from ontick.store.sql import micros

log = logging.getLogger("ontick")


class Lease:
    def __init__(
        self, engine: Engine, length: float, queues: Collection[str] | None, on_lapse: Callable[[], object]
    ) -> None:
        self.id = secrets.token_hex(8)
        self.length = length
        self.last_contact: float | None = None
        self._engine, self._queues, self._on_lapse = engine, queues, on_lapse
        self._abilities: dict[str, int] = {}  # each need, and since when
        self._changed: set[str] = set()
        self._writing: dict[str, int | None] = {}
        self._since = self._now = 0
        self._read_at = self._ends = self._spare_until = 0.0
        self._alarm: Alarm | None = None

    def holds(self) -> bool:
        return SYSTEM.monotonic() < self._ends

    def spare_others(self) -> None:
        """Every process may have been cut off. Let them renew before taking them for dead."""
        self._spare_until = SYSTEM.monotonic() + self.length / 2 + 1

    def spares_others(self) -> bool:
        return SYSTEM.monotonic() < self._spare_until

    def now(self) -> int:
        """What the database's clock should read."""
        return self._now + micros(SYSTEM.monotonic() - self._read_at)

    def can(self, need: str) -> bool:
        return need in self._abilities

    def since(self, need: str) -> int:
        """From when this process has been watching for the ticks of such jobs, without a break."""
        return max(self._since, self._abilities.get(need, 0))

    def learn(self, need: str) -> None:
        with LOCK:
            if need not in self._abilities:
                self._abilities[need] = self.now()
                self._changed.add(need)

    def unlearn(self, need: str) -> None:
        with LOCK:
            if self._abilities.pop(need, None) is not None:
                self._changed.add(need)

    def has_changes(self) -> bool:
        return bool(self._changed or self._writing)

    def has_learned(self) -> bool:
        """Whether the renewal in progress adds an ability."""
        return any(since is not None for since in self._writing.values())

    def renew(self, tx: Transaction) -> bool:
        """Begin a transaction's work. False if it had to join: it is new, or was taken for dead."""
        self._follow_clock(tx)
        queues = [] if self._engine.is_halted else self._queues
        values = {
            "queues": json.dumps(None if queues is None else list(queues)),
            "since": self._since,
            "seen_at": tx.now,
            "expires_at": tx.now + micros(self.length),
        }
        kept = processes.renew(tx, self.id, **values)
        if not kept:
            processes.join(tx, self.id, host=self._engine.runner.host, **values)
        with LOCK:
            changed = self._changed | self._writing.keys() | (set() if kept else self._abilities.keys())
            self._writing, self._changed = {need: self._abilities.get(need) for need in changed}, set()
        processes.set_abilities(tx, self.id, self._writing)
        return kept

    def renewed(self, began: float) -> None:
        """The transaction that began at that time is committed."""
        self._writing = {}
        self.last_contact = SYSTEM.time()
        # A little short, so that ticks here are told to end before another process can take them.
        self._ends = began + 0.9 * self.length
        self.end()
        self._alarm = self._engine.timer.call_later(self._ends - SYSTEM.monotonic(), self._on_lapse)

    def end(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _follow_clock(self, tx: Transaction) -> None:
        step = (tx.now - self.now()) / 1e6 if self._now else 0
        if step < -CORRECTION or (not self._now and jobs.has_run_ahead(tx)):
            log.warning(CORRECTION_NOTICE)
            take_turn(tx.connection)
            processes.follow_correction(tx)
            jobs.follow_correction(tx)
        elif step > self.length / 4:  # it was set forward, or this machine slept
            self.spare_others()
        if not 0 <= tx.now - self._now < processes.SILENCE:
            self._since = tx.now
        self._now, self._read_at = tx.now, SYSTEM.monotonic()
