"""A test that takes `web` runs in memory, on SQLite and on PostgreSQL, on a virtual clock."""

import pytest

from tests.contract.conftest import clock, emptied_database, onlooker, place, scheduler, shared_database
from tests.dashboard.support import client_of

__all__ = ["clock", "emptied_database", "onlooker", "place", "scheduler", "shared_database"]


@pytest.fixture
def web(onlooker):
    """A browser that is signed in as "sam". With a store, the dashboard is on a host that runs nothing."""
    with client_of(onlooker, authorize=lambda request: "sam") as client:
        yield client
