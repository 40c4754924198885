"""The one path that every run takes: wait in line, execute, get an outcome, and go back to its source."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from functools import cache, partial
from itertools import chain
from math import inf
from operator import call
from threading import Event, get_ident
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from ontick.clock import SYSTEM
from ontick.durations import to_text
from ontick.errors import CronError
from ontick.interpreter.lock import LOCK
from ontick.interpreter.threads import stack_of
from ontick.run import CURRENT, Outcome, Run
from ontick.runtime import rules
from ontick.runtime.around import Around
from ontick.runtime.attempt import Attempt, Interruption
from ontick.runtime.failure import Failure, coroutine_stack, failure_at, failure_of, thread_stack
from ontick.runtime.gates import Gates
from ontick.runtime.loops import LoopBridge, LoopBridges, LoopTask, TaskCancelled, background_loop
from ontick.runtime.pool import Pool
from ontick.runtime.reporter import Reporter
from ontick.runtime.spec import Work
from ontick.runtime.timer import Timer
from ontick.runtime.verdict import did_its_work, judge
from ontick.ticks.function import Call, do_nothing, is_awaitable

MOST_WORKERS = 512
MOST_FOR_A_JOB = 50
# Seconds past its time limit after which a tick is given up as stuck. The longer wait is for a command or
# SQL, which is being killed meanwhile.
STUCK_AFTER, KILLED_AFTER = 3.0, 15.0
_SUCCEEDED = Outcome.succeeded  # an enum's member is slow to look up


class Runner:
    """Runs attempts on its workers, or on their event loops, within their limits.

    `ceilings` are those of `Pool`; None lets it size itself. Without `limits_groups`, as for bare jobs, a
    function's runs are limited only where `concurrency` is given.
    """

    def __init__(
        self,
        timer: Timer,
        bridges: LoopBridges,
        reporter: Reporter,
        ceilings: Sequence[float] | None,
        around: Around | None,
        *,
        limits_groups: bool,
    ) -> None:
        self.running: dict[Attempt, None] = {}  # every attempt that has begun and is not over
        self.workers: Pool[Attempt] = Pool("worker", self._execute, ceilings or [inf] * MOST_WORKERS, timer)
        self.worker_count = None if ceilings is None else len(ceilings)
        # Virtual time stands still while a tick runs, so there a time limit is kept in real time as well.
        self.real_timer = timer if timer.clock is SYSTEM else Timer(SYSTEM)
        self.cancelling: Pool[Call] = Pool("cancel", call, [inf] * MOST_WORKERS, self.real_timer)
        self._timer, self._time, self._bridges, self._reporter = timer, timer.clock.time, bridges, reporter
        self._around, self._default_limit = around, rules.CONCURRENCY if limits_groups else None
        self._gates = Gates("parked")
        self._alone: Attempt | None = None  # a run that began with no other going, and has entered no gate
        self._is_halted = False
        # A coroutine needs no worker, except to count against a set number or keep a virtual clock's order.
        self._begins_on_loop = ceilings is None and timer.clock is SYSTEM

    def line_up(self, attempts: Iterable[Attempt], priority: int) -> None:
        """Have workers run these."""
        self.workers.submit(attempts, priority)

    def run_here(self, attempt: Attempt) -> None:
        copy_context().run(self._execute, attempt, True)

    def waiting(self) -> Iterator[Attempt]:
        """The attempts that wait for a worker or for their `concurrency`. Call it under the lock."""
        lined_up = chain(self.workers.waiting(), self._bridges.in_line())
        yield from (each for each in lined_up if isinstance(each, Attempt) and each.phase == "in line")
        yield from self._gates.waiting()

    def oldest_waiting(self) -> Run | None:
        """Call it under the lock."""
        oldest = min(self.waiting(), key=lambda attempt: attempt.occasion.scheduled, default=None)
        return oldest.snapshot() if oldest else None

    def _limit_of(self, work: Work) -> int | None:
        """How many runs may be under way with this one: those of its group, or else those of its job."""
        policy = work.policy
        if policy.concurrency:
            return policy.concurrency
        limit = self._default_limit if work.group is not None else None
        if policy.wait_for_completion or (work.is_coroutine and not self.worker_count):
            return limit
        # A job that overlaps itself and hangs must leave workers for the others.
        share = (self.workers.size(policy.priority) + 1) // 2 if self.worker_count else MOST_FOR_A_JOB
        return min(limit or MOST_FOR_A_JOB, share)

    def withdraw(self, attempt: Attempt) -> None:
        """Take a waiting attempt out of the runner's hands. Call it under the lock."""
        if attempt.gate is not None:
            self._leave_gate(attempt)

    def interrupt(self, attempt: Attempt, interruption: Interruption) -> None:
        """Ask a tick to end. Its outcome depends on how it does. Call it under the lock."""
        if attempt.phase == "running" and (
            attempt.interruption is None or attempt.interruption.cause == "lease"
        ):
            attempt.interruption = interruption
        if attempt.is_going:
            if hooks := attempt.get_control().cancel():
                self.cancelling.submit(hooks)
            if attempt.task:
                attempt.task.cancel()

    def reprieve(self, attempt: Attempt) -> None:
        """The lease holds after all, so let a tick go on if it has not heard. Call it under the lock."""
        asked = attempt.interruption
        if asked and asked.cause == "lease" and not attempt.task and attempt.get_control().reprieve():
            attempt.interruption = None

    def cut_short(self, attempt: Attempt, interruption: Interruption) -> None:
        """Report a tick now and ask it to end, which it may not do. Call it under the lock."""
        if attempt.phase == "running":
            attempt.interruption = interruption
            self._reporter.in_background(self._report(attempt, None, None, has_ended=False))
        self.interrupt(attempt, interruption)

    def take_back_undelivered(self) -> None:
        """Line up again the runs that were on their way to a loop that has closed. Call it under the lock."""
        while self._bridges.undelivered:
            if isinstance(attempt := self._bridges.undelivered.pop(), Attempt) and attempt.phase == "in line":
                self.line_up((attempt,), attempt.work.policy.priority)

    def halt(self) -> None:
        """Begin nothing more."""
        self._is_halted, self._alone = True, None

    def forget(self) -> None:
        """In a forked child: every run belongs to the parent."""
        for attempt in self.running:
            attempt.move("over")
        self.running, self._is_halted = {}, True
        self.workers.forget()
        self.cancelling.forget()

    def _execute(self, attempt: Attempt, here: bool = False, bridge: LoopBridge | None = None) -> None:
        """Begin an attempt and call its tick.

        This is on a worker; with `here`, in the caller of `fire_on_tick`; with `bridge`, on that event loop.
        """
        work = attempt.work
        policy = work.policy
        if work.is_coroutine and self._begins_on_loop and not (bridge or here or work.load or policy.isolate):
            self._bridge_for(attempt).call(self._execute_on_loop, attempt)
            return
        with LOCK:
            if attempt.phase != "in line" or (self._is_halted and not here):
                return
            if (may_begin := attempt.source.may_begin) and not may_begin():
                self.withdraw(attempt)
                attempt.end()
                return
            if attempt.gate is None and not here:
                if not (self.running or self._gates.held):
                    self._alone = attempt  # it can exceed no limit, so it is counted only once it has company
                elif not self._enter_gate(attempt):
                    return
            attempt.begin(self._time())
            self.running[attempt] = None
        CURRENT.set(attempt)
        try:
            if policy.time_limit:
                self._limit(attempt, policy.time_limit)
            if work.load:
                work = attempt.work = work.load()
                policy = work.policy
            if policy.ping_url:
                self._reporter.ping(policy.ping_url, attempt.snapshot())
            tick = work.call
            if (payload := attempt.occasion.payload or work.payload) or policy.isolate:
                tick = _prepare(work, payload)
            if self._around is None or (work.is_coroutine and not policy.isolate):
                result = tick()
            else:
                result = self._around.call(attempt, tick)
            if result is not None and is_awaitable(result):
                self._hand_to_loop(attempt, result, here, bridge)
                return
        except BaseException as error:
            self._finish(attempt, None, error)
            if here and isinstance(error, KeyboardInterrupt):
                raise
        else:
            self._finish(attempt, result, None)

    def _execute_on_loop(self, attempt: Attempt) -> None:
        self._execute(attempt, False, self._bridge_for(attempt))

    def _bridge_for(self, attempt: Attempt) -> LoopBridge:
        loop = self._reporter.loop_of(attempt)
        return self._bridges.to(background_loop() if loop is None or loop.is_closed() else loop)

    def _enter_gate(self, attempt: Attempt) -> bool:
        """Count a run against its limit. False if it must wait there."""
        alone, self._alone = self._alone, None
        if alone is not None and alone in self.running:
            self._enter_gate(alone)
        work = attempt.work
        if limit := self._limit_of(work):
            gate = (
                ((self._default_limit or work.policy.concurrency) and work.group) or attempt.job or work.name
            )
            if not self._gates.enter(gate, limit, attempt, work.policy.priority):
                return False
            attempt.gate = gate
        return True

    def _leave_gate(self, attempt: Attempt) -> None:
        gate, attempt.gate = attempt.gate, None
        if (follower := self._gates.leave(gate)) is not None:
            follower.gate, work = gate, follower.work
            if work.is_coroutine and self._begins_on_loop and not (work.load or work.policy.isolate):
                self._execute(follower)  # which only passes it to its loop
            else:
                self.line_up((follower,), work.policy.priority)

    def _hand_to_loop(
        self, attempt: Attempt, awaitable: Awaitable[object], here: bool, own: LoopBridge | None
    ) -> None:
        bridge = own or self._bridges.to(self._reporter.loop_of(attempt) or background_loop())
        wrap = self._around.wait if self._around else None
        task = attempt.task = LoopTask(bridge, awaitable, attempt, self._finish, wrap)
        if attempt.job is not None:
            attempt.job.awaits = True
        if attempt.interruption:
            task.cancel()
        if self.worker_count and not here and self._timer is self.real_timer:
            # With a set number of workers, a coroutine counts against it by keeping one.
            ended = Event()

            def finish(attempt: Attempt, result: object, error: BaseException | None) -> None:
                try:
                    self._finish(attempt, result, error)
                finally:
                    ended.set()

            task.done = finish
            bridge.send(task)
            ended.wait()
        elif own:
            bridge.start(task)
        else:
            bridge.send(task)

    def _limit(self, attempt: Attempt, seconds: float) -> None:
        thread, policy = get_ident(), attempt.work.policy

        def expire() -> None:
            if attempt.phase != "running" or (attempt.interruption and attempt.interruption.cause != "lease"):
                return
            stack = (
                coroutine_stack(attempt.task.awaitable) if attempt.task else thread_stack(stack_of(thread))
            )
            error = TimeoutError(f"job {attempt.work.name!r} ran past its time_limit of {to_text(seconds)}")
            interruption = Interruption("time limit", failure_at(error, stack), self._time())
            if rules.retry_in(policy, attempt.failures + 1) is None and not policy.isolate:
                self.cut_short(attempt, interruption)
            else:  # how it ends decides whether it is retried, and an isolated one then gives its stack
                self.interrupt(attempt, interruption)
                wait = KILLED_AFTER if attempt.get_control().was_hooked else STUCK_AFTER
                set_alarms(wait, partial(self.cut_short, attempt, interruption))

        def set_alarms(delay: float, action: Call) -> None:
            attempt.alarms += tuple(
                timer.call_later(delay, action) for timer in {self._timer, self.real_timer}
            )

        with LOCK:
            set_alarms(seconds, expire)

    def _finish(self, attempt: Attempt, result: object, error: BaseException | None) -> None:
        """The tick has returned or raised."""
        if result is not None:
            if isinstance(result, GeneratorType | AsyncGeneratorType):
                result, error = None, CronError("the tick returned a generator, so none of its code has run")
            else:
                attempt.source.keep_result(attempt, result)
        if attempt.control is not None:
            attempt.control.write("")  # which renders its last log record
        failure = None if error is None or isinstance(error, TaskCancelled) else failure_of(error)
        with LOCK:
            if attempt.phase == "running":
                attempt.result = result
                if error is None and attempt.interruption is None:
                    self._conclude(attempt, _SUCCEEDED, self._time(), None)
                    self._release(attempt)
                    return
                tell = self._report(attempt, error, failure, has_ended=True)
            elif attempt.phase == "over":  # this is a process that the tick has forked
                return
            elif (
                attempt.outcome == "abandoned"
                and attempt.retry_in is not None
                and did_its_work(attempt, error)
            ):
                self._release(attempt)
                tell = partial(attempt.source.outlived, attempt)
            else:
                tell = do_nothing
        try:
            tell()
        finally:
            with LOCK:
                if attempt in self.running:
                    self._release(attempt)

    def _report(
        self, attempt: Attempt, error: BaseException | None, failure: Failure | None, *, has_ended: bool
    ) -> Call:
        """Give its outcome to a tick that did not simply return. Returns the call that tells of it."""
        verdict = judge(attempt, error, failure, has_ended=has_ended)
        attempt.failure, attempt.retry_in = verdict.failure, verdict.retry_in
        attempt.failures, attempt.crashes = verdict.failures, verdict.crashes
        if verdict.outcome is not _SUCCEEDED:
            attempt.result = None
        asked_at = attempt.interruption and attempt.interruption.at
        self._conclude(attempt, verdict.outcome, asked_at or self._time(), verdict.error)
        if verdict.outcome is _SUCCEEDED:
            return do_nothing
        return self._reporter.complaint(attempt, verdict.error)

    def _conclude(self, attempt: Attempt, outcome: Outcome, now: float, error: BaseException | None) -> None:
        attempt.conclude(outcome, now)
        attempt.source.reported(attempt)
        if self._reporter.listeners:
            self._reporter.tell_listeners((attempt if error is None else attempt.snapshot(error),))
        if url := attempt.work.policy.ping_url:
            self._reporter.ping(url, attempt.snapshot())

    def _release(self, attempt: Attempt) -> None:
        del self.running[attempt]
        if attempt.alarms:
            for alarm in attempt.alarms:
                alarm.cancel()
        if attempt.gate is not None:
            self._leave_gate(attempt)
        attempt.task, attempt.alarms = None, ()
        attempt.end()


def _prepare(work: Work, payload: str | None) -> Call:
    """The tick with its payload. Each run gets its own copy, as it may change what it is given."""
    tick: Any = partial(work.call, **_decoder()(payload)[0]) if payload else work.call
    if work.policy.isolate:
        from ontick.ticks.isolated import run_isolated

        return partial(run_isolated, tick)
    return tick  # type: ignore[no-any-return]


@cache
def _decoder() -> Callable[[str], tuple[Any, int]]:
    from json import JSONDecoder  # which a bare job never needs

    return JSONDecoder().raw_decode
