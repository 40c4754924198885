"""`CronJob`: a handle on a job, which is bare, on a scheduler, or known only from a store."""

from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, cast

from ontick import clock
from ontick.checks import flag, whole_number
from ontick.durations import Duration
from ontick.errors import CronError
from ontick.interpreter.call_context import may_block, signal_safe
from ontick.memory.bare import BARE_JOBS, BareJobs
from ontick.model.jobs import JobStatus, status
from ontick.model.options import ErrorHandler, JobOptions, read_options
from ontick.model.policy import Missed, OnCrash, Policy
from ontick.model.spec import (
    JobSpec,
    Schedule,
    check_isolation_here,
    describe_job,
    has_zone,
    make_spec,
    next_dates,
    to_cron_time,
)
from ontick.run import Outcome, Run, current_run
from ontick.runtime.attempt import Attempt
from ontick.runtime.job_set import JobSet
from ontick.runtime.ledger import JobInfo, JobQuery, Ledger, RunQuery
from ontick.runtime.member import Member
from ontick.schedule import CronTime, Days, Timeline
from ontick.schedule.zones import Zone
from ontick.ticks.function import Callback, bind, followed_by, to_callable, waits_for_completion
from ontick.timestamps import from_timestamp

if TYPE_CHECKING:
    from ontick.config.job_config import JobConfig


class Owner(Protocol):
    """What a job needs of its scheduler."""

    jobs: JobSet
    ledger: Ledger
    time_zone: Zone | None
    has_store: bool

    def register(self, config: "JobConfig") -> str: ...


class _Timing(NamedTuple):
    cron_time: CronTime
    timeline: Timeline
    policy: Policy


