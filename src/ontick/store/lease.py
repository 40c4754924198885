"""This process's place in the store: its lease, its tasks and the jobs that it declares."""

import logging
import secrets
from collections.abc import Callable, Sequence

from ontick.config.builder import Builder
from ontick.runtime.backend import Parts
from ontick.runtime.timer import CORRECTION, CORRECTION_NOTICE, Alarm
from ontick.store import declarations, job_rows, jobs, lanes, processes, retention, tasks
from ontick.store.db.sql import Transaction, chunks, micros
from ontick.store.declarations import Declaration
from ontick.store.processes import Process, Profile
from ontick.store.retention import Retention

log = logging.getLogger("ontick")

# The least seconds that a process, after a gap in its own contact, waits before it takes others for dead.
SPARE = 1.5
# The length of a lease that no other process waits on. Days of virtual time then pass without a renewal.
ENDLESS = 1e9


class Lease:
    """The poller renews it. Other threads add and drop declarations, each of which is one step on a dict."""

    def __init__(
        self,
        host: str,
        length: float,
        parts: Parts,
        builder: Builder,
        own_retention: Retention,
        on_lapse: Callable[[], object],
    ) -> None:
        self.id, self.host, self.length = secrets.token_hex(8), host, length
        self.renew_every = length / 4 if length == ENDLESS else min(length / 4, 2.0)
        self.needs: list[str] = []  # those that the store knows it to meet
        self.queues = None if parts.queues is None else sorted(parts.queues)
        self.renewed_at = 0  # by the database's clock
        self._parts, self._builder, self._retention, self._on_lapse = parts, builder, own_retention, on_lapse
        self._monotonic = parts.timer.clock.monotonic
        self._declared: dict[str, Declaration] = {}
        self._dropped: dict[str, int] = {}
        self._is_halted = self._has_withdrawn = False
        self._since = self._task_count = 0
        self._began = self._ends = self._spare_until = 0.0
        self._alarm: Alarm | None = None
        self._commit: Callable[[], None] = lambda: None

    def holds(self) -> bool:
        return self._monotonic() < self._ends

    def spare_others(self, seconds: float | None = None) -> None:
        """Every process may have been cut off. Let them renew before taking them for dead."""
        self._spare_until = self._monotonic() + (self.length / 2 + SPARE if seconds is None else seconds)

    def spares_others(self) -> bool:
        return self._monotonic() < self._spare_until

    def note_declared(self, declared: Sequence[Declaration]) -> None:
        self._declared.update((each.job, each) for each in declared)

    def declared_at(self, name: str) -> int:
        return declaration.since if (declaration := self._declared.get(name)) else self._dropped.get(name, 0)

    def drop(self, name: str) -> None:
        if declaration := self._declared.pop(name, None):
            self._dropped[name] = declaration.since

    def halt(self) -> None:
        """It takes no more runs, so it no longer has a say in any definition."""
        self._is_halted = True

    def is_due(self, now: int) -> bool:
        """Whether it should be renewed: it is time, or the store does not know all that it should."""
        has_changes = bool(self._dropped) or self._task_count != len(self._builder.tasks)
        is_time = not 0 <= now - self.renewed_at < micros(self.renew_every)
        return is_time or has_changes or self._is_halted != self._has_withdrawn

    def renew(self, tx: Transaction, running: int) -> bool:
        """Returns False if it had to join: it is new, or was taken for dead."""
        began, now = self._monotonic(), tx.now
        self._follow_clock(tx, began)
        own_tasks, is_halted, dropped = self._builder.tasks, self._is_halted, dict(self._dropped)
        task_names = list(own_tasks)
        needs = lanes.needs_met_by(task_names, self._builder.allows_commands)
        profile = Profile(
            [] if is_halted else self.queues, needs, self._parts.runner.worker_count, *self._retention
        )
        self._since = min(self._since or now, now)
        was_kept = processes.renew(
            tx, Process(self.id, self.host, profile, self._since, now, now + micros(self.length), running)
        )
        if len(task_names) != self._task_count:
            tasks.save(tx, own_tasks)
            names = [*task_names, *retention.unclaimed(tx, needs, self.queues)]
            retention.claim(tx, names, self._retention, processes.live(tx))
        if is_halted and not self._has_withdrawn:
            declarations.withdraw_all(tx, self.id)
        elif not (was_kept or is_halted) and self._declared:
            tx.take_mutex("declarations")
            for chunk in chunks(list(self._declared.values()), 5000):
                declarations.mark_disagreement(tx, declarations.publish(tx, self.id, chunk))
        declarations.withdraw_unless_renewed(tx, self.id, dropped)

        def commit() -> None:
            self.needs, self._task_count, self._has_withdrawn = needs, len(task_names), is_halted
            self.renewed_at, self._began = now, began
            for name, since in dropped.items():
                if self._dropped.get(name) == since:
                    del self._dropped[name]
            # A little short, so that ticks here are told to end before another process can take them.
            self._ends = began + 0.9 * self.length
            self._watch(self._ends)

        self._commit = commit
        return was_kept

    def renewed(self) -> None:
        """The transaction is committed."""
        self._commit()

    def end(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _watch(self, until: float) -> None:
        def look() -> None:
            if self.holds():
                return
            # An alarm this late means that the whole process stalled, so the poller gets a chance to renew.
            if self._monotonic() > until + 0.1 * self.length:
                self._watch(self._monotonic() + SPARE)
            else:
                self._on_lapse()

        self.end()
        self._alarm = self._parts.timer.call_later(until - self._monotonic(), look)

    def _follow_clock(self, tx: Transaction, began: float) -> None:
        passed = (tx.now - self.renewed_at) / 1e6
        is_new = not self.renewed_at
        if (
            job_rows.has_run_ahead(tx, tx.now + micros(CORRECTION))
            if is_new
            else passed - (began - self._began) < -CORRECTION
        ):
            log.warning(CORRECTION_NOTICE)
            tx.take_mutex("declarations")
            processes.follow_correction(tx)
            jobs.follow_correction(tx)
        if is_new:
            self.spare_others(min(SPARE, self.length))
        elif passed > self.renew_every + self.length / 4:
            # The store was locked, its clock was stepped, or every process slept, so others are late too.
            self.spare_others()
