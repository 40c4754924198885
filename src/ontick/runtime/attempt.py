"""One attempt at a run, while this process is handling it.

A run's state, which every process agrees on, is in `model/runs.py`. An attempt's *phase* is only how far this
process's runner has got with it. Everything here changes under the runtime's lock, and others get snapshots.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from ontick.control import Control
from ontick.interpreter.lock import LOCK
from ontick.masking import secrets_in
from ontick.model.runs import Cancel, Cause, Tally, Verdict
from ontick.model.spec import Work
from ontick.run import Outcome, Reason, Run, RunRecord, State
from ontick.runtime.failure import Failure
from ontick.runtime.loops import LoopTask
from ontick.runtime.timer import Alarm

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Phase: TypeAlias = Literal[
    "aside",  # Its source keeps it, and the runner does not have it.
    "in line",  # It waits for a worker.
    "parked",  # It waits until its `concurrency` allows it.
    "running",
    "judged",  # It has its verdict, although its function may still be going.
    "over",  # It has no verdict if it went back to a store, or belongs to a parent process.
]

# Each phase, and those that may follow it.
_CHANGES: dict[Phase, frozenset[Phase]] = {
    "aside": frozenset(["in line", "judged", "over"]),
    "in line": frozenset(["aside", "parked", "running"]),
    "parked": frozenset(["aside", "in line"]),
    "running": frozenset(["judged", "over"]),
    "judged": frozenset(["over"]),
    "over": frozenset(),
}
# Looking a change up here checks it, as one that is not allowed is a `KeyError`.
_NEXT = {phase: {each: each for each in allowed} for phase, allowed in _CHANGES.items()}
NOT_BEGUN = frozenset(["aside", "in line", "parked"])
UNTRIED = Tally()
_SUCCEEDED = Outcome.succeeded  # An enum's member is slow to look up.
_WAITING, _RUNNING, _FINISHED = State


class Occasion(NamedTuple):
    """Why and for when a run was made. The jobs that come due together share one."""

    scheduled: float
    reason: Reason = Reason.schedule
    payload: str | None = None  # This JSON takes the place of the work's.
    meta: str | None = None
    original: int | str | None = None  # This is the run that it repeats.
    key: str | None = None
    is_late: bool = False
    is_patient: bool = False  # It is never overlapped.
    is_fired: bool = False  # `fire_on_tick` made it, so it does not wait for its scheduler to start.
    last_scheduled: float | None = None  # It stands for a stretch of missed ticks, which ends here.


class Interruption(NamedTuple):
    """Why a tick was asked to end."""

    cause: Cause
    failure: Failure | None = None
    at: float | None = None


class Source(Protocol):
    """The backend that a run came from, which hears what becomes of it."""

    host: str
    keeps_output: bool
    # A durable source keeps its runs in a store. It writes history a moment after an attempt ends, and then
    # calls `Reporter.recorded` itself. Any other has written it when `lingers` or `release` returns.
    is_durable: bool

    def begin(self, attempt: "Attempt") -> bool:
        """The tick is about to be called. False means that it must not be, and is to be released."""

    def keep_result(self, attempt: "Attempt", result: object) -> None:
        """The tick has returned something. This is called in its thread, outside the lock."""

    def lingers(self, attempt: "Attempt") -> None:
        """The attempt has its verdict, but its function is still going."""

    def release(self, attempt: "Attempt") -> None:
        """The attempt is over. If it has no verdict, it never began."""


class JobState:
    """A job's runs in this process. A job that replaces another takes it over."""

    __slots__ = (
        "awaits",
        "is_paused",
        "last_date",
        "last_run",
        "last_success",
        "loop",
        "runs",
        "skips",
        "telling",
        "waiters",
    )

    def __init__(self, *, is_paused: bool = False) -> None:
        self.runs: list[Attempt] = []  # These are in progress, whether waiting or running.
        self.telling: tuple[Attempt, ...] = ()  # Their `error_handler` is being called.
        self.waiters: tuple[tuple[set[int], Callable[[], object]], ...] = ()
        self.last_run: Attempt | None = None
        self.last_success: Attempt | None = None
        self.last_date: float | None = None
        self.loop: AbstractEventLoop | None = None
        self.awaits = False  # Its tick is known to return something to await.
        # A store keeps these two itself.
        self.is_paused = is_paused
        self.skips = 0

    def run_on(self, loop: "AbstractEventLoop | None") -> None:
        self.loop = loop

    def unfinished(self) -> "list[Attempt]":
        """Its runs that are in progress, or whose handler is being told of them."""
        return [*self.runs, *self.telling]

    def when_over(self, runs: "list[Attempt]", action: Callable[[], object]) -> None:
        """Call `action`, under the lock, once these runs are over. That includes their retries."""
        self.waiters += (({run.id for run in runs}, action),)
        self.wake_waiters()

    def wake_waiters(self) -> None:
        for waiter in self.waiters:
            ids, action = waiter
            if waiter in self.waiters and ids.isdisjoint(run.id for run in self.unfinished()):
                self.waiters = tuple(other for other in self.waiters if other is not waiter)
                action()

    def forget(self) -> None:
        """In a forked child, every run belongs to the parent."""
        self.runs, self.telling, self.waiters, self.loop = [], (), (), None


