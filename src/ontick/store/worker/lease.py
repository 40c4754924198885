"""This process's place in the store: its lease, its tasks and the jobs that it declares."""

import logging
import secrets
from collections.abc import Callable, Sequence
from math import inf
from typing import Literal, NamedTuple

from ontick.interpreter.threads import host_name
from ontick.model.jobs import CORRECTION, CORRECTION_NOTICE
from ontick.model.policy import DEFAULT, to_policy
from ontick.model.tasks import Task
from ontick.runtime.backend import Parts
from ontick.runtime.timer import Alarm
from ontick.store import declarations, job_rows, jobs, lanes, processes, retention, tasks
from ontick.store.change import Change
from ontick.store.db.sql import Transaction, micros
from ontick.store.declarations import Declaration
from ontick.store.lanes import Lane
from ontick.store.processes import Process, Profile, machine_of
from ontick.store.store import Store

log = logging.getLogger("ontick")

# After a gap in its own contact, a process waits at least this many seconds before it takes others for dead.
SPARE = 1.5
# A lease of this length never runs out, so days of virtual time can pass without a renewal.
ENDLESS = 1e9


class Known(NamedTuple):
    """What the store knows of this process, as of a renewal."""

    renewed_at: int = 0  # This is by the database's clock.
    began: float = 0.0  # This is the same moment by the monotonic clock.
    task_count: int = 0
    profile: Profile | None = None


class Renewal(NamedTuple):
    """A renewal that is written, and that `Lease.renewed` must be given once it is committed."""

    outcome: Literal["kept", "gone back", "ended"]
    known: Known
    dropped: dict[str, int]


