"""`Scheduler`: the public face of a set of jobs and tasks, in memory or on a store."""

import logging
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, tzinfo
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, Unpack, get_args, overload

from ontick import arguments, clock, waiting
from ontick.arguments import Match, Payload, When
from ontick.assembly import Assembly, Keeping
from ontick.checks import flag, identifier, namespace_or_default, one_of, whole_number
from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.config.providers import ConfigProvider
from ontick.durations import Duration, to_seconds
from ontick.errors import CronError
from ontick.interpreter.call_context import may_block, running_loop, signal_safe
from ontick.interpreter.lock import LOCK
from ontick.job import CronJob, declare, handle_for
from ontick.model.backfill import ticks_between
from ontick.model.options import JobOptions, RunOptions, TaskOptions, read_options
from ontick.model.spec import Schedule, check_isolation_here, has_zone, make_spec, to_run_time
from ontick.monitoring.problems import Problem
from ontick.monitoring.receivers import Alert, read_receivers
from ontick.run import Outcome, Run, current_run
from ontick.runtime.activity import Activity, ActivityQuery, RunsOf
from ontick.runtime.around import Around, Wrapper
from ontick.runtime.engine import Engine, Settings
from ontick.runtime.ledger import (
    JobFilter,
    JobInfo,
    JobOrder,
    JobQuery,
    Ledger,
    ProcessInfo,
    ProgressQuery,
    RunQuery,
    TaskInfo,
    TaskLoad,
)
from ontick.runtime.output import capture_log_records
from ontick.runtime.reporter import Listener
from ontick.runtime.until_signalled import run_until_signalled
from ontick.runtime.workers import WorkerPriority, queue_names, worker_ceilings
from ontick.schedule.zones import Zone, resolve_zone
from ontick.ticks.function import Callback, check_takes, label, to_callable
from ontick.timestamps import from_timestamp
from ontick.words import plural

if TYPE_CHECKING:
    from ontick.runtime.alerting import Alerting
    from ontick.store.db.database import Database, Source

Function = TypeVar("Function", bound=Callable[..., object])

log = logging.getLogger("ontick")

_TIMER_STALL = 5.0


class Status(NamedTuple):
    """What `Scheduler.status()` gives.

    Attributes:
        running: It is started, and not shutting down.
        healthy: It is running, its timer is awake, and there is no `trouble`.
        last_timer_wake: When its timer last woke.
        last_store_contact: When its store last answered.
        oldest_waiting_tick: When the oldest run that waits here for a worker was due.
        trouble: What keeps ticks from starting, such as a store that is away; None if nothing does.
    """

    running: bool
    healthy: bool
    last_timer_wake: datetime | None
    last_store_contact: datetime | None
    oldest_waiting_tick: datetime | None
    trouble: str | None = None


