import importlib.util

import pytest

from tests.pgcron.support import Server

if not importlib.util.find_spec("sqlglot"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def server(cluster):
    """The shared server, with pg_cron newly created and an ordinary role `app` that may use it."""
    with Server(cluster) as server:
        yield server


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
