"""A clock for tests, on which a year passes in milliseconds."""

import time
from collections.abc import Iterator
from contextvars import copy_context
from datetime import datetime, timedelta
from math import inf
from typing import Self

from ontick import clock
from ontick.durations import Duration, to_seconds
from ontick.errors import CronError
from ontick.runtime.engine import ENGINES, Engine, shut_down_now
from ontick.runtime.loops import Errand
from ontick.runtime.threads import running_loop
from ontick.schedule.zones import resolve_zone, to_timestamp

__all__ = ["VirtualClock"]


class _Time(clock.Clock):
    def __init__(self, start: float) -> None:
        self.wall, self.elapsed = start, 0.0
        self.time, self.monotonic = lambda: self.wall, lambda: self.elapsed
        self.depth = 0  # how many calls are moving the clock: a tick may move it too
        self.errors: list[BaseException] = []

    def will_raise(self, error: BaseException) -> bool:
        if self.depth:
            self.errors.append(error)
        return bool(self.depth)


class VirtualClock:
    """A context manager. Jobs and schedulers started inside it follow it, and stop when it ends.

    `start` is a datetime or ISO 8601 text; a naive one is in the system's zone. The default is now.
    """

    def __init__(self, start: datetime | str | None = None) -> None:
        if isinstance(start, str):
            try:
                start = datetime.fromisoformat(start)
            except ValueError:
                raise CronError(f"start must be a date such as '2030-01-01T09:00Z', not {start!r}") from None
        if not isinstance(start, datetime | None):
            raise CronError(f"start must be a datetime, not {start!r}")
        self._zone = resolve_zone(start.tzinfo if start else None)
        self._time = _Time(to_timestamp(start, self._zone) if start else clock.now())
        self._outer = clock.SYSTEM
        self._awaited: set[Errand] = set()

    def __enter__(self) -> Self:
        self._outer, clock.current = clock.current, self._time
        return self

    def __exit__(self, *_: object) -> None:
        try:
            shut_down_now(self._engines())
        finally:
            clock.current = self._outer

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._time.wall, self._zone)

    def advance(self, duration: Duration | None = None, /, **units: float) -> None:
        """Let time pass, running each tick as it comes due. `units` are those of `timedelta`.

        What a tick raises is raised here, with the clock at that tick, unless its job has an `error_handler`.
        """
        for errands in self._steps(_seconds(duration, units)):
            if any(
                errand.lane.loop is running_loop() or not errand.lane.loop.is_running() for errand in errands
            ):
                raise CronError(
                    "a coroutine tick needs its event loop: use `await clock.aadvance(...)` in it"
                )
            time.sleep(0.00005)

    async def aadvance(self, duration: Duration | None = None, /, **units: float) -> None:
        """Like `advance`, for use inside an event loop."""
        import asyncio

        for turns, _ in enumerate(self._steps(_seconds(duration, units))):
            await asyncio.sleep(0 if turns % 100 < 99 else 0.001)

    def jump(self, duration: Duration | None = None, /, **units: float) -> None:
        """Step the clock, forward as in a suspend or back, and let jobs react as they would.

        In an event loop, follow it with `await aadvance()` to let coroutine ticks finish.
        """
        self._time.wall += _seconds(duration, units)
        for errands in self._steps(0):
            if any(errand.lane.loop is running_loop() for errand in errands):
                return
            time.sleep(0.00005)

    def _engines(self) -> list[Engine]:
        return [engine for engine in list(ENGINES) if engine.clock is self._time]

    def _steps(self, seconds: float) -> Iterator[set[Errand]]:
        """Move the time, yielding whenever there are coroutines to wait for."""
        if clock.current is not self._time:
            raise CronError("a VirtualClock moves only inside its `with` block")
        if seconds < 0:
            raise CronError("time cannot pass backwards; use jump() to set the clock back")
        now = self._time
        end = round(now.wall + seconds, 6)
        for engine in self._engines():
            engine.refresh()
        now.depth += 1
        try:
            while True:
                for engine in self._engines():
                    engine.timer.turn()
                yield from self._serve()
                wait = min((engine.timer.next_alarm() for engine in self._engines()), default=inf)
                if wait > end - now.wall and now.wall >= end:
                    return
                # At least a microsecond, or rounding could leave the time just short of the alarm for ever.
                step = min(max(wait, 1e-6), max(end - now.wall, 1e-6)) if wait > 0 else 0
                now.wall, now.elapsed = now.wall + step, now.elapsed + step
        finally:
            now.depth -= 1

    def _serve(self) -> Iterator[set[Errand]]:
        """Run what is waiting, one thing at a time."""
        outer = self._awaited  # a tick that moves the clock must not wait for itself
        while True:
            engines = self._engines()
            try:
                while errands := {errand for engine in engines for errand in engine.lanes.errands()} - outer:
                    self._awaited = outer | errands
                    yield errands
                    for engine in engines:
                        engine.timer.on_turn()
            finally:
                self._awaited = outer
            for engine in engines:
                engine.reporter.flush()
            if self._time.errors and self._time.depth == 1:
                raise self._time.errors.pop(0)
            if not any(copy_context().run(engine.runner.workers.serve_one) for engine in engines) and not any(
                set(engine.lanes.errands()) - outer for engine in engines
            ):
                return


def _seconds(duration: Duration | None, units: dict[str, float]) -> float:
    if not isinstance(duration, timedelta | None):
        duration = timedelta(seconds=to_seconds(duration, "a duration", allow_zero=True))
    return ((duration or timedelta()) + timedelta(**units)).total_seconds()