class Attempt:
    """An attempt that this process is handling. Its source keeps it aside, or gives it to the runner."""

    __slots__ = (
        "alarms",
        "cancel",
        "control",
        "error",
        "failure",
        "finished",
        "group",
        "id",
        "interruption",
        "job",
        "number",
        "occasion",
        "outcome",
        "phase",
        "result",
        "run_at",
        "source",
        "started",
        "tally",
        "task",
        "verdict",
        "work",
    )

    run_at: float  # Its source sets this. From then it may start, and that is its place in every line.

    def __init__(
        self,
        id: int,
        source: Source,
        job: JobState | None,
        work: Work,
        occasion: Occasion,
        number: int = 1,
        tally: Tally = UNTRIED,
    ) -> None:
        self.id = id
        self.source = source
        self.job = job
        self.work = work
        self.occasion = occasion
        self.number = number
        self.tally = tally
        self.phase: Phase = "aside"
        self.started: float | None = None
        self.finished: float | None = None
        self.verdict: Verdict | None = None
        self.outcome: Outcome | None = None
        self.result: object = None
        self.failure: Failure | None = None
        self.error: BaseException | None = None  # It holds frames, so it is kept only until users are told.
        self.cancel: Cancel | None = None
        self.interruption: Interruption | None = None
        self.control: Control | None = None
        self.alarms: tuple[Alarm, ...] = ()
        self.group: Hashable | None = None  # It is counted against this group's `concurrency`.
        self.task: LoopTask | None = None  # It has one once it is on an event loop.
        if job is not None:
            job.runs.append(self)

    def move(self, phase: Phase) -> None:
        """Raises `KeyError` for a change that is not allowed."""
        self.phase = _NEXT[self.phase][phase]

    def begin(self, now: float) -> None:
        self.phase = _NEXT[self.phase]["running"]
        self.started = now
        if self.job is not None:
            self.job.last_date = self.occasion.scheduled

    def conclude(self, verdict: Verdict, now: float) -> None:
        self.phase = _NEXT[self.phase]["judged"]
        self.verdict = verdict
        self.outcome = outcome = verdict.outcome
        self.finished = now
        job = self.job
        if job is not None:
            job.last_run = self
            if outcome is _SUCCEEDED:
                job.last_success = self

    def end(self) -> None:
        """Leave the job's runs in progress, and tell the source."""
        self.phase = _NEXT[self.phase]["over"]
        if self.job is not None:
            self.job.runs.remove(self)
        self.source.release(self)

    def wake_waiters(self) -> None:
        """Call it after `end`, once it is known whether a handler is still to be told."""
        if self.job is not None and self.job.waiters:
            self.job.wake_waiters()

    def cancel_timers(self) -> None:
        for alarm in self.alarms:
            alarm.cancel()
        self.alarms = ()

    @property
    def is_going(self) -> bool:
        """Whether its tick has begun, and has not returned."""
        return self.started is not None and self.phase != "over"

    @property
    def is_final(self) -> bool:
        return self.verdict is not None and self.verdict.retry_in is None

    @property
    def payload(self) -> str | None:
        return self.occasion.payload or self.work.payload

    def get_control(self) -> Control:
        if self.control is None:
            secrets = secrets_in(self.payload, self.occasion.meta)
            control = Control(keeps_output=self.source.keeps_output, secrets=secrets)
            with LOCK:
                self.control = self.control or control
        return self.control

    def view(self) -> Run:
        """The run as its own tick sees it."""
        return Run(self.record(), self.get_control())

    def snapshot(self) -> Run:
        """The run as it is now, with a copy of its error."""
        return Run(self.record())

    def as_told(self) -> Run:
        """The run as handlers, listeners and the log get it, with the error itself."""
        if self.error is None:
            return self.snapshot()
        return Run(self.record()._replace(error=self.error))

    def record(self) -> RunRecord:
        work, occasion, verdict, failure = self.work, self.occasion, self.verdict, self.failure
        if verdict is not None:
            state = _FINISHED
        elif self.started is not None:
            state = _RUNNING
        else:
            state = _WAITING
        return RunRecord(
            id=self.id,
            job=work.name,
            zone=work.zone,
            scheduled=occasion.scheduled,
            reason=occasion.reason,
            state=state,
            attempt=self.number,
            host="" if state is _WAITING else self.source.host,
            started=self.started,
            finished=self.finished,
            outcome=self.outcome,
            is_final=verdict is not None and verdict.retry_in is None,
            result=self.result,
            payload=occasion.payload or work.payload,
            previous=work.timeline,
            last_scheduled=occasion.last_scheduled,
            error=failure.error if failure else None,
            traceback=failure.traceback if failure else None,
            output=self.control.read(settled=False) if self.control else "",
            original_id=occasion.original,
            meta=occasion.meta,
        )
