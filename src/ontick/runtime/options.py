"""A job's options given as a mapping, with Python's names or node-cron's."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from ontick.errors import CronError, did_you_mean


def read_options(mapping: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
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
    "coalesce": "; did you mean 'missed'?",
    "max_instances": "; did you mean 'wait_for_completion'?",
    "command": "; a command goes in on_tick",
    "sql": "; SQL goes in on_tick, as a mapping with 'sql' and 'database'",
    "function": "; an import path goes in on_tick, as a mapping with 'function'",
}
