"""`JobConfig`: a job as plain data, which can be stored, compared and sent between processes."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import datetime, timedelta
from operator import attrgetter, is_
from typing import Any, Self, TypeAlias

from ontick.durations import Duration, to_text
from ontick.errors import CronError
from ontick.runtime.job import Schedule, to_cron_time
from ontick.runtime.options import read_options
from ontick.runtime.policy import Missed, OnCrash, Policy, flag, identifier, make_policy, to_date
from ontick.schedule import CronTime, Days, timeline_of
from ontick.schedule.zones import Zone, zone_name
from ontick.ticks.function import label, to_callable
from ontick.ticks.shell import ShellCommand

Plain: TypeAlias = str | Mapping[str, Any]

LARGEST = 1_000_000
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


class _KeepsCommand:
    """Room for the command that was parsed to check it, outside the fields that are compared and stored."""

    __slots__ = ("_command",)


@dataclass(frozen=True, slots=True, repr=False)
class JobConfig(_KeepsCommand):
    """A job with `CronJob`'s options, checked when it is made.

    Its tick is `task`, the name of a function registered with `@scheduler.task`, or else `on_tick`: a
    command, `{"sql": ..., "database": ...}` or `{"function": "package.module:name"}`. A task or a function
    is given `payload` as keyword arguments. With no `name`, it is named by a fingerprint of its content.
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
    retries: int = 0
    retry_delay: Duration = "1s"
    jitter: Duration | None = None
    start_at: datetime | str | None = None
    end_at: datetime | str | None = None
    priority: int = 100
    queue: str = "default"
    on_crash: OnCrash = "rerun"

    def __post_init__(self) -> None:
        for key, value in (self._plain_timing() | self._plain_ticks()).items():
            object.__setattr__(self, key, value)
        for key in ("start", "run_on_init", "unref_timeout"):
            flag(getattr(self, key), key)
        if self.name in ("", None):
            content = json.dumps(self.to_dict() | {"name": ""}, sort_keys=True)
            digest = hashlib.sha256(content.encode()).hexdigest()[:16]
            object.__setattr__(self, "name", f"{(self.task or 'job')[:100]}-{digest}")
        identifier(self.name, "name")

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> Self:
        """Read keys in snake_case or camelCase. An unknown one is an error that suggests the near match."""
        options = read_options(mapping, _DEFAULTS)
        if "cron_time" not in options:
            raise CronError("a job needs cron_time")
        return cls(**options)

    def to_dict(self) -> dict[str, Any]:
        """What differs from the defaults, ready for JSON. A database URL is given as it was written."""
        return {key: value for key, default in _DEFAULTS.items() if (value := getattr(self, key)) != default}

    def replace(self, **changes: Any) -> Self:
        """A copy with these changes, under the same name."""
        read_options(changes, _DEFAULTS)
        return replace(self, **changes)

    def options(self) -> dict[str, Any]:
        """The keyword arguments for a `CronJob`, other than its callbacks and those that start it."""
        return dict(zip(_PASSED_ON, _passed_on(self), strict=True))

    def timing(self, default_zone: Zone | None) -> tuple[CronTime, Policy]:
        """The schedule and the run policy, in the given zone unless the config names one."""
        zone = default_zone if self.time_zone is None and self.utc_offset is None else self.time_zone
        cron_time = to_cron_time(self.cron_time, zone, self.utc_offset, self.days)
        options = dict(zip(Policy._fields, _of_policy(self), strict=True))
        return cron_time, make_policy(timeline_of(cron_time).zone, **options)

    @property
    def tick(self) -> str:
        """What it runs, in a few words that hold no secret."""
        if self.on_tick is None:
            return f"task {self.task}"
        return import_path(self.on_tick) or label(to_callable(self.on_tick, "on_tick"))

    @property
    def needs_trust(self) -> bool:
        """Whether it names a command, SQL or an import path, rather than only a registered task."""
        return (self.on_tick, self.on_complete, self.error_handler) != (None, None, None)

    def __hash__(self) -> int:
        return hash((self.name, self.cron_time))

    def __repr__(self) -> str:
        return f"<JobConfig {self.name!r} at {self.cron_time!r}: {self.tick}>"

    def _plain_timing(self) -> dict[str, Any]:
        if all(map(is_, _of_policy(self), _DEFAULT_POLICY)):  # there is only the schedule to check
            cron_time = to_cron_time(self.cron_time, self.time_zone, self.utc_offset, self.days)
            plain = {}
        else:
            cron_time, _ = self.timing(None)
            plain = self._plain_policy()
        return plain | {
            "cron_time": cron_time.source if isinstance(cron_time.source, str) else str(cron_time),
            "time_zone": None if cron_time.time_zone is None else zone_name(timeline_of(cron_time).zone),
            "utc_offset": cron_time.utc_offset,
            "days": cron_time.days,
        }

    def _plain_policy(self) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key in ("time_limit", "retry_delay", "jitter"):
            if isinstance(duration := getattr(self, key), timedelta):
                plain[key] = to_text(duration.total_seconds())
        for key in ("start_at", "end_at"):
            if (moment := getattr(self, key)) is not None:
                plain[key] = to_date(moment, key).isoformat()
        return plain

    def _plain_ticks(self) -> dict[str, Any]:
        if (self.task is None) == (self.on_tick is None):
            raise CronError("a job needs either task or on_tick" + (", not both" if self.task else ""))
        if self.task is not None:
            identifier(self.task, "task")
        keys = ("on_tick", "on_complete", "error_handler", "payload", "context")
        plain = {key: _json_copy(value, key) for key in keys if (value := getattr(self, key)) is not None}
        for key in plain.keys() & keys[:3]:
            if not import_path(plain[key]):
                if key == "error_handler":
                    raise CronError("error_handler must be {'function': 'package.module:name'}")
                tick = to_callable(plain[key], key)
                if key == "on_tick" and isinstance(tick, ShellCommand):
                    plain["_command"] = tick
        if not isinstance(plain.get("payload", {}), dict):
            raise CronError(
                f"payload must be a mapping of keyword arguments, not {type(self.payload).__name__}"
            )
        if self.payload and self.on_tick is not None and not import_path(self.on_tick):
            raise CronError(
                "a payload is for a task or a function; a command takes args, and SQL takes params"
            )
        return plain | {"payload": plain.get("payload") or None}


