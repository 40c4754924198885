"""`Scheduler`: named jobs with their own workers, history and shutdown, and optionally a store."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from ontick.config.builder import Builder
from ontick.config.catalog import Catalog
from ontick.config.job_config import JobConfig
from ontick.config.providers import ConfigProvider
from ontick.durations import Duration, to_seconds
from ontick.errors import CronError, needs_extra
from ontick.run import Run, current_run
from ontick.runtime.around import Around, Wrapper
from ontick.runtime.callers import may_block, running_loop, signal_safe
from ontick.runtime.engine import Engine
from ontick.runtime.job import OPTIONS, CronJob, Schedule, has_zone
from ontick.runtime.options import read_options
from ontick.runtime.policy import flag, identifier, whole_number
from ontick.runtime.reporter import Listener
from ontick.runtime.roster import Roster
from ontick.runtime.signals import run_until_signalled
from ontick.runtime.workers import WorkerPriority, worker_ceilings
from ontick.schedule.zones import Zone, resolve_zone
from ontick.ticks.function import Callback, check_takes

if TYPE_CHECKING:
    from ontick.store.engines import Source

Function = TypeVar("Function", bound=Callable[..., object])

_TIMER_STALL = 5.0


class Status(NamedTuple):
    """`healthy` means running, with a timer that is awake and, given a store, a lease that holds."""

    running: bool
    healthy: bool
    last_timer_wake: datetime | None
    last_store_contact: datetime | None
    oldest_waiting_tick: datetime | None


def _queue_names(queues: Iterable[str]) -> frozenset[str]:
    if isinstance(queues, str) or not isinstance(queues, Iterable):
        raise CronError(f"queues must be a list of names, not {queues!r}")
    return frozenset(identifier(queue, "a queue") for queue in queues)


class Scheduler:
    """Runs named jobs between `start()` and `stop()`, in `run()`, or inside `with` or `async with`."""

    def __init__(
        self,
        *,
        time_zone: Zone | None = None,
        worker_count: int | None = None,
        worker_priorities: Iterable[WorkerPriority] | None = None,
        queues: Iterable[str] | None = None,
        grace: Duration = "25s",
        around: Iterable[Wrapper] = (),
        store: "Source | None" = None,
        config_provider: ConfigProvider | None = None,
        lease: Duration = "30s",
        allow_stored_commands: bool = False,
        keep_runs: int = 1000,
        keep_for: Duration = "30d",
    ) -> None:
        if time_zone is not None:
            resolve_zone(time_zone)
        self._grace = to_seconds(grace, "grace", allow_zero=True)
        self._builder = Builder(time_zone, flag(allow_stored_commands, "allow_stored_commands"))
        wrappers = Around(around)
        settings = (
            time_zone,
            worker_ceilings(worker_count, worker_priorities),
            None if queues is None else _queue_names(queues),
            wrappers if wrappers.factories else None,
        )
        keep = whole_number(keep_runs, "keep_runs", 1), to_seconds(keep_for, "keep_for")
        lease_seconds = to_seconds(lease, "lease")
        self._roster: Roster
        self._catalog: Catalog
        if store is None:
            self._roster = Roster(*settings)
            self._catalog = Catalog(config_provider, self._roster, self._builder)
        else:
            with needs_extra("store"):
                from ontick.store.catalog import StoredCatalog
                from ontick.store.roster import StoredRoster

            roster = self._roster = StoredRoster(*settings, store, self._builder, lease_seconds, *keep)
            if config_provider is None:
                self._catalog = StoredCatalog(roster, self._builder)
            else:
                self._catalog = Catalog(config_provider, roster, self._builder)

    def add(
        self, cron_time: Schedule, on_tick: Callback, *, replace: bool = False, **options: Any
    ) -> CronJob:
        """Add a job, which runs whenever the scheduler does. `options` are those of `CronJob`.

        With no `name` it is named after its tick. `wait_for_completion` is on unless turned off.
        """
        options = {"wait_for_completion": True} | read_options(options, OPTIONS)
        if not (has_zone(cron_time) or options.keys() & {"time_zone", "utc_offset"}):
            options["time_zone"] = self._roster.time_zone
        start, run_on_init = flag(options.pop("start", True), "start"), options.pop("run_on_init", False)
        job = CronJob(cron_time, on_tick, **options)
        if job.name is None:
            job._entry.name = self._roster.name_for(on_tick, job._entry.name, replace)
        if self._catalog.has(job._entry.name):
            raise CronError(f"job {job._entry.name!r} is registered; change it with register()")
        self._roster.add(job, replace=replace, start=start, run_on_init=flag(run_on_init, "run_on_init"))
        return job

    def job(self, cron_time: Schedule, **options: Any) -> Callable[[Function], Function]:
        """A decorator that adds a job named after the function, and returns the function as it is."""
        if callable(cron_time):
            raise CronError("@scheduler.job needs a schedule, as in @scheduler.job('0 3 * * *')")

        def add(function: Function) -> Function:
            named: dict[str, Any] = {"name": getattr(function, "__name__", None)} | options
            self.add(cron_time, function, **named)
            return function

        return add

    def task(self, name: str) -> Callable[[Function], Function]:
        """A decorator that lets configs name the function as their `task`."""
        if callable(name):
            raise CronError("@scheduler.task needs a name, as in @scheduler.task('report')")
        identifier(name, "a task's name")

        def add(function: Function) -> Function:
            if self._builder.tasks.setdefault(name, function) is not function:
                raise CronError(f"there is already a task named {name!r}")
            self._roster.learn_task(name)
            return function

        return add

    def register(self, config: JobConfig | Mapping[str, Any]) -> str:
        """Save a job through the config provider, in place of any with its name. Returns the name."""
        return self._catalog.register(
            config if isinstance(config, JobConfig) else JobConfig.from_dict(config)
        )

    def unregister(self, name: str) -> None:
        """Delete a registered job."""
        self._catalog.unregister(name)

    def reload(self) -> None:
        """Read the config provider now. In a signal handler or an event loop this returns at once."""
        if (engine := self._roster.running) and not may_block():
            engine.reporter.aside(self._catalog.refresh)
        else:
            self._catalog.refresh()

    @property
    def config_provider(self) -> ConfigProvider:
        return self._catalog.provider

    @property
    def jobs(self) -> list[CronJob]:
        return self._current().jobs()

    def get(self, name: str) -> CronJob | None:
        return self._current().get(name)

    @signal_safe
    def remove(self, name: str) -> None:
        """Stop a job and forget it, without waiting for a running tick. A registered one is unregistered."""
        roster = self._current()
        (self._catalog.unregister if self._catalog.has(name) else roster.remove)(name)

    @signal_safe
    def pause(self, name: str) -> None:
        """Hold a job until `resume`. It owes no ticks for that time."""
        self._current().pause(name, True)

    @signal_safe
    def resume(self, name: str) -> None:
        self._current().pause(name, False)

    @signal_safe
    def trigger(self, name: str) -> None:
        """Have a job run once now, even while it is paused. This does not wait for it."""
        self._current().trigger(name)

    def history(self, name: str | None = None, limit: int = 100) -> list[Run]:
        """Finished runs, newest first."""
        return self._roster.history(name, whole_number(limit, "limit", 0))

    def add_listener(self, listener: Listener) -> None:
        """Call `listener(run)` for each run that ends in this process, in order, on another thread."""
        check_takes(listener, "a listener", "run")
        self._roster.listeners.append(listener)

    def status(self) -> Status:
        """For a health check. It does no I/O."""
        engine, last = self._roster.running, self._roster.last_engine
        contact, in_contact = self._roster.store_contact()
        awake = engine and engine.clock.monotonic() - engine.timer.last_turn_elapsed < _TIMER_STALL
        return Status(
            running=engine is not None,
            healthy=bool(awake) and in_contact,
            last_timer_wake=datetime.fromtimestamp(last.timer.last_turn, UTC) if last else None,
            last_store_contact=None if contact is None else datetime.fromtimestamp(contact, UTC),
            oldest_waiting_tick=engine.runner.oldest_waiting() if engine else None,
        )

    def configure(
        self,
        *,
        worker_count: int | None = None,
        worker_priorities: Iterable[WorkerPriority] | None = None,
        queues: Iterable[str] | None = None,
        grace: Duration | None = None,
        around: Iterable[Wrapper] = (),
    ) -> None:
        """Before the start, change how this process runs the jobs. None leaves a setting as it is.

        The wrappers in `around` go outside those that the scheduler has.
        """
        roster = self._current()
        if roster.running:
            raise CronError("the scheduler is already running; it must be configured before it is started")
        if queues is not None:
            roster.queues = _queue_names(queues)
        if grace is not None:
            self._grace = to_seconds(grace, "grace", allow_zero=True)
        roster._ceilings = worker_ceilings(worker_count, worker_priorities) or roster._ceilings
        if outer := Around(around).factories:
            roster._around = Around([*outer, *(roster._around.factories if roster._around else ())])
        for job in roster.declared.values():
            roster.check(job._entry)

    def start(self) -> None:
        """Start running jobs, in the background. This does not keep the process alive."""
        self._start()

    @signal_safe
    def stop(self, grace: Duration | None = None) -> None:
        """Start nothing new, let running ticks finish, and cancel those that outlast the grace.

        In a tick, a listener, a signal handler or an event loop it returns at once.
        """
        self._stop(grace)

    async def astop(self, grace: Duration | None = None) -> None:
        """Like `stop()`, but awaits the end of the shutdown. In a tick it returns at once."""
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

    def _current(self) -> Roster:
        """The roster, brought up to date with the provider unless polling does that."""
        if not self._roster.running:
            self._catalog.refresh()
        return self._roster

    def _start(self) -> Engine:
        return self._current().open(self._catalog.follow)

    def _stop(self, grace: Duration | None) -> Engine | None:
        seconds = self._grace if grace is None else to_seconds(grace, "grace", allow_zero=True)
        engine = self._roster.last_engine
        return engine if engine and engine.shut_down(seconds) else None
