"""Telling users what happened: logs, listeners, pings and the job's own callbacks."""

import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from math import inf
from operator import call
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ontick.clock import SYSTEM
from ontick.interpreter.lock import LOCK
from ontick.model.options import ErrorHandler
from ontick.run import CURRENT, Run
from ontick.runtime.attempt import Attempt
from ontick.runtime.logs import JobLog, Trouble, describe, describe_lateness, level_of
from ontick.runtime.loops import LoopBridges, LoopTask, TaskCancelled, background_loop
from ontick.runtime.pool import Pool
from ontick.runtime.timer import Timer
from ontick.ticks.base import is_awaitable
from ontick.ticks.function import Call, do_nothing

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from ontick.monitoring.pings import Pinger

Listener: TypeAlias = Callable[[Run], object]

MOST_UNHEARD = 1_000_000
# Seconds that the listeners' thread waits for more runs, or in a burst it would take the lock for each one.
_LINGER = 0.002
_BACKGROUND_THREADS = 256


class CallbackContext(AbstractContextManager[None, None], AbstractAsyncContextManager[None, None], Protocol):
    """It can be entered with `with` and with `async with`, any number of times."""


class Reporter:
    """Calls users' code, which may hang, on threads other than the timer's. Listeners have their own.

    `around` is entered around each listener, handler and alert. `most_threads` limits how many handlers and
    other chores go on at once.
    """

    def __init__(
        self,
        timer: Timer,
        bridges: LoopBridges,
        listeners: Sequence[Listener],
        around: CallbackContext | None,
        most_threads: int | None,
    ) -> None:
        self._around = around
        self.listeners = listeners
        self.log = JobLog(timer, self.in_background)
        self.loop: AbstractEventLoop | None = None  # for the coroutines of runs that have no job here
        self.pinger: Pinger | None = None
        self.on_close: list[Call] = [self.log.flush]  # a shutdown's last chance to tell of anything
        self.telling: dict[Attempt, None] = {}  # the attempts whose `error_handler` has yet to return
        self._unlogged: set[Attempt] = set()  # the attempts whose complaint has yet to be written
        self._timer, self._clock, self._bridges = timer, timer.clock, bridges
        self._background: Pool[Call] = Pool(
            "background", call, [inf] * (most_threads or _BACKGROUND_THREADS), timer
        )
        self._listening: Pool[Call] = Pool("listener", call, [inf], timer)
        self.pools = (self._background, self._listening)
        self._unheard: deque[Attempt | Run] = deque()
        self._is_telling = False

    @property
    def has_untold_endings(self) -> bool:
        """Whether an attempt is still being logged or told to its handler, on any thread."""
        return bool(self.telling or self._unlogged)

    def in_background(self, *chores: Call) -> None:
        if chores:
            self._background.submit(chores)

    def flush(self) -> None:
        """On a virtual clock, do here and now what other threads would."""
        while self._clock is not SYSTEM and (self._background.serve_one() or self._listening.serve_one()):
            pass

    def tell_listeners(self, runs: Sequence[Attempt | Run]) -> None:
        """Call it under the lock. The runs of a burst are told in one go."""
        if len(self._unheard) < MOST_UNHEARD:
            self._unheard.extend(runs)
            if not self._is_telling:
                self._is_telling = True
                self._listening.submit((self._tell_listeners,))
        else:
            self._warn_unheard(runs[0])

    def complaint(self, attempt: Attempt) -> Call:
        """The call that logs an attempt that did not succeed, which the caller must make outside the lock.

        The log does not wait for history.
        """
        assert attempt.verdict is not None
        run = attempt.as_told()
        why = attempt.failure.summary if attempt.failure else ""
        what = describe(run, why=why, retry_in=attempt.verdict.retry_in)
        trouble = Trouble(run.job, what, run, attempt.error)
        writes = self.log.about(str(run.outcome), level_of(run), [trouble], _as_it_is)
        self._unlogged.add(attempt)

        def complain() -> None:
            try:
                for write in writes:
                    write()
            finally:
                self._unlogged.remove(attempt)

        return complain

    def recorded(self, attempt: Attempt) -> Call:
        """An attempt is in history, so tell the listeners. Call it under the lock.

        Returns the call that tells its `error_handler`, which the caller must make outside the lock.
        """
        if attempt.error is None:
            if self.listeners:
                self.tell_listeners((attempt,))
            return do_nothing
        run = attempt.as_told()
        attempt.error = None
        if self.listeners:
            self.tell_listeners((run,))
        if not run.is_final:
            if self._clock.raises_each_failure and run.error is not None and not attempt.work.error_handler:
                self._clock.will_raise(run.error)
            return do_nothing
        self.telling[attempt] = None
        if attempt.job is not None:
            attempt.job.telling += (attempt,)
        return partial(self._tell_handler, attempt, run)

    def call_handler(self, handler: ErrorHandler, run: Run, loop: "AbstractEventLoop | None") -> None:
        self.call(run.job, "error_handler", partial(handler, run.error), run, loop)

    def _tell_handler(self, attempt: Attempt, run: Run) -> None:
        try:
            if attempt.work.error_handler:
                self.call_handler(attempt.work.error_handler, run, self.loop_of(attempt))
            elif run.error is not None and attempt.started is not None:
                self._clock.will_raise(run.error)
        finally:
            with LOCK:
                self.telling.pop(attempt)
                if attempt.job is not None:
                    attempt.job.telling = tuple(each for each in attempt.job.telling if each is not attempt)
                attempt.wake_waiters()

    def skipped(
        self, runs: Sequence[Attempt | Run], schedule_of: Callable[[Any], object] = lambda run: None
    ) -> None:
        """Pass on runs with one outcome and level, which did not run here. Call it under the lock."""
        if self.listeners:
            self.tell_listeners(runs)

        def tell(each: Attempt | Run) -> Trouble:
            run = _snapshot(each)
            return Trouble(run.job, describe(run, schedule=schedule_of(each)), run)

        first = _snapshot(runs[0])
        self.in_background(*self.log.about(str(first.outcome), level_of(first), runs, tell))

    def cancelled_together(self, runs: Sequence[Attempt | Run]) -> None:
        """Pass on runs that `cancel_all` ended, which logs them itself. Call it under the lock."""
        if self.listeners and runs:
            self.tell_listeners(runs)

    def late(self, attempts: Sequence[Attempt], now: float) -> None:
        def tell(attempt: Attempt) -> Trouble:
            return Trouble(attempt.work.name, describe_lateness(attempt.snapshot(), now))

        self.in_background(*self.log.about("late", logging.WARNING, attempts, tell))

    def warn(self, job: str, topic: str, what: str) -> None:
        self.in_background(*self.log.about(topic, logging.WARNING, [Trouble(job, what)], _as_it_is))

    def ping(self, url: str, run: Run) -> None:
        """Tell a job's `ping_url` that a run has begun or ended, without waiting."""
        with LOCK:
            if self.pinger is None:
                from ontick.monitoring.pings import Pinger

                self.pinger = Pinger(self.in_background, self._timer.call_later, self.warn)
                self.on_close.append(self.pinger.flush)
            self.pinger.ping(url, run)

    def loop_of(self, attempt: Attempt) -> "AbstractEventLoop | None":
        return self.loop if attempt.job is None else attempt.job.loop

    def call(
        self,
        job: str,
        role: str,
        callback: Call,
        run: Run | None,
        loop: "AbstractEventLoop | None",
        then: Call = do_nothing,
    ) -> None:
        """Call a user's callback, log what it raises, and call `then` when it has ended."""
        token = CURRENT.set(run) if run else None
        try:
            result = callback() if self._around is None else _call_within(self._around, callback)
        except BaseException as error:
            self._called(job, role, then, run, None, error)
        else:
            if is_awaitable(result):
                self._await(result, run, loop, partial(self._called, job, role, then))
            else:
                then()
        finally:
            if token:
                CURRENT.reset(token)

    def _await(
        self, awaitable: object, run: Run | None, loop: "AbstractEventLoop | None", done: Callable[..., None]
    ) -> None:
        assert is_awaitable(awaitable)
        bridge = self._bridges.to(loop if loop and not loop.is_closed() else background_loop())
        bridge.send(LoopTask(bridge, awaitable, run, done))

    def _called(
        self, job: str, role: str, then: Call, run: Run | None, result: object, error: BaseException | None
    ) -> None:
        try:
            if error is not None and not isinstance(error, TaskCancelled):
                trouble = Trouble(job, f"met an error in its {role}", run, error)
                for write in self.log.about(role, logging.ERROR, [trouble], _as_it_is):
                    write()
        finally:
            then()

    def _tell_listeners(self) -> None:
        for each in self._take_unheard():
            run = each if isinstance(each, Run) else Run(each.record())
            CURRENT.set(run)
            for listener in self.listeners:
                try:
                    if self._around is None:
                        result = listener(run)
                    else:
                        result = _call_within(self._around, partial(listener, run))
                except BaseException as error:
                    self._called(run.job, "listener", do_nothing, run, None, error)
                    continue
                if result is not None and is_awaitable(result):
                    if self._bridges.count() < MOST_UNHEARD:
                        loop = self.loop if isinstance(each, Run) else self.loop_of(each)
                        self._await(result, run, loop, partial(self._called, run.job, "listener", do_nothing))
                    else:
                        getattr(result, "close", do_nothing)()
                        self._warn_unheard(run)

    def _take_unheard(self) -> Iterable[Attempt | Run]:
        while self._is_telling:
            while self._unheard:
                yield self._unheard.popleft()
            if self._clock is SYSTEM:
                time.sleep(_LINGER)
            if not self._unheard:
                with LOCK:
                    self._is_telling = bool(self._unheard)
                    if not self._is_telling:
                        return

    def _warn_unheard(self, run: Attempt | Run) -> None:
        job = run.job if isinstance(run, Run) else run.work.name
        self.warn(job, "unheard", "has runs that no listener will hear of: one of them is stuck")


def _call_within(context: CallbackContext, callback: Call) -> object:
    with context:
        result = callback()
    if is_awaitable(result):
        return _await_within(context, result)
    return result


async def _await_within(context: CallbackContext, awaitable: Awaitable[object]) -> object:
    async with context:
        return await awaitable


def _snapshot(run: Attempt | Run) -> Run:
    return run if isinstance(run, Run) else run.snapshot()


def _as_it_is(trouble: Trouble) -> Trouble:
    return trouble