class Scheduler:
    """Runs jobs and tasks between `start()` and `stop()`, in `run()`, or inside `with` or `async with`.

    With a store, what is asked of it acts on every host, even if it was never started. Those calls raise
    `ontick.store.StoreError` if the database cannot be used.

    Example:
        scheduler = Scheduler(store="sqlite:///jobs.db", time_zone="Europe/Paris")

        @scheduler.job("0 3 * * *", retries=2)
        def back_up(): ...

        scheduler.run()

    Args:
        time_zone: For jobs that name none. The default is the system's.
        worker_count: The most runs under way at once, coroutines included. By default the pool sizes itself.
        worker_priorities: For each worker, the highest priority number that it takes; None or "any" for all.
        queues: Run only these queues. The default is all.
        grace: How long a shutdown lets running ticks go on.
        around: Context managers to enter around each attempt, or functions of the `Run` that give one.
        store: A database URL or a SQLAlchemy engine, through which processes share jobs and history.
        config_provider: Where registered jobs are kept. The default is the store, or else memory.
        lease: How long a process may be silent before the others take over its runs. The default is
            "30s", and on a `VirtualClock` for ever. The least is "1s".
        allow_stored_commands: Run commands, SQL and import paths that come from a store or a provider.
        keep_runs: About how many runs a store keeps of each job that is declared or registered here.
        keep_for: How long a store keeps their runs, and how long enqueued runs are kept.
        namespace: Keeps apps in one database apart. The default is $ONTICK_NAMESPACE, or none.
        alerts: Who is told when a problem begins and ends: functions of the `Problem`, and Apprise URLs.
        keep_output: Keep the end of what each tick writes, as `Run.output`.
    """

    def __init__(
        self,
        *,
        time_zone: Zone | None = None,
        worker_count: int | None = None,
        worker_priorities: Iterable[WorkerPriority] | None = None,
        queues: Iterable[str] | None = None,
        grace: Duration = "25s",
        around: Iterable[Wrapper] = (),
        store: "Source | Database | None" = None,
        config_provider: ConfigProvider | None = None,
        lease: Duration | None = None,
        allow_stored_commands: bool = False,
        keep_runs: int = 1000,
        keep_for: Duration = "30d",
        namespace: str | None = None,
        alerts: Iterable[Alert] = (),
        keep_output: bool = True,
    ) -> None:
        self._zone = resolve_zone(time_zone)
        self._grace = to_seconds(grace, "grace", allow_zero=True)
        self._listeners: list[Listener] = []
        self._alerting: Alerting | None = None
        self._keeping = Keeping(
            store,
            namespace_or_default(namespace),
            None if lease is None else to_seconds(lease, "lease"),
            whole_number(keep_runs, "keep_runs", 1),
            to_seconds(keep_for, "keep_for"),
            flag(keep_output, "keep_output"),
        )
        builder = Builder(time_zone, flag(allow_stored_commands, "allow_stored_commands"), self.get)
        self._parts = Assembly(builder, Settings(listeners=self._listeners), self._keeping, config_provider)
        self._jobs, self._registry, self._tasks = self._parts.jobs, self._parts.registry, builder.tasks
        self.configure(
            worker_count=worker_count,
            worker_priorities=worker_priorities,
            queues=queues,
            around=around,
            alerts=alerts,
        )

    # Jobs and tasks.

    def add(
        self, cron_time: Schedule, on_tick: Callback, *, replace: bool = False, **options: Unpack[JobOptions]
    ) -> CronJob:
        """Add a job, which runs whenever the scheduler does.

        Args:
            cron_time: A cron expression, a `CronTime`, or a `datetime` at which to run once.
            on_tick: A function, a coroutine function, a command or SQL.
            replace: Replace the job of this name, if there is one. Its runs in progress go on unchanged.
            **options: Those of `CronJob`. `wait_for_completion` is on. `name` is by default the tick's, with
                a number if that is taken.
        """
        given, tick = read_options(options, JobOptions.__annotations__), to_callable(on_tick, "on_tick")
        if not (has_zone(cron_time) or "time_zone" in given or "utc_offset" in given):
            given["time_zone"] = self._parts.time_zone
        if "name" not in given:
            given["name"] = self._name_for(tick, replace)
        job, member = declare(
            self._parts, lambda context: make_spec(cron_time, tick, context, given), given.get("context")
        )
        if self._registry.has(member.name):
            raise CronError(f"job {member.name!r} is registered; change it with register()")
        start = flag(given.get("start", True), "start")
        run_on_init = flag(given.get("run_on_init"), "run_on_init")
        self._jobs.add(member, replace=replace, start=start, run_on_init=run_on_init)
        return job

    def job(
        self, cron_time: Schedule, *, replace: bool = False, **options: Unpack[JobOptions]
    ) -> Callable[[Function], Function]:
        """A decorator that adds a job named after the function, and returns the function as it is.

        Args:
            cron_time: Its schedule.
            replace: As for `add`.
            **options: As for `add`.
        """
        if callable(cron_time):
            raise CronError("@scheduler.job needs a schedule, as in @scheduler.job('0 3 * * *')")

        def add(function: Function) -> Function:
            named: JobOptions = {"name": getattr(function, "__name__", None), **options}
            self.add(cron_time, function, replace=replace, **named)
            return function

        return add

    @overload
    def task(self, name: Function, **options: Unpack[TaskOptions]) -> Function: ...

    @overload
    def task(
        self, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Callable[[Function], Function]: ...

    def task(self, name: Any = None, **options: Unpack[TaskOptions]) -> Any:
        """A decorator that lets a function be enqueued, or named by a `JobConfig`, and returns it as it is.

        Example:
            @scheduler.task(retries=3)
            def send_receipt(order_id): ...

        Args:
            name: The default is the function's. The decorator also works bare, as `@scheduler.task`.
            **options: The defaults for its runs and its registered jobs, as `CronJob` explains them. A task
                may also have a `rate`, such as "10/s", "100/m" or "5/10s". No more than that many of its runs
                start in any such span, on all hosts together.
        """

        def add(function: Function) -> Function:
            own = label(function) if name is None or name is function else name
            if own is not name and not own.isidentifier():
                raise CronError("this task needs a name, as in @scheduler.task('report')")
            self._tasks.add(own, function, options)
            self._parts.learn_task(own)
            return function

        return add(name) if callable(name) else add

    def register(
        self, config: JobConfig | Mapping[str, Any], *, replace: bool = True, connection: object = None
    ) -> str:
        """Save a job as data, and return its name.

        Args:
            config: The job.
            replace: If False, a job that already has its name is left as it is.
            connection: Join this connection's transaction, as for `enqueue`.
        """
        return self._registry.register(arguments.config(config), connection, replace=flag(replace, "replace"))

    async def aregister(
        self, config: JobConfig | Mapping[str, Any], *, replace: bool = True, connection: object = None
    ) -> str:
        """Like `register`, without blocking the event loop.

        Args:
            config: The job.
            replace: As for `register`.
            connection: As for `aenqueue`.
        """
        job = arguments.config(config)
        return await self._registry.aregister(job, connection, replace=flag(replace, "replace"))

    def unregister(self, name: str, *, missing_ok: bool = False, connection: object = None) -> None:
        """Delete a registered job, and cancel its waiting runs.

        Args:
            name: The job.
            missing_ok: It is no error if there is no such job.
            connection: Join this connection's transaction, as for `enqueue`.
        """
        self._registry.unregister(name, connection, missing_ok=flag(missing_ok, "missing_ok"))

    async def aunregister(self, name: str, *, missing_ok: bool = False, connection: object = None) -> None:
        """Like `unregister`, without blocking the event loop.

        Args:
            name: The job.
            missing_ok: As for `unregister`.
            connection: As for `aenqueue`.
        """
        await self._registry.aunregister(name, connection, missing_ok=flag(missing_ok, "missing_ok"))

    def reload(self) -> None:
        """Read the config provider now. In a signal handler or an event loop this returns at once."""
        if (engine := self._jobs.running) and not may_block():
            engine.reporter.in_background(self._registry.refresh)
        else:
            self._registry.refresh()

    @property
    def config_provider(self) -> ConfigProvider:
        """Where its registered jobs are kept."""
        return self._registry.provider

    @property
    def namespace(self) -> str | None:
        """Its namespace in the store."""
        return self._keeping.namespace

    @property
    def time_zone(self) -> tzinfo:
        """The zone of jobs that name none."""
        return self._zone

    @property
    def jobs(self) -> list[CronJob]:
        """Every job: those declared here in their order, then the rest of a store's by name."""
        ledger = self._ledger()
        stored = {info.name: info for info in ledger.jobs(JobQuery())} if self._parts.has_store else {}
        return [self._handle(name, stored.get(name)) for name in {**self._jobs.members, **stored}]

    def get(self, name: str) -> CronJob | None:
        """A job, or None. With a store, it shows what is stored now.

        Args:
            name: The job.
        """
        ledger = self._ledger()
        found = ledger.jobs(JobQuery(name)) if self._parts.has_store and isinstance(name, str) else []
        return self._handle(name, *found) if found or name in self._jobs.members else None

    def find_jobs(
        self,
        search: str | None = None,
        *,
        state: JobFilter | None = None,
        queue: str | None = None,
        order: JobOrder = "name",
        offset: int = 0,
        limit: int = 100,
    ) -> list[CronJob]:
        """A page of jobs. With a store, of those that are in it.

        Args:
            search: A part of the name, in any letter case.
            state: "active", "paused", "finished" or "orphaned"; or "failing" for those with that problem.
            queue: Only those in this queue.
            order: "name", without regard to letter case, or "next_run" for the soonest first.
            offset: How many to pass over.
            limit: The most to return.
        """
        one_of(order, "order", get_args(JobOrder))
        offset, limit = whole_number(offset, "offset", 0), whole_number(limit, "limit", 0)
        query = arguments.jobs(search, state, queue)._replace(order=order, offset=offset, limit=limit)
        found = self._ledger().jobs(query)
        return [self._handle(info.name, info) for info in found]

    def count_jobs(
        self, search: str | None = None, *, state: JobFilter | None = None, queue: str | None = None
    ) -> int:
        """How many jobs `find_jobs` has to list.

        Args:
            search: As for `find_jobs`.
            state: As for `find_jobs`.
            queue: As for `find_jobs`.
        """
        return self._ledger().count_jobs(arguments.jobs(search, state, queue))

    def tasks(self) -> list[TaskInfo]:
        """The tasks of this process, and with a store, of any that has been started on it."""
        return self._parts.ledger.tasks()

    @property
    def task_names(self) -> list[str]:
        """The names of the `tasks`."""
        return [task.name for task in self.tasks()]

    @property
    def paused_tasks(self) -> list[str]:
        """The names of the tasks whose enqueued runs are held back."""
        return [task.name for task in self.tasks() if task.is_paused]

    # Steering.

    @signal_safe
    def remove(self, name: str) -> None:
        """Stop a job and forget it. Its waiting runs are cancelled, and a running tick goes on.

        Args:
            name: The job. A registered one is unregistered.
        """
        ledger = self._ledger()
        if self._registry.has(name):
            self._registry.unregister(name)
        else:
            self._jobs.remove(name, partial(ledger.remove, name))

    @signal_safe
    def pause(self, name: str) -> None:
        """Hold a job and its retries, or a task's enqueued runs, until `resume`.

        A job owes no ticks for that time, except a one-off date and those of SQL or a command that names
        `previous_scheduled_at`. A task's runs can still be enqueued.

        Args:
            name: The job or task.
        """
        self._ledger(name).set_paused(name, True)

    @signal_safe
    def resume(self, name: str) -> None:
        """Let a paused job or task run again. This also starts a job that is stopped in this process.

        Args:
            name: The job or task.
        """
        ledger = self._ledger(name)
        member = self._jobs.members.get(name)
        if member and self._jobs.is_stopped(member):
            self._jobs.start(member)
        ledger.set_paused(name, False)

    @signal_safe
    def trigger(self, name: str, scheduled_at: datetime | str | None = None) -> Run:
        """Have a job run once now, even while it is paused. This does not wait for it.

        Args:
            name: The job.
            scheduled_at: The time that the run is for; a naive one is in the job's zone. With one, the run
                waits for the job's earlier runs rather than being `overlapped`.
        """
        ledger = self._ledger(name)
        if scheduled_at is None:
            return ledger.trigger(name, None)
        return ledger.trigger(name, to_run_time(scheduled_at, "scheduled_at", self._info(name).timeline.zone))

    def backfill(
        self, name: str, start: date | str, end: date | str, *, rerun: bool = False, dry_run: bool = False
    ) -> list[datetime]:
        """Run a job's past ticks, oldest first and one at a time, up to 10,000. Returns their times.

        Args:
            name: The job.
            start: The first moment of the range. Naive dates are in the job's zone.
            end: The last moment, included. A date alone includes its day.
            rerun: Also run the ticks that history shows to have succeeded.
            dry_run: Only return the times.
        """
        ledger, job = self._ledger(name), self._info(name)
        ticks = ticks_between(job.timeline, start, end, clock.now())
        chosen = ledger.backfill(name, ticks, rerun=flag(rerun, "rerun"), dry_run=flag(dry_run, "dry_run"))
        return [from_timestamp(tick, job.timeline.zone) for tick in chosen]

    def enqueue(
        self,
        task: str | Callable[..., object],
        payload: Payload = None,
        *,
        at: When = None,
        key: str | None = None,
        replace: bool = False,
        meta: Payload = None,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Have a task run once, now or later. This does not wait for it.

        Example:
            scheduler.enqueue(send_receipt, {"order_id": 7}, at="10m", connection=session)

        Args:
            task: Its name, or its function.
            payload: Its keyword arguments, as JSON data.
            at: A datetime, or a duration from now. A past one means now.
            key: If a run of this task with this key is waiting, also for a retry, return that and add none.
                If one is running, the new run waits until that is over.
            replace: The run that is waiting with this key takes the new time, payload and meta.
            meta: JSON data that stays with the run and is not given to its task, such as a trace or a tenant.
            connection: A psycopg, sqlite3, SQLAlchemy or Django connection, or a SQLAlchemy session, on the
                store's database. The run is added if and when its transaction commits.
            **options: For this run, over the task's own.
        """
        runs = arguments.enqueued(self._tasks, self._zone, task, [payload], at, meta, options)
        return self._parts.ledger.enqueue(arguments.keyed(runs, key, replace), connection)

    def enqueue_many(
        self,
        task: str | Callable[..., object],
        payloads: Iterable[Payload],
        *,
        at: When = None,
        meta: Payload = None,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> list[str]:
        """Add a run for each payload, all or none. Returns their ids, in order.

        Args:
            task: Its name, or its function.
            payloads: Up to 1,000,000.
            at: As for `enqueue`.
            meta: As for `enqueue`. Each run has it.
            connection: As for `enqueue`.
            **options: As for `enqueue`.
        """
        if isinstance(payloads, Mapping | str) or not isinstance(payloads, Iterable):
            raise CronError(f"payloads must be a list of mappings, not {type(payloads).__name__}")
        runs = arguments.enqueued(self._tasks, self._zone, task, payloads, at, meta, options)
        return self._parts.ledger.enqueue_many(runs, connection)

    async def aenqueue(
        self,
        task: str | Callable[..., object],
        payload: Payload = None,
        *,
        at: When = None,
        key: str | None = None,
        replace: bool = False,
        meta: Payload = None,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Like `enqueue`, without blocking the event loop.

        Args:
            task: Its name, or its function.
            payload: Its keyword arguments.
            at: As for `enqueue`.
            key: As for `enqueue`.
            replace: As for `enqueue`.
            meta: As for `enqueue`.
            connection: An async psycopg, aiosqlite or SQLAlchemy connection, an async session, or a Django
                connection.
            **options: As for `enqueue`.
        """
        runs = arguments.enqueued(self._tasks, self._zone, task, [payload], at, meta, options)
        return await self._parts.ledger.aenqueue(arguments.keyed(runs, key, replace), connection)

    def cancel(self, id: str) -> bool:
        """End a waiting or running run for good, on whichever host has it.

        Returns False if the run already had its final outcome, which is left as it is.

        Args:
            id: The run's.

        Raises:
            UnknownRunError: There is no such run.
        """
        return self._parts.ledger.cancel(arguments.run_id(id))

    def cancel_all(self, name: str, *, matching: Match = None) -> int:
        """Cancel the runs of a job or a task that are waiting. Returns how many there were.

        Args:
            name: The job or task.
            matching: As for `history`.
        """
        action = partial(
            self._parts.ledger.cancel_all, identifier(name, "name"), arguments.matching(matching)
        )
        return _in_bulk(name, "cancelled", action)

    def rerun(self, id: str, *, once: bool = False) -> Run:
        """Run a finished run again, with its time, payload, meta and key. Returns the new run.

        Args:
            id: The finished run's.
            once: Refuse if it succeeded, if it has been rerun already, or if its function is still running.

        Raises:
            UnknownRunError: There is no such run.
        """
        return self._ledger().rerun(arguments.run_id(id), once=flag(once, "once"))

    def rerun_all(
        self,
        name: str,
        *,
        matching: Match = None,
        since: When = None,
        before: datetime | str | Run | None = None,
        of: RunsOf | None = None,
    ) -> int:
        """Rerun the runs that `given_up` lists, oldest first. Returns how many.

        Each is rerun once, whoever else is doing the same. Those of a job that is gone are left.

        Args:
            name: The job or task.
            matching: As for `history`.
            since: As for `history`.
            before: As for `history`. It keeps out the reruns of another caller that have failed in turn.
            of: As for `history`.
        """
        query = self._given_up(identifier(name, "name"), matching, since, before, of)
        return _in_bulk(name, "rerun", partial(self._ledger().rerun_all, query))

    # Seeing.

    def get_run(self, id: str) -> Run | None:
        """The latest attempt at a run, or None if the id is unknown or has left history.

        Args:
            id: The run's.
        """
        return next(reversed(self.attempts(id)), None)

    def wait_for(self, id: str, timeout: Duration | None = None) -> Run:
        """Wait until a run is over, however it ends, and return its final attempt.

        Args:
            id: The run's.
            timeout: How long to wait. The default is for ever.

        Raises:
            TimeoutError: The run is not over in time. It goes on.
            UnknownRunError: There is no such run.
        """
        return waiting.wait_for(self.get_run, arguments.run_id(id), timeout)

    async def await_for(self, id: str, timeout: Duration | None = None) -> Run:
        """Like `wait_for`, without blocking the event loop.

        Args:
            id: The run's.
            timeout: As for `wait_for`.
        """
        return await waiting.await_for(self.get_run, arguments.run_id(id), timeout)

    def attempts(self, id: str) -> list[Run]:
        """Every attempt at a run, oldest first.

        Args:
            id: The run's.
        """
        return self._parts.ledger.attempts(arguments.run_id(id))

    def in_progress(
        self,
        name: str | None = None,
        limit: int = 100,
        *,
        matching: Match = None,
        after: Run | None = None,
        of: RunsOf | None = None,
        begun: bool = False,
    ) -> list[Run]:
        """The runs that are running, then those that wait, soonest first.

        A store reads all the waiting runs for this, unless it is given `of="job"` or `begun`.

        Args:
            name: Only those of this job or task.
            limit: The most to return.
            matching: As for `history`.
            after: For the next page, the last `Run` of this one.
            of: "task" for enqueued runs only, or "job" for the others.
            begun: Only those that are running, or were when their process died.
        """
        if not isinstance(after, Run | None):
            raise CronError(f"after must be a Run from the page before, not {type(after).__name__}")
        query = ProgressQuery(
            name=arguments.name_filter(name),
            matching=arguments.matching(matching),
            limit=whole_number(limit, "limit", 0),
            after=after,
            of=arguments.runs_of(of),
            begun=flag(begun, "begun"),
        )
        return self._parts.ledger.in_progress(query)

    def count_in_progress(
        self, name: str | None = None, *, matching: Match = None, of: RunsOf | None = None, up_to: int = 10**9
    ) -> tuple[int, int]:
        """How many runs are running, and how many wait.

        Args:
            name: Only those of this job or task.
            matching: As for `history`.
            of: As for `in_progress`.
            up_to: Stop counting those that wait at this many, which is quicker if there are far more.
        """
        limit = whole_number(up_to, "up_to", 0)
        query = ProgressQuery(
            arguments.name_filter(name), arguments.matching(matching), limit, of=arguments.runs_of(of)
        )
        return self._parts.ledger.count_in_progress(query)

    def task_loads(self) -> dict[str, TaskLoad]:
        """For each task that has enqueued runs in progress, how many. It reads them all once."""
        return self._parts.ledger.task_loads()

    def history(
        self,
        name: str | None = None,
        limit: int = 100,
        *,
        outcome: Outcome | str | None = None,
        since: When = None,
        before: datetime | str | Run | None = None,
        matching: Match = None,
        of: RunsOf | None = None,
    ) -> list[Run]:
        """Finished runs, newest first.

        Args:
            name: Only those of this job or task.
            limit: The most to return.
            outcome: Only those with this outcome.
            since: Only those that finished at or after this datetime, or within this duration.
            before: Only those that finished before this datetime. For the next page, give the last `Run`.
            matching: Only those with these items in their payload or their meta, as in `{"order_id": 7}`.
                Text, such as "7", finds a value under any key.
            of: "task" for enqueued runs only. "job" for only those of the job that now has their name, and
                not of one that was removed before it was made.
        """
        query = RunQuery(
            name=arguments.name_filter(name),
            limit=whole_number(limit, "limit", 0),
            outcome=None if outcome is None else Outcome(one_of(outcome, "outcome", tuple(Outcome))),
            since=arguments.since(since, self._zone),
            before=arguments.before(before, self._zone),
            matching=arguments.matching(matching),
            of=arguments.runs_of(of),
        )
        return self._parts.ledger.history(query)

    def given_up(
        self,
        name: str | None = None,
        limit: int = 100,
        *,
        matching: Match = None,
        since: When = None,
        before: datetime | str | Run | None = None,
        of: RunsOf | None = None,
    ) -> list[Run]:
        """The runs that failed, timed out or crashed for good, and that nobody has rerun, newest first.

        Args:
            name: Only those of this job or task.
            limit: The most to return.
            matching: As for `history`.
            since: As for `history`.
            before: As for `history`.
            of: As for `history`.
        """
        query = self._given_up(name, matching, since, before, of)
        return self._parts.ledger.history(query._replace(limit=whole_number(limit, "limit", 0)))

    def count_given_up(
        self,
        name: str | None = None,
        *,
        matching: Match = None,
        since: When = None,
        before: datetime | str | Run | None = None,
        of: RunsOf | None = None,
    ) -> int:
        """How many runs `given_up` has to list.

        Args:
            name: Only those of this job or task.
            matching: As for `history`.
            since: As for `history`.
            before: As for `history`.
            of: As for `history`.
        """
        return self._parts.ledger.count_history(self._given_up(name, matching, since, before, of))

    def activity(
        self,
        names: Iterable[str],
        limit: int = 1000,
        *,
        since: When = None,
        step: Duration | None = None,
        of: RunsOf | None = None,
    ) -> dict[str, list[Activity]]:
        """For a chart: when each of these jobs or tasks ran and how that ended, oldest first.

        Args:
            names: The jobs or tasks.
            limit: How many of each one's latest finished runs to read.
            since: As for `history`.
            step: Group the runs that began in one such step of time and had one outcome.
            of: As for `history`.
        """
        if isinstance(names, str):
            raise CronError(f"names must be a list of names, as in [{names!r}]")
        query = ActivityQuery(
            [identifier(name, "a name") for name in names],
            whole_number(limit, "limit", 0),
            arguments.since(since, self._zone) or 0.0,
            None if step is None else to_seconds(step, "step"),
            arguments.runs_of(of),
        )
        return self._parts.ledger.activity(query)

    def problems(self) -> list[Problem]:
        """What is wrong now, oldest first. With a store, it covers every host."""
        return self._parts.ledger.problems()

    def processes(self) -> list[ProcessInfo]:
        """The live schedulers: all those on the store, or else this one."""
        return self._parts.ledger.processes()

    def add_listener(self, listener: Listener) -> None:
        """Hear of each run that ends in this process once it is in history, in order and on another thread.

        Args:
            listener: A function or a coroutine function, which is given the `Run`.
        """
        check_takes(listener, "a listener", "run")
        self._listeners.append(listener)

    def status(self) -> Status:
        """For a health check. It does no I/O."""
        engine, last = self._jobs.running, self._jobs.started
        contact, trouble = last.backend.health() if last else (None, None)
        awake = engine and engine.clock.monotonic() - engine.timer.last_turn_elapsed < _TIMER_STALL
        with LOCK:
            oldest = engine and engine.runner.oldest_waiting()
        return Status(
            running=engine is not None,
            healthy=bool(awake) and trouble is None,
            last_timer_wake=datetime.fromtimestamp(last.timer.last_turn, UTC) if last else None,
            last_store_contact=None if contact is None else datetime.fromtimestamp(contact, UTC),
            oldest_waiting_tick=oldest.scheduled_at if oldest else None,
            trouble=trouble if engine else None,
        )

    # Starting and stopping.

    def configure(
        self,
        *,
        worker_count: int | None = None,
        worker_priorities: Iterable[WorkerPriority] | None = None,
        queues: Iterable[str] | None = None,
        grace: Duration | None = None,
        around: Iterable[Wrapper] = (),
        alerts: Iterable[Alert] = (),
    ) -> None:
        """Before the start, change how this process runs the jobs. None leaves a setting as it is.

        Args:
            worker_count: As for `Scheduler`.
            worker_priorities: As for `Scheduler`.
            queues: As for `Scheduler`.
            grace: As for `Scheduler`.
            around: Wrappers to go outside those that it has.
            alerts: Receivers to tell as well as those that it has.
        """
        old, receivers = self._jobs.settings, read_receivers(alerts)
        wrappers = [*Around(around).factories, *(old.around.factories if old.around else ())]
        seconds = self._grace if grace is None else to_seconds(grace, "grace", allow_zero=True)
        self._jobs.configure(
            old._replace(
                ceilings=worker_ceilings(worker_count, worker_priorities) or old.ceilings,
                queues=old.queues if queues is None else queue_names(queues),
                around=Around(wrappers) if wrappers else None,
            )
        )
        self._grace = seconds
        if receivers:
            from ontick.runtime.alerting import Alerting

            if self._alerting is None:
                self._alerting = Alerting(self._parts.ledger)
                self._listeners.insert(0, self._alerting.hear)
            self._alerting.add(receivers)

    def start(self) -> None:
        """Start running jobs, in the background. This does not keep the process alive."""
        self._start()

    @signal_safe
    def stop(self, grace: Duration | None = None) -> None:
        """Start nothing new, let running ticks finish, and cut short those that outlast the grace.

        In a tick, a listener, a signal handler or an event loop it returns at once.

        Args:
            grace: In place of the scheduler's.
        """
        self._stop(grace)

    async def astop(self, grace: Duration | None = None) -> None:
        """Like `stop()`, but awaits the end of the shutdown. In a tick it returns at once.

        Args:
            grace: In place of the scheduler's.
        """
        import asyncio

        if (engine := self._stop(grace)) and not current_run():
            await asyncio.wrap_future(engine.closed)

    def run(self) -> None:
        """Run until SIGINT, SIGTERM or `stop()`, then shut down. A second signal cancels running ticks.

        SIGHUP ends it too, unless you handle that. Signals are handled only if this is the main thread.
        """
        if running_loop():
            raise CronError("run() would block the event loop; use `async with scheduler:` in it")
        run_until_signalled(self._start, self._grace)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await self.astop()

    def _start(self) -> Engine:
        self._ledger()
        isolated = [name for name, member in self._jobs.members.items() if member.spec.work.policy.isolate]
        isolated += [name for name, task in self._tasks.items() if task.options.get("isolate")]
        if isolated:
            check_isolation_here(isolated[0])
        if self._keeping.keep_output:
            capture_log_records()
        return self._jobs.open(self._follow)

    def _follow(self, engine: Engine) -> None:
        self._registry.follow(engine)
        if self._alerting:
            self._alerting.follow(engine)

    def _stop(self, grace: Duration | None) -> Engine | None:
        seconds = self._grace if grace is None else to_seconds(grace, "grace", allow_zero=True)
        engine = self._jobs.started
        return engine if engine and engine.shut_down(seconds) else None

    def _ledger(self, name: str | None = None) -> Ledger:
        """The ledger. Before the start, the provider is read first. The job called `name` is saved in it."""
        if not self._jobs.running:
            self._registry.refresh()
        if name is not None:
            self._jobs.keep(name)
        return self._parts.ledger

    def _info(self, name: str) -> JobInfo:
        for info in self._parts.ledger.jobs(JobQuery(name)):
            return info
        raise self._jobs.unknown(name)

    def _handle(self, name: str, info: JobInfo | None = None) -> CronJob:
        if not self._parts.has_store:
            return handle_for(self._parts, self._jobs.members[name])
        is_registered = info is not None and info.load_config is not None
        return handle_for(self._parts, None if is_registered else self._jobs.members.get(name), info)

    def _name_for(self, tick: Callable[..., object], replace: bool) -> str:
        name = label(tick)
        if not self._parts.has_store:
            return name if replace else self._jobs.free_name(name)
        if not (isinstance(tick, FunctionType | MethodType) and name.isidentifier()):
            raise CronError(
                "with a store, a job needs a name that stays the same across restarts: pass name="
            )
        return name

    def _given_up(
        self,
        name: str | None,
        matching: Match,
        since: When,
        before: datetime | str | Run | None,
        of: RunsOf | None,
    ) -> RunQuery:
        return RunQuery(
            name=arguments.name_filter(name),
            since=arguments.since(since, self._zone),
            before=arguments.before(before, self._zone),
            matching=arguments.matching(matching),
            of=arguments.runs_of(of),
            needs_rerun=True,
        )


def _in_bulk(name: str, what: str, action: Callable[[Callable[[int], object]], None]) -> int:
    """Count the batches of a bulk command, and log them in one line even if the store fails half-way."""
    batches: list[int] = []
    try:
        action(batches.append)
    except OSError as error:
        if not sum(batches):
            raise
        raise type(error)(f"{error} (by then, {plural(sum(batches), 'run')} had been {what})") from None
    finally:
        if sum(batches):
            log.warning("%r had %s %s", name, plural(sum(batches), "run"), what, extra={"job": name})
    return sum(batches)
