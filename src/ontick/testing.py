"""A clock for tests, on which a year passes in milliseconds."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from math import inf
from typing import Any, Self

from ontick import clock
from ontick.checks import identifier, to_date, whole_number
from ontick.control import Control
from ontick.durations import Duration, to_seconds
from ontick.errors import CronError
from ontick.interpreter.lock import LOCK
from ontick.interpreter.threads import host_name
from ontick.json_data import json_text
from ontick.run import CURRENT, Run, RunRecord, State
from ontick.runtime.engine import ENGINES, Engine, shut_down_now
from ontick.runtime.loops import LoopTask, is_turning
from ontick.runtime.output import capture_log_records
from ontick.schedule.rules import MICROSECONDS
from ontick.schedule.zones import resolve_zone, to_timestamp
from ontick.timestamps import from_timestamp

__all__ = ["VirtualClock", "running"]


@contextmanager
def running(
    scheduled_at: datetime | str | None = None,
    job: str = "test",
    previous_scheduled_at: datetime | str | None = None,
    *,
    attempt: int = 1,
    payload: Mapping[str, Any] | None = None,
    meta: Mapping[str, Any] | None = None,
) -> Iterator[Run]:
    """Give `current_run()` a run, for a tick that a test calls directly.

    Example:
        with running(scheduled_at="2030-01-01T03:00Z", job="report") as run:
            report()
        assert "3 rows" in run.output

    Args:
        scheduled_at: A datetime or ISO 8601 text; a naive one is in the system's zone. The default is now.
        job: The job's name.
        previous_scheduled_at: The tick before it, likewise.
        attempt: Its number, from 1.
        payload: What `run.payload` shows.
        meta: What `run.meta` shows.
    """
    date = None if scheduled_at is None else to_date(scheduled_at, "scheduled_at")
    zone, now, before = resolve_zone(date.tzinfo if date else None), clock.now(), previous_scheduled_at
    record = RunRecord(
        id=time.time_ns(),
        job=identifier(job, "job"),
        zone=zone,
        scheduled=now if date is None else to_timestamp(date, zone),
        state=State.running,
        attempt=whole_number(attempt, "attempt", 1),
        host=host_name(),
        started=now,
        payload=None if payload is None else json_text(payload, "payload"),
        meta=None if meta is None else json_text(meta, "meta"),
        previous=None if before is None else to_timestamp(to_date(before, "previous_scheduled_at"), zone),
    )
    capture_log_records()
    token = CURRENT.set(run := Run(record, Control(keeps_output=True, secrets=record.secrets())))
    try:
        yield run
    finally:
        CURRENT.reset(token)


class _Time(clock.Clock):
    """It counts whole microseconds, so that no number of steps adds up to an error."""

    def __init__(self, start: float) -> None:
        self.wall, self.elapsed = round(start * MICROSECONDS), 0
        self.time = lambda: self.wall / MICROSECONDS
        self.monotonic = lambda: self.elapsed / MICROSECONDS
        self.depth = 0  # how many calls are moving the clock: a tick may move it too
        self.errors: list[BaseException] = []

    def will_raise(self, error: BaseException) -> bool:
        if self.depth:
            self.errors.append(error)
        return bool(self.depth)


class VirtualClock:
    """A context manager. Jobs and schedulers started inside it follow it, and stop when it ends.

    Example:
        with VirtualClock("2030-01-01T00:00Z") as clock, scheduler:
            clock.advance(days=7)

    Args:
        start: A datetime or ISO 8601 text; a naive one is in the system's zone. The default is now.
    """

    def __init__(self, start: datetime | str | None = None) -> None:
        if isinstance(start, str):
            start = to_date(start, "start")
        if not isinstance(start, datetime | None):
            raise CronError(f"start must be a datetime, not {start!r}")
        self._zone = resolve_zone(start.tzinfo if start else None)
        self._time = _Time(to_timestamp(start, self._zone) if start else clock.now())
        self._outer: list[clock.Clock] = []
        self._awaited: set[LoopTask] = set()

    def __enter__(self) -> Self:
        self._outer.append(clock.current)
        clock.current = self._time
        return self

    def __exit__(self, *_: object) -> None:
        try:
            shut_down_now(self._engines())
        finally:
            clock.current = self._outer.pop()

    def now(self) -> datetime:
        """The virtual time."""
        return from_timestamp(self._time.time(), self._zone)

    def advance(self, duration: Duration | None = None, /, **units: float) -> None:
        """Let time pass, running each tick as it comes due, and what has been enqueued.

        What a tick raises is raised here, with the clock at that tick, unless its job has an `error_handler`.

        Args:
            duration: How long. With none, it runs what is already waiting.
            **units: Those of `timedelta`, in place of `duration` or added to it.
        """
        for tasks in self._steps(_microseconds(duration, units)):
            if not all(is_turning(task.bridge.loop) for task in tasks):
                raise CronError(
                    "a coroutine tick needs its event loop: use `await clock.aadvance(...)` in it"
                )
            time.sleep(0.00005)

    async def aadvance(self, duration: Duration | None = None, /, **units: float) -> None:
        """Like `advance`, for use inside an event loop.

        Args:
            duration: How long.
            **units: Those of `timedelta`.
        """
        import asyncio

        for turns, _ in enumerate(self._steps(_microseconds(duration, units))):
            await asyncio.sleep(0 if turns % 100 < 99 else 0.001)

    def jump(self, duration: Duration | None = None, /, **units: float) -> None:
        """Step the clock, forward as in a suspend or back, and let jobs react as they would.

        In an event loop, follow it with `await aadvance()` to let coroutine ticks finish.

        Args:
            duration: How far.
            **units: Those of `timedelta`; negative to step back.
        """
        self._time.wall += _microseconds(duration, units)
        for tasks in self._steps(0):
            if not all(is_turning(task.bridge.loop) for task in tasks):
                return
            time.sleep(0.00005)

    def _engines(self) -> list[Engine]:
        return [engine for engine in list(ENGINES) if engine.clock is self._time]

    def _steps(self, length: int) -> Iterator[set[LoopTask]]:
        """Move the time, yielding whenever there are coroutines to wait for."""
        if clock.current is not self._time:
            raise CronError("a VirtualClock moves only inside its `with` block")
        if length < 0:
            raise CronError("time cannot pass backwards; use jump() to set the clock back")
        now = self._time
        end = now.wall + length
        for engine in self._engines():
            for action in engine.on_advance:
                action()
        now.depth += 1
        try:
            while True:
                for engine in self._engines():
                    engine.timer.turn()
                yield from self._serve()
                wait = min((engine.timer.next_alarm() for engine in self._engines()), default=inf)
                if wait > 0 and now.wall >= end:
                    return
                # At least a microsecond, to get past an alarm that is set between two.
                step = max(round(min(wait * MICROSECONDS, end - now.wall)), 1) if wait > 0 else 0
                now.wall, now.elapsed = now.wall + step, now.elapsed + step
        finally:
            now.depth -= 1

    def _serve(self) -> Iterator[set[LoopTask]]:
        """Run what is waiting, one thing at a time."""
        outer = self._awaited  # a tick that moves the clock must not wait for itself
        while True:
            engines = self._engines()
            try:
                while tasks := _tasks(engines) - outer:
                    self._awaited = outer | tasks
                    yield tasks
                    for engine in engines:
                        with LOCK:
                            engine.stop_jobs_of_closed_loops()
            finally:
                self._awaited = outer
            for engine in engines:
                engine.reporter.flush()
            if self._time.errors and self._time.depth == 1:
                raise self._time.errors.pop(0)
            pools = [engine.runner.workers for engine in engines]
            if _tasks(engines) <= outer and not any(pool.serve_as_a_worker() for pool in pools):
                return


def _tasks(engines: list[Engine]) -> set[LoopTask]:
    return {task for engine in engines for task in engine.bridges.tasks()}


def _microseconds(duration: Duration | None, units: dict[str, float]) -> int:
    if not isinstance(duration, timedelta | None):
        duration = timedelta(seconds=to_seconds(duration, "a duration", allow_zero=True))
    try:
        return ((duration or timedelta()) + timedelta(**units)) // timedelta(microseconds=1)
    except TypeError:
        raise CronError(
            f"give numbers of weeks, days, hours, minutes or smaller units, not {units}"
        ) from None
