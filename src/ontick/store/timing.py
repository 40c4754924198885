"""A schedule and its options as the store keeps them: JSON, with only the options that were given.

So a process that does not know some option can still read every job that does not use it.
"""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ontick.errors import CronError
from ontick.model.jobs import CORRECTION
from ontick.model.policy import DEFAULT, Options, Policy, load_options, options_of, to_policy
from ontick.model.spec import JobSpec
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.schedule.zones import zone_name

_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
_OF_SCHEDULE = ("cron_time", "days", "time_zone", "host_zone", "start_at", "end_at")


class Timing(NamedTuple):
    cron_time: CronTime
    timeline: Timeline
    options: Options
    policy: Policy  # It is of these options alone. A task's defaults go beneath them.

    def tick_at(self, due: int, last_due: int | None) -> float | None:
        """The tick that a stored time stands for.

        The time is rounded, and a zone's rules or its holidays may have changed since it was stored. So this
        is the nearest tick that has not been handed out.
        """
        moment = due / 1e6
        later = self.timeline.after(moment - 1e-6)
        if later is not None and later - moment <= 0.001:
            return later
        earlier = self.timeline.before(moment)
        handed_out = moment - CORRECTION if last_due is None else last_due / 1e6 + 0.001
        if earlier is None or earlier <= handed_out:
            return later
        if later is None or moment - earlier < later - moment:
            return earlier
        return later


class RunTiming(NamedTuple):
    timeline: Timeline | None  # It is None for an enqueued run.
    options: Options


def write_options(options: Options) -> str:
    """A ping's URL is a secret, and stays in the code or the config that gave it."""
    if not options:
        return "{}"
    return _encode({name: value for name, value in options.items() if name != "ping_url"})


def write_timing(cron_time: CronTime, timeline: Timeline, options: Options) -> str:
    fields: dict[str, Any] = {
        "cron_time": cron_time.source if isinstance(cron_time.source, str) else str(cron_time),
        "time_zone": zone_name(timeline.zone),
        **options,
    }
    if cron_time.days != "either":
        fields["days"] = cron_time.days
    if (cron_time.time_zone, cron_time.utc_offset) == (None, None):
        fields["host_zone"] = True
    if timeline.start_at is not None:
        fields["start_at"] = timeline.start_at
    if timeline.end_at is not None:
        fields["end_at"] = timeline.end_at
    return write_options(fields)


def write_spec(spec: JobSpec) -> str:
    policy = spec.work.policy
    return write_timing(spec.cron_time, spec.timeline, {} if policy is DEFAULT else options_of(policy))


def keeping_zone(new: str, old: str) -> str:
    """A job that names no zone stays in the one it was stored with, whichever host declares it next."""
    with suppress(ValueError, TypeError, KeyError):  # The old one cannot be read.
        was, fields = json.loads(old), json.loads(new)
        if "host_zone" in was and "host_zone" in fields:
            return _encode(fields | {"time_zone": was["time_zone"]})
    return new


def with_schedule_of(timing: str, other: str) -> str:
    """The options of one timing, on the schedule of another. Raises `CronError` if one cannot be read."""
    read_timing(other)
    schedule = {name: value for name, value in json.loads(other).items() if name in _OF_SCHEDULE}
    return _encode({**read_timing(timing).options, **schedule})


@lru_cache(maxsize=16384)
def read_timing(text: str) -> Timing:
    try:
        fields = json.loads(text)
        cron_time = CronTime(fields["cron_time"], fields["time_zone"], days=fields.get("days", "either"))
        timeline = timeline_of(cron_time, _instant(fields.get("start_at")), _instant(fields.get("end_at")))
        options = load_options({name: value for name, value in fields.items() if name not in _OF_SCHEDULE})
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise CronError(f"its stored schedule cannot be read: {error}") from None
    return Timing(cron_time, timeline, options, to_policy(options))


@lru_cache(maxsize=16384)
def read_run(text: str) -> RunTiming:
    """What a run has kept: its job's timing, or only options if it was enqueued."""
    if '"cron_time":' in text:
        timing = read_timing(text)
        return RunTiming(timing.timeline, timing.options)
    try:
        return RunTiming(None, load_options(json.loads(text)))
    except (ValueError, TypeError, AttributeError) as error:
        raise CronError(f"its stored options cannot be read: {error}") from None


def timeline_in(timing: str | None) -> Timeline | None:
    """For showing a run, which is done even if its timing cannot be read."""
    if timing:
        with suppress(CronError):
            return read_run(timing).timeline
    return None


def can_be_read(timing: str) -> bool:
    with suppress(CronError):
        read_run(timing)
        return True
    return False


def skips_none(timing: str) -> bool:
    with suppress(CronError):
        return read_timing(timing).policy.skips_none
    return False


def is_on_every_host(timing: str) -> bool:
    with suppress(CronError):
        return read_timing(timing).policy.every_host
    return False


def _instant(value: Any) -> float | None:
    if value is not None and not -1e12 <= value <= 1e12:
        raise ValueError(f"{value!r} is no time")
    return value  # type: ignore[no-any-return]
