"""The runs that are waiting or running in memory. The model decides each change, and this carries it out."""

import logging
import os
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any

from ontick import clock
from ontick.memory.gates import Gates
from ontick.memory.history import History
from ontick.memory.rates import RateLimit
from ontick.memory.run import MemoryRun
from ontick.model import runs
from ontick.model.policy import DEFAULT
from ontick.model.rates import read_rate
from ontick.model.runs import HOLDS_LOCK, WAITING, Cancel, RunState, Verdict
from ontick.model.spec import Work
from ontick.run import Outcome
from ontick.runtime.attempt import UNTRIED, Attempt, Interruption, JobState, Occasion
from ontick.runtime.backend import Parts
from ontick.runtime.failure import failure_at
from ontick.ticks.function import Call, do_nothing

log = logging.getLogger("ontick")
_time_of = attrgetter("run_at", "id")


class MemoryQueue:
    """The `Source` of runs in memory. Every method is called under the runtime's lock.

    It outlives its engines, so a run can wait in it for its scheduler's next start. Whoever adds or changes
    runs calls `move_on` afterwards, which opens gates and gives what is ready to the runner in one go. For
    alarms, the timer does that.
    """

    is_durable = False

    def __init__(self, history: History | None, *, keeps_output: bool) -> None:
        self.history, self.keeps_output = history, keeps_output
        self.paused_tasks: set[str] = set()
        self.resumed_at: dict[str, float] = {}  # by task
        self.reset()

    def reset(self) -> None:
        """In a forked child, every run belongs to the parent."""
        self.host = ""
        self.parts: Parts | None = None
        self.started_at: float | None = None  # It is None unless its scheduler is started.
        self.runs: dict[int, MemoryRun] = {}
        self.series, self.locks = Gates("blocked"), Gates("locked_out")
        self.rates: dict[str, RateLimit] = {}
        self._untried: dict[Hashable, MemoryRun] = {}  # This is each key's run that has never begun.
        self._moved_rates: list[RateLimit] = []  # At these, a run may be able to go on.
        self._ready: list[MemoryRun] = []  # These are on their way to the runner.
        self._ids = count(10**15 + int.from_bytes(os.urandom(6)))  # No other process has the same.

    def now(self) -> float:
        if self.parts is not None and self.started_at is not None:
            return self.parts.timer.clock.time()
        return clock.current.time()

    # Adding runs.

    def add(
        self,
        job: JobState | None,
        work: Work,
        occasion: Occasion,
        series: Hashable | None,
        now: float,
        run_at: float,
    ) -> MemoryRun:
        run = MemoryRun(next(self._ids), self, job, work, occasion)
        run.state = "scheduled"
        run.since = now
        run.run_at = run_at
        run.series = series
        run.leads_since = None
        self.runs[run.id] = run
        if job is None and series is not None:
            self._untried[series] = run
        self._place(run, now, is_early=run_at > now)
        return run

    def skip(self, job: JobState, work: Work, occasion: Occasion, outcome: Outcome, now: float) -> MemoryRun:
        """Record a tick that is not run. The caller tells the reporter."""
        run = MemoryRun(next(self._ids), self, job, work, occasion)
        run.state = "finished"
        run.conclude(Verdict(outcome, UNTRIED), now)
        run.end()
        return run

    def twin(self, series: str) -> MemoryRun | None:
        """The run that a new one with the same key is merged into."""
        run = self._untried.get(series) or self.series.holders.get(series)
        if run is not None and runs.takes_in_twins(run.state):
            return run
        return None

    def replace(self, old: MemoryRun, occasion: Occasion) -> MemoryRun:
        """Give a waiting run a new time and payload, with all its retries.

        It becomes a new object, as the old one may still have a place in the workers' line.
        """
        now = self.now()
        self._take_back(old)
        run = MemoryRun(old.id, self, old.job, old.work, occasion, old.number)
        self._take_over(old, run, occasion.scheduled)
        if self._untried.get(run.series) is old:
            self._untried[run.series] = run
        self._place(run, now, is_early=run.run_at > now)
        return run

    def take_here(self, run: MemoryRun) -> Call:
        """The call that runs a new run in the caller's thread. One that must wait is left to the workers."""
        self._open_gates()
        call: Call = do_nothing
        if run in self._ready:
            self._ready.remove(run)
            call = self._parts.runner.take_here(run)
        self.move_on()
        return call

    def move_on(self) -> None:
        """Let the next run through each gate that has opened, and give the runner whatever is ready."""
        self._open_gates()
        if self._ready:
            ready, self._ready = self._ready, []
            ready.sort(key=_time_of)
            self._parts.runner.line_up(ready)

    # Steering.

    def begin_all(self) -> None:
        """The scheduler has started."""
        self.started_at = self._parts.timer.clock.time()
        self.reconsider(self.runs.values())

    def halt(self) -> None:
        """Cancel what waits, except the runs that are never overlapped. Those wait for the next start."""
        self.started_at = None
        waiting = [run for run in self.runs.values() if run.state in WAITING]
        dropped = [run for run in waiting if not run.occasion.is_patient]
        kept = [run for run in waiting if run.occasion.is_patient]
        self.cancel([run for run in self.runs.values() if run.state not in WAITING], "later")
        self._give_up([run for run in dropped if run.number > 1])
        self.cancel([run for run in dropped if run.number == 1], "now")
        self.reconsider(kept)
        if kept:
            message = "Runs that wait in memory (%d) are lost unless the scheduler is started again"
            self._parts.reporter.in_background(partial(log.warning, message, len(kept)))

    def set_task_paused(self, name: str, paused: bool) -> None:
        if paused:
            self.paused_tasks.add(name)
        elif name in self.paused_tasks:
            self.paused_tasks.remove(name)
            self.resumed_at[name] = self.now()
        self.reconsider(run for run in self.runs.values() if run.job is None and run.work.name == name)

    def follow_pause(self, job: JobState) -> None:
        """Hold back a job's retries or let them go, as it is paused or not."""
        now, changed = self.now(), []
        for run in self.of_job(job):
            if run.state == "paused" and not job.is_paused:
                self._move(run, "scheduled", now)
                run.run_at = max(run.run_at, now)
                changed.append(run)
            elif self._is_held_by_pause(run):
                changed.append(run)
        self.reconsider(changed)

    def place_due_runs(self, job: JobState, now: float) -> None:
        """After a suspend, a job's runs whose time has come go ahead of its new ticks."""
        due = [run for run in self.of_job(job) if run.state == "scheduled" and run.run_at <= now]
        for run in sorted(due, key=_time_of):
            self._come_due(run)

    def reconsider(self, some: Iterable[MemoryRun]) -> None:
        """Place those of these runs that wait anew, as something that they depend on has changed."""
        now = self.now()
        for run in sorted((run for run in some if run.state in WAITING), key=_time_of):
            self._take_back(run)
            self._place(run, now, is_early=run.state == "scheduled" and run.run_at > now)
        self.move_on()

    def cancel(self, some: Sequence[MemoryRun], how: Cancel, *, is_logged: bool = True) -> None:
        """End the runs that wait for good, and mark those that are running."""
        waiting = [run for run in some if run.state in WAITING]
        for run in some:
            if run.state == "running":
                run.cancel = how
                if how == "now":
                    self._parts.runner.cut_short(run, Interruption("cancel"))
        self._end_waiting(waiting, runs.judge("cancel", DEFAULT, UNTRIED))
        if waiting and self.parts and not self.parts.timer.is_closed:
            if is_logged:
                self.parts.reporter.skipped(waiting)
            else:
                self.parts.reporter.cancelled_together(waiting)
        for run in waiting:
            run.wake_waiters()

    def of_job(self, job: JobState) -> list[MemoryRun]:
        return [run for run in job.runs if isinstance(run, MemoryRun)]

    def is_served(self, run: MemoryRun) -> bool:
        """Whether the runner would be given this run if it were ready."""
        if self.started_at is None and not run.occasion.is_fired:
            return False
        return run.job is not None or run.work.name not in self.paused_tasks

    # As the `Source` of its runs, each of which is a `MemoryRun`.

    def begin(self, attempt: Any) -> bool:
        run: MemoryRun = attempt
        run.state = runs.after_claim(run.state)
        if run.job is None and run.series is not None and run.number == 1:
            del self._untried[run.series]
        if run.work.policy.rate:
            self._moved_rate(run).note_start(run, self.now())
            self.move_on()
        return True

    def keep_result(self, attempt: Attempt, result: object) -> None:
        pass

    def lingers(self, attempt: Any) -> None:
        run: MemoryRun = attempt
        if self.history is not None:
            self.history.add(run)
        self._move(run, runs.after_attempt(run.verdict, has_stopped=False), self.now())

    def release(self, attempt: Any) -> None:
        run: MemoryRun = attempt
        state = run.state
        if self.history is not None and state != "lingering":
            self.history.add(run)
        if state == "finished":
            return
        if runs.after_attempt(run.verdict, has_stopped=True) == "finished":
            self._finish(run)
        else:
            self._try_again(run)
        has_moved = self.series.opened or self.locks.opened or self._moved_rates or self._ready
        if run.started is not None and has_moved:
            self.move_on()

    # Carrying out the model's decisions.

    @property
    def _parts(self) -> Parts:
        assert self.parts is not None
        return self.parts

    def _place(self, run: MemoryRun, now: float, *, is_early: bool) -> None:
        """Have a run wait for the first thing that it lacks."""
        policy, series = run.work.policy, run.series
        lock = policy.lock
        is_paused = run.number > 1 and self._is_held_by_pause(run)
        is_served = self.is_served(run)
        is_behind = series is not None and run.leads_since is None
        if series is not None and is_behind and not is_early and self.series.take_if_free(series, run):
            run.leads_since = now
            is_behind = False
        state = runs.place(
            is_paused=is_paused,
            is_early=is_early,
            is_behind=is_behind,
            has_lock=lock is not None,
            is_served=is_served,
            is_locked_out=lock is not None and self.locks.holders.get(lock) is not run,
        )
        is_new = state != run.state
        self._move(run, state, now)
        if state == "ready" and is_served:
            if policy.rate:
                self._moved_rate(run).add(run, now)
            else:
                self._ready.append(run)
        elif state == "scheduled" and (self.started_at is not None or run.occasion.is_fired):
            self._set_alarm(run, now)
        elif state == "blocked" and is_new and series is not None:
            self.series.wait(series, run)
        elif state == "locked_out" and is_new and lock is not None:
            self.locks.wait(lock, run)

    def _move(self, run: MemoryRun, state: RunState, now: float) -> None:
        if state != run.state:
            run.state = runs.check_change(run.state, state)
            run.since = now
        if self.locks.holders and state not in HOLDS_LOCK:
            lock = run.work.policy.lock
            if self.locks.holders.get(lock) is run:
                self.locks.release(lock)

    def _open_gates(self) -> None:
        """Series, then locks, then rates, so that each run takes its rightful place in the next line."""
        while self.series.opened or self.locks.opened:
            gates = self.series if self.series.opened else self.locks
            opened, gates.opened = gates.opened, []
            now = self.now()
            for gate in opened:
                run = gates.let_next_through(gate)
                if run is None:
                    continue
                if gates is self.series:
                    run.leads_since = now
                self._place(run, now, is_early=False)
        while self._moved_rates:
            limit = self._moved_rates.pop()
            if self.started_at is not None:
                limit.pass_on(self._parts.timer, self.now(), partial(self._moved_rates.append, limit))

    def _is_held_by_pause(self, run: MemoryRun) -> bool:
        if run.job is None or not run.job.is_paused:
            return False
        return runs.is_held_by_pause(run.occasion.reason, run.number)

    def _set_alarm(self, run: MemoryRun, now: float) -> None:
        timer, come_due = self._parts.timer, partial(self._come_due, run)
        run.alarms = (timer.call_at(run.run_at, come_due),)
        if run.job is not None or run.number > 1:
            # A retry or a jitter is a length of time, which setting the clock back must not stretch.
            run.alarms += (timer.call_later(run.run_at - now, come_due),)

    def _come_due(self, run: MemoryRun) -> None:
        run.cancel_timers()
        self._place(run, self.now(), is_early=False)

    def _moved_rate(self, run: MemoryRun) -> RateLimit:
        """The limit of a run's task, which the caller is about to change. `move_on` then looks at it."""
        task = run.work.task or ""
        if task not in self.rates:
            rate = read_rate(run.work.policy.rate or "")
            self.rates[task] = RateLimit(rate, lambda allowed: self._ready.append(allowed), self._call_back)
        limit = self.rates[task]
        if limit not in self._moved_rates:
            self._moved_rates.append(limit)
        return limit

    def _take_back(self, run: MemoryRun) -> None:
        """Undo what was arranged for a waiting run to start."""
        run.cancel_timers()
        if run.state != "ready":
            return
        self._call_back(run)
        if run.work.policy.rate:
            self._moved_rate(run).withdraw(run)

    def _call_back(self, run: MemoryRun) -> None:
        """Take a ready run from the runner, or from its way there."""
        if self.parts is not None:
            self.parts.runner.withdraw(run)
        if self._ready and run in self._ready:
            self._ready.remove(run)

    def _finish(self, run: MemoryRun) -> None:
        self._move(run, "finished", run.since)
        del self.runs[run.id]
        series = run.series
        if series is not None:
            if run.leads_since is not None:
                self.series.release(series)
            if self._untried and self._untried.get(series) is run:
                del self._untried[series]

    def _try_again(self, last: MemoryRun) -> None:
        """The next attempt is a new object, as history keeps the last."""
        assert last.verdict is not None
        now = self.now()
        run = MemoryRun(
            last.id, self, last.job, last.work, last.occasion, last.number + 1, last.verdict.tally
        )
        run_at = round(now + (last.verdict.retry_in or 0), 6)  # This is as exact as a store is.
        self._take_over(last, run, run_at)
        if last.cancel is None:
            self._place(run, now, is_early=True)
        else:
            self.cancel([run], "now")

    def _take_over(self, old: MemoryRun, new: MemoryRun, run_at: float) -> None:
        """Schedule a run under a new object, which inherits the lead of its series."""
        self._move(old, "scheduled", self.now())
        new.state, new.since, new.run_at = old.state, old.since, run_at
        new.series, new.leads_since = old.series, old.leads_since
        self.runs[new.id] = new
        if new.leads_since is not None:
            self.series.holders[new.series] = new

    def _end_waiting(self, waiting: Sequence[MemoryRun], verdict: Verdict) -> None:
        now = self.now()
        for run in reversed(waiting):  # In this order, none is handed the place of one before it.
            self._take_back(run)
        for run in waiting:
            run.conclude(verdict, now)
            run.end()
        self.move_on()

    def _give_up(self, retries: Sequence[MemoryRun]) -> None:
        """End retries at a shutdown. Their ticks have failed, and their handlers have not been told."""
        for run in retries:
            run.failure = failure_at(InterruptedError("a shutdown came before its retry"))
            run.error = run.failure.error
        self._end_waiting(retries, runs.judge("shutdown", DEFAULT, UNTRIED, is_durable=False))
        reporter = self._parts.reporter
        for run in retries:
            reporter.in_background(reporter.complaint(run), reporter.recorded(run))
            run.wake_waiters()
