"""This process's claims, from when the runner is handed them until their endings are committed."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC
from typing import Any, NamedTuple

from ontick.errors import CronError, summarise
from ontick.interpreter.lock import LOCK
from ontick.masking import secrets_in
from ontick.model.runs import Cancel, Tally, is_suspect
from ontick.model.spec import Work
from ontick.run import Reason, Run
from ontick.runtime.attempt import NOT_BEGUN, UNTRIED, Attempt, Interruption, JobState, Occasion
from ontick.runtime.backend import Parts
from ontick.store import ids, starts, texts
from ontick.store.due import Unreadable
from ontick.store.history import Entry
from ontick.store.lanes import kind_of
from ontick.store.queue import Claim
from ontick.store.worker.capacity import Capacity, Held
from ontick.store.worker.lease import ENDLESS, Lease
from ontick.store.worker.works import Works
from ontick.ticks.function import Call

log = logging.getLogger("ontick")

QUICK = 0.005  # A tick must end within this many seconds for more of its kind to be claimed ahead.
PACE_WINDOW = 0.1
LONGEST_HOLD = 1.0  # A claim that has not begun by then goes back, in case another process has room.
_REASONS = {reason.value: reason for reason in Reason}


class ClaimedRun(Attempt):
    """An attempt at a run of the store's.

    Attributes:
        claim: Its row, as it was claimed.
        claimed_at: When that was asked for, by the monotonic clock.
        result_text: What it returned, as it is to be stored.
        is_by_hand: `fire_on_tick` runs it in its caller's thread, so it takes up no room.
        is_recorded: Its final outcome is in history, and users have been told.
        saved_writes: How many of its writes to its output the store has.
    """

    __slots__ = ("claim", "claimed_at", "is_by_hand", "is_recorded", "result_text", "saved_writes")

    claim: Claim
    claimed_at: float
    result_text: str | None
    is_by_hand: bool
    is_recorded: bool
    saved_writes: int


class Booking(NamedTuple):
    """What has become of a start that was booked for a task's `rate`."""

    run: int
    attempt: int
    began: float | None  # This is by the monotonic clock. It is None if the run was given back.


