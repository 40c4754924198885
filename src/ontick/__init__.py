"""Cron for Python: right at every clock change, from a three-line script to many hosts."""

from importlib import import_module
from typing import TYPE_CHECKING

from ontick.errors import (
    CronError,
    ExclusiveParametersError,
    GiveUp,
    RetryLater,
    UnknownJobError,
    UnknownRunError,
)
from ontick.run import Outcome, Run, current_run

if TYPE_CHECKING:
    from ontick.config.job_config import JobConfig
    from ontick.config.providers import ConfigProvider, MemoryConfigProvider
    from ontick.job import CronJob
    from ontick.monitoring.problems import Problem
    from ontick.schedule import CronTime, send_at, timeout, validate_cron_expression
    from ontick.scheduler import Scheduler
    from ontick.stopping import stop_all
    from ontick.ticks.celery import CeleryTask
    from ontick.ticks.shell import ShellCommand
    from ontick.ticks.sql import SqlCommand

__all__ = [
    "CeleryTask",
    "ConfigProvider",
    "CronError",
    "CronJob",
    "CronTime",
    "ExclusiveParametersError",
    "GiveUp",
    "JobConfig",
    "MemoryConfigProvider",
    "Outcome",
    "Problem",
    "RetryLater",
    "Run",
    "Scheduler",
    "ShellCommand",
    "SqlCommand",
    "UnknownJobError",
    "UnknownRunError",
    "current_run",
    "send_at",
    "stop_all",
    "timeout",
    "validate_cron_expression",
]

# Each name is imported on first use, so a program starts only as slowly as what it needs.
_HOMES = {
    "CeleryTask": "ticks.celery",
    "ConfigProvider": "config.providers",
    "CronJob": "job",
    "CronTime": "schedule",
    "JobConfig": "config.job_config",
    "MemoryConfigProvider": "config.providers",
    "Problem": "monitoring.problems",
    "Scheduler": "scheduler",
    "ShellCommand": "ticks.shell",
    "SqlCommand": "ticks.sql",
    "send_at": "schedule",
    "stop_all": "stopping",
    "timeout": "schedule",
    "validate_cron_expression": "schedule",
}

if not TYPE_CHECKING:  # hidden from type checkers, which would then accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ontick' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"ontick.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
