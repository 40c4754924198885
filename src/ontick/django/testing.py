"""Running a project's jobs and tasks inside one of its tests, in the test's own transaction."""

import asyncio
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections

from ontick import clock
from ontick.django.project import get_scheduler
from ontick.django.tables import empty_store
from ontick.errors import CronError
from ontick.run import Run
from ontick.store import job_rows, jobs
from ontick.testing import VirtualClock
from ontick.ticks.isolation.guard import isolation_suspended

__all__ = ["empty_store", "run_enqueued", "virtual_clock"]


def run_enqueued() -> list[Run]:
    """Run what has been enqueued or triggered for now, and whatever that enqueues. No schedule fires.

    What a tick raises is raised here, even if it has retries left, unless it has an `error_handler`. Returns
    the runs, oldest first.

    Example:
        client.post("/orders/", {"item": "tea"})
        [run] = run_enqueued()
    """
    scheduler = get_scheduler()
    earlier = set(scheduler.history(limit=1_000_000))
    with virtual_clock() as virtual:
        clock.current.raises_each_failure = True  # No time passes here, so no retry would come to fail too.
        virtual.advance()
    return [run for run in reversed(scheduler.history(limit=1_000_000)) if run not in earlier]


@contextmanager
def virtual_clock(start: datetime | str | None = None) -> Iterator[VirtualClock]:
    """Run the scheduler on a `VirtualClock`. Jobs owe no ticks for the time before `start`.

    Example:
        with virtual_clock("2030-01-01T00:00Z") as clock:
            clock.advance(days=1)

    Args:
        start: As for `VirtualClock`.
    """
    scheduler = get_scheduler()
    if scheduler.status().running:
        raise CronError("the scheduler is already running; inside virtual_clock(), call clock.advance()")
    with VirtualClock(start) as virtual, _sharing_connections(), isolation_suspended():
        names = [job.name or "" for job in scheduler.jobs]
        with scheduler.database.transaction() as tx:
            for job in job_rows.lock(tx, names):
                jobs.forgive(tx, job)
        with scheduler:
            yield virtual


@contextmanager
def _sharing_connections() -> Iterator[None]:
    """Give the test's connections to the thread in which coroutine ticks use the ORM."""
    ours = {alias: connections[alias] for alias in connections}
    for connection in ours.values():
        connection.inc_thread_sharing()
    theirs = _swap_in_orm_thread(ours)
    try:
        yield
    finally:
        _swap_in_orm_thread(theirs)
        for connection in ours.values():
            connection.dec_thread_sharing()


def _swap_in_orm_thread(new: Mapping[str, Any]) -> dict[str, Any]:
    def swap() -> dict[str, Any]:
        old = {alias: connections[alias] for alias in new}
        for alias, connection in new.items():
            connections[alias] = connection
        return old

    # From a new thread, as in an async test `sync_to_async` would choose the test's own.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(lambda: asyncio.run(sync_to_async(swap)())).result()