class CronJob:
    """Runs `on_tick` on a schedule. The first thirteen parameters are node-cron's, in its order.

    A callback is a function, a coroutine function, a command or SQL. A function is given as many of
    `(context, on_complete)` as it requires. A duration is a `timedelta`, or text such as "90s" or "1h30m".

    Example:
        job = CronJob("0 9 * * mon-fri", send_report, start=True, time_zone="Europe/Paris")

    Args:
        cron_time: A cron expression, a `CronTime`, or a `datetime` at which to run once.
        on_tick: What to run. A list of callbacks runs them in order, until one fails.
        on_complete: Called when the job is stopped, once for each start.
        start: Start it now.
        time_zone: The zone of its schedule, by name or as a `tzinfo`. The default is the system's.
        context: The first argument of callbacks that take one. The default is the job.
        run_on_init: Also run it once now, before the constructor returns. On a `Scheduler` a worker runs it,
            when the job first starts in each process.
        utc_offset: Minutes east of UTC, in place of `time_zone`.
        unref_timeout: Do not keep the process alive for it.
        wait_for_completion: Skip a tick while an earlier run is in progress, and have `stop()` wait for
            that. It is on for SQL and on a `Scheduler`.
        error_handler: Called once with the exception of each tick that is given up.
        name: For logs and runs, which otherwise use the tick's name.
        threshold: Milliseconds after which a tick is late. The default is 250.
        missed: Which late ticks to run: the latest ("run_once"), all ("run_all") or none ("skip"). The
            default is "run_once", or "skip" if `threshold` is given. For SQL or a command that names
            `previous_scheduled_at` it is "run_all", and no tick is overlapped either.
        time_limit: The longest that an attempt may take.
        retries: How many further attempts follow a failure.
        retry_delay: The wait before the first retry. It doubles each time, up to an hour.
        jitter: Delay each tick at random, by up to this long, and never as far as the next tick.
        start_at: The first moment at which a tick may be due: a `datetime`, a `date` or ISO 8601 text.
        end_at: The last such moment. A date alone includes its day.
        days: "both" demands the date and the weekday, where an expression restricts both.
        priority: A lower number is served first.
        queue: Only schedulers that run this queue take it.
        on_crash: With a store, whether a tick that is cut short is run again ("rerun") or not ("skip").
        concurrency: How many runs of its function may be under way in a process. On a `Scheduler` the
            default is 20.
        lock: Runs with the same lock never run together. They wait, in order.
        isolate: Run the function in a child process, which a time limit or a cancel can kill.
        ping_url: A Healthchecks-style URL to tell of each start, success and failure.
        every_host: With a store, each host that has the job runs each tick, in place of only one of them.

    Raises:
        CronError: The schedule or an option cannot be used.
    """

    __slots__ = ("__dict__", "__weakref__", "_context", "_info", "_member", "_name", "_owner")

    def __init__(
        self,
        cron_time: Schedule,
        on_tick: Callback,
        on_complete: Callback | None = None,
        start: bool | None = False,
        time_zone: Zone | None = None,
        context: object = None,
        run_on_init: bool | None = False,
        utc_offset: float | None = None,
        unref_timeout: bool | None = False,
        wait_for_completion: bool | None = None,
        error_handler: ErrorHandler | None = None,
        name: str | None = None,
        threshold: float | None = None,
        *,
        missed: Missed | None = None,
        time_limit: Duration | None = None,
        retries: int = 0,
        retry_delay: Duration = "1s",
        jitter: Duration | None = None,
        start_at: date | str | None = None,
        end_at: date | str | None = None,
        days: Days = "either",
        priority: int = 100,
        queue: str = "default",
        on_crash: OnCrash = "rerun",
        concurrency: int | None = None,
        lock: str | None = None,
        isolate: bool = False,
        ping_url: str | None = None,
        every_host: bool = False,
    ) -> None:
        # The arguments that differ from their defaults, by name.
        options = {key: value for key, value in locals().items() if value is not _DEFAULTS.get(key, value)}
        tick = to_callable(on_tick, "on_tick")
        options.setdefault("wait_for_completion", waits_for_completion(tick))
        spec = make_spec(cron_time, tick, self if context is None else context, options)
        if isolate:
            check_isolation_here(spec.work.name)
        self._become(None, Member(spec, self), name, context)
        start = flag(start, "start")
        if flag(run_on_init, "run_on_init"):
            self.fire_on_tick()
        if start:
            self.start()

    def _become(self, owner: Owner | None, member: Member | None, name: str | None, context: object) -> None:
        self._owner, self._member, self._name, self._context = owner, member, name, context
        self._info: JobInfo | None = None  # what the store had when this was got

    @classmethod
    def from_config(cls, mapping: Mapping[str, Any] | None = None, /, **options: Any) -> Self:
        """Make a job from named options, in snake_case or node-cron's camelCase.

        Args:
            mapping: The parameters of `CronJob`, by name.
            **options: More of them, which win over those in `mapping`.
        """
        options = read_options({} if mapping is None else mapping, OPTIONS) | read_options(options, OPTIONS)
        for required in ("cron_time", "on_tick"):
            if required not in options:
                raise CronError(f"a job needs {required}")
        return cls(**options)

    @signal_safe
    def start(self) -> None:
        """Start the job, if it is not active. One that is known only from a store is resumed.

        Raises:
            CronError: It is a one-off date that is past.
        """
        if self._member is None:
            self._set_paused(False)
        else:
            self._jobs.start(self._member)
            if self._owner and self._member.spec.work.policy.starts_paused:
                self._owner.jobs.keep(self._key)
                self._owner.ledger.set_paused(self._key, False)

    @signal_safe
    def stop(self) -> None:
        """Stop the job and call `on_complete`; with `wait_for_completion`, after the running tick.

        In a tick, a listener, a signal handler or an event loop it returns at once. A job that is known only
        from a store is paused.
        """
        if self._member is None:
            self._set_paused(True)
            return
        engine, done = self._jobs.stop(self._member)
        if not done.done() and may_block():
            engine.wait_for(self._member, done)

    async def astop(self) -> None:
        """Like `stop()`, but awaits the running tick and `on_complete`. In a tick it returns at once."""
        import asyncio

        if self._member is None:
            await asyncio.to_thread(self.stop)
            return
        engine, done = self._jobs.stop(self._member)
        while not (done.done() or current_run()):
            await asyncio.wait([asyncio.wrap_future(done)], timeout=0.01 if engine.is_virtual else None)
            engine.reporter.flush()

    @signal_safe
    def set_time(self, cron_time: Schedule) -> None:
        """Change the schedule.

        Args:
            cron_time: Text and datetimes are read in the job's zone, with its `days`. A `CronTime` brings
                its own.
        """
        if self._member is None:
            self._set_stored_time(cron_time)
            return
        old = self._member.spec.cron_time
        if not isinstance(cron_time, CronTime):
            cron_time = CronTime(cron_time, old.time_zone, old.utc_offset, days=old.days)
        elif not has_zone(cron_time):
            cron_time = to_cron_time(
                cron_time, self._owner.time_zone if self._owner else None, None, "either"
            )
        self._jobs.redefine(self._member, self._member.spec.with_time(cron_time))

    def add_callback(self, callback: Callback) -> None:
        """Run something more on each tick.

        Args:
            callback: Called once the job's earlier callbacks have succeeded.
        """
        member = self._local("cannot hold a callback")
        spec, work = member.spec, member.spec.work
        call = bind(to_callable(callback, "callback"), "callback", self.context, spec.on_complete)
        member.define(spec._replace(work=work._replace(call=followed_by(work.call, call))))

    @signal_safe
    def fire_on_tick(self) -> None:
        """Run the tick now, in this thread. A coroutine is handed to the job's loop.

        A job that is known only from a store is triggered instead. A run that must wait, as for its `lock`,
        is left to the workers.
        """
        if self._member:
            self._jobs.fire(self._member)
        elif self._owner:
            self._owner.ledger.trigger(self._key, None)

    def next_date(self) -> datetime | None:
        """When the job is next due, or None if it never is."""
        return next(iter(self.next_dates(1)), None)

    def next_dates(self, count: int = 0) -> list[datetime]:
        """The next times at which the job is due.

        Args:
            count: How many. There are fewer if it runs out.
        """
        return next_dates(self._timing().timeline, clock.now(), whole_number(count, "count", 0))

    def last_date(self) -> datetime | None:
        """The scheduled time of the last tick that ran, on any host."""
        own = self._member.state.last_date if self._member else None
        last = (self._store and self._store.last_date(self._key)) or own
        return None if last is None else from_timestamp(last, self._timing().timeline.zone)

    @property
    def last_run(self) -> Run | None:
        """The run that ended last, on any host, whatever its outcome."""
        return self._latest(self._member.state.last_run if self._member else None, None)

    @property
    def last_success(self) -> Run | None:
        """The run that succeeded last, on any host."""
        return self._latest(self._member.state.last_success if self._member else None, Outcome.succeeded)

    @property
    def cron_time(self) -> CronTime:
        """Its schedule."""
        return self._timing().cron_time

    @property
    def name(self) -> str | None:
        """None only for a bare job that was given none."""
        return self._name

    @property
    def context(self) -> object:
        """The first argument of callbacks that take one."""
        context = config.context if (config := self.config) else self._context
        return self if context is None else context

    @property
    def config(self) -> "JobConfig | None":
        """The `JobConfig` that the job was registered with, or None for one declared in code."""
        if self._member:
            return cast("JobConfig | None", self._member.spec.config)
        load = self._stored().load_config
        return cast("JobConfig", load()) if load else None

    @property
    def options(self) -> dict[str, object]:
        """Its options for running that differ from a `Scheduler`'s defaults, as they would be written."""
        timing = self._timing()
        return describe_job(timing.timeline, timing.policy)

    @property
    def threshold(self) -> float:
        """Milliseconds after which a tick is late."""
        return self._timing().policy.threshold

    @property
    def wait_for_completion(self) -> bool:
        """Whether its runs are kept from overlapping."""
        return self._timing().policy.wait_for_completion

    @property
    def priority(self) -> int:
        """A lower number is served first."""
        return self._timing().policy.priority

    @property
    def queue(self) -> str:
        """The queue that a scheduler must run to take it."""
        return self._timing().policy.queue

    @property
    def unref_timeout(self) -> bool:
        """Whether it lets the process end."""
        return self._member is not None and self._member.spec.unref

    @property
    def on_complete(self) -> Callable[[], object] | None:
        """What is called when it is stopped."""
        return self._member.spec.on_complete if self._member else None

    @property
    def error_handler(self) -> ErrorHandler | None:
        """What is called when one of its ticks is given up."""
        return self._member.spec.work.error_handler if self._member else None

    @property
    def run_once(self) -> bool:
        """Whether its schedule is a one-off date."""
        return self.cron_time.real_date

    @property
    def is_active(self) -> bool:
        """Whether the job has been started, and has neither been stopped nor run out of ticks."""
        member = self._member
        if member and self._owner is None:
            return member.is_active
        if member and self._owner and not self._owner.jobs.is_started(member):
            return False
        info = self._read()
        if info is None or (info.is_paused and info.policy.starts_paused):
            return False
        return info.has_ticks and (member is not None or info.is_served)

    @property
    def state(self) -> JobStatus:
        """One of "active", "paused", "finished" and "orphaned". With no store, a stopped job is paused."""
        info = self._read()
        if info is not None:
            return info.status
        member = self._member
        has_work = bool(self.next_date() or (member and (member.is_active or member.state.runs)))
        is_bare = self._owner is None
        is_stopped = is_bare and has_work and not (member and member.is_active)
        return status(is_paused=is_stopped, has_work=has_work, is_served=is_bare)

    @property
    def is_callback_running(self) -> bool:
        """Whether any tick of the job has begun and not yet ended, on any host."""
        if self._member and any(run.is_going for run in self._member.state.runs[:]):
            return True
        if self._store is None or self._owner is None:
            return False
        engine = self._owner.jobs.started
        here = engine and any(run.work.name == self._key for run in list(engine.runner.running))
        return bool(here) or self._store.is_running_elsewhere(self._key)

    @property
    def is_paused(self) -> bool:
        """Whether its scheduler holds it until `resume`."""
        return (info := self._read()) is not None and info.is_paused

    @property
    def is_finished(self) -> bool:
        """Whether it has no tick left, and no run that is waiting or running."""
        if (info := self._read()) is not None:
            return not (info.has_ticks or info.has_runs)
        return not (
            self.next_date() or (self._member and (self._member.is_active or self._member.state.runs))
        )

    @property
    def is_orphaned(self) -> bool:
        """Whether no live process can run it, as when it is outside every scheduler's `queues`."""
        return (info := self._read()) is not None and not info.is_served

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CronJob) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        member = self._member
        info = self._info if self._store else self._read()  # It must do no I/O.
        is_active = member.is_active if member else info and info.has_ticks and info.is_served
        state = "active" if is_active else "inactive"
        if info and info.is_paused:
            state = "paused"
        timing = member.spec if member else info
        return f"<CronJob {self._key!r} at {str(timing and timing.cron_time.source)!r}, {state}>"

    @property
    def _key(self) -> str:
        return self._member.name if self._member else self._name or ""

    @property
    def _jobs(self) -> JobSet | BareJobs:
        return self._owner.jobs if self._owner else BARE_JOBS

    @property
    def _store(self) -> Ledger | None:
        return self._owner.ledger if self._owner and self._owner.has_store else None

    def _identity(self) -> object:
        return self._member or (id(self._owner), self._name)

    def _read(self) -> JobInfo | None:
        """The job as it was got, or as it is now if its scheduler has changed a job since."""
        if self._owner is None:
            return None
        if self._info and self._info.revision == self._owner.ledger.revision:
            return self._info
        return next(iter(self._owner.ledger.jobs(JobQuery(self._key))), None)

    def _stored(self) -> JobInfo:
        """What is known of a job that is not declared here. One that has been removed stays as it was."""
        info = self._read() or self._info
        assert info is not None
        return info

    def _timing(self) -> _Timing:
        is_fresh = self._info and self._owner and self._info.revision == self._owner.ledger.revision
        if self._member and not (is_fresh and self._member.is_active):
            spec = self._member.spec
            return _Timing(spec.cron_time, spec.timeline, spec.work.policy)
        info = self._stored()
        return _Timing(info.cron_time, info.timeline, info.policy)

    def _latest(self, own: Attempt | None, outcome: Outcome | None) -> Run | None:
        """This process's own run has the real result and error, so it is preferred to its stored copy."""
        run = own.snapshot() if own else None
        if self._store is None:
            return run
        for stored in self._store.history(RunQuery(self._key, 1, outcome, of="job")):
            if run is None or (stored != run and _finished(stored) > _finished(run)):
                return stored
        return run

    def _local(self, refusal: str) -> Member:
        if self._member is None:
            raise CronError(f"job {self.name!r} is kept in the store, which {refusal}")
        return self._member

    def _set_paused(self, paused: bool) -> None:
        if self._store:
            self._store.set_paused(self._key, paused)

    def _set_stored_time(self, cron_time: Schedule) -> None:
        # The job is read afresh, or this would undo what others have changed since it was got.
        found = self._store.jobs(JobQuery(self._key)) if self._store else []
        if not (found and self._owner):
            raise CronError(f"job {self.name!r} is no longer registered")
        if not (load := found[0].load_config):
            raise CronError(f"job {self.name!r} is declared in the code of another process")
        changes: dict[str, Any] = {"days": cron_time.days} if isinstance(cron_time, CronTime) else {}
        if has_zone(cron_time):
            changes |= {"time_zone": None, "utc_offset": None}
        self._owner.register(cast("JobConfig", load()).replace(cron_time=cron_time, **changes))


