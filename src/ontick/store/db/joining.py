"""Working inside the caller's transaction, on whatever kind of connection they have.

No setting of theirs is changed, and nothing is committed unless their connection is in autocommit.
"""

import re
import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from ontick import clock
from ontick.checks import is_a
from ontick.errors import CronError
from ontick.masking import mask
from ontick.store.db.place import Dialect, Place
from ontick.store.db.sql import DirectTransaction, Execute, Query, StoreError, micros
from ontick.store.db.templates import STATEMENT_CLOCK, Target

Result = TypeVar("Result")

_KINDS = "a psycopg, sqlite3, SQLAlchemy or Django connection, or a SQLAlchemy session"
_CLOSED = "connection is closed; give one that is open, or leave it out"
_ENDS_IN_RETURNING = re.compile(r"\bRETURNING [\w\s,.]+\Z")


class Joined(NamedTuple):
    """A driver's own connection, and how to run a statement on it."""

    connection: Any
    dialect: Dialect
    paramstyle: str
    execute: Execute
    address: object = None  # It is equal for connections that lead to the same PostgreSQL database.


def join(given: Any) -> Joined:
    """Find the driver's connection behind whatever the caller has given."""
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
        return _of_sqlalchemy(given)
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
    return await _with_async_driver(given, action)


async def _with_async_driver(connection: Any, action: Callable[[object], Result]) -> Result:
    """`action` runs on a thread, and each of its statements on the event loop."""
    import asyncio

    loop = asyncio.get_running_loop()
    is_sqlite = is_a(connection, "aiosqlite.Connection")
    is_awaited = True

    async def execute_on_loop(sql: str, parameters: Any) -> list[Any]:
        if not is_awaited:  # The caller was cancelled, and may be in another transaction by now.
            raise asyncio.CancelledError
        if is_sqlite:
            cursor = await connection.cursor()
            cursor.row_factory = None
        else:
            cursor = _plain_cursor(connection)
        await cursor.execute(sql, parameters)
        if cursor.description is None:
            return []
        return list(await cursor.fetchall())

    def execute(sql: str, parameters: Any) -> list[Any]:
        return asyncio.run_coroutine_threadsafe(execute_on_loop(sql, parameters), loop).result()

    if is_sqlite:
        joined = _checked(connection, "sqlite", "named", execute)
    else:
        joined = _checked(connection, "postgresql", "pyformat", execute)
    try:
        return await asyncio.to_thread(action, joined)
    finally:
        is_awaited = False


class JoinedTransaction(DirectTransaction):
    """Our part of a caller's transaction."""

    def __init__(self, joined: Joined, place: Place, now: int | None) -> None:
        super().__init__(self.execute, Target(place, joined.paramstyle, STATEMENT_CLOCK), now)
        self._joined = joined
        self._id: int | None = None

    def execute(self, sql: str, parameters: Any = ()) -> list[Any]:
        try:
            return self._joined.execute(sql, parameters)
        except Exception as error:
            cause = mask(str(error).partition("\n")[0])
            raise StoreError(f"the store failed on the given connection: {cause}") from error

    def handle(self) -> object:
        """What its end can be watched by: PostgreSQL's id for it, or the SQLite connection."""
        if not self.is_postgres:
            return _sqlite_driver(self._joined.connection)
        if self._id is None:
            self._id = self.value("SELECT txid_current()")
        return self._id

    def _submit(self, sql: str, parameters: Any) -> Query:
        if not (self.is_postgres and self.notifies and self._id is None and _ENDS_IN_RETURNING.search(sql)):
            return super()._submit(sql, parameters)
        # The transaction's id comes back as one more column, which saves an enqueue a round trip.
        query = super()._submit(f"{sql}, txid_current()", parameters)
        if query.rows:
            self._id = query.rows[0][-1]
        query.answer = [row[:-1] for row in query.rows]
        return query


@contextmanager
def transaction(
    joined: Joined, place: Place, now: int | None, *, is_single: bool
) -> Iterator[JoinedTransaction]:
    """All that is done in the block stands or falls together, and then with the caller's transaction.

    With `is_single`, each statement may stand or fall alone, which saves the statements around them.
    """
    if joined.dialect != place.dialect:
        raise CronError(f"the store is {place.dialect}, but connection is {joined.dialect}")
    if now is None and joined.dialect == "sqlite":
        now = micros(clock.SYSTEM.time())
    tx = JoinedTransaction(joined, place, now)
    bracket = _bracket(joined, is_single=is_single)
    for statement in bracket.begin:
        tx.execute(statement)
    try:
        yield tx
    except Exception:
        with suppress(StoreError):
            for statement in bracket.undo:
                tx.execute(statement)
        raise
    for statement in bracket.end:
        tx.execute(statement)


