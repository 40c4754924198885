import threading

import pytest

from tests.contract.conftest import clock, emptied_database, gate, place, shared_database  # noqa: F401
from tests.monitoring.support import Inbox, Server


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No request goes through a proxy, and `ontick health` sees only this test's processes."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def inbox():
    return Inbox()


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()