class Claims:
    """The `Source` of the store's runs. Other threads only add to its two inboxes."""

    is_durable = True

    def __init__(
        self, lease: Lease, parts: Parts, works: Works, ring: Callable[[], object], *, keeps_output: bool
    ) -> None:
        self.host, self.keeps_output = lease.host, keeps_output
        self.held: dict[int, ClaimedRun] = {}
        self.ended: deque[ClaimedRun] = deque()
        self.bookings: deque[Booking] = deque()
        self._lease, self._parts, self._works, self._ring = lease, parts, works, ring
        self._monotonic = parts.timer.clock.monotonic
        self._batches: deque[list[ClaimedRun]] = deque()  # They are in the order in which they were claimed.
        self._quick: deque[tuple[float, Counter[str]]] = deque()

    # What the runner calls. Each attempt is a `ClaimedRun`.

    def begin(self, attempt: Any) -> bool:
        run: ClaimedRun = attempt
        if not self._lease.holds():  # It may have become another process's, as after a freeze.
            return False
        if run.work.policy.rate:
            now = self._monotonic()
            if now > run.claimed_at + starts.BEGINS_WITHIN:
                return False
            self.bookings.append(Booking(run.id, run.number, now))
            self._ring()
        return True

    def keep_result(self, attempt: Any, result: object) -> None:
        run: ClaimedRun = attempt
        secrets = secrets_in(run.payload, run.occasion.meta)
        run.result_text = texts.result_text(result, secrets, is_enqueued=run.claim.reason == "enqueue")

    def lingers(self, attempt: Any) -> None:
        self.ended.append(attempt)
        self._ring()

    def release(self, attempt: Any) -> None:
        run: ClaimedRun = attempt
        if run.started is None and run.work.policy.rate:
            self.bookings.append(Booking(run.id, run.number, None))
        self.ended.append(run)
        self._ring()

    # What the poller calls.

    def accept(
        self, claims: Sequence[Claim], outcomes: dict[int, Entry], claimed_at: float
    ) -> tuple[bool, Unreadable]:
        """Give committed claims to the runner. Returns whether all were wanted, and which cannot be read.

        `outcomes` are those of the claims that are `notifying`.
        """
        unreadable: Unreadable = {}
        batch = []
        are_wanted = True
        with LOCK:
            for claim in claims:
                try:
                    found = None if self._lease.queues == [] else self._works.find(claim)
                except CronError as error:
                    found, unreadable[claim.timing] = None, (claim.job, error)
                if found is None:
                    are_wanted = False
                    continue
                run = self._hold(claim, found.work, found.job, claimed_at)
                if claim.state == "notifying":
                    self._notify(run, outcomes.get(claim.id))
                else:
                    batch.append(run)
            self._line_up(batch)
        return are_wanted, unreadable

    def accept_here(self, claim: Claim, work: Work, job: JobState) -> Call:
        """Take a claim for `fire_on_tick`. Returns the call that runs it."""
        with LOCK:
            run = self._hold(claim, work, job, self._monotonic())
            run.is_by_hand = True
            return self._parts.runner.take_here(run)

    def tell_of(self, recorded: Iterable[ClaimedRun]) -> None:
        """These attempts are now in history, so users may hear of them."""
        reporter = self._parts.reporter
        with LOCK:
            for run in recorded:
                run.is_recorded = True
                if run.error is not None:
                    reporter.in_background(reporter.recorded(run))
                elif reporter.listeners:
                    reporter.recorded(run)

    def forget(self, written: Sequence[ClaimedRun]) -> None:
        """These runs have left this process."""
        for run in written:
            del self.held[run.id]

    def note_pace(self, written: Sequence[ClaimedRun]) -> None:
        """The endings of these runs are being written."""
        if self._lease.length == ENDLESS:  # On a virtual clock every tick is quick, and order matters more.
            return
        quick: Counter[str] = Counter()
        for run in written:
            # A run that may not be repeated is never claimed ahead, as after a crash it would count as begun.
            is_quick = run.started is not None and (run.finished or 0) - run.started < QUICK
            if is_quick and run.work.policy.on_crash == "rerun":
                quick[kind_of(run.claim.lane)] += 1
        if written:
            self._quick.append((self._monotonic(), quick))

    def lose(self, run: ClaimedRun) -> None:
        """Another process has taken a run over."""
        del self.held[run.id]
        with LOCK:
            self._take_back(run)
            self._parts.runner.cut_short(run, Interruption("lost"))

    def capacity(self, leaving: Sequence[ClaimedRun] = ()) -> Capacity:
        """The room that there is once the endings of these runs are committed."""
        gone = set(leaving)
        runner = self._parts.runner
        held: Counter[tuple[str, int, bool, bool]] = Counter()
        size = 0
        for run in self.held.values():
            if run in gone or run.is_by_hand:
                continue
            # A suspect counts until its end is written, or a crash by the next would be charged to it too.
            if run.phase != "over" or is_suspect(run.tally):
                is_parked = run.phase == "parked"
                is_on_loop = run.work.is_coroutine and runner.worker_count is None
                held[run.claim.lane, run.claim.priority, not (is_parked or is_on_loop), is_parked] += 1
            size += run.claim.size
        return Capacity(
            runner, {Held(*key): count for key, count in held.items()}, size, self._recent_quick()
        )

    def cancel(self, marked: Iterable[tuple[int, Cancel]]) -> None:
        """Act on the cancels that the store has for this process's runs. Any thread may call it."""
        with LOCK:
            for id, how in marked:
                run = self.held.get(id)
                if run is not None and not self._take_back(run):
                    run.cancel = how
                    if how == "now":
                        self._parts.runner.cut_short(run, Interruption("cancel"))

    def put_back_stale(self) -> None:
        stale = self._monotonic() - LONGEST_HOLD
        while self._batches and self._batches[0][0].claimed_at < stale:
            self.put_back(self._batches.popleft())
        while (
            self._batches and self._batches[0][-1].phase == "over" and not self._any_waits(self._batches[0])
        ):
            self._batches.popleft()  # This lets go of their payloads.

    def put_back(self, runs: Sequence[Attempt]) -> None:
        """Give back those of these that have not begun."""
        with LOCK:
            for run in reversed(runs):  # In this order, none is handed the place of one before it.
                self._take_back(run)

    def put_back_all(self) -> None:
        self.put_back(list(self.held.values()))

    def lapse(self) -> None:
        """The lease may have ended, so others may take these runs. Call it under the lock."""
        self.put_back_all()
        for run in list(self.held.values()):
            self._parts.runner.interrupt(run, Interruption("lease"))

    def _hold(self, claim: Claim, work: Work, job: JobState | None, claimed_at: float) -> ClaimedRun:
        original = None if claim.original is None else ids.to_id(claim.original)
        occasion = Occasion(
            claim.scheduled_at / 1e6, _REASONS[claim.reason], claim.payload, claim.meta, original
        )
        tally = UNTRIED if claim.attempt == 1 else Tally(claim.failures, claim.crashes, claim.postponements)
        run = self.held[claim.id] = ClaimedRun(claim.id, self, job, work, occasion, claim.attempt, tally)
        run.claim = claim
        run.run_at = claim.run_at / 1e6
        run.claimed_at = claimed_at
        run.result_text = None
        run.is_by_hand = run.is_recorded = False
        run.saved_writes = 0
        return run

    def _line_up(self, batch: list[ClaimedRun]) -> None:
        if not batch:
            return
        self._batches.append(batch)
        self._parts.runner.line_up(batch)
        late = [run for run in batch if run.claim.late and run.number == 1]
        if late:
            self._parts.reporter.late(late, self._parts.timer.clock.time())

    def _take_back(self, run: Attempt) -> bool:
        """A run that is aside is `notifying`, and is released when its handler returns."""
        if run.phase not in ("in line", "parked") or run.source is not self:
            return False
        self._parts.runner.withdraw(run)
        run.end()
        run.wake_waiters()
        return True

    def _any_waits(self, batch: Sequence[ClaimedRun]) -> bool:
        return any(run.phase in NOT_BEGUN for run in batch)

    def _recent_quick(self) -> Counter[str]:
        since = self._monotonic() - PACE_WINDOW
        while len(self._quick) > 1 and self._quick[0][0] < since:
            self._quick.popleft()
        total: Counter[str] = Counter()
        for at, counts in self._quick:
            if at >= since - LONGEST_HOLD:
                total.update(counts)
        return total

    def _notify(self, run: ClaimedRun, outcome: Entry | None) -> None:
        """Tell the handler of a tick that another process found dead, and gave up."""
        reporter = self._parts.reporter
        run.is_recorded = True
        reporter.telling[run] = None

        def tell() -> None:
            try:
                if outcome is not None:
                    self._call_handler(run, outcome.to_run(UTC))
            finally:
                with LOCK:
                    del reporter.telling[run]
                    run.end()
                    run.wake_waiters()

        reporter.in_background(tell)

    def _call_handler(self, run: ClaimedRun, outcome: Run) -> None:
        reporter, work = self._parts.reporter, run.work
        try:
            if work.load:
                work = work.load()
        except CronError as error:
            log.error("Job %r cannot be told that its tick was given up: %s", work.name, summarise(error))
        if work.policy.ping_url:
            reporter.ping(work.policy.ping_url, outcome)
        if work.error_handler:
            reporter.call_handler(work.error_handler, outcome, reporter.loop_of(run))
