"""`@reboot`: a job that runs as its scheduler starts, and whose schedule ended long ago."""

from datetime import UTC, datetime
from typing import Any

from ontick.config.job_config import JobConfig
from ontick.runtime.job import CronJob

_ENDED = datetime(1971, 1, 1, tzinfo=UTC)

AT_START: dict[str, Any] = {"cron_time": "@yearly", "end_at": _ENDED.isoformat(), "run_on_init": True}


def is_at_start(job: JobConfig | CronJob) -> bool:
    """Also for a job that was read from a store, which keeps only the timing of one from a file."""
    if isinstance(job, CronJob):
        return job._entry.policy.end_at == _ENDED.timestamp()
    return bool(job.end_at == AT_START["end_at"])
