"""`@reboot`: a job that runs as its scheduler starts, and whose schedule ended long ago."""

from datetime import UTC, datetime
from typing import Any

from ontick.config.job_config import JobConfig

_ENDED = datetime(1971, 1, 1, tzinfo=UTC)

AT_START: dict[str, Any] = {"cron_time": "@yearly", "end_at": _ENDED.isoformat(), "run_on_init": True}


def is_at_start(config: JobConfig) -> bool:
    return is_end_of_at_start(config.end_at)


def is_end_of_at_start(end_at: object) -> bool:
    """For a job that was read from a store, which keeps only the timing of one from a file."""
    return isinstance(end_at, str) and datetime.fromisoformat(end_at) == _ENDED
