"""Handing coroutines to event loops from other threads."""

import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any, TypeAlias

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.interpreter.call_context import running_loop
from ontick.interpreter.lock import LOCK, in_forked_child
from ontick.interpreter.threads import spawn
from ontick.run import CURRENT, Live, Run
from ontick.ticks.function import do_nothing

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

Done: TypeAlias = Callable[[Any, object, BaseException | None], object]

# Runs begun in one turn of the loop: few enough that its other work gets in between, and that quick ones have
# ended before the next would meet the default `concurrency`.
_CHUNK = 20


class TaskCancelled(BaseException):
    """What `done` is given for a task that was cancelled from outside, or whose loop has ended."""


class LoopTask:
    """Something to await for `run`. `done(run, result, error)` is called exactly once, whatever happens."""

    __slots__ = ("awaitable", "bridge", "done", "has_begun", "is_cancelled", "run", "task", "wrap")

    def __init__(
        self,
        bridge: "LoopBridge",
        awaitable: Awaitable[object],
        run: Run | Live | None,
        done: Done,
        wrap: Callable[[Any, Awaitable[object]], Awaitable[object]] | None = None,
    ) -> None:
        self.bridge = bridge
        self.awaitable = awaitable
        self.run = run
        self.done = done
        self.wrap = wrap
        self.task: Task[None] | None = None
        self.has_begun = self.is_cancelled = False

    @property
    def was_interrupted(self) -> bool:
        return self.task is not None and self.task.cancelling() > 0

    def cancel(self) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            with suppress(RuntimeError):  # the loop has closed
                self.bridge.loop.call_soon_threadsafe(
                    lambda: self.has_begun and self.task and self.task.cancel()
                )


class LoopBridge:
    """The way into one loop. A burst of work wakes the loop once."""

    def __init__(self, loop: "AbstractEventLoop") -> None:
        from asyncio import CancelledError

        self.loop = loop
        self.tasks: dict[LoopTask, bool] = {}  # False for one that is being ended
        self.line: deque[tuple[Callable[[Any], object], Any]] = deque()  # calls to make on the loop
        self._cancellations = (CancelledError, GeneratorExit)
        self._is_woken = False

    def call(self, function: Callable[[Any], object], argument: object) -> None:
        """Have the loop's thread make a call, in a context of its own."""
        self.line.append((function, argument))
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._serve)

    def send(self, task: LoopTask) -> None:
        """Start a task, from any thread."""
        self.tasks[task] = True
        self.call(self.start, task)
        if self.loop.is_closed():  # and a sweep may already have dropped this bridge
            with LOCK:
                self.end(task, None, TaskCancelled())

    def start(self, task: LoopTask) -> None:
        """Start a task, from the loop's own thread."""
        self.tasks[task] = True
        if task.is_cancelled:  # a shutdown is under way, and the loop may not turn again
            self.end(task, None, TaskCancelled())
        else:
            task.task = self.loop.create_task(self._carry(task))

    def stranded(self) -> list[LoopTask]:
        """The tasks that will never end by themselves: one cancelled before its first step runs none."""
        closed = self.loop.is_closed()
        return [each for each in list(self.tasks) if closed or ((task := each.task) and task.done())]

    def end(self, task: LoopTask, result: object, error: BaseException | None) -> None:
        if self.tasks.get(task):
            self.tasks[task] = False
            try:
                if error is not None and not task.has_begun:
                    # Unless it is closed, Python warns that it was never awaited.
                    getattr(task.awaitable, "close", do_nothing)()
                task.done(task.run, result, error)
            finally:
                del self.tasks[task]

    def _serve(self) -> None:
        line = self.line
        try:
            for _ in range(min(len(line), _CHUNK)):
                function, argument = line.popleft()
                Context().run(function, argument)
        finally:
            self._is_woken = False
            if line:
                self._is_woken = True
                self.loop.call_soon(self._serve)

    async def _carry(self, task: LoopTask) -> None:
        CURRENT.set(task.run)
        try:
            if task.is_cancelled:
                raise TaskCancelled
            task.has_begun = True
            result = await (task.wrap(task.run, task.awaitable) if task.wrap else task.awaitable)
        except BaseException as error:
            from_outside = task.was_interrupted or not self.loop.is_running()
            is_cancellation = from_outside and isinstance(error, self._cancellations)
            self.end(task, None, TaskCancelled() if is_cancellation else error)
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise  # Ctrl-C, which is meant for the program
        else:
            self.end(task, result, None)


class LoopBridges:
    """One engine's bridges."""

    def __init__(self) -> None:
        self._bridges: dict[AbstractEventLoop, LoopBridge] = {}
        self._searched = 0.0
        self.undelivered: list[object] = []  # the arguments of the calls that closed loops never made

    def to(self, loop: "AbstractEventLoop") -> LoopBridge:
        """The bridge to a loop, which from now on is watched for closing."""
        return self._bridges.get(loop) or self._bridges.setdefault(loop, LoopBridge(loop))

    def sweep(self) -> "list[AbstractEventLoop]":
        """End the stranded tasks as cancelled, and return the loops that have closed."""
        if not self._bridges:
            return []
        closed = [loop for loop in list(self._bridges) if loop.is_closed()]
        if closed or SYSTEM.monotonic() > self._searched + 0.25:
            self._searched = SYSTEM.monotonic()
            for bridge in list(self._bridges.values()):
                for task in bridge.stranded():
                    bridge.end(task, None, TaskCancelled())
        for loop in closed:
            if not self._bridges[loop].tasks:
                self.undelivered += (argument for _, argument in self._bridges.pop(loop).line)
        return closed

    def in_line(self) -> list[object]:
        """The arguments of the calls that have yet to be made."""
        return [argument for bridge in list(self._bridges.values()) for _, argument in bridge.line.copy()]

    def count(self) -> int:
        return sum(len(bridge.tasks) for bridge in list(self._bridges.values()))

    def tasks(self) -> list[LoopTask]:
        return [task for bridge in list(self._bridges.values()) for task in list(bridge.tasks)]


def is_turning(loop: "AbstractEventLoop") -> bool:
    """Whether what was sent to a loop can go on while this thread waits."""
    return loop is not running_loop() and (loop.is_running() or loop is _background)


_background: "AbstractEventLoop | None" = None


def background_loop() -> "AbstractEventLoop":
    """The loop for jobs that were started outside any. A forked child gets its own."""
    return _background or _start_background_loop()


def _start_background_loop() -> "AbstractEventLoop":
    global _background
    import asyncio

    with LOCK:
        if _background is None:
            loop = asyncio.new_event_loop()
            if not spawn("loop", lambda: _run_forever(loop), outlives_shutdown=True):
                loop.close()
                raise CronError("no thread can be started for an event loop")
            _background = loop
        return _background


def _leave_parents_loop() -> None:
    global _background
    _PARENTS_LOOPS.append(_background)  # closing it here would unregister the parent's sockets too
    _background = None


_PARENTS_LOOPS: "list[AbstractEventLoop | None]" = []
in_forked_child(_leave_parents_loop)


def _run_forever(loop: "AbstractEventLoop") -> None:
    while running_loop():  # under gevent, threads share one place for a running loop
        time.sleep(0.01)
    while not loop.is_closed():
        with suppress(SystemExit, KeyboardInterrupt):  # raised by a task that a tick started
            loop.run_forever()