class Lease:
    """The poller renews it. Other threads add and drop declarations, each of which is one step on a dict."""

    def __init__(self, store: Store, parts: Parts, length: float, on_lapse: Callable[[], object]) -> None:
        self.id, self.host, self.length = secrets.token_hex(8), host_name(), length
        self.renew_every = min(length / 4, 2.0)
        self.queues = None if parts.queues is None else sorted(parts.queues)
        self.known = Known()
        self._store, self._parts, self._on_lapse = store, parts, on_lapse
        self._tasks = store.builder.tasks
        self._monotonic = parts.timer.clock.monotonic
        self._declared: dict[str, Declaration] = {}
        self._dropped: dict[str, int] = {}
        self._since = 0
        self._ends = self._spare_until = 0.0
        self._alarm: Alarm | None = None

    # What this process is able to run.

    def serves(self, lane: Lane) -> bool:
        if lane.queue and self.queues is not None and lane.queue not in self.queues:
            return False
        if lane.host and lane.host not in (self.id, machine_of(self.host)):
            return False
        if lane.need.startswith(lanes.COMMANDS) and not self._store.builder.allows_commands:
            return False
        return lane.task is None or lane.task in self._tasks

    def note_declared(self, declared: Sequence[Declaration]) -> None:
        self._declared.update((each.job, each) for each in declared)

    def declared_at(self, name: str) -> int:
        declaration = self._declared.get(name)
        if declaration is None:
            return self._dropped.get(name, 0)
        return declaration.since

    def drop(self, name: str) -> None:
        declaration = self._declared.pop(name, None)
        if declaration is not None:
            self._dropped[name] = declaration.since

    def halt(self) -> None:
        """It runs no queue from now on, so it no longer has a say in any definition."""
        self.queues = []

    # The lease itself.

    def holds(self) -> bool:
        return self._monotonic() < self._ends

    def spare_others(self, seconds: float | None = None) -> None:
        """Every process may have been cut off, so let them renew before taking them for dead."""
        if seconds is None:
            seconds = SPARE if self.length == ENDLESS else self.length / 2 + SPARE
        self._spare_until = self._monotonic() + seconds

    def sparing_ends_in(self) -> float:
        return max(round(self._spare_until - self._monotonic(), 6), 0)

    def due_at(self) -> int:
        return self.known.renewed_at + micros(self.renew_every)

    def is_due(self, now: int) -> bool:
        """Whether it should be renewed. That is when it is time, or the store does not know all it should."""
        if not self.known.renewed_at <= now < self.due_at():
            return True
        if self._dropped or self.known.task_count != len(self._tasks):
            return True
        return self._profile() != self.known.profile

    def renew(self, change: Change, running: int, *, is_in_doubt: bool = False) -> Renewal:
        """With `is_in_doubt`, the connection has failed, so the server may now be one that lagged."""
        tx, now, began = change.tx, change.tx.now, self._monotonic()
        self._follow_clock(tx, began)
        profile, dropped, own_tasks = self._profile(), dict(self._dropped), list(self._tasks.values())
        self._since = min(self._since or now, now)
        me = Process(self.id, self.host, profile, self._since, now, now + micros(self.length), running)
        outcome = processes.renew(tx, me, self.known.renewed_at)
        may_be_forgotten = is_in_doubt or outcome != "kept"
        if may_be_forgotten or len(own_tasks) != self.known.task_count:
            self._offer_tasks(tx, own_tasks, replace=len(own_tasks) != self.known.task_count)
        if profile.queues == []:
            declarations.withdraw_all(tx, self.id)
        elif may_be_forgotten and self._declared:
            declarations.restore(change, self.id, list(self._declared.values()))
        declarations.withdraw_unless_renewed(tx, self.id, dropped)
        return Renewal(outcome, Known(now, began, len(own_tasks), profile), dropped)

    def renewed(self, renewal: Renewal) -> None:
        """The transaction is committed."""
        self.known = renewal.known
        for name, since in renewal.dropped.items():
            if self._dropped.get(name) == since:
                del self._dropped[name]
        # It ends a little early here, so that ticks are told to end before another process can take them.
        self._ends = renewal.known.began + 0.9 * self.length
        self._watch(self._ends)

    def end(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _profile(self) -> Profile:
        runner, own = self._parts.runner, self._store.retention
        ceiling = runner.ceilings[-1]
        return Profile(
            queues=self.queues,
            workers=runner.worker_count,
            ceiling=None if ceiling == inf else int(ceiling),
            keep_runs=own.keep_runs,
            keep_for=own.keep_for,
            faults=list(self._store.faults.values())[:20],
        )

    def _offer_tasks(self, tx: Transaction, own_tasks: Sequence[Task], *, replace: bool) -> None:
        """Without `replace`, the options that a newer process has stored for a task are left as they are."""
        allows_commands = self._store.builder.allows_commands
        queues = {lanes.COMMANDS: DEFAULT.queue} if allows_commands else {}
        for task in own_tasks:
            for need in lanes.needs_met_by(task.name, allows_commands):
                queues[need] = to_policy(task.options).queue
        processes.offer(tx, self.id, queues)
        stored = set() if replace else set(tasks.names(tx))
        tasks.save(tx, [task for task in own_tasks if task.name not in stored])
        names = [*(task.name for task in own_tasks), *retention.unclaimed(tx, queues, self.queues)]
        retention.claim(tx, names, self._store.retention, processes.live(tx))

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
        is_new = not self.known.renewed_at
        passed = (tx.now - self.known.renewed_at) / 1e6
        if is_new:
            was_set_back = job_rows.has_run_ahead(tx, tx.now + micros(CORRECTION))
        else:
            was_set_back = passed - (began - self.known.began) < -CORRECTION
        if was_set_back:
            log.warning(CORRECTION_NOTICE)
            tx.take_mutex("declarations")
            processes.follow_correction(tx)
            jobs.follow_correction(tx)
        if is_new:
            self.spare_others(min(SPARE, self.length))
        elif passed > self.renew_every + self.length / 4:
            # The store was locked, its clock was stepped, or every process slept, so others are late too.
            self.spare_others()
