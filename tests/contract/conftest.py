"""Every test here that takes `place` runs in memory, on SQLite and on PostgreSQL.

The backends agree, apart from what test_differences.py lists.
"""

import threading

import pytest

from ontick.testing import VirtualClock
from tests.contract.support import BACKENDS, START, Place


@pytest.fixture(scope="session")
def shared_database(cluster):
    return cluster.new_database()


@pytest.fixture
def emptied_database(shared_database):
    """Emptying a store's tables takes far less time than making and removing a database."""
    import psycopg

    with psycopg.connect(shared_database) as connection:
        tables = (
            "SELECT tablename FROM pg_tables WHERE tablename LIKE 'ontick%' AND tablename NOT LIKE '%schema'"
        )
        for (table,) in connection.execute(tables).fetchall():
            connection.execute(f"DELETE FROM {table}")
    return shared_database


@pytest.fixture(params=BACKENDS)
def place(request, tmp_path):
    if request.param == "memory":
        url = None
    else:
        is_sqlite = request.param == "sqlite"
        url = f"sqlite:///{tmp_path}/jobs.db" if is_sqlite else request.getfixturevalue("emptied_database")
    place = Place(url)
    yield place
    place.close()


@pytest.fixture
def clock(place):
    """Virtual time, which the schedulers that `place` makes from now on follow, and their store too."""
    with VirtualClock(START) as place.clock:
        yield place.clock


@pytest.fixture
def scheduler(place, clock):
    """A started scheduler on the virtual clock."""
    return place.started()


@pytest.fixture
def onlooker(place, scheduler):
    """Another host's scheduler, with no jobs or tasks and never started. In memory there is only the one."""
    return place.scheduler() if place.url else scheduler


@pytest.fixture
def gate(place):
    """An event for ticks to hang on. It opens when the test ends."""
    event = threading.Event()
    yield event
    event.set()