def declare(owner: Owner, make: Callable[[object], JobSpec], context: object) -> tuple[CronJob, Member]:
    """A scheduler's new job. `make` is given its context, which is the job itself unless there is another."""
    job = CronJob.__new__(CronJob)
    member = Member(make(job if context is None else context), job)
    job._become(owner, member, member.name, context)
    return job, member


def handle_for(owner: Owner, member: Member | None, info: JobInfo | None = None) -> CronJob:
    """The handle on a scheduler's job. With `info` it is a new one, which shows what a store had."""
    known = member.handle if member else None
    if isinstance(known, CronJob) and info is None:
        return known
    job = CronJob.__new__(CronJob)
    context = known.context if isinstance(known, CronJob) else None
    job._become(owner, member, member.name if member else info and info.name, context)
    job._info = info
    if member and info is None:
        member.give_handle(job)
    return job


def timeline_of_job(job: CronJob) -> Timeline:
    """Its schedule, with its `start_at` and `end_at`."""
    return job._timing().timeline


def _finished(run: Run) -> float:
    return run.finished_at.timestamp() if run.finished_at else 0


OPTIONS = frozenset(["cron_time", "on_tick", *JobOptions.__annotations__])
_INIT = CronJob.__init__
_DEFAULTS = {
    **dict(zip(_INIT.__code__.co_varnames[3:], _INIT.__defaults__ or (), strict=False)),
    **(_INIT.__kwdefaults__ or {}),
}
