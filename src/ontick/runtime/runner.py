"""The one path from due to finished: admit, wait in line, execute, report, then retry or release."""

from collections.abc import Awaitable, Collection, Iterable, Sequence
from contextlib import suppress
from contextvars import copy_context
from datetime import datetime, tzinfo
from math import inf
from operator import call

from ontick.clock import SYSTEM
from ontick.durations import to_text
from ontick.run import CURRENT, Outcome
from ontick.runtime.around import Around
from ontick.runtime.due import Due, jitter
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.lock import LOCK
from ontick.runtime.loops import Errand, Lanes, background_loop, is_cancellation
from ontick.runtime.overlap import must_wait, overlaps
from ontick.runtime.policy import Policy
from ontick.runtime.pool import Pool
from ontick.runtime.reporter import Reporter
from ontick.runtime.timer import Timer
from ontick.ticks.base import TickTimeoutError
from ontick.ticks.function import Call, is_awaitable

_SUCCEEDED = Outcome.succeeded


class Runner:
    def __init__(
        self, timer: Timer, lanes: Lanes, reporter: Reporter, ceilings: Sequence[float], around: Around | None
    ) -> None:
        self.host = ""  # known once the engine is open, which may be after a fork
        self.entries: dict[Entry, None] = {}  # the jobs that are active, or have runs in progress
        self.reporter = reporter
        self.workers: Pool[Attempt] = Pool("worker", self._execute, ceilings, timer)
        self._timer, self._time, self._lanes, self._around = timer, timer.clock.time, lanes, around
        # Virtual time stands still while a tick runs, so there a time limit is kept in real time as well.
        self.real_timer = timer if timer.clock is SYSTEM else Timer(SYSTEM)
        self._cancelling: Pool[Call] = Pool("cancel", call, [inf] * 512, self.real_timer)
        self.pools = (self.workers, self._cancelling)

    # Admitting. These are called under the lock.

    def admit(
        self, entries: Collection[Entry], zone: tzinfo, policy: Policy, due: Due, ready: list[Attempt]
    ) -> None:
        """Make a run for each tick of each job, and add those that may start now to `ready`."""
        host = self.host
        if due.missed:
            first, last = (datetime.fromtimestamp(instant, zone) for instant in due.missed)
            for entry in entries:
                run = Attempt(entry, first, host)
                run.last_scheduled_at = last
                self.report(run, Outcome.missed)
        idle = {entry for entry in entries if not entry.runs} if len(due.instants) > 1 else ()
        admitted = [] if policy.jitter else ready
        for index, instant in enumerate(due.instants):
            moment, late = datetime.fromtimestamp(instant, zone), index < due.late
            for entry in entries:
                run = Attempt(entry, moment, host)
                if late:
                    self.mark_late(run)
                if entry.runs and self._overlaps(run, entry in idle):
                    self.report(run, Outcome.overlapped)
                else:
                    run.runner = self
                    entry.runs.append(run)
                    admitted.append(run)
        if policy.jitter:
            for run in admitted:
                self._delay(run, jitter(policy, due, self._time()))

    def mark_late(self, run: Attempt) -> None:
        run.owed = run.entry.policy.missed == "run_all"
        self.reporter.late(run, self._time())

    def accept(self, run: Attempt) -> None:
        """Count a run as in progress."""
        run.runner = self
        self.entries[run.entry] = None
        run.entry.runs.append(run)

    def enqueue(self, runs: Iterable[Attempt], priority: int) -> None:
        if runs:
            self.workers.submit(runs, priority)

    def fire(self, entry: Entry, *, here: bool) -> None:
        """Run a job now, outside its schedule, in this thread or on a worker."""
        run = Attempt(entry, datetime.fromtimestamp(self._time(), entry.timeline.zone), self.host)
        with LOCK:
            if (here and entry.runs and entry.policy.wait_for_completion) or self._overlaps(run, False):
                self.report(run, Outcome.overlapped)
                return
            self.accept(run)
        if here:
            copy_context().run(self._execute, run, True)
        else:
            self.enqueue([run], entry.policy.priority)

    def in_progress(self) -> list[Attempt]:
        entries = [entry for entry in list(self.entries) if entry.runs]
        return [run for entry in entries for run in entry.runs[:] if run.runner is self]

    def oldest_waiting(self) -> datetime | None:
        """The scheduled time of the oldest run that waits only for a worker."""
        waiting = (run.scheduled_at for run in self.in_progress() if not (run.has_begun or run.alarms))
        return min(waiting, key=datetime.timestamp, default=None)

    def _overlaps(self, run: Attempt, was_idle: bool) -> bool:
        runs = run.entry.runs[:]
        owed = sum(other.owed for other in runs)
        return overlaps(run.entry.policy, len(runs), owed, is_owed=run.owed, was_idle=was_idle)

    def _delay(self, run: Attempt, seconds: float) -> None:
        def line_up() -> None:
            run.alarms = ()
            self.enqueue([run], run.entry.policy.priority)

        run.alarms = (self._timer.call_later(seconds, line_up),)

    # Executing.

    def _execute(self, run: Attempt, here: bool = False) -> None:
        entry = run.entry
        try:
            if len(entry.runs) > 1 and not here:
                with LOCK:
                    run.parked = must_wait(run, self.workers.size(entry.policy.priority))
                    if run.parked:
                        return
                    del run.unbegun
            else:
                del run.unbegun
        except AttributeError:  # it was withdrawn
            return
        CURRENT.set(run)
        run._started = self._time()
        entry.last_date = run.scheduled_at
        if time_limit := entry.policy.time_limit:
            self._limit(run, time_limit)
        try:
            if load := entry.load:
                load()
            result = (
                entry.call() if not self._around or entry.is_coroutine else self._around.call(run, entry.call)
            )
            if result is not None and is_awaitable(result):
                self._hand_to_loop(run, result)
                return
        except BaseException as error:
            self._finish(run, None, error)
            if here and isinstance(error, KeyboardInterrupt):
                raise
        else:
            self._finish(run, result, None)

    def _hand_to_loop(self, run: Attempt, awaitable: Awaitable[object]) -> None:
        entry = run.entry
        entry.awaits = run.on_loop = True
        lane = self._lanes[entry.loop or background_loop()]
        errand = Errand(lane, awaitable, run, self._finish, self._around.wait if self._around else None)
        run._hooks = (errand.cancel,)
        lane.send(errand)
        if len(entry.runs) > 1:
            self.sweep(entry)

    def _limit(self, run: Attempt, seconds: float) -> None:
        def expire() -> None:
            error = TimeoutError(f"job {run.job!r} ran past its time_limit of {to_text(seconds)}")
            self.cut_short(run, Outcome.timed_out, error)

        run.alarms = tuple(timer.call_later(seconds, expire) for timer in {self._timer, self.real_timer})

    # Ending.

    def _finish(self, run: Attempt, result: object, error: BaseException | None) -> None:
        """The tick has returned or raised."""
        reported = False
        try:
            if error is None:
                reported = self.report(run, _SUCCEEDED, result, None, True)
            elif is_cancellation(error) or run._cancelled:
                reported = self.report(run, Outcome.cancelled)
            else:
                timed_out = isinstance(error, TickTimeoutError)
                outcome = Outcome.timed_out if timed_out else Outcome.failed
                reported = self.report(run, outcome, None, error, True)
        finally:
            if reported or self._is_still_ours(run):
                self._release(run)

    def _is_still_ours(self, run: Attempt) -> bool:
        """False in a process that the tick has forked."""
        with LOCK:  # which also lets `cut_short` finish deciding on a retry
            return run in run.entry.runs

    def report(
        self,
        run: Attempt,
        outcome: Outcome,
        result: object = None,
        error: BaseException | None = None,
        here: bool = False,
    ) -> bool:
        """Give a run its outcome, unless it has one."""
        try:
            del run.unreported
        except AttributeError:
            return False
        run._finished = self._time()
        run.result = result
        if error is not None:
            run.error = error
            tries = run.attempt - (run.claim.crashes if run.claim else 0)
            if tries <= run.entry.policy.retries and run.may_retry and outcome is not Outcome.abandoned:
                run.retry_in = run.entry.policy.backoff(tries)
        run.outcome = outcome
        self.reporter.finished(run, here)
        return True

    def cut_short(self, run: Attempt, outcome: Outcome, error: BaseException | None = None) -> None:
        """Report a running tick now and ask it to end. It stays in progress until it does."""
        with LOCK:
            if self.report(run, outcome, None, error) and run.claim:
                run.claim.note(run)
            if run.outcome is outcome:
                run._cancel(lambda hook: self._cancelling.submit((hook,)))

    def withdraw(self, run: Attempt) -> bool:
        """Take back a run that has not begun. A store's goes back to the store; any other is cancelled."""
        try:
            del run.unbegun
        except AttributeError:
            return False
        if not run.claim:
            self.report(run, Outcome.cancelled)
        self._release(run)
        return True

    def _release(self, run: Attempt) -> None:
        entry = run.entry
        run._hooks = ()
        if run.alarms:
            for alarm in run.alarms:
                alarm.cancel()
        if run.claim:
            run.claim.release(run)
        elif run.retry_in is not None:
            self._retry(run, run.retry_in)
            return
        entry.runs.remove(run)
        # `when_over` adds its waiter and then looks at the runs. The order here is the opposite, so
        # whichever comes second sees what the other did.
        if entry.runs or entry.waiters or not entry.active:
            (entry.engine.runner if entry.engine else self).sweep(entry)

    def _retry(self, run: Attempt, delay: float) -> None:
        entry = run.entry
        retry = Attempt(entry, run.scheduled_at, self.host)
        retry.attempt, retry.owed, retry.runner = run.attempt + 1, run.owed, self
        with LOCK:
            entry.runs.insert(0, retry)  # not by the run's index, as others leave the list without the lock
            entry.runs.remove(run)
            if run.may_retry:
                self._delay(retry, delay)
                self.sweep(entry)
            else:
                self.withdraw(retry)

    def when_over(self, entry: Entry, runs: list[Attempt], action: Call) -> None:
        """Call `action`, under the lock, once these runs of the job are over."""
        entry.waiters += ((runs, action),)
        self.sweep(entry)

    def retire(self, entry: Entry) -> None:
        """The job has no more ticks to come."""
        entry.active = False
        self.sweep(entry)

    def forget(self) -> None:
        """In a forked child: every run belongs to the parent."""
        for entry in self.entries:
            for run in entry.runs:
                for token in ("unbegun", "unreported"):
                    with suppress(AttributeError):
                        delattr(run, token)
            entry.engine = entry.group = entry.loop = entry.repeats = None
            entry.active, entry.runs, entry.waiters = False, [], ()

    def sweep(self, entry: Entry) -> None:
        """Let go whatever was waiting for a run of this job."""
        with LOCK:
            parked = next((run for run in entry.runs[:] if run.parked), None)
            if parked and not must_wait(parked, self.workers.size(entry.policy.priority)):
                parked.parked = False
                self.enqueue([parked], entry.policy.priority)
            for waiter in entry.waiters:
                if not any(run in entry.runs for run in waiter[0]):
                    entry.waiters = tuple(other for other in entry.waiters if other is not waiter)
                    waiter[1]()
            if not entry.active and not entry.runs:
                self.entries.pop(entry, None)
