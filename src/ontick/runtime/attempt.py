"""The live state of a run and of a job's runs, and the one table of changes that a run may go through.

Everything here changes only under the runtime's lock. Others are given snapshots.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from ontick.control import Control
from ontick.interpreter.lock import LOCK
from ontick.run import Outcome, Reason, Run, RunRecord, State
from ontick.runtime.failure import Failure
from ontick.runtime.loops import LoopTask
from ontick.runtime.spec import Work
from ontick.runtime.timer import Alarm

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Phase: TypeAlias = Literal["held", "delayed", "behind", "in line", "parked", "running", "reported", "over"]
# "lease": this process's lease may have ended. "lost": another process has taken the run over.
Cause: TypeAlias = Literal["time limit", "cancel", "shutdown", "lease", "lost"]

# Each phase, and those that may follow it.
CHANGES: dict[Phase, frozenset[Phase]] = {
    # It waits for a worker. Every run begins here, and from here its source may set it aside.
    "in line": frozenset(["held", "delayed", "behind", "parked", "running", "reported", "over"]),
    "held": frozenset(["in line", "reported"]),  # until its scheduler starts, or its job is resumed
    "delayed": frozenset(["in line", "held", "reported"]),  # until its time, its jitter or its retry
    "behind": frozenset(["in line", "held", "reported"]),  # until its job's or its lock's turn
    "parked": frozenset(["in line", "held", "reported", "over"]),  # until its `concurrency` allows it
    "running": frozenset(["reported", "over"]),
    "reported": frozenset(["over"]),  # it has its outcome; the tick or its handler may still be going
    "over": frozenset(),  # with no outcome if it went back to a store, or belongs to a parent process
}
# Looking a change up here checks it, as one that is not allowed is a `KeyError`.
_NEXT = {phase: {each: each for each in allowed} for phase, allowed in CHANGES.items()}
WAITING = frozenset(["held", "delayed", "behind", "in line", "parked"])
_STATES = dict.fromkeys(CHANGES, State.waiting) | {"running": State.running}
_FINISHED, _SUCCEEDED = State.finished, Outcome.succeeded  # an enum's member is slow to look up


class Occasion(NamedTuple):
    """Why and for when a run was made. The jobs that come due together share one."""

    scheduled: float
    reason: Reason = Reason.schedule
    payload: str | None = None  # JSON, in place of the work's
    is_owed: bool = False  # a late tick that `missed="run_all"` makes up
    is_patient: bool = False  # it is never overlapped
    key: str | None = None
    last_scheduled: float | None = None  # for a stretch of missed ticks


class Interruption(NamedTuple):
    """Why a tick was asked to end."""

    cause: Cause
    failure: Failure | None = None
    at: float | None = None


class Source(Protocol):
    """The backend that a run came from, which hears what becomes of it."""

    host: str
    keeps_output: bool
    is_durable: bool  # a run that is cut short can be run again, here or elsewhere
    # False while its runs may have become another process's, as after a freeze. None if that cannot be.
    may_begin: Callable[[], bool] | None

    def keep_result(self, attempt: "Attempt", result: object) -> None:
        """The tick has returned something. Called in its thread, outside the lock."""

    def may_retry(self, attempt: "Attempt") -> bool: ...

    def reported(self, attempt: "Attempt") -> None:
        """The run has its outcome, although its tick may still be going."""

    def release(self, attempt: "Attempt") -> None:
        """The run is over. With no outcome it never began; with `retry_in` it should be tried again."""

    def outlived(self, attempt: "Attempt") -> None:
        """A tick that was reported `abandoned` has done its work after all. Called outside the lock."""


class JobState:
    """A job's runs in this process. A job that replaces another takes it over."""

    __slots__ = ("awaits", "last_date", "last_run", "last_success", "loop", "runs", "waiters")

    def __init__(self) -> None:
        self.runs: list[Attempt] = []  # those in progress, waiting ones included
        self.waiters: tuple[tuple[list[Attempt], Callable[[], object]], ...] = ()  # for those runs to end
        self.last_run: Attempt | None = None
        self.last_success: Attempt | None = None
        self.last_date: float | None = None
        self.loop: AbstractEventLoop | None = None
        self.awaits = False  # its tick has been seen to return something to await

    def run_on(self, loop: "AbstractEventLoop | None") -> None:
        self.loop = loop

    def when_over(self, runs: "list[Attempt]", action: Callable[[], object]) -> None:
        """Call `action`, under the lock, once these of its runs are over."""
        self.waiters += ((runs, action),)
        self.wake_waiters()

    def wake_waiters(self) -> None:
        for waiter in self.waiters:
            ids = {attempt.id for attempt in waiter[0]}  # a retry has the id of the run that it follows
            if ids.isdisjoint(attempt.id for attempt in self.runs):
                self.waiters = tuple(other for other in self.waiters if other is not waiter)
                waiter[1]()

    def forget(self) -> None:
        """In a forked child: every run belongs to the parent."""
        self.runs, self.waiters, self.loop = [], (), None


