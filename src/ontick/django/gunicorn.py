"""gunicorn's hooks for running jobs in its workers: `gunicorn -c python:ontick.django.gunicorn`."""

from typing import Any

_started: list[Any] = []


def post_worker_init(worker: Any) -> None:
    """Start the scheduler, once the worker has loaded the project."""
    from ontick.django.project import get_scheduler

    get_scheduler().start()
    _started.append(get_scheduler())


def worker_exit(server: Any, worker: Any) -> None:
    """Let running ticks finish. gunicorn may also call this in its master, which has started nothing."""
    for scheduler in _started:
        scheduler.stop()
