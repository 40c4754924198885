"""The store's own transactions on SQLite."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ontick.store.db.place import Place
from ontick.store.db.pool import Pool
from ontick.store.db.sql import DirectTransaction, Transaction
from ontick.store.db.templates import Target

_WAIT_AT_ONCE = 0.05  # seconds, for the file's lock

# Held while this process uses any SQLite store. SQLite keeps track of its file locks within the process, so
# a fork must wait until no connection is in use. It also spares this process's writers from polling.
LOCK = threading.RLock()


def connect_to_sqlite(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, timeout=_WAIT_AT_ONCE, check_same_thread=False)


@contextmanager
def transaction(
    pool: Pool, place: Place, clock: Callable[[], int], patience: float, *, writes: bool
) -> Iterator[Transaction]:
    with _borrowed(pool, patience) as connection:
        execute = partial(_execute, connection, patience)
        is_always_open = connection.in_transaction  # as under `autocommit=False`
        if is_always_open:
            execute("ROLLBACK")
        try:
            if writes:
                execute("BEGIN IMMEDIATE")  # A writer that has read first would fail instead of waiting.
            else:
                execute("BEGIN")
            yield DirectTransaction(execute, Target(place, "named", ""), clock())
            if writes:
                execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            if is_always_open:
                connection.execute("BEGIN")


@contextmanager
def _borrowed(pool: Pool, patience: float) -> Iterator[sqlite3.Connection]:
    if not LOCK.acquire(timeout=patience):
        raise sqlite3.OperationalError("database is locked")
    try:
        link = pool.borrow(patience)
        try:
            yield link.connection
        finally:
            pool.give_back(link)
    finally:
        LOCK.release()


def _execute(connection: sqlite3.Connection, patience: float, sql: str, parameters: Any = ()) -> list[Any]:
    """Wait for the file's lock a little at a time. In between, other threads of this process may read."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return connection.execute(sql, parameters).fetchall()
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() > deadline:
                raise
        LOCK.release()
        try:
            time.sleep(0.002)
        finally:
            LOCK.acquire()