_DEFAULTS = {field.name: field.default for field in fields(JobConfig)}
_PASSED_ON = _DEFAULTS.keys() - {
    *("on_tick", "task", "payload", "on_complete", "error_handler"),
    *("start", "run_on_init", "unref_timeout"),
}
_passed_on, _of_policy = attrgetter(*_PASSED_ON), attrgetter(*Policy._fields)
_DEFAULT_POLICY = [_DEFAULTS[key] for key in Policy._fields]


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


def _refuse(part: object) -> object:
    if isinstance(part, Mapping):
        return dict(part)
    hint = "; register a function with @scheduler.task, and name it in task" if callable(part) else ""
    raise TypeError(f"it holds a {type(part).__name__}{hint}")


_ENCODER, _DECODER = json.JSONEncoder(default=_refuse, allow_nan=False), json.JSONDecoder()


def _json_copy(value: object, key: str) -> Any:
    try:
        text = _ENCODER.encode(value)
        copy = _DECODER.raw_decode(text)[0]
        if copy != value:
            _check_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise CronError(f"{key} must be plain JSON data: {error}") from None
    if len(text) > LARGEST:
        raise CronError(f"{key} is larger than {LARGEST:,} characters as JSON")
    return copy


def _check_keys(value: object) -> None:
    """JSON would turn other keys into text, and the task would get something else than was registered."""
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("its keys must be text")
        value = list(value.values())
    for part in value if isinstance(value, list | tuple) else ():
        _check_keys(part)
