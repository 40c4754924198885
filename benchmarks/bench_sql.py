"""A SQL tick beside the bare driver doing the same work."""

import sqlite3
import tempfile
import time
from contextlib import closing, nullcontext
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
WORK = {
    "one UPDATE": [UPDATE],
    "a script of 5": [UPDATE] * 4 + ["SELECT sum(n) FROM t"],
    "100,000 rows read": ["SELECT a.id, b.id, c.n FROM t a, t b, t c WHERE c.id <= 10"],
}


def by_statement(connection, statements):
    for statement in ["BEGIN", *statements, "COMMIT"] if len(statements) > 1 else statements:
        connection.execute(statement).fetchall()


def as_one_string(connection, statements):
    for result in connection.execute(";".join(statements), prepare=False).results():
        if result.description:
            result.fetchall()


def compare(work, ours, bare):
    """Best wall time of each, taken in turns so that both meet the same load."""
    best = {ours: float("inf"), bare: float("inf")}
    deadline = time.perf_counter() + 1.5
    while time.perf_counter() < deadline:
        for call in best:
            start = time.perf_counter()
            call()
            best[call] = min(best[call], (time.perf_counter() - start) * 1e6)
    met = best[ours] < max(best[bare] * 1.1, best[bare] + 100)
    return Result(work, "µs", best[ours], {"bare driver": best[bare]}, "under +10% or +100 µs", met)


def compare_all(label, database, borrow, run):
    def bare(statements):
        with borrow() as connection:
            run(connection, statements)

    for work, statements in WORK.items():
        yield compare(
            f"{label}: {work}", SqlCommand(";".join(statements), database), partial(bare, statements)
        )


def measure():
    with tempfile.TemporaryDirectory() as directory:
        for name, connect in [
            ("SQLite", lambda path: closing(sqlite3.connect(path, isolation_level=None))),
            ("DuckDB", duckdb.connect),
        ]:
            path = f"{directory}/{name}.db"
            url = f"{name.lower()}:///{path}"
            SqlCommand(SETUP, url)()
            yield from compare_all(f"{name} by URL", url, partial(connect, path), by_statement)

    with duckdb.connect() as connection:
        connection.execute(SETUP)
        yield from compare_all("DuckDB connection", connection, connection.cursor, by_statement)

    with Cluster() as cluster:
        url = cluster.url()
        SqlCommand(SETUP, url)()
        connect = partial(psycopg.connect, url, autocommit=True)
        yield from compare_all("PostgreSQL by URL", url, connect, as_one_string)
        with connect() as connection:
            yield from compare_all(
                "psycopg connection", connection, lambda: nullcontext(connection), as_one_string
            )
        with ConnectionPool(url, kwargs={"autocommit": True}, min_size=1) as pool:
            yield from compare_all("psycopg pool", pool, pool.connection, as_one_string)
