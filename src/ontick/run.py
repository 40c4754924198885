"""`Run`, the record of one attempt at a run, and what a tick can learn of its own run."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta, tzinfo
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from ontick.control import Control
from ontick.errors import summarise
from ontick.masking import secrets_in
from ontick.timestamps import from_timestamp


class Outcome(StrEnum):
    """How an attempt ended. Each member is also that word as text.

    Attributes:
        succeeded: It returned.
        failed: It raised an error.
        timed_out: It ran past its time limit.
        missed: Its tick was late, and did not run.
        overlapped: Its tick was skipped, as an earlier run of its job was in progress.
        cancelled: It was cancelled, or its job stopped before it began.
        abandoned: A crash or a shutdown cut it short, on a scheduler with a store.
        postponed: It raised `RetryLater`.
    """

    succeeded = "succeeded"
    failed = "failed"
    timed_out = "timed_out"
    missed = "missed"
    overlapped = "overlapped"
    cancelled = "cancelled"
    abandoned = "abandoned"
    postponed = "postponed"


class State(StrEnum):
    """Where a run is in its life."""

    waiting = "waiting"
    running = "running"
    finished = "finished"


class Reason(StrEnum):
    """Why a run was made."""

    schedule = "schedule"
    trigger = "trigger"
    backfill = "backfill"
    enqueue = "enqueue"


class _Schedule(Protocol):
    def window_start(self, instant: float, /) -> float | None: ...


class RunRecord(NamedTuple):
    """The facts behind a `Run`. Times are timestamps, as a datetime costs as much as the rest of a tick."""

    id: int | str
    job: str
    zone: tzinfo
    scheduled: float
    reason: Reason = Reason.schedule
    state: State = State.finished
    attempt: int = 1
    host: str = ""
    started: float | None = None
    finished: float | None = None
    outcome: Outcome | None = None
    is_final: bool = False
    result: object = None
    payload: str | None = None  # JSON
    previous: _Schedule | float | None = None  # the instant before, or the schedule to find it in
    last_scheduled: float | None = None
    error: BaseException | None = None
    traceback: str | None = None
    output: str = ""
    waits_for: str | None = None
    starts: float | None = None
    rerun_id: int | str | None = None
    original_id: int | str | None = None
    meta: str | None = None  # JSON
    is_cancelled: bool = False
    position: float | None = None  # the time by which it is ordered among the runs in progress

    def lingering(self) -> "RunRecord":
        """A run that has its outcome is shown as running for as long as its function is."""
        return self._replace(state=State.running, finished=None, is_cancelled=True)

    def secrets(self) -> Collection[str]:
        """The values that no text about this run may show, besides those that every text is rid of."""
        return secrets_in(self.payload, self.meta)


class Run:
    """One attempt at a job's tick or at an enqueued run, or one stretch of ticks that did not run.

    It is a snapshot that never changes, except for `is_cancelled` and `output` on the one that a tick gets
    from `current_run()`. `Scheduler.get_run(run.id)` gives the latest. Runs are equal if they are of the
    same attempt.

    Example:
        def report():
            run = current_run()
            load_rows(since=run.previous_scheduled_at, until=run.scheduled_at)

    Args:
        record: Its facts. ontick makes runs; in a test, `ontick.testing.running` does.
        control: Its link to the tick, while that is under way.
    """

    __slots__ = ("_control", "_record")

    def __init__(self, record: RunRecord, control: Control | None = None) -> None:
        self._record, self._control = record, control

    @property
    def id(self) -> str:
        """Names the run. Its attempts share it, and with a store no other run ever gets it."""
        return str(self._record.id)

    @property
    def job(self) -> str:
        """The job's name; for an enqueued run, its task's."""
        return self._record.job

    @property
    def state(self) -> State:
        """`waiting`, `running` or `finished`."""
        return self._record.state

    @property
    def reason(self) -> Reason:
        """`schedule`, `trigger`, `backfill` or `enqueue`."""
        return self._record.reason

    @property
    def attempt(self) -> int:
        """Which attempt at the run this is, from 1."""
        return self._record.attempt

    @property
    def host(self) -> str:
        """The host name and process ID; empty while it waits."""
        return self._record.host

    @property
    def payload(self) -> dict[str, Any] | None:
        """A copy of the keyword arguments that its task is given."""
        return _from_json(self._record.payload)

    @property
    def meta(self) -> dict[str, Any] | None:
        """A copy of the data that it was enqueued with and that its task is not given, such as a trace."""
        return _from_json(self._record.meta)

    @property
    def scheduled_at(self) -> datetime:
        """When the run was due."""
        return from_timestamp(self._record.scheduled, self._record.zone)

    @property
    def last_scheduled_at(self) -> datetime:
        """The last tick of a stretch of missed ones; otherwise `scheduled_at`."""
        return self._date(self._record.last_scheduled) or self.scheduled_at

    @property
    def previous_scheduled_at(self) -> datetime | None:
        """The schedule's instant before this one, whether or not that ran. None if there is none."""
        return self._date(self._previous())

    @property
    def started_at(self) -> datetime | None:
        """When the attempt began; None if it has not."""
        return self._date(self._record.started)

    @property
    def finished_at(self) -> datetime | None:
        """When the outcome was known."""
        return self._date(self._record.finished)

    @property
    def duration(self) -> timedelta | None:
        """The time from start to finish, if the run has both."""
        started, finished = self._record.started, self._record.finished
        return None if started is None or finished is None else timedelta(seconds=finished - started)

    @property
    def waits_for(self) -> str | None:
        """What a waiting run needs, in a few words, such as "a worker" or "the lock 'db'"."""
        return self._record.waits_for

    @property
    def starts_at(self) -> datetime | None:
        """For a run that waits for its time, its retry or the end of a postponement, when that comes."""
        return self._date(self._record.starts)

    @property
    def outcome(self) -> Outcome | None:
        """How it ended; None until it has."""
        return self._record.outcome

    @property
    def is_final(self) -> bool:
        """Whether it has ended, and no further attempt will follow."""
        return self._record.is_final

    @property
    def rerun_id(self) -> str | None:
        """In history, the id of the latest run that `rerun` has made of this one; None if there is none."""
        return None if self._record.rerun_id is None else str(self._record.rerun_id)

    @property
    def original_id(self) -> str | None:
        """For a run that `rerun` made, the id of the one that it repeats."""
        return None if self._record.original_id is None else str(self._record.original_id)

    @property
    def result(self) -> object:
        """What the tick or the task returned."""
        return self._record.result

    @property
    def error(self) -> BaseException | None:
        """What it raised. History holds a copy without its frames, and a store a `RecordedError`."""
        return self._record.error

    @property
    def traceback(self) -> str | None:
        """The error's chained traceback; for a timeout, the stack at which the tick was stuck."""
        return self._record.traceback

    @property
    def output(self) -> str:
        """The end of what the attempt wrote, with secrets masked."""
        return self._control.read() if self._control else self._record.output

    @property
    def is_cancelled(self) -> bool:
        """Whether the tick should end now. One that has seen this true is taken to have left work undone."""
        if self._control is None:
            return self._record.is_cancelled
        return self._control.check()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[object, ...]:
        return Run, (self._record._replace(previous=self._previous(), output=self.output),)

    def __repr__(self) -> str:
        error = "" if self.error is None else f", error={summarise(self.error, self._record.secrets())!r}"
        how = f"outcome={self.outcome}" if self.outcome else f"state={self.state}"
        return f"Run({self.job!r}, {self.scheduled_at}, attempt={self.attempt}, {how}{error})"

    def _identity(self) -> tuple[str, str, int]:
        return self.id, self.job, self.attempt

    def _previous(self) -> float | None:
        previous = self._record.previous
        if previous is None or isinstance(previous, int | float):
            return previous
        return previous.window_start(self._record.scheduled - 1e-5)  # a stored instant is rounded

    def _date(self, timestamp: float | None) -> datetime | None:
        return None if timestamp is None else from_timestamp(timestamp, self._record.zone)


