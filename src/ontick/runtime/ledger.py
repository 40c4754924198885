"""The questions and commands that `Scheduler` passes on to memory or a store, started or not.

tests/contract holds both to the same behaviour.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from ontick.model import jobs
from ontick.model.jobs import JobStatus
from ontick.model.policy import Options, Policy, describe_options, to_policy
from ontick.monitoring.problems import Problem
from ontick.run import Outcome, Run
from ontick.runtime.activity import Activity, ActivityQuery, RunsOf
from ontick.schedule import CronTime, Timeline

if TYPE_CHECKING:
    from inspect import Signature

    from ontick.model.matching import Matching

JobFilter: TypeAlias = Literal[JobStatus, "failing"]
JobOrder: TypeAlias = Literal["name", "next_run"]


class JobInfo(NamedTuple):
    """A job as a ledger has it."""

    name: str
    cron_time: CronTime
    timeline: Timeline
    policy: Policy
    is_paused: bool
    has_ticks: bool
    has_runs: bool  # Some are waiting or running.
    is_served: bool  # A live process runs it.
    load_config: Callable[[], object] | None = None  # It gives the `JobConfig` of a job that a store keeps.
    revision: int = 0  # This was the ledger's when the job was read.

    @property
    def status(self) -> JobStatus:
        has_work = self.has_ticks or self.has_runs
        return jobs.status(is_paused=self.is_paused, has_work=has_work, is_served=self.is_served)


class JobQuery(NamedTuple):
    name: str | None = None
    search: str | None = None  # The name holds this, in any letter case.
    state: JobFilter | None = None
    queue: str | None = None
    order: JobOrder = "name"
    offset: int = 0
    limit: int | None = None


class RunQuery(NamedTuple):
    """Which finished runs are wanted."""

    name: str | None = None
    limit: int = 100
    outcome: Outcome | None = None
    since: float | None = None
    before: float | Run | None = None
    matching: "Matching | None" = None
    needs_rerun: bool = False
    of: RunsOf | None = None


class ProgressQuery(NamedTuple):
    """Which runs in progress are wanted."""

    name: str | None = None
    matching: "Matching | None" = None
    limit: int = 100
    after: Run | None = None
    of: RunsOf | None = None
    begun: bool = False  # Only those that are running, or were when their process died.


class TaskLoad(NamedTuple):
    """A task's enqueued runs that are in progress, from `Scheduler.task_loads()`.

    Attributes:
        running: How many are running.
        waiting: How many wait.
        oldest_id: The id of the one that was enqueued first, of those that wait.
    """

    running: int = 0
    waiting: int = 0
    oldest_id: str | None = None


class Enqueued(NamedTuple):
    """Runs of one task that are to be added."""

    task: str
    payloads: Sequence[str | None]  # Each is JSON.
    options: Options
    at: float | None = None
    delay: float = 0.0  # Without `at`, they wait this many seconds.
    key: str | None = None
    replace: bool = False
    meta: str | None = None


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


class TaskInfo(NamedTuple):
    """A task, from `Scheduler.tasks()`.

    Attributes:
        name: What it is enqueued by.
        options: Those that differ from the defaults, as they would be written.
        signature: Its function's, or None if that is not known. A store keeps no annotations, and has `...`
            for each default value.
        is_paused: Whether its enqueued runs are held back.
    """

    name: str
    options: dict[str, object]
    signature: "Signature | None"
    is_paused: bool

    @classmethod
    def of(cls, name: str, options: Options, signature: "Signature | None", is_paused: bool) -> "TaskInfo":
        return cls(name, describe_options(to_policy(options)), signature, is_paused)


class Ledger(Protocol):
    """Any thread may call it, outside the runtime's lock. An unknown name raises `UnknownJobError`."""

    revision: int  # It goes up whenever this ledger changes a job, so that readers know what is stale.

    def jobs(self, query: JobQuery) -> list[JobInfo]: ...

    def count_jobs(self, query: JobQuery) -> int:
        """How many fit the query, on all of its pages."""

    def set_paused(self, name: str, paused: bool) -> None:
        """Pause or resume the job and the task of this name, whichever there are."""

    def remove(self, name: str, *, unless_declared: bool = False) -> None:
        """Forget a job, and cancel its waiting runs. `unless_declared` leaves one that is still in use."""

    def trigger(self, name: str, scheduled: float | None) -> Run:
        """Add a run of a job. One for a given time is never overlapped."""

    def backfill(self, name: str, instants: Sequence[float], *, rerun: bool, dry_run: bool) -> list[float]:
        """Add runs for those of these ticks that have not succeeded and are not in progress. Return them."""

    def enqueue(self, runs: Enqueued, connection: object = None) -> Run: ...

    async def aenqueue(self, runs: Enqueued, connection: object = None) -> Run: ...

    def enqueue_many(self, runs: Enqueued, connection: object = None) -> list[str]: ...

    def cancel(self, id: str) -> bool:
        """Returns whether the run was waiting or running."""

    def cancel_all(self, name: str, matching: "Matching | None", note: Callable[[int], object]) -> None:
        """Cancel the waiting runs in batches. `note` is given the size of each once it is done."""

    def rerun(self, id: str, *, once: bool) -> Run: ...

    def rerun_all(self, query: RunQuery, note: Callable[[int], object]) -> None:
        """Rerun what the query finds, oldest first and whatever its limit. `note` is as for `cancel_all`."""

    def attempts(self, id: str) -> list[Run]:
        """They come oldest first, and an unknown id has none."""

    def in_progress(self, query: ProgressQuery) -> list[Run]: ...

    def count_in_progress(self, query: ProgressQuery) -> tuple[int, int]:
        """How many are running, and how many wait, up to the query's limit."""

    def task_loads(self) -> dict[str, TaskLoad]: ...

    def history(self, query: RunQuery) -> list[Run]: ...

    def count_history(self, query: RunQuery) -> int: ...

    def activity(self, query: ActivityQuery) -> dict[str, list[Activity]]: ...

    def last_date(self, name: str) -> float | None:
        """The scheduled time of the last tick that began."""

    def is_running_elsewhere(self, name: str) -> bool: ...

    def problems(self) -> list[Problem]: ...

    def processes(self) -> list[ProcessInfo]: ...

    def tasks(self) -> list[TaskInfo]:
        """They come in the order of their names."""

    def exchange(self, key: str, change: Callable[[str | None], str | None]) -> None:
        """Replace a shared note by what `change` makes of it. No other process's change comes in between."""
