import sqlite3
from contextlib import ExitStack, closing

import pytest

from ontick import SqlCommand

SLOW = {
    "postgres": "SELECT pg_sleep(100)",
    "duckdb": "SELECT count(*) FROM range(1000000000000) WHERE range % 7 = 1",
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
}
SLEEPING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
WAYS = [
    *(f"postgres-{way}" for way in ("url", "connection", "pool", "engine", "psycopg2", "function")),
    *(f"duckdb-{way}" for way in ("url", "connection", "function")),
    *(f"sqlite-{way}" for way in ("url", "engine", "function")),
]


class Database:
    """An empty table `t`, and one of the ways to hand its database to `SqlCommand`."""

    def __init__(self, engine, url, given):
        self.engine, self.url, self.given = engine, url, given
        self.slow = SLOW[engine]
        self.positional = "%s" if engine == "postgres" else "?"
        self.named = {"postgres": "%({})s", "duckdb": "${}", "sqlite": ":{}"}[engine].format
        SqlCommand("CREATE TABLE t (a integer UNIQUE, b text)", url)()

    def run(self, sql, params=None):
        return SqlCommand(sql, self.given, params)()

    def committed(self, column="a"):
        """What another connection sees."""
        return [value for (value,) in SqlCommand(f"SELECT {column} FROM t ORDER BY a", self.url)().rows]


@pytest.fixture(params=WAYS)
def database(request, tmp_path):
    engine, way = request.param.split("-")
    if engine == "postgres":
        url = target = request.getfixturevalue("postgres_url")
        driver = pytest.importorskip("psycopg")
    else:
        target = str(tmp_path / "data.db")
        url = f"{engine}:///{target}"
        driver = sqlite3 if engine == "sqlite" else pytest.importorskip("duckdb")
    with ExitStack() as stack:
        given = url
        if way == "connection":
            given = stack.enter_context(closing(driver.connect(target)))
        elif way == "pool":
            pools = pytest.importorskip("psycopg_pool")
            given = stack.enter_context(pools.ConnectionPool(url, min_size=1, open=True))
        elif way in ("engine", "psycopg2"):
            name = pytest.importorskip("psycopg2").__name__ if way == "psycopg2" else "psycopg"
            given = pytest.importorskip("sqlalchemy").create_engine(url.replace("ql:", f"ql+{name}:", 1))
            stack.callback(given.dispose)
        elif way == "function":
            given = lambda: driver.connect(target)  # noqa: E731
        yield Database(engine, url, given)
