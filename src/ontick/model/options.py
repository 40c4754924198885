"""Options as keyword arguments: their types, and reading them under Python's names or node-cron's."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date
from functools import lru_cache
from typing import Any, TypeAlias, TypedDict

from ontick.durations import Duration
from ontick.errors import CronError, did_you_mean
from ontick.model.policy import Missed, OnCrash
from ontick.schedule import Days
from ontick.schedule.zones import Zone
from ontick.ticks.function import Callback

# Not BaseException, for which type checkers would refuse the usual `def handle(error: Exception)`.
ErrorHandler: TypeAlias = Callable[[Any], object]


class RunOptions(TypedDict, total=False):
    """What one enqueued run may set. `CronJob` explains each."""

    time_limit: Duration | None
    retries: int | None
    retry_delay: Duration | None
    priority: int | None
    queue: str | None
    on_crash: OnCrash | None
    concurrency: int | None
    lock: str | None
    isolate: bool | None


class TaskOptions(RunOptions, total=False):
    """What a task may set for all its runs."""

    error_handler: ErrorHandler | None
    ping_url: str | None
    rate: str | None


class ScheduleOptions(RunOptions, total=False):
    """What a job and a `JobConfig` take alike."""

    name: str | None
    start: bool | None
    run_on_init: bool | None
    unref_timeout: bool | None
    context: Any
    time_zone: Zone | None
    utc_offset: float | None
    days: Days | None
    wait_for_completion: bool | None
    threshold: float | None
    missed: Missed | None
    jitter: Duration | None
    start_at: date | str | None
    end_at: date | str | None
    ping_url: str | None
    every_host: bool | None


class JobOptions(ScheduleOptions, total=False):
    """The options of `CronJob`."""

    on_complete: Callback | None
    error_handler: ErrorHandler | None


def read_options(mapping: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    """Return the options under their snake_case names, without those set to None."""
    if not isinstance(mapping, Mapping):
        raise CronError(f"a job's options must be a mapping, not {type(mapping).__name__}")
    options: dict[str, Any] = {}
    for key, value in mapping.items():
        name = key if key in known else _snake_case(key)
        if name not in known:
            raise CronError(f"unknown option {key!r}{_HINTS.get(name) or did_you_mean(name, known)}")
        if name in options:
            raise CronError(f"{name} is given twice, once as {key!r}")
        if value is not None:
            options[name] = value
    return options


@lru_cache(maxsize=256)
def _snake_case(key: object) -> str:
    return re.sub(r"(?<=[a-z])[A-Z]", r"_\g<0>", str(key)).lower()


_HINTS = {
    "schedule": "; did you mean 'cron_time'?",
    "cron": "; did you mean 'cron_time'?",
    "timeout": "; did you mean 'time_limit'?",
    "tz": "; did you mean 'time_zone'?",
    "id": "; did you mean 'name'?",
    **dict.fromkeys(("args", "kwargs"), "; bind arguments with functools.partial, or give a task a payload"),
    "misfire_grace_time": "; did you mean 'threshold', in milliseconds?",
    "rate": "; a rate belongs to a task, as in @scheduler.task(rate='10/s')",
    "coalesce": "; did you mean 'missed'?",
    "max_instances": "; did you mean 'wait_for_completion'?",
    "command": "; a command goes in on_tick",
    "sql": "; SQL goes in on_tick, as a mapping with 'sql' and 'database'",
    "function": "; an import path goes in on_tick, as a mapping with 'function'",
}
