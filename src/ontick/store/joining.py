"""Working inside the caller's transaction, on whatever kind of connection they have.

No setting of theirs is changed, and nothing is committed unless their connection is in autocommit.
"""

import sqlite3
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from ontick.checks import is_a
from ontick.errors import CronError
from ontick.masking import mask
from ontick.store.sql import Dialect, Execute, Place, StoreError, Transaction

Result = TypeVar("Result")

_KINDS = "a psycopg, sqlite3, SQLAlchemy or Django connection, or a SQLAlchemy session"


class Joined(NamedTuple):
    """A driver's own connection, and how to run a statement on it."""

    connection: Any
    dialect: Dialect
    paramstyle: str
    execute: Execute


def join(given: Any) -> Joined:
    if isinstance(given, Joined):
        return given
    if (
        hasattr(given, "run_sync")
        or hasattr(given, "__aenter__")
        or is_a(given, "sqlalchemy.ext.asyncio.async_scoped_session")
    ):
        raise CronError("that connection is async, so only `await scheduler.aenqueue(...)` can use it")
    if hasattr(given, "get_bind"):  # a SQLAlchemy session
        given = given.connection()
    if is_a(given, "sqlalchemy.Connection"):
        if not given.in_transaction():
            given.begin()
        return _of_driver(given.connection.dbapi_connection, given.dialect.name, given.dialect.paramstyle)
    if hasattr(given, "ensure_connection"):  # Django's
        given.validate_no_broken_transaction()
        given.ensure_connection()
        return _of_driver(given.connection, given.vendor, "pyformat")
    if isinstance(given, sqlite3.Connection):
        return _of_driver(given, "sqlite", "named")
    if is_a(given, "psycopg.Connection") or is_a(given, "psycopg2.extensions.connection"):
        return _of_driver(given, "postgresql", "pyformat")
    raise CronError(f"connection must be {_KINDS}, not {type(given).__name__}")


async def with_async(given: Any, action: Callable[[object], Result]) -> Result:
    """Call `action` with a connection that `join` takes, without blocking the event loop."""
    import asyncio

    if is_a(given, "sqlalchemy.ext.asyncio.async_scoped_session"):
        given = given()
    if hasattr(given, "run_sync"):
        result: Result = await given.run_sync(action)
        return result
    if hasattr(type(given), "ensure_connection") or is_a(given, "django.utils.connection.ConnectionProxy"):
        from asgiref.sync import sync_to_async

        return await sync_to_async(action)(given)
    if not (is_a(given, "psycopg.AsyncConnection") or is_a(given, "aiosqlite.Connection")):
        raise CronError(f"connection must be the async form of {_KINDS}, not {type(given).__name__}")
    loop, is_awaited = asyncio.get_running_loop(), True
    is_sqlite = is_a(given, "aiosqlite.Connection")

    async def execute(sql: str, parameters: Any) -> list[Any]:
        if not is_awaited:  # the caller was cancelled, and may be in another transaction by now
            raise asyncio.CancelledError
        cursor = await given.cursor() if is_sqlite else _plain_cursor(given)
        if is_sqlite:
            cursor.row_factory = None
        await cursor.execute(sql, parameters)
        return [] if cursor.description is None else list(await cursor.fetchall())

    def wait(step: Awaitable[list[Any]]) -> list[Any]:
        return asyncio.run_coroutine_threadsafe(step, loop).result()  # type: ignore[arg-type]

    kind: tuple[Dialect, str] = ("sqlite", "named") if is_sqlite else ("postgresql", "pyformat")
    try:
        return await asyncio.to_thread(action, Joined(given, *kind, lambda *how: wait(execute(*how))))
    finally:
        is_awaited = False


@contextmanager
def transaction(joined: Joined, place: Place, now: int | None, *, is_single: bool) -> Iterator[Transaction]:
    """All that is done in the block stands or falls together, and then with the caller's transaction."""
    if joined.dialect != place.dialect:
        raise CronError(f"the store is {place.dialect}, but connection is {joined.dialect}")
    if getattr(getattr(joined.connection, "info", None), "pipeline_status", 0):
        raise CronError("the connection is in psycopg's pipeline mode; use it outside `with pipeline()`")

    def execute(sql: str, parameters: Any = ()) -> list[Any]:
        try:
            return joined.execute(sql, parameters)
        except Exception as error:
            cause = mask(str(error).partition("\n")[0])
            raise StoreError(f"the store failed on the given connection: {cause}") from error

    begin, commit, rollback = _bracket(joined, is_single=is_single)
    for statement in begin:
        execute(statement)
    try:
        yield Transaction(execute, place, joined.paramstyle, now)
    except Exception:
        with suppress(StoreError):
            for statement in rollback:
                execute(statement)
        raise
    for statement in commit:
        execute(statement)


def _bracket(joined: Joined, *, is_single: bool) -> tuple[list[str], list[str], list[str]]:
    """The statements that begin our part, end it, and undo it."""
    connection = joined.connection
    if joined.dialect == "sqlite":
        driver = getattr(connection, "driver_connection", connection)
        is_open, begin = driver.in_transaction, "BEGIN IMMEDIATE"
        commits_itself = connection.isolation_level is None or getattr(driver, "autocommit", None) is True
        if not (is_open or commits_itself):  # the driver would begin only before its first INSERT
            return [begin], [], ["ROLLBACK"]
    else:
        is_open = bool(getattr(getattr(connection, "info", None), "transaction_status", 0))
        commits_itself, begin = connection.autocommit, "BEGIN"
    if commits_itself and not is_open:
        return ([], [], []) if is_single else ([begin], ["COMMIT"], ["ROLLBACK"])
    if is_single:
        return [], [], []
    release = "RELEASE SAVEPOINT ontick"
    return ["SAVEPOINT ontick"], [release], ["ROLLBACK TO SAVEPOINT ontick", release]


def _of_driver(connection: Any, dialect: str, paramstyle: str) -> Joined:
    if dialect not in ("postgresql", "sqlite"):
        raise CronError(f"connection must be to the store's database, not to {dialect}")

    def execute(sql: str, parameters: Any) -> list[Any]:
        cursor = _plain_cursor(connection)
        try:
            cursor.execute(sql, parameters)
            return [] if cursor.description is None else list(cursor.fetchall())
        finally:
            cursor.close()

    if dialect == "sqlite":
        return Joined(connection, "sqlite", "named", execute)
    return Joined(connection, "postgresql", paramstyle, execute)


def _plain_cursor(connection: Any) -> Any:
    """One that gives tuples, whatever kinds of cursor and row the connection makes."""
    for kind, cursor in (("Connection", "Cursor"), ("AsyncConnection", "AsyncCursor")):
        if is_a(connection, f"psycopg.{kind}"):
            psycopg = sys.modules["psycopg"]
            return getattr(psycopg, cursor)(connection, row_factory=psycopg.rows.tuple_row)
    if is_a(connection, "psycopg2.extensions.connection"):
        return connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
    if isinstance(made := connection.cursor(), sqlite3.Cursor):
        made.row_factory = None
    return made
