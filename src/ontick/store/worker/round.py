"""What a process does in the store, round after round.

A round is one transaction. It renews the lease if it is time, writes what has ended, hands out the ticks that
are due, moves waiting runs on, and claims what there is room for. What it learns takes effect in this process
only once it is committed.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from random import uniform
from typing import NamedTuple

from ontick.runtime.backend import Parts
from ontick.store import declarations, endings, gates, history, processes
from ontick.store.change import Change
from ontick.store.db.database import Mode, PrivateLine
from ontick.store.db.sql import Transaction
from ontick.store.due import HandedOut
from ontick.store.processes import SILENCE
from ontick.store.queue import Claim
from ontick.store.retention import Pruner
from ontick.store.store import Store
from ontick.store.worker import claiming, dispatch
from ontick.store.worker.claiming import SHORT_PAUSE, Claimed, Claimer
from ontick.store.worker.claims import Claims
from ontick.store.worker.dispatch import Dispatcher
from ontick.store.worker.lease import Lease, Renewal
from ontick.store.worker.recording import Recorder, Written
from ontick.store.worker.search import LANES_AT_ONCE, Search, View, read_view
from ontick.store.worker.upkeep import Upkeep

log = logging.getLogger("ontick")

# One statement may take a third of the lease, within these seconds.
SHORTEST_PATIENCE, LONGEST_PATIENCE = 5.0, 10.0
_REST_FOR_EACH_RIVAL, _LONGEST_REST = 0.01, 0.2
_MOMENT = SHORT_PAUSE / 1e6
_LOST_LEASE = "This process was out of touch with the store for longer than its lease, and lost its claims"


class Outlook(NamedTuple):
    """What a round leaves for the next."""

    pause: float | None  # In this many seconds there is more to do. It is None if nothing is foreseen.
    is_in_doubt: bool = False  # The store may differ from this process about what it holds.
    did_work: bool = True
    rest: float = 0.0  # For this many seconds it is to pay no heed to notifications.


class Rounds:
    """The poller calls it, and no two rounds are under way at once."""

    def __init__(
        self,
        store: Store,
        parts: Parts,
        lease: Lease,
        claims: Claims,
        line: PrivateLine | None,
        committed: Callable[[Change], object],
    ) -> None:
        self.recorder = Recorder(claims, lease.id, store.database)
        self.hindrance: str | None = None  # A row that someone else has locked keeps a tick from starting.
        self._store, self._lease, self._claims = store, lease, claims
        self._line, self._committed = line, committed
        self._monotonic = parts.timer.clock.monotonic
        self._patience = min(max(lease.length / 3, SHORTEST_PATIENCE), LONGEST_PATIENCE)
        self._search = Search(lease, parts.timer.clock)
        self._dispatcher = Dispatcher(self._search)
        self._claimer = Claimer(lease, self._search, store.builder.tasks, parts.runner.ceilings[-1])
        self._upkeep = Upkeep(lease, self._claimer)
        self._pruner = Pruner(store.retention)
        self._paused_tasks: frozenset[str] | None = None  # These were paused at the last upkeep.
        self._rivals = 0  # This many other processes run the same queues.

    def ask_for_upkeep(self) -> None:
        """Have the next round do it, as what this process can run has changed. Any thread may call it."""
        self._paused_tasks = None

    def note_start(self, now: int) -> None:
        self._dispatcher.caught_up_at = now

    def note_break(self) -> None:
        self._dispatcher.caught_up_at = None

    def peek(self) -> Outlook | None:
        """Look without writing, which spares SQLite's one write lock. None means that a round is needed."""
        if self.recorder.has_work():
            return None
        with self._transaction("read") as tx:
            view = self._search.look(tx)
            self._claims.cancel(view.cancels)
            heads = self._claimer.own_heads(view)
            capacity = self._claims.capacity() if heads else None
            can_claim = capacity is not None and any(
                capacity.room(each.lane, each.priority) for each in heads
            )
            next_work = _earliest(view.due, view.scheduled)
            if (
                can_claim
                or view.has_openings
                or self._search.window.is_mid_lap
                or self._needs_upkeep(tx, view)
            ):
                return None
            if len(view.heads) == LANES_AT_ONCE or (next_work is not None and next_work <= tx.now):
                return None
            return Outlook(_seconds_until(next_work, tx.now), did_work=False)

    def work(self, *, may_claim: bool) -> Outlook:
        began = self._monotonic()
        with self._transaction("write") as tx:
            change = Change(tx, self._store.local)
            batch = self.recorder.lock(tx)
            view = self._search.look(tx)
            answered = self._monotonic()
            renewal = self._renew(change) if self._needs_upkeep(tx, view) else None
            if renewal is not None and renewal.outcome != "kept":
                return Outlook(0, is_in_doubt=True)
            written = self.recorder.write(change, batch, began)
            if renewal is not None:
                self._do_upkeep(change, view)
                view = self._search.look(tx)
            handed_out = self._hand_out(change, view)
            self._advance(change, view)
            has_moved = change.has_moved_runs or handed_out.jobs > 0
            # This shares a round trip with the search for runs to claim.
            since_moving = self._search.ask_besides_lanes(tx) if has_moved else None
            claimed = self._claim(change, view, written) if may_claim else claiming.NOTHING
            if since_moving is not None:
                view = read_view(since_moving.rows, view.heads)
            self._note_hindrance(tx, view, handed_out)
            next_work = self._next_work(change, view, claimed, has_moved)
            gates.leave_openings(change)
            if change.readied:
                tx.notify()

        if renewal is not None:
            self._lease.renewed(renewal)
        self.recorder.committed(written)
        self._claims.cancel(view.cancels)
        self._search.leave_out(handed_out.unreadable)
        self._search.window.move_past(view.heads)
        are_wanted = self._accept(claimed, began)
        self._committed(change)
        self._pruner.wrote(run.work.name for run in written.gone if run.claim.reason != "enqueue")
        self._pruner.wrote(each.run.job for each in change.news)
        pause = _seconds_until(next_work, tx.now, self._monotonic() - answered)
        if self._search.window.is_mid_lap or self._upkeep.has_more:
            pause = 0
        if (renewal is not None or self._pruner.has_more) and self._prune(tx.now):
            pause = _MOMENT if pause is None else min(pause, _MOMENT)
        if not (written.is_complete and are_wanted):
            return Outlook(_MOMENT, is_in_doubt=True)
        if pause == 0 and self._claimer.sharers > 1 and not tx.is_postgres:
            pause = _MOMENT / 4  # The others need a gap in which to get the file.
        if has_moved or written.gone or claimed.claims:
            return Outlook(pause)
        return Outlook(pause, did_work=False, rest=self._rest())

    def drain(self) -> Outlook:
        """During a shutdown, keep the lease and write what ends, but take nothing new."""
        began = self._monotonic()
        with self._transaction("write") as tx:
            change = Change(tx, self._store.local)
            batch = self.recorder.lock(tx)
            view = self._search.look(tx)
            renewal = self._renew(change) if self._lease.is_due(tx.now) else None
            if renewal is not None and renewal.outcome != "kept":
                return Outlook(0, is_in_doubt=True)
            written = self.recorder.write(change, batch, began)
            self._hand_over(change)
        if renewal is not None:
            self._lease.renewed(renewal)
        self.recorder.committed(written)
        self._claims.cancel(view.cancels)
        self._committed(change)
        if not written.is_complete:
            return Outlook(_MOMENT, is_in_doubt=True)
        return Outlook(None, did_work=bool(written.gone))

    def reconcile(self) -> bool:
        """Learn what this process really holds. Returns whether that is settled."""
        with self._transaction("write") as tx:
            change = Change(tx, self._store.local)
            renewal = self._renew(change, is_in_doubt=True)
            comparison = self.recorder.compare(change)
            self._hand_over(change)
        self.recorder.follow(comparison)
        self._lease.renewed(renewal)
        self._committed(change)
        self.ask_for_upkeep()
        return comparison.is_complete

    def leave(self) -> bool:
        """Write what is left to write, and give up the lease. Returns whether it could.

        The lease is kept while an ending is unwritten, or that run would be taken for crashed and repeated.
        """
        began = self._monotonic()
        with self._transaction("write") as tx:
            change = Change(tx, self._store.local)
            written = self.recorder.write(change, self.recorder.lock(tx, is_leaving=True), began)
            declarations.withdraw_all(tx, self._lease.id)
            if written.is_complete:
                processes.remove(tx, self._lease.id)
                endings.recover(change, self._lease.id, self._lease.host)
            declarations.reinstate(change)
            gates.leave_openings(change)
            tx.notify()
        self.recorder.committed(written)
        self._committed(change)
        return written.is_complete

    # The steps of a round.

    def _transaction(self, mode: Mode) -> AbstractContextManager[Transaction]:
        return self._store.database.transaction(mode, self._patience, self._line)

    def _needs_upkeep(self, tx: Transaction, view: View) -> bool:
        return self._lease.is_due(tx.now) or view.paused_tasks != self._paused_tasks or self._upkeep.has_more

    def _renew(self, change: Change, *, is_in_doubt: bool = False) -> Renewal:
        if change.tx.now - self._lease.known.renewed_at > SILENCE:
            self.note_break()
        renewal = self._lease.renew(change, len(self._claims.held), is_in_doubt=is_in_doubt)
        if renewal.outcome == "ended":
            log.error(_LOST_LEASE)
        elif renewal.outcome == "gone back":
            log.warning("The store has gone back to an earlier state, as after a restore or a failover")
        self.recorder.save_output(change.tx)
        return renewal

    def _do_upkeep(self, change: Change, view: View) -> None:
        self._paused_tasks = view.paused_tasks
        now = change.tx.now
        live = self._upkeep.run(change)
        working = [each for each in live if each.seen_at > now - SILENCE and each.profile.queues != []]
        self._claimer.sharers = max(len(working), 1)
        self._rivals = sum(
            each.profile.queues == self._lease.queues for each in working if each.id != self._lease.id
        )
        self._dispatcher.watched_since = min((each.since for each in working), default=now)

    def _hand_out(self, change: Change, view: View) -> HandedOut:
        if self._dispatcher.should_wait_for_claims(self._claimer.has_backlog):
            return dispatch.NOTHING
        return self._dispatcher.hand_out(change, view.due)

    def _advance(self, change: Change, view: View) -> None:
        has_come_due = view.scheduled is not None and view.scheduled <= change.tx.now
        has_openings = view.has_openings or change.opened_series or change.opened_locks
        if (has_come_due or has_openings or change.has_scheduled_runs) and change.tx.try_mutex("gates"):
            gates.advance(change)

    def _claim(self, change: Change, view: View, written: Written) -> Claimed:
        heads = self._claimer.own_heads(view.with_readied(change))
        if not heads:
            self._claimer.note_idle()
            return claiming.NOTHING
        return self._claimer.claim(change, heads, self._claims.capacity(written.gone))

    def _hand_over(self, change: Change) -> None:
        """Leave it to the next round, here or elsewhere, to move on what this one has changed."""
        if change.has_moved_runs or change.opened_series or change.opened_locks:
            gates.leave_openings(change)
            change.tx.notify()

    def _next_work(self, change: Change, view: View, claimed: Claimed, has_moved: bool) -> int | None:
        """What is due already is done at once if this round got on, and else is another process's for now."""
        now = change.tx.now
        times = [view.due, view.scheduled]
        if (
            change.opened_series
            or change.opened_locks
            or (view.has_openings and not change.has_read_openings)
        ):
            times.append(now)
        next_work = _earliest(*times)
        if next_work is not None and next_work <= now:
            if has_moved or self._dispatcher.state == "behind":
                next_work = now
            elif self.hindrance:
                next_work = now + 10 * SHORT_PAUSE
            else:
                next_work = now + SHORT_PAUSE
        return _earliest(next_work, claimed.again_at)

    def _rest(self) -> float:
        """A notification wakes every process, and one gets the run. So those that find nothing take turns.

        Each rests longer the more there are, and between them they still look about every 5 ms.
        """
        return uniform(0, min(self._rivals * _REST_FOR_EACH_RIVAL, _LONGEST_REST))

    def _accept(self, claimed: Claimed, began: float) -> bool:
        """Returns False if some claims were not wanted after all. `reconcile` then gives those back."""
        if claimed.claims is None:
            return True
        if not self._lease.holds():
            return False
        claims = list(map(Claim._make, sorted(claimed.claims.rows)))
        notices = [claim.id for claim in claims if claim.state == "notifying"]
        outcomes = {}
        if notices:
            with self._transaction("read") as tx:
                outcomes = history.latest_of(tx, notices)
        are_wanted, unreadable = self._claims.accept(claims, outcomes, began)
        self._search.leave_out(unreadable)
        return are_wanted

    def _prune(self, now: int) -> bool:
        """It has a transaction of its own, so that it holds up no claim. Returns whether much is left."""
        if self._pruner.is_due(now):
            with self._transaction("write") as tx:
                self._pruner.prune(tx)
        return self._pruner.has_more

    def _note_hindrance(self, tx: Transaction, view: View, handed_out: HandedOut) -> None:
        """Say so when a row that someone else has locked keeps a tick from starting."""
        is_long_due = view.due is not None and view.due < tx.now - SILENCE
        is_explained = handed_out.jobs or handed_out.unreadable or self._dispatcher.state == "behind"
        hindrance = None
        if is_long_due and (self.hindrance or not is_explained):
            hindrance = f"the row of job {view.due_job!r} is locked by another transaction"
        elif (id := self._claimer.locked_run(tx)) is not None:
            hindrance = f"the row of run {id} is locked by another transaction"
        if hindrance and not self.hindrance:
            log.error("Ticks are held up: %s", hindrance)
        elif self.hindrance and not hindrance:
            log.warning("Ticks are no longer held up by a locked row")
        self.hindrance = hindrance


def _earliest(*times: int | None) -> int | None:
    return min((time for time in times if time is not None), default=None)


def _seconds_until(time: int | None, now: int, elapsed: float = 0.0) -> float | None:
    if time is None:
        return None
    return max((time - now) / 1e6 - elapsed, 0)
