"""What the engine knows of a job and of its runs, and what it asks of a store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from math import inf
from typing import TYPE_CHECKING, Protocol

from ontick.run import Run
from ontick.runtime.policy import Policy
from ontick.runtime.timer import Alarm
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.ticks.function import Call

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from ontick.runtime.engine import Engine
    from ontick.runtime.runner import Runner
    from ontick.runtime.timetable import Group


class Entry:
    """The state behind a `CronJob`."""

    __slots__ = (
        "active",
        "awaits",
        "call",
        "changing_since",
        "cron_time",
        "engine",
        "error_handler",
        "group",
        "is_coroutine",
        "last_date",
        "last_due",
        "last_run",
        "load",
        "loop",
        "name",
        "on_complete",
        "orphaned",
        "owes_on_complete",
        "paused",
        "policy",
        "repeats",
        "runs",
        "timeline",
        "unref",
        "waiters",
    )

    def __init__(self, name: str, cron_time: CronTime, policy: Policy, call: Call) -> None:
        self.name = name
        self.cron_time = cron_time
        self.timeline: Timeline = timeline_of(cron_time, policy.start_at)
        self.policy = policy
        self.call = call
        self.load: Call | None = None  # sets `call`, for a job whose code is found by its first run
        self.is_coroutine = False  # `call` is an `async def`
        self.awaits = False  # it is, or has been seen to return something to await
        self.on_complete: Call | None = None
        self.owes_on_complete = True
        self.error_handler: Callable[[BaseException], object] | None = None
        self.unref = self.active = self.paused = self.orphaned = False
        self.engine: Engine | None = None
        self.group: Group | None = None  # its place in the timetable in memory
        self.loop: AbstractEventLoop | None = None
        self.runs: list[Attempt] = []  # those in progress, waiting ones included, oldest first
        self.waiters: tuple[tuple[list[Attempt], Call], ...] = ()  # what to do when those runs are over
        self.last_due = -inf
        self.changing_since = inf  # see `changing`
        self.last_date: datetime | None = None
        self.last_run: Run | None = None
        self.repeats: dict[object, tuple[float, int]] | None = None  # see `logs`

    @contextmanager
    def changing(self) -> Iterator[None]:
        """If the job leaves the timetable and returns in this block, a tick due in between is not lost."""
        if self.active and self.engine:
            self.changing_since = self.engine.clock.time()
        try:
            yield
        finally:
            self.changing_since = inf

    def swap_definitions(self, other: "Entry") -> None:
        """Exchange what the two jobs do and when, leaving each its state and its runs."""
        for field in _DEFINITION:
            mine, theirs = getattr(self, field), getattr(other, field)
            setattr(self, field, theirs)
            setattr(other, field, mine)


_DEFINITION = (
    "cron_time",
    "timeline",
    "policy",
    "call",
    "is_coroutine",
    "awaits",
    "on_complete",
    "error_handler",
)


class Attempt(Run):
    """A run that the engine is handling.

    A worker races with `stop()` to begin a run, and with a time limit to report it. Deleting an attribute
    succeeds in exactly one thread, so `unbegun` and `unreported` settle those races without a lock.
    """

    __slots__ = (
        "alarms",
        "claim",
        "entry",
        "may_retry",
        "on_loop",
        "owed",
        "parked",
        "retry_in",
        "runner",
        "unbegun",
        "unreported",
    )

    runner: "Runner"  # set when it is accepted. After a restart, a job's runs may have different ones.

    def __init__(self, entry: Entry, scheduled_at: datetime, host: str) -> None:
        Run.__init__(self, entry.name, scheduled_at, host)
        self.entry = entry
        self.unbegun = self.unreported = self.may_retry = True
        self.owed = False  # a late tick that `missed="run_all"` makes up
        self.parked = False  # out of the line until another run of its job ends
        self.retry_in: float | None = None
        self.alarms: tuple[Alarm, ...] = ()
        self.on_loop = False  # handed to an event loop, so it holds no worker
        self.claim: Claim | None = None

    @property
    def has_begun(self) -> bool:
        return not hasattr(self, "unbegun")

    def __reduce__(self) -> tuple[object, ...]:
        """A copy or a pickle is a plain `Run`, with no tie to the engine."""
        fields = {name: getattr(self, name) for name in Run.__slots__ if name != "_hooks"}
        return Run, (self.job, self.scheduled_at, self.host), (None, fields)


class Timetable(Protocol):
    """Decides when started jobs are due. Every method is called under the lock, and must not wait."""

    def add(self, entry: Entry) -> None: ...

    def remove(self, entry: Entry) -> None: ...


class Claim(Protocol):
    """A store's hold on a run, through which it hears what becomes of it. No method may wait."""

    @property
    def crashes(self) -> int:
        """How many earlier attempts were abandoned. They use up none of the job's retries."""

    def note(self, run: Attempt) -> None:
        """The run has its outcome, although its tick is still going."""

    def release(self, run: Attempt) -> None:
        """The run is over. With no outcome it never began; with `retry_in` it should be tried again."""
