"""A schedule and its options as the store keeps them: JSON, with only the options that were given.

So a process that does not know some option can still read every job that does not use it.
"""

import json
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple
from zlib import crc32

from ontick.errors import CronError
from ontick.runtime.policy import DEFAULT, Options, Policy, load_options, options_of, to_policy
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.schedule.zones import zone_name

_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
_TICKS = ("cron_time", "days", "time_zone", "start_at", "end_at")


class Timing(NamedTuple):
    cron_time: CronTime
    timeline: Timeline
    options: Options
    policy: Policy  # of these options alone; a task's defaults go beneath them
    has_host_zone: bool  # it names no zone, so it has that of the host that first stored it

    def same_ticks(self, other: "Timing") -> bool:
        mine, theirs = self.policy, other.policy
        return (self.timeline, mine.start_at, mine.end_at) == (other.timeline, theirs.start_at, theirs.end_at)

    def tick_at(self, due: int, last_due: int | None) -> float:
        """The tick that a stored time stands for.

        An interval's instants need not be whole microseconds, and a zone's rules may have changed since
        the time was stored. So it is the nearest tick that has not been handed out.
        """
        moment = due / 1e6
        later = self.timeline.after(moment - 1e-6) or moment
        earlier = self.timeline.before(later) if later - moment > 0.001 else None
        if earlier and earlier > (last_due or 0) / 1e6 + 0.001 and moment - earlier < later - moment:
            return earlier
        return later


def write_options(options: Options) -> str:
    """A ping's URL is a secret, and stays in the code or the config that gave it."""
    return (
        _encode({name: value for name, value in options.items() if name != "ping_url"}) if options else "{}"
    )


def write_timing(cron_time: CronTime, options: Options) -> str:
    fields: dict[str, Any] = {
        "cron_time": cron_time.source if isinstance(cron_time.source, str) else str(cron_time),
        "time_zone": zone_name(timeline_of(cron_time).zone),
        **options,
    }
    if cron_time.days != "either":
        fields["days"] = cron_time.days
    if (cron_time.time_zone, cron_time.utc_offset) == (None, None):
        fields["host_zone"] = True
    return write_options(fields)


def write_policy(cron_time: CronTime, policy: Policy) -> str:
    return write_timing(cron_time, {} if policy is DEFAULT else options_of(policy))


def keeping_zone(new: str, old: str) -> str:
    """A job that names no zone stays in the one it was stored with, whichever host declares it next."""
    try:
        was, fields = _fields(old), _fields(new)
        return (
            _encode(fields | {"time_zone": was["time_zone"]}) if "host_zone" in was.keys() & fields else new
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return new


def with_schedule_of(timing: str, other: str) -> str:
    """The options of one timing, on the schedule of another."""
    read_timing(timing), read_timing(other)  # which refuses one that cannot be read
    of_schedule = {*_TICKS, "host_zone"}
    options = {name: value for name, value in _fields(timing).items() if name not in of_schedule}
    return _encode(options | {name: value for name, value in _fields(other).items() if name in of_schedule})


@lru_cache(maxsize=16384)
def schedule_key(timing: str) -> int:
    """Equal for the timings that have the same ticks, written the same way. It is never 0."""
    fields = _fields(timing)
    if "host_zone" in fields:
        del fields["time_zone"]
    return 1 + crc32(repr(list(map(fields.get, _TICKS))).encode())


@lru_cache(maxsize=16384)
def read_timing(text: str) -> Timing:
    try:
        fields = _fields(text)
        cron_time = CronTime(
            fields.pop("cron_time"), fields.pop("time_zone"), days=fields.pop("days", "either")
        )
        has_host_zone = fields.pop("host_zone", False)
        policy = to_policy(options := load_options(fields))
        return Timing(cron_time, timeline_of(cron_time, policy.start_at), options, policy, has_host_zone)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise CronError(f"its stored schedule cannot be read: {error}") from None


@lru_cache(maxsize=16384)
def read_run(text: str) -> tuple[Timeline | None, Options]:
    """What a run has kept: its job's timing, or only options if it was enqueued."""
    if '"cron_time"' in text:
        return read_timing(text).timeline, read_timing(text).options
    try:
        return None, load_options(json.loads(text))
    except (ValueError, TypeError, AttributeError) as error:
        raise CronError(f"its stored options cannot be read: {error}") from None


def in_format_1(text: str) -> str:
    timing = read_timing(text)
    fields = dict(zip(Policy._fields[:12], timing.policy, strict=False)) | {
        "zone_given": not timing.has_host_zone
    }
    fields["end_at"] = None if timing.policy.end_at == inf else timing.policy.end_at
    return _encode(
        fields
        | {"days": timing.cron_time.days}
        | {key: _fields(text)[key] for key in ("cron_time", "time_zone")}
    )


def _fields(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    if "zone_given" in fields:  # format 1, which wrote every option
        defaults = DEFAULT._asdict() | {"days": "either", "end_at": None}
        fields = {name: value for name, value in fields.items() if defaults.get(name, ...) != value}
        if not fields.pop("zone_given"):
            fields["host_zone"] = True
    return fields
