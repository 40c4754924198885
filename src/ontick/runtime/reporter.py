"""Telling users what happened: history, logs, listeners and the job's own callbacks."""

import logging
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from math import inf
from operator import call
from typing import TypeAlias

from ontick.clock import SYSTEM
from ontick.run import CURRENT, Outcome, Run
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.history import History
from ontick.runtime.logs import JobLog, describe_lateness
from ontick.runtime.loops import Errand, Lanes, background_loop, is_cancellation
from ontick.runtime.pool import Pool
from ontick.runtime.timer import Timer
from ontick.ticks.function import Call, is_awaitable

Listener: TypeAlias = Callable[[Run], object]

MOST_UNHEARD = 250_000
_ASIDE_THREADS = 256
_SUCCEEDED = Outcome.succeeded


class Failure:
    """Keeps an error's traceback while anyone has yet to hear of it. Then history holds no frames."""

    __slots__ = ("error",)

    def __init__(self, error: BaseException | None) -> None:
        self.error = error

    def __del__(self) -> None:
        errors, seen = [self.error], set()
        for error in errors:
            if error is not None and id(error) not in seen:
                seen.add(id(error))
                error.__traceback__ = None
                errors += (error.__cause__, error.__context__)
                errors += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


class Reporter:
    """User code may hang, so the timer leaves it to other threads, and listeners have one to themselves."""

    def __init__(self, timer: Timer, lanes: Lanes, history: History | None, listeners: Sequence[Listener]):
        self.history, self.listeners = history, listeners
        self.log = JobLog(timer, self.aside)
        self._clock, self._lanes = timer.clock, lanes
        self._aside: Pool[Call] = Pool("aside", call, [inf] * _ASIDE_THREADS, timer)
        self._listening: Pool[Call] = Pool("listener", call, [inf], timer)
        self.pools = (self._aside, self._listening)

    def aside(self, chore: Call | None) -> None:
        if chore:
            self._aside.submit((chore,))

    def flush(self) -> None:
        """On a virtual clock, do here and now what other threads would."""
        while self._clock is not SYSTEM and (self._aside.serve_one() or self._listening.serve_one()):
            pass

    def finished(self, run: Attempt, here: bool) -> None:
        """Pass on a run that has its outcome. `here` lets this thread call the logger and the handler."""
        run.entry.last_run = run
        if self.history:
            self.history.add(run)
        failure = None if run.error is None else Failure(run.error)
        if self.listeners:
            self._queue_for_listeners(run, failure)
        if run.outcome is not _SUCCEEDED:
            record = self.log.about_run(run)
            if here:
                self._complain(run, record, failure)
            elif record or failure:
                self.aside(partial(self._complain, run, record, failure))

    def late(self, run: Attempt, now: float) -> None:
        what = partial(describe_lateness, run.scheduled_at, now)
        self.aside(self.log.about(run.entry, "late", logging.WARNING, what, None, None))

    def warn(self, entry: Entry, topic: str, what: str, run: Run | None = None) -> None:
        self.aside(self.log.about(entry, topic, logging.WARNING, lambda: what, None, run))

    def call(self, entry: Entry, role: str, callback: Call, run: Run | None, then: Call) -> None:
        """Call a user's callback, log what it raises, and call `then` when it has ended."""
        if run:
            CURRENT.set(run := _never_cancelled(run))

        def done(_: object, result: object, error: BaseException | None) -> None:
            try:
                if error is not None and not is_cancellation(error):
                    what = partial("met an error in its {}".format, role)
                    if record := self.log.about(entry, role, logging.ERROR, what, error, run):
                        record()
            finally:
                then()

        try:
            result = callback()
            if is_awaitable(result):
                loop = entry.loop if entry.loop and not entry.loop.is_closed() else background_loop()
                lane = self._lanes[loop]
                lane.send(Errand(lane, result, run, done))
                return
        except BaseException as error:
            done(run, None, error)
        else:
            done(run, result, None)

    def _complain(self, run: Attempt, record: Call | None, failure: Failure | None) -> None:
        if record:
            record()
        if run.error is not None and run.retry_in is None and run.outcome is not Outcome.abandoned:
            if handler := run.entry.error_handler:
                self.call(run.entry, "error_handler", partial(handler, run.error), run, lambda: failure)
            elif self._clock.will_raise(run.error) and failure:
                failure.error = None  # a test should see where it came from

    def _queue_for_listeners(self, run: Attempt, failure: Failure | None) -> None:
        awaited = sum(len(lane.errands) for lane in list(self._lanes.values())) if self._lanes else 0
        if self._listening.backlog + awaited < MOST_UNHEARD:
            self._listening.submit((partial(self._tell_listeners, run, failure),))
        else:
            self.warn(
                run.entry, "unheard", "has runs that no listener will hear of: one of them is stuck", run
            )

    def _tell_listeners(self, run: Attempt, failure: Failure | None) -> None:
        for listener in self.listeners:
            self.call(run.entry, "listener", partial(listener, run), run, lambda: failure)


def _never_cancelled(run: Run) -> Run:
    """`current_run()` for a callback, whose own commands and SQL must not be cancelled with the tick's."""
    if run.outcome is _SUCCEEDED or run.outcome is Outcome.failed:
        return run
    view = copy(run)
    view._cancelled = False
    return view
