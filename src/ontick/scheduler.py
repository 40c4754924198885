"""`Scheduler`: the public face of a set of jobs and tasks, in memory or on a store."""

from collections.abc import Callable, Iterable, Mapping
from datetime import MAXYEAR, UTC, date, datetime, timedelta, tzinfo
from functools import partial
from itertools import islice
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, Unpack, get_args, overload

from ontick import clock
from ontick.assembly import Assembly, Keeping
from ontick.checks import flag, identifier, namespace_or_default, one_of, to_date, whole_number
from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.config.providers import ConfigProvider
from ontick.durations import Duration, is_duration, to_seconds
from ontick.errors import CronError
from ontick.interpreter.call_context import may_block, running_loop, signal_safe
from ontick.interpreter.lock import LOCK
from ontick.job import CronJob, declare, handle_for
from ontick.monitoring.problems import Problem
from ontick.monitoring.receivers import Alert, read_receivers
from ontick.run import Outcome, Run, current_run
from ontick.runtime.activity import Activity, ActivityQuery
from ontick.runtime.around import Around, Wrapper
from ontick.runtime.backend import (
    Enqueued,
    JobInfo,
    JobOrder,
    JobQuery,
    JobStatus,
    Ledger,
    ProcessInfo,
    RunQuery,
)
from ontick.runtime.backfill import ticks_between
from ontick.runtime.engine import Engine, Settings
from ontick.runtime.options import JobOptions, RunOptions, TaskOptions, read_options
from ontick.runtime.output import capture_log_records
from ontick.runtime.reporter import Listener
from ontick.runtime.spec import Schedule, has_zone, make_spec
from ontick.runtime.until_signalled import run_until_signalled
from ontick.runtime.workers import WorkerPriority, queue_names, worker_ceilings
from ontick.schedule.zones import Zone, resolve_zone, to_timestamp
from ontick.ticks.function import Callback, check_takes, label, to_callable

if TYPE_CHECKING:
    from ontick.runtime.alerting import Alerting
    from ontick.store.db.database import Database, Source

Function = TypeVar("Function", bound=Callable[..., object])
Payload = Mapping[str, Any] | None
When = datetime | Duration | None

