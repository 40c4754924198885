"""A job as a frozen value. A run keeps the `Work` that it came due with, whatever becomes of its job."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from datetime import MAXYEAR, UTC, datetime, time, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias, get_args

from ontick.checks import flag, identifier, to_date
from ontick.errors import CronError, ExclusiveParametersError
from ontick.model.options import ErrorHandler
from ontick.model.policy import Policy, check_options, describe_options, to_policy
from ontick.schedule import CronTime, Days, Timeline, timeline_of
from ontick.schedule.zones import Zone, to_timestamp
from ontick.ticks.base import Tick
from ontick.ticks.function import (
    Call,
    bind,
    check_takes,
    is_coroutine_function,
    label,
    source_of,
    to_callable,
    uses_window,
)
from ontick.ticks.steps import Steps
from ontick.timestamps import from_timestamp

Schedule: TypeAlias = CronTime | str | datetime

MOST_DATES = 1_000_000
_EARLIEST = datetime(1, 1, 2, tzinfo=UTC).timestamp()


class Work(NamedTuple):
    """What a run does, and by which rules."""

    name: str
    policy: Policy
    zone: tzinfo
    timeline: Timeline | None  # None for a task
    call: Callable[..., object]  # given the payload as keyword arguments
    is_coroutine: bool
    group: Hashable | None  # runs of one group share a `concurrency` limit; see `group_of`
    error_handler: ErrorHandler | None = None
    payload: str | None = None  # JSON
    task: str | None = None  # the name of the task that it calls
    load: "Callable[[], Work] | None" = None  # gives the real thing, if that takes an import


class JobSpec(NamedTuple):
    work: Work
    cron_time: CronTime
    timeline: Timeline
    on_complete: Call | None = None
    unref: bool = False
    config: object = None  # the `JobConfig` that it was made from

    def with_time(self, cron_time: CronTime) -> Self:
        timeline = timeline_of(cron_time, self.timeline.start_at, self.timeline.end_at)
        work = self.work._replace(zone=timeline.zone, timeline=timeline)
        return self._replace(work=work, cron_time=cron_time, timeline=timeline)


def make_spec(
    schedule: Schedule, tick: Callable[..., object], context: object, given: Mapping[str, Any]
) -> JobSpec:
    """Check a job that is declared in code. `given` holds its options, under the names of `CronJob`."""
    cron_time = to_cron_time(
        schedule, given.get("time_zone"), given.get("utc_offset"), given.get("days", "either")
    )
    timeline = bounded_timeline(cron_time, given.get("start_at"), given.get("end_at"))
    policy = to_policy(check_options(given, uses_window=uses_window(tick)))
    on_complete = None
    if (callback := given.get("on_complete")) is not None:
        on_complete = bind(to_callable(callback, "on_complete"), "on_complete", context, None)
    if (handler := given.get("error_handler")) is not None:
        check_takes(handler, "error_handler", "exception")
    call = bind(tick, "on_tick", context, on_complete)
    check_isolation(call, policy)
    name = label(tick) if given.get("name") is None else identifier(given["name"], "name")
    work = Work(
        name, policy, timeline.zone, timeline, call, is_coroutine_function(tick), group_of(tick), handler
    )
    return JobSpec(work, cron_time, timeline, on_complete, flag(given.get("unref_timeout"), "unref_timeout"))


def bounded_timeline(cron_time: CronTime, start_at: object, end_at: object) -> Timeline:
    """A job's ticks, from its schedule and its dates as a user gave them. Naive ones are in its zone."""
    timeline = timeline_of(cron_time)
    if start_at is None and end_at is None:
        return timeline
    first = last = None
    if start_at is not None:
        first = to_timestamp(to_date(start_at, "start_at"), timeline.zone)
    if end_at is not None:
        last = to_timestamp(to_date(end_at, "end_at", time.max), timeline.zone)
    if first is not None and last is not None and last < first:
        raise CronError(f"end_at ({end_at}) is before start_at ({start_at})")
    return timeline_of(cron_time, first, last)


def describe_job(timeline: Timeline, policy: Policy) -> dict[str, object]:
    """A job's dates, and its options that differ from the defaults, as users write them."""
    options = describe_options(policy)
    for name, instant in (("start_at", timeline.start_at), ("end_at", timeline.end_at)):
        if instant is not None:
            options[name] = from_timestamp(instant, timeline.zone).isoformat()
    return options


def next_dates(timeline: Timeline, now: float, count: int) -> list[datetime]:
    """The next `count` ticks, or fewer if the schedule runs out."""
    if count > MOST_DATES:
        raise CronError(f"count must be at most {MOST_DATES:,}, not {count:,}")
    dates: list[datetime] = []
    instant: float | None = now
    with suppress(CronError):  # Its calendar has no more data. The job stops there, and that is a problem.
        while instant is not None and len(dates) < count:
            instant = timeline.after(instant)
            if instant is not None:
                dates.append(from_timestamp(instant, timeline.zone))
    return dates


def to_run_time(moment: object, name: str, zone: tzinfo, or_else: str = "") -> float:
    """A time that a user gave for a run. `datetime.max` cannot be shown in every zone, so it is refused."""
    date = to_date(moment, name, or_else=or_else)
    if date.year >= MAXYEAR:
        raise CronError(f"{name} must be before the year {MAXYEAR}, not {date}")
    return max(to_timestamp(date, zone), _EARLIEST)


def group_of(tick: Callable[..., object]) -> Hashable | None:
    """A function's runs are limited together, and so are those on one database. Commands are not.

    Steps count with the first of them that has a group.
    """
    if isinstance(tick, Steps):
        return next(filter(None, (group_of(step.call) for step in tick.steps)), None)
    return tick.resource if isinstance(tick, Tick) else source_of(tick)


def check_isolation_here(name: str) -> None:
    """Refuse to run an isolated job or task from a script that its processes would run again."""
    from ontick.ticks.isolated import check_script

    check_script(repr(name))


def check_isolation(function: Callable[..., object], policy: Policy) -> None:
    """Refuse `isolate=True` for what cannot be sent to another process."""
    if policy.isolate:
        if isinstance(function, Tick):
            raise CronError(f"isolate is for functions; {function} can be ended without it")
        from ontick.ticks.isolated import check_sendable

        check_sendable(function, "the function")


_DAYS = get_args(Days)
_shared_cron_time = lru_cache(maxsize=4096)(CronTime)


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
