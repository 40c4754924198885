"""`JobConfig`: a job as plain data, which can be stored, compared and sent between processes."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple, Self, TypeAlias, Unpack, cast

from ontick import clock
from ontick.checks import flag, identifier, task_name, to_date, to_day, whole_number
from ontick.durations import Duration, to_text
from ontick.errors import CronError
from ontick.json_data import json_text
from ontick.model.options import ScheduleOptions, read_options
from ontick.model.policy import Missed, OnCrash, Policy, check_options
from ontick.model.spec import Schedule, bounded_timeline, next_dates, to_cron_time
from ontick.schedule import CronTime, Days, Timeline, timeline_of
from ontick.schedule.zones import Zone, zone_name
from ontick.ticks.function import label, to_callable, to_steps, uses_window
from ontick.ticks.shell import ShellCommand

Plain: TypeAlias = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]

_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


class ConfigOptions(ScheduleOptions, total=False):
    """The parameters of `JobConfig`."""

    cron_time: Schedule
    on_tick: Plain | None
    task: str | None
    payload: Mapping[str, Any] | None
    on_complete: Plain | None
    error_handler: Plain | None


class _Checked:
    """Room for what was worked out to check a config, outside the fields that are compared and stored."""

    __slots__ = ("_command", "_options", "_uses_window")


@dataclass(frozen=True, slots=True, repr=False)
class JobConfig(_Checked):
    """A job as plain data, checked when it is made.

    It also takes the other options of `CronJob`. One that is left as None is its task's, or else the default.

    Example:
        scheduler.register(JobConfig("0 9 * * mon", name="report:acme", task="report", payload={"id": 7}))

    Args:
        cron_time: A cron expression, a `CronTime`, or a `datetime` at which to run once.
        on_tick: In place of `task`: a command, `{"sql": ..., "database": ...}` or
            `{"function": "package.module:name"}`, or a list of those to run in order.
        name: The default is a fingerprint of its content, so the same config twice is one job.
        task: The name of a function that is decorated with `@scheduler.task`.
        payload: Keyword arguments for the task, the function or each step that is one, as JSON of up to
            1,000,000 characters.
        on_complete: In the forms of `on_tick`. A job in a store is never stopped, so there it is only passed
            to the tick.
        error_handler: As `{"function": "package.module:name"}`.
        context: JSON data, given to a function that has no payload.
        start: False registers it paused.
        run_on_init: Also run it once when it is first loaded.
        wait_for_completion: As for `CronJob`, but on by default.
    """

    cron_time: Schedule
    on_tick: Plain | None = None
    _: KW_ONLY
    name: str = ""
    task: str | None = None
    payload: Mapping[str, Any] | None = None
    on_complete: Plain | None = None
    error_handler: Plain | None = None
    context: Any = None
    start: bool = True
    run_on_init: bool = False
    unref_timeout: bool = False
    time_zone: Zone | None = None
    utc_offset: float | None = None
    days: Days = "either"
    wait_for_completion: bool = True
    threshold: float | None = None
    missed: Missed | None = None
    time_limit: Duration | None = None
    retries: int | None = None
    retry_delay: Duration | None = None
    jitter: Duration | None = None
    start_at: date | str | None = None
    end_at: date | str | None = None
    priority: int | None = None
    queue: str | None = None
    on_crash: OnCrash | None = None
    concurrency: int | None = None
    lock: str | None = None
    isolate: bool | None = None
    ping_url: str | None = None
    every_host: bool | None = None

    def __post_init__(self) -> None:
        for key in ("start", "run_on_init", "unref_timeout"):
            flag(getattr(self, key), key)
        for make_plain in (self._plain_ticks, self._plain_timing):
            for key, value in make_plain().items():
                object.__setattr__(self, key, value)
        if self.name in ("", None):
            prefix = (self.task or "job")[:100]
            object.__setattr__(self, "name", f"{prefix}-{_fingerprint(self.to_dict())}")
        identifier(self.name, "name")

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> Self:
        """Read keys in snake_case or camelCase. An unknown one is an error that suggests the near match.

        Args:
            mapping: The parameters of `JobConfig`, by name.
        """
        options = read_options(mapping, _DEFAULTS)
        if "cron_time" not in options:
            raise CronError("a job needs cron_time")
        return cls(**options)

    def to_dict(self) -> dict[str, Any]:
        """What was given, ready for JSON. A database URL is given as it was written."""
        return {
            key: getattr(self, key) for key, default in _DEFAULTS.items() if getattr(self, key) != default
        }

    def replace(self, **changes: Unpack[ConfigOptions]) -> Self:
        """A copy with these changes, under the same name.

        Args:
            **changes: Parameters of `JobConfig`.
        """
        read_options(changes, _DEFAULTS)
        return replace(self, **cast(dict[str, Any], changes))

    def next_dates(self, count: int, time_zone: Zone | None = None) -> list[datetime]:
        """The next times at which the job would be due, within its `start_at` and `end_at`.

        Args:
            count: How many, up to a million. There are fewer if it runs out.
            time_zone: Used unless the config names a zone. The default is the system's.
        """
        timeline = checked_timing(self, time_zone).timeline
        return next_dates(timeline, clock.now(), whole_number(count, "count", 0))

    @property
    def tick(self) -> str:
        """What it runs, in a few words that hold no secret."""
        if self.on_tick is None:
            return f"task {self.task}"
        return label(read_tick(self.on_tick, "on_tick", _stand_in))

    @property
    def needs_trust(self) -> bool:
        """Whether it names a command, SQL, an import path or an environment variable, and not only a task."""
        names_code = (self.on_tick, self.on_complete, self.error_handler) != (None, None, None)
        return names_code or "${" in (self.ping_url or "")

    def __hash__(self) -> int:
        return hash((self.name, self.cron_time))

    def __repr__(self) -> str:
        return f"<JobConfig {self.name!r} at {self.cron_time!r}: {self.tick}>"

    def _plain_timing(self) -> dict[str, Any]:
        """Check the schedule and the options, and return those fields in the form in which they are kept."""
        cron_time, _, options = checked_timing(self, None)
        return self._plain_policy() | {
            "_options": options,
            "cron_time": cron_time.source if isinstance(cron_time.source, str) else str(cron_time),
            "time_zone": None if cron_time.time_zone is None else zone_name(timeline_of(cron_time).zone),
            "utc_offset": cron_time.utc_offset,
            "days": cron_time.days,
        }

    def _plain_policy(self) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key in ("time_limit", "retry_delay", "jitter"):
            duration = getattr(self, key)
            if isinstance(duration, timedelta):
                plain[key] = to_text(duration.total_seconds())
        for key in ("start_at", "end_at"):
            moment = getattr(self, key)
            if moment is not None:
                plain[key] = (to_day(moment) or to_date(moment, key)).isoformat()
        return plain

    def _plain_ticks(self) -> dict[str, Any]:
        """Check what the job runs, and return those fields as JSON data that the caller does not share."""
        if (self.task is None) == (self.on_tick is None):
            raise CronError("a job needs either task or on_tick" + (", not both" if self.task else ""))
        if self.task is not None:
            task_name(self.task, "task")
        plain = {}
        for key in ("on_tick", "on_complete", "error_handler", "payload", "context"):
            value = getattr(self, key)
            if value is not None:
                plain[key] = json.loads(json_text(value, key))
        if "error_handler" in plain and not import_path(plain["error_handler"]):
            raise CronError("error_handler must be {'function': 'package.module:name'}")
        if "on_complete" in plain:
            read_tick(plain["on_complete"], "on_complete", _stand_in)
        if "on_tick" in plain:
            tick = read_tick(plain["on_tick"], "on_tick", _stand_in)
            plain["_uses_window"] = uses_window(tick)
            if isinstance(tick, ShellCommand):
                plain["_command"] = tick
        if not isinstance(plain.get("payload", {}), dict):
            raise CronError(
                f"payload must be a mapping of keyword arguments, not {type(self.payload).__name__}"
            )
        if self.payload and self.on_tick is not None and not any(map(import_path, steps_of(self.on_tick))):
            raise CronError(
                "a payload is for a task or a function; a command takes args, and SQL takes params"
            )
        return plain | {"payload": plain.get("payload") or None}


_DEFAULTS = {field.name: field.default for field in fields(JobConfig)}
_OF_POLICY = [name for name in Policy._fields if name in _DEFAULTS]
_NOT_IN_FINGERPRINT = [
    ("retries", 0),
    ("retry_delay", "1s"),
    ("priority", 100),
    ("queue", "default"),
    ("on_crash", "rerun"),
]


def _fingerprint(given: Mapping[str, Any]) -> str:
    """Stored jobs are found by this, so it must never change.

    An option that is given its default does not count, and a date alone counts as its midnight.
    """
    telling = dict(item for item in given.items() if item not in _NOT_IN_FINGERPRINT)
    telling |= {key: to_date(given[key], key).isoformat() for key in given.keys() & {"start_at", "end_at"}}
    return hashlib.sha256(json.dumps(telling | {"name": ""}, sort_keys=True).encode()).hexdigest()[:16]


class CheckedTiming(NamedTuple):
    cron_time: CronTime
    timeline: Timeline
    options: dict[str, Any]  # These are only those that the config gives.


def checked_timing(config: JobConfig, default_zone: Zone | None) -> CheckedTiming:
    """A config's schedule, and its options for running."""
    zone = config.time_zone
    if zone is None and config.utc_offset is None:
        zone = default_zone
    cron_time = to_cron_time(config.cron_time, zone, config.utc_offset, config.days)
    timeline = bounded_timeline(cron_time, config.start_at, config.end_at)
    options = getattr(config, "_options", None)
    if options is None:
        given = {name: getattr(config, name) for name in _OF_POLICY}
        if given["wait_for_completion"] is True:
            del given["wait_for_completion"]
        if not config.start:
            given["starts_paused"] = True
        options = check_options(given, uses_window=getattr(config, "_uses_window", False))
    return CheckedTiming(cron_time, timeline, options)


