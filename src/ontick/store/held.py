"""The runs that this process has claimed, from handing them to the runner to what must be written of them."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from ontick.errors import CronError, summarise
from ontick.interpreter.lock import LOCK
from ontick.run import Outcome, Reason, Run
from ontick.runtime.attempt import WAITING, Attempt, Interruption, Occasion
from ontick.runtime.backend import Parts
from ontick.runtime.rules import SUSPECT_AFTER
from ontick.runtime.spec import Work
from ontick.store import endings, texts
from ontick.store.capacity import Capacity
from ontick.store.db.sql import StoreError, Transaction, micros
from ontick.store.due import Unreadable
from ontick.store.endings import Endings, Record, Return
from ontick.store.lanes import read_lane
from ontick.store.lease import Lease
from ontick.store.queue import Claim
from ontick.store.store import Store
from ontick.store.works import Works

log = logging.getLogger("ontick")

QUICK = 0.005  # seconds within which a tick must end for more of its kind to be claimed ahead
PACE_WINDOW = 0.1
LONGEST_HOLD = 1.0  # a claim that has not begun by then goes back, in case another process has room
_SUCCEEDED, _ENQUEUE = Outcome.succeeded, Reason.enqueue  # an enum's member is slow to look up
_REASONS = {reason.value: reason for reason in Reason}


class HeldClaims:
    """The source of the store's runs. Other threads only add to its inbox; the rest is the poller's."""

    is_durable = True

    def __init__(
        self,
        lease: Lease,
        parts: Parts,
        store: Store,
        works: Works,
        ring: Callable[[], object],
        *,
        keeps_output: bool,
    ) -> None:
        self.host, self.keeps_output = lease.host, keeps_output
        self.may_begin: Callable[[], bool] | None = lease.holds
        self._me, self._parts, self._store, self._works, self._ring = lease.id, parts, store, works, ring
        self._held: dict[int, Attempt] = {}
        self._lanes: dict[int, str] = {}
        self._batches: deque[tuple[float, list[Attempt]]] = deque()  # by when they were claimed
        self._inbox: deque[Attempt] = deque()
        self._unwritten: dict[Attempt, None] = {}
        self._results: dict[Attempt, str] = {}
        self._recorded: set[int] = set()  # the runs whose final outcome is in history
        self._last_tries: set[Attempt] = set()  # their job was removed while they ran
        self._outputs: dict[int, int] = {}  # how many writes of each have been saved
        self._quick: deque[tuple[float, Counter[str]]] = deque()
        # In the open transaction: the runs that leave this process, and those that are stuck.
        self._writing: tuple[list[Attempt], list[Attempt]] = [], []
        self._is_closed = self._is_leaving = False

    # What its runs and their callbacks call.

    def keep_result(self, attempt: Attempt, result: object) -> None:
        self._results[attempt] = texts.result_text(
            result, is_enqueued=attempt.occasion.reason is Reason.enqueue
        )

    def may_retry(self, attempt: Attempt) -> bool:
        return attempt not in self._last_tries

    def reported(self, attempt: Attempt) -> None:
        if attempt.outcome is not _SUCCEEDED:  # the runner releases a success at once
            self.release(attempt)

    def release(self, attempt: Attempt) -> None:
        self._inbox.append(attempt)
        self._ring()

    def outlived(self, attempt: Attempt) -> None:
        """It has succeeded, unless another process has the run by now. There may no longer be a poller."""
        record = Record(
            attempt.id, None, micros(attempt.started or 0), micros(self._parts.timer.clock.time()), None
        )
        ended = Endings(
            [record._replace(result=self._results.pop(attempt, None))],
            [attempt.id],
            [],
            [],
            {attempt.work.name: None},
        )
        try:
            with self._store.changing() as tx:
                if endings.retake(tx, self._me, {attempt.id: attempt.number}):
                    endings.write(tx, ended, self.host)
        except StoreError as error:
            log.warning(
                "Job %r finished after its shutdown, and will be run again: %s", attempt.work.name, error
            )

    def has_ended(self, id: int) -> bool:
        attempt = self._held.get(id)
        return attempt is not None and attempt.outcome is not None and attempt.retry_in is None

    # What the poller calls.

    def __len__(self) -> int:
        return len(self._held)

    def accept(
        self, taken: Sequence[tuple[str, Sequence[Claim]]], notices: Sequence[Run]
    ) -> tuple[bool, Unreadable]:
        """Give committed claims to the runner. Returns whether all were wanted, and which cannot be read."""
        runner, reporter, now = self._parts.runner, self._parts.reporter, self._parts.timer.clock
        unreadable: Unreadable = {}
        wanted, late, told = True, [], {run.id: run for run in notices}
        with LOCK:
            for lane, claims in taken:
                batch, need = [], read_lane(lane).need
                for claim in claims:
                    try:
                        found = None if self._is_closed else self._works.find(claim, need)
                    except CronError as error:
                        found, unreadable[claim.timing] = None, (claim.job, error)
                    if found is None:
                        wanted = False
                        continue
                    occasion = Occasion(claim.scheduled_at / 1e6, _REASONS[claim.reason], claim.payload)
                    attempt = Attempt(
                        claim.id,
                        self,
                        found[1],
                        found[0],
                        occasion,
                        claim.attempt,
                        claim.failures,
                        claim.crashes,
                    )
                    self._held[claim.id], self._lanes[claim.id] = attempt, lane
                    if claim.recorded:
                        self._tell_handler(attempt, told.get(str(claim.id)))
                        continue
                    batch.append(attempt)
                    if claim.late and claim.attempt == 1:
                        late.append(attempt)
                if batch:
                    self._batches.append((now.monotonic(), batch))
                    runner.line_up(batch, batch[0].work.policy.priority)
            if late:
                reporter.late(late, now.time())
        return wanted, unreadable

    def has_endings(self) -> bool:
        return bool(self._inbox or self._unwritten)

    def write(self, tx: Transaction, *, is_bare: bool = False) -> bool:
        """Write what has ended. False if some is left out, being locked or no longer this process's.

        With `is_bare`, results and texts are left out, in case one of them is what the database refuses.
        """
        self._unwritten |= dict.fromkeys(self._inbox.popleft() for _ in range(len(self._inbox)))
        with LOCK:  # so that each is seen before or after a change, and not during it
            waiting = [(each, each.phase == "over") for each in self._unwritten]
        for stray in [each for each in self._unwritten if self._held.get(each.id) is not each]:
            del self._unwritten[stray]
            self._results.pop(stray, None)
        mine = endings.lock(tx, self._me, [each.id for each in self._unwritten])
        ended, self._writing = endings.no_endings(), ([], [])
        for attempt, is_over in waiting:
            if attempt.id in mine and attempt in self._unwritten:
                self._add_ending(ended, attempt, is_over, is_bare)
        endings.write(tx, ended, self.host)
        self._note_pace(self._writing[0])
        return len(mine) == len(self._unwritten)

    def written(self) -> list[str]:
        """The transaction is committed. Returns the job of each run in it that was not enqueued."""
        leaving, stuck = self._writing
        for attempt in stuck:
            self._recorded.add(attempt.id)
            del self._unwritten[attempt]
        for attempt in leaving:
            del self._held[attempt.id], self._lanes[attempt.id], self._unwritten[attempt]
        if self._results or self._recorded or self._outputs:
            for attempt in leaving:
                if attempt.phase == "over":  # or else it may yet outlive its shutdown
                    self._results.pop(attempt, None)
                self._recorded.discard(attempt.id)
                self._outputs.pop(attempt.id, None)
        self._writing = [], []
        return [each.work.name for each in leaving if each.occasion.reason is not _ENQUEUE]

    def reconcile(self, tx: Transaction) -> Mapping[int, tuple[int, bool]]:
        self._writing = [], []
        return endings.reconcile(tx, self._me, {id: attempt.number for id, attempt in self._held.items()})

    def keep_only(self, held: Mapping[int, tuple[int, bool]]) -> int:
        """Follow a committed `reconcile`. Returns how many runs were still going, and are now another's."""
        lost = 0
        with LOCK:
            for id, attempt in list(self._held.items()):
                if id in held:
                    attempt.renumber(held[id][0])
                    self._recorded.update([id] * held[id][1])
                    continue
                del self._held[id], self._lanes[id]
                self._recorded.discard(id)
                self._outputs.pop(id, None)
                lost += attempt.phase == "running"
                self._take_back(attempt)
                self._parts.runner.cut_short(attempt, Interruption("lost"))
        return lost

    def capacity(self) -> Capacity:
        leaving, counts_coroutines = set(self._writing[0]), self._parts.runner.worker_count is not None
        held: Counter[str] = Counter()
        off_workers: Counter[str] = Counter()
        parked = set()
        for id, attempt in self._held.items():
            # A suspect counts until its end is written, or a crash by the next would be charged to it too.
            is_going = attempt.phase != "over" or attempt.crashes >= SUSPECT_AFTER
            if is_going and attempt not in leaving:
                held[lane := self._lanes[id]] += 1
                if attempt.phase == "parked":
                    parked.add(lane)
                    off_workers[lane] += 1
                elif attempt.work.is_coroutine and not counts_coroutines:
                    off_workers[lane] += 1
        since = self._parts.timer.clock.monotonic() - PACE_WINDOW
        while len(self._quick) > 1 and self._quick[0][0] < since:
            self._quick.popleft()
        quick = sum((counts for at, counts in self._quick if at >= since - LONGEST_HOLD), Counter[str]())
        return Capacity(held, held - off_workers, parked, quick, self._parts.runner.workers.size)

    def save_output(self, tx: Transaction) -> None:
        changed = {}
        for id, attempt in self._held.items():
            if (
                (control := attempt.control)
                and attempt.phase == "running"
                and control.writes != self._outputs.get(id, 0)
            ):
                self._outputs[id], changed[id] = control.writes, self._storable(control.read())
        endings.save_output(tx, self._me, changed)

    def cancel(self, marked: Collection[tuple[int, str]]) -> None:
        """Act on the cancels that the store has for this process's runs."""
        with LOCK:
            self._last_tries = set()
            for id, how in marked:
                if (attempt := self._held.get(id)) and not self._take_back(attempt):
                    self._last_tries.add(attempt)
                    if how == "now":
                        self._parts.runner.cut_short(attempt, Interruption("cancel"))

    def put_back_stale(self) -> None:
        stale = self._parts.timer.clock.monotonic() - LONGEST_HOLD
        while self._batches and self._batches[0][0] < stale:
            if waiting := [attempt for attempt in self._batches.popleft()[1] if attempt.phase in WAITING]:
                self.put_back(waiting)

    def put_back(self, attempts: Sequence[Attempt]) -> None:
        """Give back those of these that have not begun."""
        with LOCK:
            for attempt in reversed(attempts):  # so that none is handed the place of one before it
                self._take_back(attempt)

    def halt(self) -> None:
        """Call it under the lock."""
        self._is_closed = True
        self.put_back(list(self._held.values()))

    def lapse(self) -> None:
        """The lease may have ended, so others may take these runs. Call it under the lock."""
        attempts = list(self._held.values())
        self.put_back(attempts)
        for attempt in attempts:
            self._parts.runner.interrupt(attempt, Interruption("lease"))

    def reprieve(self) -> None:
        with LOCK:
            for attempt in self._held.values():
                self._parts.runner.reprieve(attempt)

    def leave_behind(self) -> None:
        """The shutdown is over, so the ticks that are still going are written as they stand."""
        self._inbox.extend(self._held.values())
        self._is_leaving = True

    def _take_back(self, attempt: Attempt) -> bool:
        if attempt.phase not in WAITING or attempt.source is not self:
            return False
        self._parts.runner.withdraw(attempt)
        attempt.end()
        return True

    def _tell_handler(self, attempt: Attempt, run: Run | None) -> None:
        """For a tick that another process found dead, and gave up."""
        self._recorded.add(attempt.id)
        attempt.end()
        if run:
            self._parts.reporter.in_background(partial(self._call_handler, attempt.work, run, attempt))

    def _call_handler(self, work: Work, run: Run, attempt: Attempt) -> None:
        try:
            work = work.load() if work.load else work
        except CronError as error:
            log.error("Job %r cannot be told that its tick was given up: %s", work.name, summarise(error))
        if work.policy.ping_url:
            self._parts.reporter.ping(work.policy.ping_url, run)
        if work.error_handler:
            self._parts.reporter.call_handler(work.error_handler, run, self._parts.reporter.loop_of(attempt))

    def _add_ending(self, ended: Endings, attempt: Attempt, is_over: bool, is_bare: bool) -> None:
        id, outcome, is_final = attempt.id, attempt.outcome, attempt.retry_in is None
        is_over = is_over or self._is_leaving
        if not (is_over or is_final):  # its retry is written when it is released, in a moment
            return
        if outcome is not None and id not in self._recorded:
            ended.records.append(self._record(attempt, outcome, is_bare))
            if outcome is _SUCCEEDED:
                ended.verdicts[attempt.work.name] = None
            elif is_final and attempt.failure:
                ended.verdicts[attempt.work.name] = ended.records[-1].error
        self._writing[not is_over].append(attempt)
        if not is_over:
            ended.stuck.append(id)
        elif id in self._recorded or (outcome is not None and is_final):
            ended.done.append(id)
        elif outcome is None:
            ended.returns.append(
                Return(id, self._lanes[id], attempt.number, attempt.failures, attempt.crashes, None)
            )
        else:
            counts, wait = (attempt.number, attempt.failures, attempt.crashes), micros(attempt.retry_in or 0)
            ended.returns.append(
                endings.going_back(
                    id, self._lanes[id], attempt.work.policy, attempt.occasion.reason, *counts, wait
                )
            )

    def _record(self, attempt: Attempt, outcome: Outcome, is_bare: bool) -> Record:
        times = round((attempt.started or 0) * 1e6), round((attempt.finished or 0) * 1e6)
        output = self._storable(attempt.control.read()) if attempt.control and not is_bare else None
        if outcome is _SUCCEEDED:
            return Record(
                attempt.id,
                None,
                *times,
                None,
                None if is_bare else self._results.get(attempt),
                output,
                None,
                None,
            )
        record = Record(attempt.id, outcome, *times, attempt.retry_in is None, None, output)
        if (failure := attempt.failure) is None:
            return record
        if is_bare:
            return record._replace(error=ascii(type(failure.error).__name__).strip("'"))
        return record._replace(
            error=self._storable(failure.summary), traceback=self._storable(failure.traceback)
        )

    def _storable(self, text: str | None) -> str | None:
        return texts.storable(text, any_text=self._store.database.holds_any_text)

    def _note_pace(self, leaving: Sequence[Attempt]) -> None:
        # Runs with on_crash="skip" are never claimed ahead: after a crash they would count as begun, and so
        # be lost.
        quick = Counter(
            self._lanes[each.id]
            for each in leaving
            if each.started
            and (each.finished or 0) - each.started < QUICK
            and each.work.policy.on_crash == "rerun"
        )
        if leaving:
            self._quick.append((self._parts.timer.clock.monotonic(), quick))
