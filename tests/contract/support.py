import logging
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from ontick import Scheduler, current_run

BACKENDS = ["memory", "sqlite", "postgresql"]
START = datetime(2030, 1, 1, tzinfo=UTC)
NEVER = "0 0 29 2 *"  # not while a test runs
EVERY_10S = "*/10 * * * * *"

in_memory = pytest.mark.parametrize("place", BACKENDS[:1], indirect=True)
on_stores = pytest.mark.parametrize("place", BACKENDS[1:], indirect=True)
on_sqlite = pytest.mark.parametrize("place", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("place", ["postgresql"], indirect=True)


class Place:
    """Makes schedulers that keep their runs at `url`, or in memory if that is None."""

    def __init__(self, url):
        self.url, self.clock, self._made = url, None, []

    def scheduler(self, **options):
        self._made.append(Scheduler(**{"store": self.url, "time_zone": "UTC"} | options))
        return self._made[-1]

    def started(self, **options):
        scheduler = self.scheduler(**options)
        scheduler.start()
        return scheduler

    def close(self):
        for scheduler in self._made:
            scheduler.stop("0s")


def at(seconds=0, **units):
    return START + timedelta(seconds=seconds, **units)


def seconds(moment):
    return (moment - START).total_seconds()


def nothing():
    pass


def fail():
    raise ValueError("boom")


def ignore(error):
    """An `error_handler`. Without one, a virtual clock raises the tick's error."""


class Ticks(list):
    """A tick that notes the time for which it was scheduled, in seconds from START."""

    def __call__(self):
        self.append(seconds(current_run().scheduled_at))


class Crowd:
    """Counts the ticks that are inside it."""

    def __init__(self):
        self.now = self.most = self.left = 0
        self._lock = threading.Lock()

    @contextmanager
    def joined(self):
        with self._lock:
            self.now += 1
            self.most = max(self.most, self.now)
        try:
            yield
        finally:
            with self._lock:
                self.now, self.left = self.now - 1, self.left + 1


def story(scheduler, name=None):
    """The history, oldest first, as (seconds from START, outcome)."""
    return [(seconds(run.scheduled_at), run.outcome) for run in scheduler.history(name, 10_000)[::-1]]


def endings(scheduler, name=None):
    """The history, oldest first, as (attempt, outcome, is_final)."""
    return [(run.attempt, run.outcome, run.is_final) for run in scheduler.history(name, 10_000)[::-1]]


def logged(caplog, level=logging.ERROR):
    return [each.getMessage() for each in caplog.records if (each.name, each.levelno) == ("ontick", level)]
