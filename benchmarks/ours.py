"""ontick's side of the trials of enqueued work. peers.py has the others'."""

import logging
import statistics
import threading
import time

from benchmarks.harness import apart, payloads, scaled
from ontick import Scheduler

WAKES = scaled(60)


def nothing(**payload):
    pass


def open_scheduler(url, function=nothing, **options):
    """A scheduler with the task `work`, which has connected and made its tables."""
    logging.disable()
    scheduler = Scheduler(store=url)
    scheduler.task("work", **options)(function)
    scheduler.history()
    return scheduler


class Tally:
    """Tasks that count their calls. `done` is set by the last of `expected`."""

    def __init__(self, expected):
        self.expected = expected
        self.calls = []
        self.done = threading.Event()

    def function(self, **payload):
        self.calls.append(time.time())
        if len(self.calls) >= self.expected:
            self.done.set()

    async def coroutine(self, **payload):
        self.function()

    def sleeper(self, **payload):
        time.sleep(0.05)
        self.function()


def fill(url, count, at=None):
    open_scheduler(url).enqueue_many("work", payloads(count), at=at)


def work_off(url, count, kind="function", options=None):
    """Runs a second, from the scheduler's start until the last of `count` is in history."""
    tally = Tally(count)
    scheduler = open_scheduler(url, getattr(tally, kind), **options or {})
    began = time.perf_counter()
    with scheduler:
        tally.done.wait()
    return count / (time.perf_counter() - began)


def drain(url, count, kind="function", options=None):
    """Make a backlog in one process, and work it off in another."""
    apart(fill, url, count)
    return apart(work_off, url, count, kind, options)


def rate_for(seconds, scheduler, tally):
    """Runs a second, from when the scheduler has started until all have begun or the time is up."""
    with scheduler:
        began = min([time.time(), *tally.calls[:1]])  # a run may begin before `start` returns
        tally.done.wait(seconds)
        return max(len(tally.calls), 1) / (time.time() - began)


def wake(url):
    """The median milliseconds from the call that commits to the task's start."""
    starts, waits = [], []
    with open_scheduler(url, lambda n: starts.append(time.perf_counter())):
        producer = open_scheduler(url)  # another scheduler, so that only the database can wake the worker
        for n in range(WAKES):
            time.sleep(0.04)
            began = time.perf_counter()
            producer.enqueue("work", {"n": n})
            while len(starts) <= n:
                time.sleep(0.01)
            waits.append(starts[n] - began)
    return statistics.median(waits) * 1000
