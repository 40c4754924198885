"""The record of one attempt at one tick, and how the tick learns that it should end."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from enum import StrEnum
from operator import call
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
    """One attempt at one tick of a job, or one stretch of ticks that did not run.

    A stretch reaches from `scheduled_at` through `last_scheduled_at`. `job` is the job's name, and
    `outcome` is None until the run has ended.
    """

    __slots__ = (
        "_cancelled",
        "_finished",
        "_hooks",
        "_started",
        "attempt",
        "error",
        "host",
        "id",
        "job",
        "last_scheduled_at",
        "outcome",
        "output",
        "previous_scheduled_at",
        "result",
        "scheduled_at",
    )

    def __init__(self, job: str, scheduled_at: datetime, host: str) -> None:
        self.job = job
        self.scheduled_at = scheduled_at
        self.last_scheduled_at = scheduled_at
        self.host = host
        self.attempt = 1
        self.id = os.urandom(8).hex()
        self.previous_scheduled_at: datetime | None = None
        self.output = ""
        self.outcome: Outcome | None = None
        self.result: object = None
        self.error: BaseException | None = None
        # Timestamps, since building a datetime costs as much as the rest of a tick.
        self._started: float | None = None
        self._finished: float | None = None
        self._cancelled = False
        self._hooks: tuple[Callable[[], object], ...] = ()

    @property
    def started_at(self) -> datetime | None:
        """When the tick began; None if it never did."""
        return self._date(self._started)

    @property
    def finished_at(self) -> datetime | None:
        """When the outcome was known."""
        return self._date(self._finished)

    @property
    def duration(self) -> timedelta | None:
        """The time from start to finish, if the run has both."""
        if self._started is None or self._finished is None:
            return None
        return timedelta(seconds=self._finished - self._started)

    @property
    def is_cancelled(self) -> bool:
        """Whether the tick should end now: its time limit has passed, or a shutdown was forced."""
        return self._cancelled

    def _cancel(self, dispatch: Callable[[Callable[[], object]], object] = call) -> None:
        """Set `is_cancelled`, and have `dispatch` call each cancel hook."""
        with _hooks_lock:
            again, self._cancelled = self._cancelled, True
            hooks = () if again else self._hooks
        for hook in hooks:
            dispatch(hook)

    def __repr__(self) -> str:
        error = "" if self.error is None else f", error={self.error!r}"
        return (
            f"Run({self.job!r}, {self.scheduled_at}, attempt={self.attempt}, outcome={self.outcome}{error})"
        )

    def _date(self, timestamp: float | None) -> datetime | None:
        return None if timestamp is None else datetime.fromtimestamp(timestamp, self.scheduled_at.tzinfo)


_hooks_lock = RLock()
CURRENT: ContextVar[Run | None] = ContextVar("ontick.current_run", default=None)


def current_run() -> Run | None:
    """The run of the tick that is calling, or None outside any tick."""
    return CURRENT.get()


def output_writer() -> Callable[[str], None] | None:
    """What adds text to the current run's `output`, from any thread. None if no output is being kept."""
    run = CURRENT.get()

    def write(text: str) -> None:
        if run:
            run.output = (run.output + text)[-16000:]

    return write if run else None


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


def _leave_the_tick() -> None:
    """A process that a tick forks is not itself in a tick."""
    global _hooks_lock
    _hooks_lock = RLock()
    CURRENT.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_tick)
