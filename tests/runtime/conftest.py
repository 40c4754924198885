import threading

import pytest

from ontick import CronJob, Scheduler
from ontick.runtime.engine import ENGINES
from ontick.testing import VirtualClock
from tests.runtime.support import START


@pytest.fixture
def clock():
    with VirtualClock(START) as clock:
        yield clock


@pytest.fixture
def scheduler(clock):
    """A started scheduler on the virtual clock."""
    with Scheduler(time_zone="UTC") as scheduler:
        yield scheduler


@pytest.fixture
def gate():
    """An event for ticks to hang on. It opens when the test ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def live():
    """Makes started schedulers on the real clock, and stops them when the test ends."""
    made = []

    def make(**options):
        made.append(Scheduler(**options))
        made[-1].start()
        return made[-1]

    yield make
    for scheduler in made:
        scheduler.stop(grace="0s")


@pytest.fixture
def bare(gate):
    """Makes started bare jobs on the real clock, and stops them when the test ends."""
    made = []

    def make(*args, **options):
        made.append(CronJob(*args, start=True, unref_timeout=True, **options))
        return made[-1]

    yield make
    gate.set()
    for job in made:
        job.stop()
    for engine in list(ENGINES):
        engine.reporter.log.flush()  # or its counts would be logged in some later test
