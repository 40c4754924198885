"""What a scheduler asks of the place where its due, waiting and finished runs are kept: memory or a store.

A `Backend` feeds this process's engine. A `Ledger` answers questions and takes commands, with or without an
engine. tests/contract holds every pair to the same behaviour.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeAlias

from ontick.monitoring.problems import Problem
from ontick.run import Outcome, Run
from ontick.runtime.activity import Activity, ActivityQuery
from ontick.runtime.member import Member
from ontick.runtime.policy import Options, Policy
from ontick.runtime.reporter import Reporter
from ontick.runtime.runner import Runner
from ontick.runtime.spec import JobSpec
from ontick.runtime.timer import Timer
from ontick.schedule import CronTime, Timeline
from ontick.ticks.function import Call

JobStatus: TypeAlias = Literal["active", "paused", "finished", "orphaned"]
JobOrder: TypeAlias = Literal["name", "next_run"]


class Parts(NamedTuple):
    """What a backend may use of an engine."""

    timer: Timer
    runner: Runner
    reporter: Reporter
    queues: Collection[str] | None  # those that it runs; None for all
    retire: Callable[[Member], None]  # tells it that a job has no tick left


class Health(NamedTuple):
    last_contact: float | None = None
    trouble: str | None = None  # what keeps ticks from starting


class Backend(Protocol):
    """Gives an engine its runs.

    `join`, `save`, `keep` and what `halt` returns may wait. The rest is called under the runtime's lock.
    """

    def bind(self, parts: Parts) -> None:
        """Feed this engine from now on."""

    def join(self, members: Sequence[Member]) -> None:
        """Get ready to start with these jobs, or raise."""

    def begin(self) -> None:
        """Start. The jobs that run here have been attached."""

    def check(self, spec: JobSpec, old: Member | None) -> None:
        """Refuse a date that would never run, as far as that is known without waiting."""

    def save(self, member: Member, spec: JobSpec, *, was_stopped: bool = False) -> None:
        """Declare a job, or its new definition, while started."""

    def keep(self, member: Member) -> None:
        """Make a job known to the ledger before the start, so that it can be steered."""

    def attach(self, member: Member, since: float | None = None) -> None:
        """Run a job's ticks here, from now or from `since`."""

    def detach(self, member: Member) -> None:
        """Run no further tick of a job. Those that have come due go on."""

    def withdraw(self, member: Member) -> None:
        """A job was stopped: let none of its waiting runs begin here."""

    def fire(self, member: Member, *, here: bool) -> Call:
        """Make a run for `fire_on_tick` or `run_on_init`. The caller calls the result, outside the lock."""

    def learn_task(self, name: str) -> None:
        """This process can now run a task."""

    def halt(self, members: Sequence[Member]) -> Call:
        """Begin nothing more. The engine calls the result once its ticks have ended."""

    def health(self) -> Health: ...


class JobInfo(NamedTuple):
    """A job as a ledger has it."""

    name: str
    cron_time: CronTime
    timeline: Timeline
    policy: Policy
    is_paused: bool
    has_ticks: bool
    has_runs: bool  # waiting or running
    is_orphaned: bool
    load_config: Callable[[], object] | None  # gives the `JobConfig` of a job that is registered in a store
    revision: int = 0  # the ledger's, when this was read


class JobQuery(NamedTuple):
    name: str | None = None
    search: str | None = None  # a part of the name, in any letter case
    state: JobStatus | None = None
    queue: str | None = None
    order: JobOrder = "name"
    offset: int = 0
    limit: int | None = None


class RunQuery(NamedTuple):
    name: str | None = None
    limit: int = 100
    outcome: Outcome | None = None
    since: float | None = None
    before: float | Run | None = None


class Enqueued(NamedTuple):
    """Runs of one task that are to be added."""

    task: str
    payloads: Sequence[str | None]  # JSON
    options: Options
    at: float | None = None  # a timestamp
    delay: float = 0.0  # or else, seconds from now
    key: str | None = None


class ProcessInfo(NamedTuple):
    """A live scheduler, from `Scheduler.processes()`.

    Attributes:
        host: Its host name and process ID.
        queues: Those that it runs; None for all. It has none while it shuts down.
        tasks: The names of its tasks.
        started_at: When it was started.
        seen_at: When it was last heard from.
        running: How many runs it has taken on.
        workers: Its `worker_count`; None if its pool sizes itself.
    """

    host: str
    queues: tuple[str, ...] | None
    tasks: tuple[str, ...]
    started_at: datetime
    seen_at: datetime
    running: int
    workers: int | None


class Ledger(Protocol):
    """Questions and commands about jobs and runs, which `Scheduler` passes on under much the same names.

    Any thread may call it, outside the runtime's lock. An unknown name raises `UnknownJobError`.
    """

    revision: int  # goes up whenever this ledger changes a job, so that readers know what is stale

    def jobs(self, query: JobQuery) -> list[JobInfo]: ...

    def count_jobs(self) -> int: ...

    def set_paused(self, name: str, paused: bool) -> None: ...

    def remove(self, name: str, *, unless_declared: bool = False) -> None:
        """Forget a job, and cancel its waiting runs. `unless_declared` leaves one that is still in use."""

    def trigger(self, name: str, scheduled: float | None) -> Run:
        """Add a run of a job. One for a given time is never overlapped."""

    def backfill(self, name: str, instants: Sequence[float], *, rerun: bool, dry_run: bool) -> list[float]:
        """Add runs for those of these ticks that have not succeeded and are not in progress. Return them."""

    def enqueue(self, runs: Enqueued, connection: object = None) -> Run: ...

    async def aenqueue(self, runs: Enqueued, connection: object = None) -> Run: ...

    def enqueue_many(self, runs: Enqueued, connection: object = None) -> list[str]: ...

    def cancel(self, id: str) -> None: ...

    def rerun(self, id: str) -> Run: ...

    def attempts(self, id: str) -> list[Run]:
        """Oldest first; empty for an unknown id."""

    def in_progress(self, name: str | None, limit: int) -> list[Run]: ...

    def count_in_progress(self) -> tuple[int, int]:
        """Those that are running, and those that wait."""

    def history(self, query: RunQuery) -> list[Run]: ...

    def activity(self, query: ActivityQuery) -> dict[str, list[Activity]]: ...

    def last_date(self, name: str) -> float | None:
        """The scheduled time of the last tick that began."""

    def is_running_elsewhere(self, name: str) -> bool: ...

    def problems(self) -> list[Problem]: ...

    def processes(self) -> list[ProcessInfo]: ...

    def task_names(self) -> list[str]: ...

    def exchange(self, key: str, change: Callable[[str | None], str | None]) -> None:
        """Replace a shared note by what `change` makes of it. No other process's change comes in between."""