class Attempt:
    """A run that this process is handling. Its source sets it aside or gives it to the runner."""

    __slots__ = (
        "alarms",
        "control",
        "crashes",
        "failure",
        "failures",
        "finished",
        "gate",
        "id",
        "interruption",
        "job",
        "number",
        "occasion",
        "outcome",
        "phase",
        "result",
        "retry_in",
        "source",
        "started",
        "task",
        "work",
    )

    def __init__(
        self,
        id: int,
        source: Source,
        job: JobState | None,
        work: Work,
        occasion: Occasion,
        number: int = 1,
        failures: int = 0,
        crashes: int = 0,
    ) -> None:
        self.id = id
        self.source = source
        self.job = job
        self.work = work
        self.occasion = occasion
        self.number = number
        self.failures = failures  # the attempts that have used up a retry
        self.crashes = crashes
        self.phase: Phase = "in line"
        self.started: float | None = None
        self.finished: float | None = None
        self.outcome: Outcome | None = None
        self.result: object = None
        self.failure: Failure | None = None
        self.retry_in: float | None = None
        self.interruption: Interruption | None = None
        self.control: Control | None = None
        self.alarms: tuple[Alarm, ...] = ()
        self.gate: Hashable | None = None  # the `concurrency` limit that it counts against
        self.task: LoopTask | None = None  # once it is on an event loop
        if job is not None:
            job.runs.append(self)

    def move(self, phase: Phase) -> None:
        """Raises `KeyError` for a change that is not allowed."""
        self.phase = _NEXT[self.phase][phase]

    def renumber(self, number: int) -> None:
        """A store recorded this attempt as abandoned, and has given the run back to it."""
        self.number = number

    def begin(self, now: float) -> None:
        self.phase = _NEXT[self.phase]["running"]
        self.started = now
        if self.job is not None:
            self.job.last_date = self.occasion.scheduled

    def conclude(self, outcome: Outcome, now: float) -> None:
        self.phase = _NEXT[self.phase]["reported"]
        self.outcome, self.finished = outcome, now
        if (job := self.job) is not None:
            job.last_run = self
            if outcome is _SUCCEEDED:
                job.last_success = self

    def end(self) -> None:
        """Leave the job's runs in progress, and tell the source."""
        self.phase = _NEXT[self.phase]["over"]
        job = self.job
        if job is not None:
            job.runs.remove(self)
        self.source.release(self)
        if job is not None and job.waiters:
            job.wake_waiters()

    @property
    def is_going(self) -> bool:
        """Whether its tick has begun, and is not over."""
        return self.started is not None and self.phase != "over"

    def get_control(self) -> Control:
        if self.control is None:
            with LOCK:
                self.control = self.control or Control(keeps_output=self.source.keeps_output)
        return self.control

    def view(self) -> Run:
        """The run as its own tick sees it."""
        return Run(self.record(), self.get_control())

    def snapshot(self, error: BaseException | None = None) -> Run:
        """The run as it is now. `error` is the original, for those who are told of it."""
        return Run(self.record() if error is None else self.record()._replace(error=error))

    def record(self) -> RunRecord:
        work, occasion, outcome, failure = self.work, self.occasion, self.outcome, self.failure
        state = _FINISHED if outcome else _STATES[self.phase]
        facts = (
            self.id,
            work.name,
            work.zone,
            occasion.scheduled,
            occasion.reason,
            state,
            self.number,
            self.source.host if outcome or self.started else "",
            self.started,
            self.finished,
            outcome,
            outcome is not None and self.retry_in is None,
            self.result,
            occasion.payload or work.payload,
            work.timeline,
            occasion.last_scheduled,
            failure and failure.error,
            failure and failure.traceback,
            self.control.read(settled=False) if self.control else "",
            None,
            None,
            None,
        )
        return tuple.__new__(RunRecord, facts)
