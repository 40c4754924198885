"""Several worker processes on one database."""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

from benchmarks import ours

_signals = {}  # in a worker, what it shares with the others


@contextmanager
def fleet(url, processes, options=None):
    """Have the workers running during the block. Gives a list that then gets the time of each run's start."""
    context = get_context("spawn")
    started, stop = context.Barrier(processes + 1), context.Event()
    starts = []
    with ProcessPoolExecutor(processes, context, _share, (started, stop)) as pool:
        workers = [pool.submit(_work, url, options or {}) for _ in range(processes)]
        try:
            started.wait(120)
            yield starts
        finally:
            stop.set()
            for worker in workers:
                starts += worker.result()
    starts.sort()


def wait_until_empty(scheduler):
    while scheduler.in_progress(limit=1):
        time.sleep(0.25)


def _share(started, stop):
    _signals.update(started=started, stop=stop)


def _work(url, options):
    starts = []
    with ours.open_scheduler(url, lambda n: starts.append(time.time()), **options):
        _signals["started"].wait()
        _signals["stop"].wait()
    return starts
