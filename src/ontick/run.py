"""The record of one attempt at one tick, and how the tick learns that it should end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from enum import StrEnum
from threading import RLock


class Outcome(StrEnum):
    """How a run ended."""

    succeeded = "succeeded"
    failed = "failed"
    timed_out = "timed_out"
    missed = "missed"
    overlapped = "overlapped"
    cancelled = "cancelled"
    abandoned = "abandoned"


class Run:
    """One attempt at one tick of a job, or one stretch of ticks that did not run."""

    __slots__ = ("_cancelled", "_hooks", "job", "scheduled_at")

    def __init__(self, job: str, scheduled_at: datetime) -> None:
        self.job = job
        self.scheduled_at = scheduled_at
        self._cancelled = False
        self._hooks: tuple[Callable[[], object], ...] = ()

    @property
    def is_cancelled(self) -> bool:
        """Whether the tick should end now: its time limit has passed, or a shutdown was forced."""
        return self._cancelled

    def cancel(self) -> None:
        """Ask the tick to end, and call its cancel hooks."""
        with _hooks_lock:
            self._cancelled = True
            hooks, self._hooks = self._hooks, ()
        for hook in hooks:
            hook()


_hooks_lock = RLock()
CURRENT: ContextVar[Run | None] = ContextVar("ontick.current_run", default=None)


def current_run() -> Run | None:
    """The run of the tick that is calling, or None outside any tick."""
    return CURRENT.get()


@contextmanager
def on_cancel(hook: Callable[[], object]) -> Iterator[None]:
    """Call `hook` if the current run is cancelled during this block, or was before it.

    The hook runs at most once, on another thread, and may take a few seconds. It can start just as the
    block ends, so it must cope with work that is already over.
    """
    run = CURRENT.get()
    if run is None:
        yield
        return
    with _hooks_lock:
        too_late = run._cancelled
        if not too_late:
            run._hooks += (hook,)
    if too_late:
        hook()
    try:
        yield
    finally:
        with _hooks_lock:
            run._hooks = tuple(other for other in run._hooks if other is not hook)