_TIMER_STALL = 5.0
_OR_DURATION = " or a duration such as '10m'"
_MOST_AT_ONCE = 1_000_000
_EARLIEST = datetime(1, 1, 2, tzinfo=UTC).timestamp()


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
        lease: How long a process may be silent before the others take over its runs.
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
        lease: Duration = "30s",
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
            to_seconds(lease, "lease"),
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
            **options: Those of `CronJob`. `wait_for_completion` is on, and `name` is by default the tick's.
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
            **options: The defaults for its runs and its registered jobs, as `CronJob` explains them.
        """

        def add(function: Function) -> Function:
            own = label(function) if name is None or name is function else name
            if own is not name and not own.isidentifier():
                raise CronError("this task needs a name, as in @scheduler.task('report')")
            self._tasks.add(own, function, options)
            self._parts.learn_task(own)
            return function

        return add(name) if callable(name) else add

    def register(self, config: JobConfig | Mapping[str, Any], *, connection: object = None) -> str:
        """Save a job as data, in place of any with its name. Returns the name.

        Args:
            config: The job.
            connection: Join this connection's transaction, as for `enqueue`.
        """
        config = config if isinstance(config, JobConfig) else JobConfig.from_dict(config)
        return self._registry.register(config, connection)

    def unregister(self, name: str, *, connection: object = None) -> None:
        """Delete a registered job, and cancel its waiting runs.

        Args:
            name: The job.
            connection: Join this connection's transaction, as for `enqueue`.
        """
        self._registry.unregister(name, connection)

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
        state: JobStatus | None = None,
        queue: str | None = None,
        order: JobOrder = "name",
        offset: int = 0,
        limit: int = 100,
    ) -> list[CronJob]:
        """A page of jobs. With a store, of those that are in it.

        Args:
            search: A part of the name, in any letter case.
            state: "active", "paused", "finished" or "orphaned".
            queue: Only those in this queue.
            order: "name", or "next_run" for the soonest first.
            offset: How many to pass over.
            limit: The most to return.
        """
        if state is not None:
            one_of(state, "state", get_args(JobStatus))
        one_of(order, "order", get_args(JobOrder))
        page = whole_number(offset, "offset", 0), whole_number(limit, "limit", 0)
        found = self._ledger().jobs(JobQuery(None, search, state, queue, order, *page))
        return [self._handle(info.name, info) for info in found]

    def count_jobs(self) -> int:
        """How many jobs `find_jobs` has to choose from."""
        return self._ledger().count_jobs()

    @property
    def task_names(self) -> list[str]:
        """The tasks of this process, and with a store, of any that has been started on it."""
        return self._parts.ledger.task_names()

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
        """Hold a job and its retries until `resume`. It owes no ticks for that time, except a one-off date.

        Args:
            name: The job.
        """
        self._ledger(name).set_paused(name, True)

    @signal_safe
    def resume(self, name: str) -> None:
        """Let a paused job run again.

        Args:
            name: The job.
        """
        self._ledger(name).set_paused(name, False)

    @signal_safe
    def trigger(self, name: str, scheduled_at: datetime | str | None = None) -> Run:
        """Have a job run once now, even while it is paused. This does not wait for it.

        Args:
            name: The job.
            scheduled_at: The time that the run is for; a naive one is in the job's zone. With one, the run
                waits its turn rather than being `overlapped`.
        """
        ledger = self._ledger(name)
        if scheduled_at is None:
            return ledger.trigger(name, None)
        return ledger.trigger(name, _run_time(scheduled_at, "scheduled_at", self._info(name).timeline.zone))

    def backfill(
        self, name: str, start: date | str, end: date | str, *, rerun: bool = False, dry_run: bool = False
    ) -> list[datetime]:
        """Run a job's past ticks, oldest first and in turn, up to 10,000. Returns their times.

        Args:
            name: The job.
            start: The first moment of the range. Naive dates are in the job's zone.
            end: The last moment, included. A date alone includes its day.
            rerun: Also run the ticks that history shows to have succeeded.
            dry_run: Only return the times.
        """
        ledger, job = self._ledger(name), self._info(name)
        ticks = ticks_between(job, start, end, clock.now())
        chosen = ledger.backfill(name, ticks, rerun=flag(rerun, "rerun"), dry_run=flag(dry_run, "dry_run"))
        return [datetime.fromtimestamp(tick, job.timeline.zone) for tick in chosen]

    def enqueue(
        self,
        task: str | Callable[..., object],
        payload: Payload = None,
        *,
        at: When = None,
        key: str | None = None,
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
            key: While a run of this task with this key is waiting or running, return that and add none.
            connection: A psycopg, sqlite3, SQLAlchemy or Django connection, or a SQLAlchemy session, on the
                store's database. The run is added if and when its transaction commits.
            **options: For this run, over the task's own.
        """
        return self._parts.ledger.enqueue(self._enqueued(task, [payload], at, key, options), connection)

    def enqueue_many(
        self,
        task: str | Callable[..., object],
        payloads: Iterable[Payload],
        *,
        at: When = None,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> list[str]:
        """Add a run for each payload, all or none. Returns their ids, in order.

        Args:
            task: Its name, or its function.
            payloads: Up to 1,000,000.
            at: As for `enqueue`.
            connection: As for `enqueue`.
            **options: As for `enqueue`.
        """
        if isinstance(payloads, Mapping | str) or not isinstance(payloads, Iterable):
            raise CronError(f"payloads must be a list of mappings, not {type(payloads).__name__}")
        return self._parts.ledger.enqueue_many(self._enqueued(task, payloads, at, None, options), connection)

    async def aenqueue(
        self,
        task: str | Callable[..., object],
        payload: Payload = None,
        *,
        at: When = None,
        key: str | None = None,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Like `enqueue`, without blocking the event loop.

        Args:
            task: Its name, or its function.
            payload: Its keyword arguments.
            at: As for `enqueue`.
            key: As for `enqueue`.
            connection: An async psycopg, aiosqlite or SQLAlchemy connection, an async session, or a Django
                connection.
            **options: As for `enqueue`.
        """
        return await self._parts.ledger.aenqueue(
            self._enqueued(task, [payload], at, key, options), connection
        )

    def cancel(self, id: str) -> None:
        """End a waiting or running run for good, on whichever host has it. A finished one is left as it is.

        Args:
            id: The run's.

        Raises:
            UnknownRunError: There is no such run.
        """
        self._parts.ledger.cancel(_run_id(id))

    def rerun(self, id: str) -> Run:
        """Run a finished run again, with its time and payload. Returns the new run, which has its own id.

        Args:
            id: The finished run's.

        Raises:
            UnknownRunError: There is no such run.
        """
        return self._ledger().rerun(_run_id(id))

    # Seeing.

    def get_run(self, id: str) -> Run | None:
        """The latest attempt at a tick, or None if the id is unknown or has left history.

        Args:
            id: The run's.
        """
        return next(reversed(self.attempts(id)), None)

    def attempts(self, id: str) -> list[Run]:
        """Every attempt at a tick, oldest first.

        Args:
            id: The run's.
        """
        return self._parts.ledger.attempts(_run_id(id))

    def in_progress(self, name: str | None = None, limit: int = 100) -> list[Run]:
        """The runs that are running, then those that wait, soonest first.

        Args:
            name: Only those of this job or task.
            limit: The most to return.
        """
        return self._parts.ledger.in_progress(name, whole_number(limit, "limit", 0))

    def count_in_progress(self) -> tuple[int, int]:
        """How many runs are running, and how many wait."""
        return self._parts.ledger.count_in_progress()

    def history(
        self,
        name: str | None = None,
        limit: int = 100,
        *,
        outcome: Outcome | str | None = None,
        since: When = None,
        before: datetime | str | Run | None = None,
    ) -> list[Run]:
        """Finished runs, newest first.

        Args:
            name: Only those of this job or task.
            limit: The most to return.
            outcome: Only those with this outcome.
            since: Only those that finished at or after this datetime, or within this duration.
            before: Only those that finished before this datetime. For the next page, give the last `Run`.
        """
        wanted = None if outcome is None else Outcome(one_of(outcome, "outcome", tuple(Outcome)))
        first = self._since(since)
        end = before if isinstance(before, Run | None) else self._timestamp(before, "before")
        return self._parts.ledger.history(RunQuery(name, whole_number(limit, "limit", 0), wanted, first, end))

    def activity(
        self, names: Iterable[str], limit: int = 1000, *, since: When = None, step: Duration | None = None
    ) -> dict[str, list[Activity]]:
        """For a chart: when each of these jobs or tasks ran and how that ended, oldest first.

        Args:
            names: The jobs or tasks.
            limit: How many of each one's latest finished runs to read.
            since: As for `history`.
            step: Group the runs that began in one such step of time and had one outcome.
        """
        if isinstance(names, str):
            raise CronError(f"names must be a list of names, as in [{names!r}]")
        query = ActivityQuery(
            [identifier(name, "a name") for name in names],
            whole_number(limit, "limit", 0),
            self._since(since) or 0.0,
            None if step is None else to_seconds(step, "step"),
        )
        return self._parts.ledger.activity(query)

    def problems(self) -> list[Problem]:
        """The jobs that are failing, stuck, overdue or in conflict, oldest first."""
        return sorted(self._parts.ledger.problems(), key=lambda problem: (problem.since, problem.job))

    def processes(self) -> list[ProcessInfo]:
        """The live schedulers: all those on the store, or else this one."""
        return self._parts.ledger.processes()

    def add_listener(self, listener: Listener) -> None:
        """Hear of each run that ends in this process, in order, on another thread.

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
        """Run until SIGINT, SIGTERM or `stop()`, then shut down. A second signal cancels running ticks."""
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
        """The ledger. Before the start, the provider is read first, and the job called `name` is saved."""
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

    def _since(self, since: When) -> float | None:
        if is_duration(since):
            return clock.now() - to_seconds(since, "since")
        return (
            None if since is None else to_timestamp(to_date(since, "since", or_else=_OR_DURATION), self._zone)
        )

    def _timestamp(self, moment: object, name: str) -> float:
        return to_timestamp(to_date(moment, name), self._zone)

    def _enqueued(
        self,
        task: object,
        payloads: Iterable[Payload],
        at: When,
        key: str | None,
        options: Mapping[str, object],
    ) -> Enqueued:
        name = self._tasks.name_of(task)
        texts = list(map(partial(self._tasks.payload_text, name), islice(payloads, _MOST_AT_ONCE + 1)))
        if len(texts) > _MOST_AT_ONCE:
            raise CronError(f"at most {_MOST_AT_ONCE:,} runs can be enqueued in one call")
        runs = Enqueued(name, texts, self._tasks.run_options(name, options) if options else {})
        if key is not None:
            runs = runs._replace(key=identifier(key, "key"))
        if at is None or (isinstance(at, timedelta) and at <= timedelta()):
            return runs
        if is_duration(at):
            return runs._replace(delay=to_seconds(at, "at", allow_zero=True))
        at = to_date(at, "at", or_else=_OR_DURATION)
        return runs._replace(at=_run_time(at, "at", self._zone))


def _run_time(moment: object, name: str, zone: tzinfo) -> float:
    """`datetime.max` cannot be shown in every zone, so a run for it would break every list of runs."""
    if (date := to_date(moment, name)).year >= MAXYEAR:
        raise CronError(f"{name} must be before the year {MAXYEAR}, not {date}")
    return max(to_timestamp(date, zone), _EARLIEST)


def _run_id(id: object) -> str:
    if isinstance(id, bool) or not isinstance(id, str | int):
        raise CronError(f"a run's id is text, as in run.id, not {type(id).__name__}")
    return str(id)
