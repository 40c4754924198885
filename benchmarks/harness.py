"""What the topics share: the scale of a run, processes and databases for each trial, and ways to time."""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

from tests.postgres import Cluster

SCALE_VARIABLE = "ONTICK_BENCHMARK_SCALE"  # in the environment, so that each trial's process has it too


def scaled(count):
    """A size of work, as `--scale` changes it."""
    return max(round(count * float(os.environ.get(SCALE_VARIABLE, 1))), 2)


def apart(function, *args):
    """Call a function in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def postgres(**settings):
    """A local server with PostgreSQL's default durability."""
    return Cluster(fsync="on", max_connections=200, **settings)


@contextmanager
def databases():
    """For each kind of store, a function that gives the URL of an empty database."""
    with postgres() as cluster, tempfile.TemporaryDirectory() as directory:
        yield {
            "PostgreSQL": cluster.new_database,
            "SQLite": lambda: f"sqlite:///{tempfile.mkdtemp(dir=directory)}/jobs.db",
        }


def timed(call):
    """The seconds that a call takes, and its result."""
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def milliseconds(call):
    """The best of three."""
    return min(timed(call)[0] for _ in range(3)) * 1000


def payloads(count):
    return [{"n": n} for n in range(count)]


def peak_megabytes():
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "darwin":
        return peak / 1e6
    return peak / 1e3