def parsed_command(config: JobConfig) -> ShellCommand | None:
    """Its tick, if that is a command. It was parsed when the config was checked."""
    return getattr(config, "_command", None)


def read_tick(tick: Plain, role: str, load: Callable[[str], Callable[..., object]]) -> Callable[..., object]:
    """Something to call for a tick that is given as data. `load` gives the function for an import path."""
    if isinstance(tick, list | tuple):
        return to_steps(tick, role, lambda step, its_role: read_tick(step, its_role, load))
    path = import_path(tick)
    if path:
        return load(path)
    return to_callable(tick, role)


def _stand_in(path: str) -> Callable[..., object]:
    """What takes a function's place while a config is checked, as that must import nothing."""

    def function() -> None:
        raise CronError(f"{path} has not been imported")

    function.__name__ = path
    return function


def steps_of(tick: Plain) -> list[Plain]:
    """The steps of a tick that is a list; or else the tick alone."""
    if isinstance(tick, list | tuple):
        return [step for item in tick for step in steps_of(item)]
    return [tick]


def import_path(tick: Plain) -> str | None:
    """The path in `{"function": "package.module:name"}`; None for any other kind of tick."""
    if not (isinstance(tick, Mapping) and "function" in tick):
        return None
    path = tick["function"]
    if len(tick) > 1 or not (isinstance(path, str) and _IMPORT_PATH.fullmatch(path)):
        raise CronError(
            "a function is written {'function': 'package.module:name'}, with its arguments in payload"
        )
    return path
