"""Handing coroutines to event loops from other threads."""

import os
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any, TypeAlias

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.run import CURRENT, Run
from ontick.runtime.callers import running_loop
from ontick.runtime.lock import LOCK
from ontick.runtime.threads import spawn

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

Done: TypeAlias = Callable[[Any, object, BaseException | None], object]

# Tasks started in one turn of the loop: few enough that its other work gets in between.
_CHUNK = 100


class Errand:
    """Something to await for `run`. `done(run, result, error)` is called exactly once, whatever happens."""

    __slots__ = ("awaitable", "begun", "done", "lane", "run", "task", "wrap")

    def __init__(
        self,
        lane: "Lane",
        awaitable: Awaitable[object],
        run: Run | None,
        done: Done,
        wrap: Callable[[Any, Awaitable[object]], Awaitable[object]] | None = None,
    ) -> None:
        self.lane, self.awaitable, self.run, self.done, self.wrap = lane, awaitable, run, done, wrap
        self.task: Task[None] | None = None
        self.begun = False

    @property
    def cancelled(self) -> bool:
        return self.run is not None and self.run._cancelled

    def cancel(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.lane.loop.call_soon_threadsafe(lambda: self.begun and self.task and self.task.cancel())


class Lane:
    """The way into one loop. A burst of errands wakes the loop once."""

    def __init__(self, loop: "AbstractEventLoop") -> None:
        from asyncio import CancelledError

        self.loop = loop
        self.errands: dict[Errand, bool] = {}
        self.cancellation = CancelledError
        self._inbox: deque[Errand] = deque()
        self._woken = False

    def send(self, errand: Errand) -> None:
        self.errands[errand] = True
        self._inbox.append(errand)
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._start_tasks, context=Context())
        if self.loop.is_closed():  # and a sweep may already have dropped this lane
            with LOCK:
                self.end(errand, None, self.cancellation())

    def stranded(self) -> list[Errand]:
        """The errands that will never end by themselves: a task cancelled before its first step runs none."""
        closed = self.loop.is_closed()
        return [errand for errand in list(self.errands) if closed or ((task := errand.task) and task.done())]

    def end(self, errand: Errand, result: object, error: BaseException | None) -> None:
        if self.errands.get(errand):
            self.errands[errand] = False
            try:
                if error and not errand.begun:
                    getattr(errand.awaitable, "close", bool)()  # or Python warns that it was never awaited
                errand.done(errand.run, result, error)
            finally:
                del self.errands[errand]

    def _start_tasks(self) -> None:
        inbox, create_task = self._inbox, self.loop.create_task
        for _ in range(min(len(inbox), _CHUNK)):
            errand = inbox.popleft()
            if errand.cancelled:  # a shutdown is under way, and the loop may not turn again
                self.end(errand, None, self.cancellation())
            else:
                errand.task = create_task(self._carry(errand))
        self._woken = False
        if inbox:
            self._woken = True
            self.loop.call_soon(self._start_tasks)

    async def _carry(self, errand: Errand) -> None:
        run = errand.run
        CURRENT.set(run)
        try:
            if errand.cancelled:
                raise self.cancellation
            errand.begun = True
            result = await (errand.wrap(run, errand.awaitable) if errand.wrap else errand.awaitable)
        except BaseException as error:
            self.end(errand, None, error)
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise  # Ctrl-C, which is meant for the program
        else:
            self.end(errand, result, None)


class Lanes(dict["AbstractEventLoop", Lane]):
    """One engine's lanes, by loop."""

    def __init__(self) -> None:
        self._searched = 0.0

    def __missing__(self, loop: "AbstractEventLoop") -> Lane:
        return self.setdefault(loop, Lane(loop))

    def sweep(self) -> "list[AbstractEventLoop]":
        """End the stranded errands as cancelled, and return the loops that have closed."""
        closed = [loop for loop in list(self) if loop.is_closed()]
        if closed or SYSTEM.monotonic() > self._searched + 0.25:
            self._searched = SYSTEM.monotonic()
            for lane in list(self.values()):
                for errand in lane.stranded():
                    lane.end(errand, None, lane.cancellation())
        for loop in closed:
            if not self[loop].errands:
                del self[loop]
        return closed

    def errands(self) -> list[Errand]:
        return [errand for lane in list(self.values()) for errand in list(lane.errands)]


def is_turning(loop: "AbstractEventLoop | None") -> bool:
    """Whether what was sent to a loop can go on while this thread waits. None is the background loop."""
    if loop is None:
        return True
    return loop is not running_loop() and (loop.is_running() or loop is _background.get(os.getpid()))


def is_cancellation(error: BaseException) -> bool:
    return isinstance(error, (GeneratorExit, getattr(sys.modules.get("asyncio"), "CancelledError", ())))


_background: "dict[int, AbstractEventLoop]" = {}


def background_loop() -> "AbstractEventLoop":
    """The loop for jobs that were started outside any. A forked child gets its own."""
    with LOCK:
        if os.getpid() not in _background:
            import asyncio

            loop = asyncio.new_event_loop()
            if not spawn("loop", lambda: _run_forever(loop)):
                loop.close()
                raise CronError("no thread can be started for an event loop")
            _background[os.getpid()] = loop
        return _background[os.getpid()]


def _run_forever(loop: "AbstractEventLoop") -> None:
    while not loop.is_closed():
        with suppress(SystemExit, KeyboardInterrupt):  # raised by a task that a tick started
            loop.run_forever()
