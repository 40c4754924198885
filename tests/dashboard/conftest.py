"""A test that takes `web` runs in memory, on SQLite and on PostgreSQL, on a virtual clock."""

import shutil

import pytest

from tests.contract.conftest import clock, emptied_database, gate, onlooker, place, scheduler, shared_database
from tests.dashboard.support import client_of

__all__ = ["clock", "emptied_database", "gate", "onlooker", "place", "scheduler", "shared_database"]

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def web(onlooker):
    """A browser that is signed in as "sam". With a store, the dashboard is on a host that runs nothing."""
    with client_of(onlooker, authorize=lambda request: "sam") as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=30_000)
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("Chromium is not on PATH; on Debian: apt-get install chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE)
