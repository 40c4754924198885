"""Checking a job's options one at a time, so that a file's every bad value is found and placed."""

from dataclasses import fields

from ontick.config.job_config import JobConfig
from ontick.model.options import read_options

KEYS = {field.name for field in fields(JobConfig)}
# A job may have only one of each of these pairs.
RIVALS = {"time_zone": "utc_offset", "utc_offset": "time_zone", "task": "on_tick", "on_tick": "task"}

_SOUND_JOB = {"name": "job", "cron_time": "@daily", "on_tick": {"function": "module:name"}}


def option_name(key: str) -> str:
    """A key's name in `JobConfig`. An unknown one raises `CronError`."""
    (name,) = read_options({key: True}, KEYS)
    return name


def option_fault(name: str, value: object) -> str | None:
    """What is wrong with one value, found by trying it in a job that is otherwise sound."""
    job: dict[str, object] = {**_SOUND_JOB, name: value}
    if name in RIVALS:
        job[RIVALS[name]] = None
    try:
        JobConfig.from_dict(job)
    except ValueError as error:  # also Python's own, for a number with too many digits to print
        return None if value is None else str(error)
    return None
