"""`CronJob`: a schedule, something to run, and the rules for running it."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias, get_args

from ontick import clock
from ontick.durations import Duration
from ontick.errors import CronError, ExclusiveParametersError
from ontick.run import Run, current_run
from ontick.runtime.callers import may_block, signal_safe
from ontick.runtime.due import first_due
from ontick.runtime.entry import Entry
from ontick.runtime.home import DEFAULT_HOME, Home
from ontick.runtime.options import read_options
from ontick.runtime.policy import Missed, OnCrash, flag, identifier, make_policy, whole_number
from ontick.schedule import CronTime, Days, timeline_of
from ontick.schedule.zones import Zone
from ontick.ticks.function import (
    Callback,
    bind,
    check_takes,
    in_turn_after,
    is_coroutine_function,
    label,
    to_callable,
)

if TYPE_CHECKING:
    from ontick.config.job_config import JobConfig

Schedule: TypeAlias = CronTime | str | datetime
# Not BaseException, for which type checkers would refuse the usual `def handle(error: Exception)`.
ErrorHandler: TypeAlias = Callable[[Any], object]


class CronJob:
    """Runs `on_tick` on a schedule. The first thirteen parameters are node-cron's, in its order.

    A callback is a function, a coroutine function, a command or SQL. A function is given as many of
    `(context, on_complete)` as it requires, and `context` is the job unless given. `threshold` is in
    milliseconds and `utc_offset` in minutes; durations are `timedelta`s or text such as "90s".
    """

    __slots__ = ("__dict__", "__weakref__", "_config", "_context", "_entry", "_home", "_name")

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
        start_at: datetime | str | None = None,
        end_at: datetime | str | None = None,
        days: Days = "either",
        priority: int = 100,
        queue: str = "default",
        on_crash: OnCrash = "rerun",
    ) -> None:
        cron_time = to_cron_time(cron_time, time_zone, utc_offset, days)
        tick = to_callable(on_tick, "on_tick")
        if wait_for_completion is None:
            wait_for_completion = getattr(type(tick), "wait_for_completion", False)
        policy = make_policy(
            timeline_of(cron_time).zone,
            wait_for_completion=wait_for_completion,
            threshold=threshold,
            missed=missed,
            time_limit=time_limit,
            retries=retries,
            retry_delay=retry_delay,
            jitter=jitter,
            start_at=start_at,
            end_at=end_at,
            priority=priority,
            queue=queue,
            on_crash=on_crash,
        )
        self._name = None if name is None else identifier(name, "name")
        self._context = context
        self._config: JobConfig | None = None
        self._home: Home = DEFAULT_HOME
        complete = None
        if on_complete is not None:
            complete = bind(to_callable(on_complete, "on_complete"), "on_complete", self.context, None)
        call = bind(tick, "on_tick", self.context, complete)
        entry = self._entry = Entry(name or label(tick), cron_time, policy, call)
        entry.on_complete = complete
        entry.is_coroutine = entry.awaits = is_coroutine_function(tick)
        entry.unref = flag(unref_timeout, "unref_timeout")
        if error_handler is not None:
            check_takes(error_handler, "error_handler", "exception")
            entry.error_handler = error_handler
        start = flag(start, "start")
        if flag(run_on_init, "run_on_init"):
            self.fire_on_tick()
        if start:
            self.start()

    @classmethod
    def from_config(cls, mapping: Mapping[str, Any] | None = None, /, **options: Any) -> Self:
        """Make a job from named options, in snake_case or node-cron's camelCase. Keywords win."""
        options = read_options({} if mapping is None else mapping, OPTIONS) | read_options(options, OPTIONS)
        for required in ("cron_time", "on_tick"):
            if required not in options:
                raise CronError(f"a job needs {required}")
        return cls(**options)

    @signal_safe
    def start(self) -> None:
        """Start the job, if it is not active. A one-off date that is past raises `CronError`."""
        self._home.start(self._entry)

    @signal_safe
    def stop(self) -> None:
        """Stop the job and call `on_complete`; with `wait_for_completion`, after the running tick.

        In a tick, a listener, a signal handler or an event loop it returns at once.
        """
        engine, done = self._home.stop(self._entry)
        if not done.done() and may_block():
            engine.wait_for(self._entry, done)

    async def astop(self) -> None:
        """Like `stop()`, but awaits the running tick and `on_complete`. In a tick it returns at once."""
        import asyncio

        engine, done = self._home.stop(self._entry)
        while not (done.done() or current_run()):
            await asyncio.wait([asyncio.wrap_future(done)], timeout=0.01 if engine.is_virtual else None)
            engine.reporter.flush()

    @signal_safe
    def set_time(self, cron_time: Schedule) -> None:
        """Change the schedule. Text and datetimes are read in the job's zone, with its `days`."""
        old = self.cron_time
        if not isinstance(cron_time, CronTime):
            cron_time = CronTime(cron_time, old.time_zone, old.utc_offset, days=old.days)
        elif not has_zone(cron_time):
            cron_time = to_cron_time(cron_time, self._home.time_zone, None, "either")
        self._home.reschedule(self._entry, cron_time)

    def add_callback(self, callback: Callback) -> None:
        """Run this too on each tick, after the callbacks that the job has."""
        entry = self._entry
        call = bind(to_callable(callback, "callback"), "callback", self.context, entry.on_complete)
        entry.call = in_turn_after(entry.call, call)

    @signal_safe
    def fire_on_tick(self) -> None:
        """Run the tick now, in this thread. A coroutine is handed to the job's loop."""
        self._home.fire(self._entry)

    def next_date(self) -> datetime | None:
        """When the job is next due, or None if it never is."""
        return next(iter(self.next_dates(1)), None)

    def next_dates(self, count: int = 0) -> list[datetime]:
        """The next `count` times at which the job is due, or as many as there are."""
        if whole_number(count, "count", 0) > 1_000_000:
            raise CronError(f"count must be at most 1,000,000, not {count:,}")
        timeline, policy = self._entry.timeline, self._entry.policy
        dates: list[datetime] = []
        instant: float | None = clock.now()
        while instant is not None and len(dates) < count:
            if (instant := first_due(timeline, policy, instant)) is not None:
                dates.append(datetime.fromtimestamp(instant, timeline.zone))
        return dates

    def last_date(self) -> datetime | None:
        """The scheduled time of the last tick that ran."""
        return self._entry.last_date

    @property
    def last_run(self) -> Run | None:
        """The run that ended last in this process, whatever its outcome."""
        return self._entry.last_run

    @property
    def cron_time(self) -> CronTime:
        return self._entry.cron_time

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def context(self) -> object:
        return self if self._context is None else self._context

    @property
    def config(self) -> "JobConfig | None":
        """The `JobConfig` that the job was registered with, or None for one declared in code."""
        return self._config

    @property
    def threshold(self) -> float:
        return self._entry.policy.threshold

    @property
    def wait_for_completion(self) -> bool:
        return self._entry.policy.wait_for_completion

    @property
    def unref_timeout(self) -> bool:
        return self._entry.unref

    @property
    def on_complete(self) -> Callable[[], object] | None:
        return self._entry.on_complete

    @property
    def error_handler(self) -> ErrorHandler | None:
        return self._entry.error_handler

    @property
    def run_once(self) -> bool:
        """Whether its schedule is a one-off date."""
        return self.cron_time.real_date

    @property
    def priority(self) -> int:
        return self._entry.policy.priority

    @property
    def queue(self) -> str:
        return self._entry.policy.queue

    @property
    def is_active(self) -> bool:
        """Whether the job has been started, and has neither been stopped nor run out of ticks."""
        return self._entry.active

    @property
    def is_callback_running(self) -> bool:
        """Whether any tick of the job has begun and not yet ended."""
        return any(run.has_begun for run in self._entry.runs[:])

    @property
    def is_paused(self) -> bool:
        return self._entry.paused

    @property
    def is_orphaned(self) -> bool:
        """Whether it is a stored job that no live process could run, when it was read from the store."""
        return self._entry.orphaned

    def __repr__(self) -> str:
        state = "paused" if self.is_paused else "active" if self.is_active else "inactive"
        return f"<CronJob {self._entry.name!r} at {str(self.cron_time.source)!r}, {state}>"


