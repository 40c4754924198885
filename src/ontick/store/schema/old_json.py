"""The JSON that formats 1 and 2 keep in their columns."""

import json
import re
from functools import lru_cache
from typing import Any

# Format 1 wrote every option in a timing. Later formats leave out those that have these values.
_FORMAT_1_DEFAULTS = {
    "days": "either",
    "wait_for_completion": True,
    "threshold": 250,
    "missed": "run_once",
    "time_limit": None,
    "retries": 0,
    "retry_delay": 1.0,
    "jitter": 0.0,
    "start_at": None,
    "end_at": None,
    "priority": 100,
    "queue": "default",
    "on_crash": "rerun",
}


def read_object(text: str | None) -> dict[str, Any]:
    """Empty if it is damaged. Such a value is copied as it is, to be reported by whatever next needs it."""
    try:
        value = json.loads(text or "{}")
    except ValueError:
        return {}
    if not isinstance(value, dict):
        return {}
    return value


def write_object(fields: dict[str, Any]) -> str:
    return json.dumps(fields, separators=(",", ":"), sort_keys=True)


@lru_cache(maxsize=4096)
def modern_timing(text: str) -> str:
    """A timing in the form of formats 2 and 3. Format 2 left those of format 1 as they were."""
    fields = read_object(text)
    if "zone_given" not in fields:
        return text
    if not fields.pop("zone_given"):
        fields["host_zone"] = True
    for name, default in _FORMAT_1_DEFAULTS.items():
        if name in fields and fields[name] == default:
            del fields[name]
    return write_object(fields)


_DURATIONS = ("time_limit", "retry_delay", "jitter")
_TICKS = ("on_tick", "on_complete", "error_handler")


@lru_cache(maxsize=4096)
def with_small_minutes(text: str | None) -> str | None:
    """A timing or a config with `m` in each duration that had only `M` to show that it is in minutes.

    Formats 1 and 2 allowed that, and it is now refused.
    """
    fields = read_object(text)
    places = [(fields, name) for name in ("cron_time", *_DURATIONS)]
    for name in _TICKS:
        tick = fields.get(name)
        if isinstance(tick, dict) and isinstance(tick.get("options"), dict):
            places.append((tick["options"], "timeout"))
    capitals = [(holder, name) for holder, name in places if _has_lone_capital_m(holder.get(name))]
    if not capitals:
        return text
    for holder, name in capitals:
        holder[name] = holder[name].replace("M", "m")
    return json.dumps(fields, separators=(",", ":"))


def _has_lone_capital_m(value: object) -> bool:
    if not (isinstance(value, str) and "M" in value):
        return False
    return re.fullmatch(r"[\s\ufeff]*(?:@every)?[\s0-9.wdm]+", value, re.IGNORECASE) is not None
