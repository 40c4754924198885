"""The one path that every attempt takes: wait in line, execute, be judged, and go back to its source."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import copy_context
from functools import cache, partial
from itertools import chain, groupby
from math import inf
from operator import attrgetter, call
from threading import Event
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from ontick.clock import SYSTEM
from ontick.errors import CronError, RetryLater
from ontick.interpreter.call_context import running_loop
from ontick.interpreter.lock import LOCK
from ontick.model import runs
from ontick.model.policy import DEFAULT
from ontick.model.spec import Work
from ontick.run import CURRENT, Run
from ontick.runtime import verdict
from ontick.runtime.around import Around
from ontick.runtime.attempt import UNTRIED, Attempt, Interruption
from ontick.runtime.concurrency import DEFAULT_LIMIT, Concurrency
from ontick.runtime.failure import failure_of
from ontick.runtime.loops import LoopBridge, LoopBridges, LoopTask, TaskCancelled, background_loop
from ontick.runtime.pool import Pool
from ontick.runtime.reporter import Reporter
from ontick.runtime.time_limits import TimeLimits
from ontick.runtime.timer import Timer
from ontick.runtime.verdict import STILL_GOING, Ending
from ontick.ticks.base import TickTerminatedError, is_awaitable, is_exit_of_a_process
from ontick.ticks.function import Call, do_nothing

MOST_WORKERS = 512
MOST_FOR_A_JOB = 50
# A supervisor such as systemd signals a tick's processes along with this one. A tick that such a signal has
# killed waits this many seconds for the shutdown that it may herald.
SHUTDOWN_FOLLOWS_WITHIN = 1.0
# A program that traps that signal, as pg_dump and rsync do, just exits with an error. It is taken to have had
# the signal if it ends between these many seconds before and after this process acts on its own.
TRAPPED_BEFORE, TRAPPED_AFTER = 0.1, 5.0
# Nothing follows a success, so neither a run's options nor its earlier attempts matter to it.
_SUCCESS = runs.judge("returned", DEFAULT, UNTRIED)
_URGENCY = attrgetter("work.policy.priority", "run_at")


class Runner:
    """Runs attempts on its workers, or on their event loops, within their limits.

    `ceilings` are those of `Pool`; None lets it size itself. Without `limits_groups`, as for bare jobs, a
    function's runs are limited only where `concurrency` is given. `most_threads` keeps a pool that sizes
    itself small, and shares it out as `Concurrency` explains.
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
        most_threads: int | None = None,
    ) -> None:
        self.running: dict[Attempt, None] = {}  # These have begun, and are not over.
        workers = ceilings or [inf] * (most_threads or MOST_WORKERS)
        self.workers: Pool[Attempt] = Pool("worker", self._execute, workers, timer)
        self.ceilings = sorted(set(ceilings or [inf]))
        self.worker_count = None if ceilings is None else len(ceilings)
        self._is_virtual = timer.clock is not SYSTEM
        self.real_timer = Timer(SYSTEM) if self._is_virtual else timer
        self.cancelling: Pool[Call] = Pool("cancel", call, [inf] * MOST_WORKERS, self.real_timer)
        self._time = timer.clock.time
        self._bridges, self._reporter, self._around = bridges, reporter, around
        self._limits_groups = limits_groups
        self._concurrency = Concurrency(None if ceilings else most_threads)
        self._time_limits = TimeLimits(timer, self.real_timer, self.interrupt, self.cut_short)
        self._is_halted = False
        # It is None if signals are not handled, and -inf until one comes.
        self.signalled_at: float | None = None
        # A coroutine needs no worker, except to count against a set number or keep a virtual clock's order.
        self._begins_on_loop = ceilings is None and not self._is_virtual

    # What sources and the engine call, under the lock.

    def line_up(self, attempts: Sequence[Attempt]) -> None:
        """Have workers run these, which were aside."""
        for attempt in attempts:
            attempt.move("in line")
        if crowded := self._concurrency.crowded_groups():
            # A run joins those of its group that are parked, so that the most urgent of them all goes next.
            attempts = [each for each in attempts if each.work.group not in crowded or self._has_room(each)]
        for _, alike in groupby(attempts, key=_URGENCY):
            self._submit(list(alike))

    def take_here(self, attempt: Attempt) -> Call:
        """The call that runs an attempt in its caller's thread, as `fire_on_tick` does."""
        attempt.move("in line")
        return partial(copy_context().run, self._execute, attempt, True)

    def withdraw(self, attempt: Attempt) -> None:
        """Put an attempt that has not begun aside."""
        if attempt.phase != "aside":
            attempt.move("aside")
        if attempt.group is not None:
            self._leave_group(attempt)

    def waiting(self) -> Iterator[Attempt]:
        """The attempts that wait for a worker or for their `concurrency`."""
        lined_up = chain(self.workers.waiting(), self._bridges.in_line())
        yield from (each for each in lined_up if isinstance(each, Attempt) and each.phase == "in line")
        yield from self._concurrency.parked()

    def within_share(self, priority: int, limit: int) -> int:
        """A job that overlaps itself and hangs must leave workers for the others."""
        if self.worker_count:
            return min(limit, (self.workers.size(priority) + 1) // 2)
        return limit

    def oldest_waiting(self) -> Run | None:
        oldest = min(self.waiting(), key=lambda attempt: attempt.occasion.scheduled, default=None)
        return oldest.snapshot() if oldest else None

    def interrupt(self, attempt: Attempt, interruption: Interruption) -> None:
        """Ask a tick to end. Its outcome depends on how it does."""
        asked = attempt.interruption
        if attempt.phase == "running" and (asked is None or asked.cause == "lease"):
            attempt.interruption = interruption
        if attempt.is_going:
            hooks = attempt.get_control().cancel()
            if hooks:
                self.cancelling.submit(hooks)
            if attempt.task:
                attempt.task.cancel()

    def cut_short(self, attempt: Attempt, interruption: Interruption) -> None:
        """Judge a tick now and ask it to end, which it may not do."""
        if attempt.phase == "running":
            attempt.interruption = interruption
            write_log = self._judge(attempt, STILL_GOING)
            attempt.source.lingers(attempt)
            self._reporter.in_background(partial(_both, write_log, self._tell_if_recorded(attempt)))
        self.interrupt(attempt, interruption)

    def take_back_undelivered(self) -> None:
        """Line up again the runs that were on their way to a loop that has closed."""
        while self._bridges.undelivered:
            attempt = self._bridges.undelivered.pop()
            if isinstance(attempt, Attempt) and attempt.phase == "in line":
                self._submit([attempt])

    def halt(self) -> None:
        """Begin nothing more."""
        self._is_halted = True

    def forget(self) -> None:
        """In a forked child, every run belongs to the parent."""
        for attempt in self.running:
            attempt.move("over")
        self.running, self._is_halted = {}, True
        self.workers.forget()
        self.cancelling.forget()

    # Beginning.

    def _submit(self, alike: Sequence[Attempt]) -> None:
        """Runs of one priority go in the order in which they came due, however long they stood at a gate."""
        first = alike[0]
        self.workers.submit(alike, first.work.policy.priority, (first.run_at, first.id))

    def _execute(self, attempt: Attempt, here: bool = False, bridge: LoopBridge | None = None) -> None:
        """Begin an attempt and call its tick.

        This is on a worker; with `here`, in the caller of `fire_on_tick`; with `bridge`, on that event loop.
        """
        work = attempt.work
        if work.is_coroutine and not (bridge or here) and self._needs_no_worker(work):
            self._bridge_for(attempt).call(self._execute_on_loop, attempt)
            return
        with LOCK:
            if attempt.phase != "in line" or (self._is_halted and not here):
                return
            if attempt.group is not None and self._concurrency.should_give_way(attempt):
                self._leave_group(attempt)
            if attempt.group is None and not here and not self._enter_group(attempt):
                return
            if not attempt.source.begin(attempt):
                self.withdraw(attempt)
                attempt.end()
                attempt.wake_waiters()
                return
            attempt.begin(self._time())
            self.running[attempt] = None
        CURRENT.set(attempt)
        try:
            policy = work.policy
            if policy.time_limit:
                self._time_limits.watch(attempt, policy.time_limit)
            if work.load:
                work = attempt.work = work.load()
                policy = work.policy
            if policy.ping_url:
                self._reporter.ping(policy.ping_url, attempt.snapshot())
            tick = work.call
            payload = attempt.occasion.payload or work.payload
            if payload or policy.isolate:
                tick = _prepare(work, payload)
            if self._around is None or (work.is_coroutine and not policy.isolate):
                result = tick()
            else:
                result = self._around.call(attempt, tick, self._reporter.loop_of(attempt))
            if result is not None and is_awaitable(result):
                self._hand_to_loop(attempt, result, here, bridge)
                return
        except BaseException as error:
            self._finish(attempt, None, error)
            if here and isinstance(error, KeyboardInterrupt):
                raise
        else:
            self._finish(attempt, result, None)

    def _needs_no_worker(self, work: Work) -> bool:
        return self._begins_on_loop and not (work.load or work.policy.isolate)

    def _execute_on_loop(self, attempt: Attempt) -> None:
        self._execute(attempt, False, self._bridge_for(attempt))

    def _bridge_for(self, attempt: Attempt) -> LoopBridge:
        loop = self._reporter.loop_of(attempt)
        if loop is None or loop.is_closed():
            loop = background_loop()
        return self._bridges.to(loop)

    def _enter_group(self, attempt: Attempt) -> bool:
        """Count an attempt against the limit of its function, or else of its job. False if it is parked."""
        work = attempt.work
        policy = work.policy
        limit = policy.concurrency
        if limit is None and self._limits_groups and work.group is not None:
            limit = DEFAULT_LIMIT
        group = work.group if limit else None
        if not (policy.wait_for_completion or policy.concurrency):
            is_boundless = limit is None and work.is_coroutine and not self.worker_count  # It has no thread.
            limit = None if is_boundless else self.within_share(policy.priority, limit or MOST_FOR_A_JOB)
        if limit is None:
            return True
        group = group or attempt.job or work.name
        if self._concurrency.admit(group, limit, attempt):
            return True
        self._concurrency.park(group, limit, attempt)
        return False

    def _has_room(self, attempt: Attempt) -> bool:
        """Park an attempt if its group is full. Otherwise it is not counted until a worker takes it."""
        has_room = self._enter_group(attempt)
        if attempt.group is not None:
            self._leave_group(attempt)
        return has_room

    def _leave_group(self, attempt: Attempt) -> None:
        for follower in self._concurrency.leave(attempt):
            if follower.work.is_coroutine and self._needs_no_worker(follower.work):
                self._bridge_for(follower).call(self._execute_on_loop, follower)
            else:
                self._submit([follower])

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
        if self.worker_count and not here and not self._is_virtual:
            self._keep_worker_until_done(task)
        elif own:
            bridge.start(task)
        else:
            bridge.send(task)

    def _keep_worker_until_done(self, task: LoopTask) -> None:
        """With a set number of workers, a coroutine counts against that by keeping one."""
        ended = Event()

        def finish(attempt: Attempt, result: object, error: BaseException | None) -> None:
            try:
                self._finish(attempt, result, error)
            finally:
                ended.set()

        task.done = finish
        task.bridge.send(task)
        ended.wait()

    # Ending.

    def _finish(self, attempt: Attempt, result: object, error: BaseException | None) -> None:
        """The tick has returned or raised."""
        if result is not None:
            if isinstance(result, GeneratorType | AsyncGeneratorType):
                result, error = None, CronError("the tick returned a generator, so none of its code has run")
            else:
                attempt.source.keep_result(attempt, result)
        if attempt.control is not None:
            attempt.control.write("")  # This renders its last log record.
        ending = _RETURNED if error is None else self._ending_by(attempt, error)
        is_stopped_with_process = error is not None and self._is_stopped_with_process(attempt, error)
        with LOCK:
            if attempt.phase == "over":  # This is a process that the tick has forked.
                return
            if attempt.phase == "judged":  # It was cut short, and users have been told.
                self._release(attempt)
                attempt.wake_waiters()
                return
            attempt.result = result
            if is_stopped_with_process:
                attempt.interruption = attempt.interruption or Interruption("shutdown")
            write_log = self._judge(attempt, ending)
            self._release(attempt)
            call_handler = self._tell_if_recorded(attempt)
            attempt.wake_waiters()
        if write_log is not do_nothing:
            _both(write_log, call_handler)

    def _ending_by(self, attempt: Attempt, error: BaseException) -> Ending:
        """This calls the `str` of users' objects, so it is done outside the lock."""
        if isinstance(error, TaskCancelled):
            return Ending(True, error)
        if isinstance(error, BaseExceptionGroup):
            error = verdict.request_in(error) or error
        if isinstance(error, RetryLater):
            try:
                wait = verdict.seconds_until(error, self._time(), attempt.work.zone)
            except CronError as mistake:
                error = mistake.with_traceback(error.__traceback__)
            else:
                return Ending(True, error, postponed_by=wait)
        return Ending(True, error, failure_of(error, attempt.get_control().secrets))

    def _is_stopped_with_process(self, attempt: Attempt, error: BaseException) -> bool:
        """Whether a tick's error most likely comes from the signal that is stopping this process too."""
        if attempt.interruption:
            return False
        if isinstance(error, TickTerminatedError):
            return self._is_halted_within(0 if self._is_virtual else SHUTDOWN_FOLLOWS_WITHIN)
        has_exited = attempt.work.policy.isolate and isinstance(error, SystemExit)
        if self.signalled_at is None or not (has_exited or is_exit_of_a_process(error)):
            return False
        if not running_loop():
            self._is_halted_within(TRAPPED_BEFORE)
        return SYSTEM.monotonic() < self.signalled_at + TRAPPED_AFTER

    def _is_halted_within(self, seconds: float) -> bool:
        """It polls, as setting an `Event` under the lock would let gevent switch greenlets there."""
        deadline = SYSTEM.monotonic() + seconds
        while not self._is_halted and SYSTEM.monotonic() < deadline:
            time.sleep(0.005)
        return self._is_halted

    def _judge(self, attempt: Attempt, ending: Ending) -> Call:
        """Give an attempt its verdict. Returns the call that logs it."""
        asked = attempt.interruption
        if ending is _RETURNED and asked is None:
            attempt.conclude(_SUCCESS, self._time())
        else:
            judgement = verdict.judge(attempt, ending, self._chance())
            attempt.error, attempt.failure = judgement.error, judgement.failure
            attempt.conclude(judgement.verdict, asked.at if asked and asked.at else self._time())
        if attempt.work.policy.ping_url:
            self._reporter.ping(attempt.work.policy.ping_url, attempt.snapshot())
        if attempt.outcome is _SUCCESS.outcome:
            return do_nothing
        attempt.result = None
        return self._reporter.complaint(attempt)

    def _chance(self) -> float:
        """On a virtual clock retries are not spread, so that tests can say when they come."""
        from random import random  # Most programs never need it.

        return 0.0 if self._is_virtual else random()

    def _tell_if_recorded(self, attempt: Attempt) -> Call:
        if attempt.source.is_durable:
            return do_nothing
        return self._reporter.recorded(attempt)

    def _release(self, attempt: Attempt) -> None:
        del self.running[attempt]
        if attempt.alarms:
            attempt.cancel_timers()
        attempt.task = None
        attempt.end()  # This comes first, as a run that it lets through a gate may be next in its group.
        if attempt.group is not None:
            self._leave_group(attempt)


_RETURNED = Ending(has_stopped=True)


def _both(first: Call, second: Call) -> None:
    try:
        first()
    finally:
        second()


def _prepare(work: Work, payload: str | None) -> Call:
    """The tick with its payload. Each run gets its own copy, as it may change what it is given."""
    tick: Call = work.call
    if payload:
        arguments, _ = _decoder()(payload)
        tick = partial(tick, **arguments)
    if work.policy.isolate:
        from ontick.ticks.isolated import run_isolated

        return partial(run_isolated, tick)
    return tick


@cache
def _decoder() -> Callable[[str], tuple[Any, int]]:
    from json import JSONDecoder  # A bare job never needs it.

    return JSONDecoder().raw_decode
