"""`@reboot`: a job with no ticks, which each host runs as its scheduler starts."""

from collections.abc import Mapping
from typing import Any

AT_START: dict[str, Any] = {"cron_time": "@never", "run_on_init": True, "every_host": True}


def is_at_start(schedule: object, options: Mapping[str, object]) -> bool:
    """`run_on_init` is not asked for, as a store does not keep it for a job from a file."""
    return schedule == AT_START["cron_time"] and bool(options.get("every_host"))