class _Bracket(NamedTuple):
    """The statements that begin our part, end it, and undo it."""

    begin: Sequence[str] = ()
    end: Sequence[str] = ()
    undo: Sequence[str] = ()


_SAVEPOINT = _Bracket(
    begin=["SAVEPOINT ontick"],
    end=["RELEASE SAVEPOINT ontick"],
    undo=["ROLLBACK TO SAVEPOINT ontick", "RELEASE SAVEPOINT ontick"],
)


def _bracket(joined: Joined, *, is_single: bool) -> _Bracket:
    connection = joined.connection
    if joined.dialect == "sqlite":
        begin = "BEGIN IMMEDIATE"
        driver = _sqlite_driver(connection)
        is_open = driver.in_transaction
        is_autocommit = connection.isolation_level is None or getattr(driver, "autocommit", None) is True
        if not (is_open or is_autocommit):  # The driver would begin only before its first INSERT.
            return _Bracket(begin=[begin], undo=["ROLLBACK"])
    else:
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        is_open = hasattr(connection, "info") and connection.info.transaction_status != 0
        is_autocommit = connection.autocommit
    if is_single:
        return _Bracket()
    if is_autocommit and not is_open:
        return _Bracket(begin=[begin], end=["COMMIT"], undo=["ROLLBACK"])
    return _SAVEPOINT


def _sqlite_driver(connection: Any) -> Any:
    """SQLAlchemy wraps aiosqlite's connection in one that does not say whether it is in a transaction."""
    return getattr(connection, "driver_connection", connection)


def _of_sqlalchemy(given: Any) -> Joined:
    if given.closed:
        raise CronError(_CLOSED)
    if not given.in_transaction():
        given.begin()
    joined = _of_driver(given.connection.dbapi_connection, given.dialect.name, given.dialect.paramstyle)
    if joined.address is None and given.engine.url.database:  # asyncpg does not say where it leads.
        return joined._replace(address=given.engine.url)
    return joined


def _of_driver(connection: Any, dialect: str, paramstyle: str) -> Joined:
    def execute(sql: str, parameters: Any) -> list[Any]:
        cursor = _plain_cursor(connection)
        try:
            cursor.execute(sql, parameters)
            if cursor.description is None:
                return []
            return list(cursor.fetchall())
        finally:
            cursor.close()

    if dialect == "sqlite":
        return _checked(connection, "sqlite", "named", execute)
    if dialect == "postgresql":
        return _checked(connection, "postgresql", paramstyle, execute)
    raise CronError(f"connection must be to the store's database, not to {dialect}")


def _checked(connection: Any, dialect: Dialect, paramstyle: str, execute: Execute) -> Joined:
    """Refuse a connection that cannot be used as it is."""
    if dialect == "sqlite":
        try:
            _ = _sqlite_driver(connection).in_transaction
        except (sqlite3.ProgrammingError, ValueError):  # The second is aiosqlite's.
            raise CronError(_CLOSED) from None
        return Joined(connection, dialect, paramstyle, execute)
    if not hasattr(connection, "info"):  # It is neither psycopg's nor psycopg2's.
        return Joined(connection, dialect, paramstyle, execute)
    if getattr(connection, "broken", False) or connection.closed == 2:  # psycopg2 says it in the second way.
        raise StoreError("the store failed on the given connection: it is closed, as it lost its server")
    if connection.closed:
        raise CronError(_CLOSED)
    info = connection.info
    if getattr(info, "pipeline_status", 0):
        raise CronError("the connection is in psycopg's pipeline mode; use it outside `with pipeline()`")
    return Joined(connection, dialect, paramstyle, execute, (info.host, info.port, info.dbname))


def _plain_cursor(connection: Any) -> Any:
    """One that gives tuples, whatever kinds of cursor and row the connection makes."""
    psycopg: Any = sys.modules.get("psycopg")
    if is_a(connection, "psycopg.Connection"):
        return psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row)
    if is_a(connection, "psycopg.AsyncConnection"):
        return psycopg.AsyncCursor(connection, row_factory=psycopg.rows.tuple_row)
    if is_a(connection, "psycopg2.extensions.connection"):
        return connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
    cursor = connection.cursor()
    if isinstance(cursor, sqlite3.Cursor):
        cursor.row_factory = None
    return cursor