def _from_json(text: str | None) -> dict[str, Any] | None:
    import json  # A bare job never needs it.

    if text is None:
        return None
    return dict(json.loads(text))


def record_of(run: Run) -> RunRecord:
    """For code that reads every run, and cannot afford its datetimes."""
    return run._record


class Live(Protocol):
    """A run that is under way. Most ticks never ask for their `Run`, so it is made on demand."""

    def view(self) -> Run: ...

    def get_control(self) -> Control: ...


CURRENT: ContextVar[Run | Live | None] = ContextVar("ontick.current_run", default=None)


def current_run() -> Run | None:
    """The run of the tick, `error_handler` or listener that is calling, or None outside any."""
    current = CURRENT.get()
    return current if current is None or isinstance(current, Run) else current.view()


def current_control() -> Control | None:
    current = CURRENT.get()
    if current is None:
        return None
    return current._control if isinstance(current, Run) else current.get_control()


def output_writer() -> Callable[[str], None] | None:
    """What adds text to the current run's `output`, from any thread. None if no output is being kept."""
    control = current_control()
    return control.write if control and control.keeps_output else None


@contextmanager
def on_cancel(hook: Callable[[], object]) -> Iterator[None]:
    """Call `hook` if the current run is cancelled during this block, or was before it.

    The hook runs at most once, on another thread, and may take a few seconds. It can start just as the
    block ends, so it must cope with work that is already over.
    """
    control = current_control()
    if control and not control.add_hook(hook):
        hook()
    try:
        yield
    finally:
        if control:
            control.remove_hook(hook)
