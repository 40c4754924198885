"""A SQL tick beside the bare driver doing the same work."""

import sqlite3
import tempfile
import time
from contextlib import closing
from functools import partial

import duckdb
import psycopg
from psycopg_pool import ConnectionPool

from benchmarks.report import Result
from ontick import SqlCommand
from tests.postgres import Cluster

SETUP = """
    CREATE TABLE t (id integer, n integer);
    INSERT INTO t
    WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 100) SELECT i, 0 FROM s
"""
UPDATE = "UPDATE t SET n = n + 1 WHERE id = 7"
READ = "SELECT a.id, b.id, c.n FROM t a, t b, t c WHERE c.id <= 10"


def compare(work, sql, database, borrow):
    """Best wall time of each, taken in turns so that both meet the same load."""

    def bare():
        with borrow() as connection:
            cursor = connection.execute(sql)
            if cursor.description:
                cursor.fetchall()

    ours = SqlCommand(sql, database)
    best = {ours: float("inf"), bare: float("inf")}
    deadline = time.perf_counter() + 1.5
    while time.perf_counter() < deadline:
        for call in best:
            start = time.perf_counter()
            call()
            best[call] = min(best[call], (time.perf_counter() - start) * 1e6)
    met = best[ours] < max(best[bare] * 1.1, best[bare] + 100)
    return Result(work, "µs", best[ours], {"bare driver": best[bare]}, "under +10% or +100 µs", met)


def measure():
    with tempfile.TemporaryDirectory() as directory:
        for name, connect in [
            ("SQLite", lambda path: closing(sqlite3.connect(path, isolation_level=None))),
            ("DuckDB", duckdb.connect),
        ]:
            path = f"{directory}/{name}.db"
            url = f"{name.lower()}:///{path}"
            SqlCommand(SETUP, url)()
            yield compare(f"{name} by URL: one UPDATE", UPDATE, url, partial(connect, path))

    with Cluster() as cluster:
        url = cluster.url()
        SqlCommand(SETUP, url)()
        connect = partial(psycopg.connect, url, autocommit=True)
        yield compare("PostgreSQL by URL: one UPDATE", UPDATE, url, connect)
        with ConnectionPool(url, kwargs={"autocommit": True}, min_size=1, open=True) as pool:
            yield compare("PostgreSQL from a pool: one UPDATE", UPDATE, pool, pool.connection)
            yield compare("PostgreSQL from a pool: 100,000 rows read", READ, pool, pool.connection)
