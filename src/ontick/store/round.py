"""What a process does in the store, round after round.

Each step is one transaction: renew the lease if it is time, write what has ended, hand out what is due, give
free turns, and claim what there is room for.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import UTC
from functools import partial
from math import inf

from ontick.clock import SYSTEM, Clock
from ontick.store import declarations, due, endings, history, job_rows, lanes, processes, queue, turns
from ontick.store.db.database import Mode, PrivateLine
from ontick.store.db.sql import News, Transaction, micros
from ontick.store.held import HeldClaims
from ontick.store.lease import Lease
from ontick.store.processes import SILENCE
from ontick.store.queue import Claim
from ontick.store.retention import Pruner
from ontick.store.search import FAR_AHEAD, Search, View
from ontick.store.store import Store
from ontick.store.upkeep import Upkeep

log = logging.getLogger("ontick")

POLL_EVERY = 0.5
SHORTEST_PATIENCE, LONGEST_PATIENCE = 5.0, 10.0  # for one statement; a third of the lease, within these
DUE_AT_ONCE = 2400  # jobs handed out in one step: fewer than it can claim, `capacity.MOST_AT_ONCE`
_LANES_AT_ONCE = 100
_MOST_PUT_OFF = 5
_PAUSE = 0.02  # after finding work that another process has locked, or leaving some for others
_BARE_AFTER = 3  # failures in a row while writing outcomes, after which their texts are left out


class Round:
    """The poller calls it, and no two steps are under way at once."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        held: HeldClaims,
        clock: Clock,
        line: PrivateLine | None,
        report: Callable[[Sequence[News]], object],
    ) -> None:
        self._database, self._local, self._lease, self._held = store.database, store.local, lease, held
        self._clock, self._line, self._report = clock, line, report
        self._search, self._upkeep = Search(lease, clock), Upkeep(lease)
        self._pruner = Pruner(store.retention)
        self._patience = min(max(lease.length / 3, SHORTEST_PATIENCE), LONGEST_PATIENCE)
        self.has_left = False
        self.in_doubt = False  # the database may differ from this process about what it holds
        self.last_contact: float | None = None
        self.hindrance: str | None = None
        self._is_halted = self._has_lapsed = self._prunes_on = False
        self._needs_upkeep = self._expects_work = True
        self._caught_up_at = inf  # since when it has been handing out ticks without a break
        self._is_behind = False  # more was due than one step hands out
        self._has_more = False  # it claimed all that it had room for
        self._put_off = 0  # for how many steps in a row it has left due jobs, to claim first
        self._write_failures = 0
        self._empty_since: dict[str, int] = {}  # the lanes whose first runs it has been unable to claim

    def join(self, tx: Transaction) -> None:
        """Before the start, take out or renew the lease. `joined` must follow the commit."""
        self._lease.renew(tx, 0)

    def joined(self) -> None:
        self._lease.renewed()
        self.last_contact = self._clock.time()
        self._caught_up_at = min(self._caught_up_at, self._lease.renewed_at)

    def expect_work(self) -> None:
        """On SQLite, have the next step write without first looking whether it needs to."""
        self._expects_work = True

    def halt(self) -> None:
        """Take no more work. Call it under the lock."""
        self._is_halted = True
        self._lease.halt()
        self._held.halt()

    def lapse(self) -> None:
        """Ask the running ticks to end, as the lease has."""
        self._has_lapsed = True
        self._held.lapse()

    def failed(self) -> None:
        """A step has raised, perhaps after its commit, and perhaps as every process's has."""
        self.in_doubt, self._caught_up_at = True, inf
        self._lease.spare_others()

    def step(self) -> float:
        """Do what there is to do, and return how long to pause."""
        self._held.put_back_stale()
        if self.in_doubt:
            self._reconcile()
        # SQLite's one write lock is taken only once there is something to write.
        may_write = (
            self._database.place.dialect == "postgresql" or self._expects_work or self._held.has_endings()
        )
        with self._transaction("write" if may_write else "read") as tx:
            renews = self._needs_upkeep or self._lease.is_due(tx.now)
            if not may_write:
                view = self._search.look(tx)
                self.last_contact, pause = self._clock.time(), self._pause(tx, view)
                self._expects_work = renews or pause <= 0 or bool(self._empty_since)
                self._held.cancel(view.cancels)
                return 0 if renews else pause
            if renews and not self._renew(tx):
                return 0
            self._write_endings(tx)
            view, unreadable, handed_out = self._hand_out(tx, self._search.look(tx))
            taken = [] if self._is_halted else self._claim(tx, view)
            notices = history.latest_of(
                tx, [claim.id for _, claims in taken for claim in claims if claim.recorded], UTC
            )
            if self._has_more or self._is_behind:  # on SQLite, others need a gap in which to get the file
                pause = _PAUSE / 4 if self._upkeep.working > 1 and not tx.is_postgres else 0
            elif taken:  # a moment for these to begin, and for other processes to take their share
                pause = _PAUSE if self._upkeep.working > 1 else _PAUSE / 10
            else:
                pause = max(self._pause(tx, view), 0 if handed_out else _PAUSE)
        self.last_contact, self._write_failures, self._expects_work = self._clock.time(), 0, self._is_behind
        self._needs_upkeep = False
        if renews:
            needs = self._lease.needs
            self._renewed()
            if self._lease.needs != needs:  # this step did not look for the runs of its new tasks
                pause, self._expects_work = 0, True
        self._pruner.wrote([*self._held.written(), *(each.run.job for each in tx.news)])
        self._held.cancel(view.cancels)
        if taken:
            are_wanted, of_runs = self._held.accept(taken, notices) if self._lease.holds() else (False, {})
            # The next step then finds that they are not held, and puts them back.
            self.in_doubt |= not are_wanted
            unreadable |= of_runs
            pause = pause if are_wanted else _PAUSE
        self._search.leave_out(unreadable)
        self._report(tx.news)
        if (renews or self._prunes_on) and not self._is_halted and self._pruner.is_due(tx.now):
            with self._transaction("write") as tx:
                self._prunes_on = self._pruner.prune(tx)
            pause = min(pause, _PAUSE) if self._prunes_on else pause
        return pause

    def leave(self) -> None:
        """Write what is left to write, and give up the lease."""
        if self.in_doubt:
            self._reconcile()
        self._held.leave_behind()
        with self._transaction("write") as tx:
            self._held.write(tx, is_bare=self._write_failures >= _BARE_AFTER)
            processes.remove(tx, self._lease.id)
            declarations.withdraw_all(tx, self._lease.id)
            endings.recover(tx, self._lease.id, self._lease.host, self._local.defaults)
            declarations.reinstate(tx, self._local)
            tx.notify()
        self._held.written()
        self.has_left = True
        self._report(tx.news)

    def _transaction(self, mode: Mode) -> AbstractContextManager[Transaction]:
        return self._database.transaction(mode, self._patience, self._line)

    def _renew(self, tx: Transaction) -> bool:
        """False if this process was taken for dead, and must first learn what it still holds."""
        if tx.now - self._lease.renewed_at > SILENCE:
            self._caught_up_at = inf
        if not self._keep_lease(tx):
            self.in_doubt = True
            return False
        self._held.save_output(tx)
        if not self._is_halted:
            self._upkeep.run(tx, self._local)
        return True

    def _keep_lease(self, tx: Transaction) -> bool:
        """False if another process has ended the lease, so that it had to be taken out anew."""
        if not (was_kept := self._lease.renew(tx, len(self._held))):
            log.error(
                "This process was out of touch with the store for longer than its lease, and lost its claims"
            )
        return was_kept

    def _renewed(self) -> None:
        self._lease.renewed()
        if self._has_lapsed:
            self._has_lapsed = False
            self._held.reprieve()

    def _reconcile(self) -> None:
        with self._transaction("write") as tx:
            self._keep_lease(tx)
            held = self._held.reconcile(tx)
        self._held.keep_only(held)
        self._renewed()
        self.in_doubt, self._needs_upkeep, self._expects_work = False, True, True

    def _write_endings(self, tx: Transaction) -> None:
        if self._held.has_endings():
            self._write_failures += 1
            self.in_doubt = not self._held.write(tx, is_bare=self._write_failures > _BARE_AFTER)
            self._write_failures = 0

    def _hand_out(self, tx: Transaction, view: View) -> tuple[View, due.Unreadable, bool]:
        """Turn due ticks into runs, and give turns. Returns the new view, and whether any tick was due."""
        # In a burst, what is handed out faster than it is claimed would only overlap its job's next tick.
        if self._is_behind and self._has_more and self._put_off < _MOST_PUT_OFF:
            self._put_off += 1
            return view, {}, False
        self._put_off = 0
        locked: list[job_rows.JobRow] = []
        unreadable: due.Unreadable = {}
        if view.due is not None and view.due <= tx.now and not self._is_halted:
            locked = job_rows.lock_due(tx, DUE_AT_ONCE, **self._search.mine())
            unreadable = due.hand_out(
                tx, locked, self._local, partial(self._watched_from, tx.now, len(locked) == DUE_AT_ONCE)
            )
        self._is_behind = len(locked) == DUE_AT_ONCE
        if not self._is_behind:
            self._caught_up_at = tx.now
        after = self._search.look(tx) if locked else view
        gave_turns = after.turn is not None and after.turn <= tx.now and turns.advance(tx)
        if gave_turns:
            after = self._search.look(tx)
        if locked or gave_turns:
            self._empty_since.clear()
        is_locked = (
            after.due is not None
            and after.due < tx.now - SILENCE
            and not (self._is_behind or self._is_halted or unreadable)
        )
        self._note_hindrance(tx, after.due_job if is_locked else None)
        return after, unreadable, bool(locked)

    def _watched_from(self, now: int, is_full: bool, due_at: int) -> int | None:
        """From when a job's ticks are on time. Waiting a few seconds to be handed out is not lateness."""
        if (is_full or self._is_behind) and due_at >= self._caught_up_at:
            return None  # under overload, so that it passes, only a job's latest tick is on time
        return now if due_at < now - SILENCE else max(due_at, self._upkeep.watched_since)

    def _claim(self, tx: Transaction, view: View) -> list[tuple[str, list[Claim]]]:
        ready = [(lane, first) for lane, first in view.lanes if first <= tx.now]
        self._empty_since = {lane: self._empty_since[lane] for lane, _ in ready if lane in self._empty_since}
        taken: list[tuple[str, list[Claim]]] = []
        capacity, self._has_more = self._held.capacity() if ready else None, False
        for lane, first in ready:
            if capacity and len(taken) < _LANES_AT_ONCE and (room := capacity.room(lane)):
                if claims := self._claim_from(tx, lane, first, room):
                    taken.append((lane, claims))
                    capacity.take(lane, len(claims))
                    self._has_more |= len(claims) == room or len(taken) == _LANES_AT_ONCE
                    self._empty_since.pop(lane, None)
                else:
                    self._empty_since.setdefault(lane, tx.now)
            else:
                self._empty_since.pop(lane, None)
        return taken

    def _claim_from(self, tx: Transaction, lane: str, first: int, room: int) -> list[Claim]:
        me, sharers = self._lease.id, self._upkeep.working
        claims = queue.claim(tx, me, lane, first, room, sharers, self._search.unreadable)
        ids = [claim.id for claim in claims]
        returned = self._local.defaults.return_unlocked(tx, lanes.read_lane(lane).need, ids)
        return [claim for claim in claims if claim.id not in returned]

    def _pause(self, tx: Transaction, view: View) -> float:
        """Seconds until there is something to do. A run that ends here, making room, ends the pause."""
        longest = POLL_EVERY if self._clock is SYSTEM else FAR_AHEAD / 1e6
        times = [self._lease.renewed_at + micros(self._lease.renew_every)]
        if not self._is_halted:
            capacity = self._held.capacity() if any(first <= tx.now for _, first in view.lanes) else None
            times += [
                self._retry_at(tx, first, self._empty_since.get(lane))
                for lane, first in view.lanes
                if first > tx.now or (capacity and capacity.room(lane))
            ]
            times += [
                self._retry_at(tx, at, at if self.hindrance else None) for at in (view.due,) if at is not None
            ]
            times += [] if view.turn is None else [view.turn]
        return min((min(times) - tx.now) / 1e6, longest)

    def _retry_at(self, tx: Transaction, at: int, failing_since: int | None) -> int:
        """Work that it has failed to get is tried less and less often."""
        if failing_since is None or at > tx.now:
            return at
        return tx.now + min(max(tx.now - failing_since, micros(_PAUSE)), micros(POLL_EVERY / 2))

    def _note_hindrance(self, tx: Transaction, locked_job: str | None) -> None:
        """Say so when a row that someone else has locked keeps a tick from starting."""
        hindrance = (
            None if locked_job is None else f"the row of job {locked_job!r} is locked by another transaction"
        )
        for lane, since in self._empty_since.items() if tx.is_postgres else ():
            if since < tx.now - SILENCE and (
                id := queue.first_locked(tx, self._lease.id, lane, self._search.unreadable)
            ):
                hindrance = hindrance or f"the row of run {id} is locked by another transaction"
        if hindrance and not self.hindrance:
            log.error("Ticks are held up: %s", hindrance)
        elif self.hindrance and not hindrance:
            log.warning("Ticks are no longer held up by a locked row")
        self.hindrance = hindrance
