"""Waiting for a run to be over, by looking at it less and less often."""

import time
from collections.abc import Callable
from math import inf

from ontick import clock
from ontick.durations import Duration, to_seconds, to_text
from ontick.errors import CronError, UnknownRunError
from ontick.interpreter.call_context import running_loop
from ontick.run import Run, current_run

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.25

GetRun = Callable[[str], Run | None]


def wait_for(get_run: GetRun, id: str, timeout: Duration | None) -> Run:
    if running_loop():
        raise CronError("wait_for() would block the event loop; use `await scheduler.await_for(...)` in it")
    wait = _Wait(id, timeout)
    while True:
        run = get_run(id)
        if run is not None and run.is_final:
            return run
        time.sleep(wait.next_pause(run))


async def await_for(get_run: GetRun, id: str, timeout: Duration | None) -> Run:
    import asyncio

    wait = _Wait(id, timeout)
    while True:
        run = await asyncio.to_thread(get_run, id)
        if run is not None and run.is_final:
            return run
        await asyncio.sleep(wait.next_pause(run))


class _Wait:
    def __init__(self, id: str, timeout: Duration | None) -> None:
        self._id = id
        self._length = inf if timeout is None else to_seconds(timeout, "timeout", allow_zero=True)
        self._began = clock.SYSTEM.monotonic()

    def next_pause(self, run: Run | None) -> float:
        """How long to sleep before looking again at a run that is not over. It raises if that is futile."""
        if run is None:
            raise UnknownRunError(self._id)
        waited = clock.SYSTEM.monotonic() - self._began
        if waited >= self._length:
            raise TimeoutError(f"run {run.id} is still {run.state} after {to_text(self._length)}")
        if run == current_run():
            raise CronError(f"run {run.id} cannot wait for itself")
        if clock.current is not clock.SYSTEM:
            raise CronError(
                f"run {run.id} is not over, and a VirtualClock stands still; call clock.advance()"
            )
        return min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, self._length - waited)