_INIT = CronJob.__init__.__code__
OPTIONS = frozenset(_INIT.co_varnames[1 : _INIT.co_argcount + _INIT.co_kwonlyargcount])


_DAYS = get_args(Days)
_shared_cron_time = lru_cache(maxsize=1024)(CronTime)


def has_zone(cron_time: object) -> bool:
    return isinstance(cron_time, CronTime) and (cron_time.time_zone, cron_time.utc_offset) != (None, None)


def to_cron_time(
    schedule: Schedule, time_zone: Zone | None, utc_offset: float | None, days: Days
) -> CronTime:
    """Combine a schedule with a job's options. A `CronTime` takes from them what it does not say itself."""
    if (
        isinstance(schedule, str)
        and isinstance(time_zone, str | None)
        and utc_offset is None
        and days in _DAYS
    ):
        return _shared_cron_time(schedule, time_zone, days=days)
    if not isinstance(schedule, CronTime):
        return CronTime(schedule, time_zone, utc_offset, days=days)
    days = schedule.days if days == "either" else days
    if time_zone is None and utc_offset is None:
        if days == schedule.days:
            return schedule
        return CronTime(schedule.source, schedule.time_zone, schedule.utc_offset, days=days)
    combined = CronTime(schedule.source, time_zone, utc_offset, days=days)
    if has_zone(schedule) and timeline_of(combined).zone != timeline_of(schedule).zone:
        raise ExclusiveParametersError(f"{schedule!r} has a zone of its own, and the job was given another")
    return combined
