"""Connections and transactions, on PostgreSQL or SQLite."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet, finalize

from sqlalchemy import Connection, Executable, RootTransaction, Text, bindparam, func, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from ontick.errors import CronError
from ontick.runtime.lock import TRANSACTING, is_mid_change
from ontick.store.engines import ISOLATION, PATIENCE, Source, engine_for
from ontick.store.sql import NOW

if TYPE_CHECKING:
    from ontick.store.history import Record

_TIMEOUT = bindparam("timeout", type_=Text)
# Settings last for the transaction only, so a pooler such as PgBouncer may hand the session on.
_BEGIN = {
    "sqlite": select(NOW),
    "postgresql": select(
        NOW,
        func.set_config("statement_timeout", _TIMEOUT, True),
        # Or a process that is frozen in a transaction would keep its rows locked for ever.
        func.set_config("idle_in_transaction_session_timeout", _TIMEOUT, True),
        # The busy tables fill and empty faster than their statistics change, which misleads the planner.
        *(func.set_config(name, "off", True) for name in ("enable_seqscan", "enable_bitmapscan", "jit")),
    ),
}
_TURN_KEY = int.from_bytes(b"ontick")
_TURN = select(func.pg_advisory_xact_lock(_TURN_KEY))
_FREE_TURN = select(func.pg_try_advisory_xact_lock(_TURN_KEY))


class StoreError(OSError):
    """The store cannot be reached, or refused what was asked of it.

    It is no `CronError`, so that code which blames those on its input does not hide an outage.
    """


def interrupted() -> CronError:
    """For a call that would wait for locks that its own thread holds."""
    return CronError("a signal handler cannot make this call while its thread is inside ontick; use a thread")


class Transaction(NamedTuple):
    connection: Connection
    now: int  # by the database's clock, when the transaction began
    news: "list[Record]"  # what it has recorded that no runner here will report; see `history.announce`

    def run(self, statement: Executable, **parameters: object) -> int:
        """Execute a statement, and return how many rows it touched."""
        return self.connection.execute(statement, parameters).rowcount

    def run_each(self, statement: Executable, parameters: Sequence[Mapping[str, object]]) -> None:
        if parameters:
            self.connection.execute(statement, parameters)

    def all(self, statement: Executable, **parameters: object) -> Sequence[Any]:
        return self.connection.execute(statement, parameters).all()


class Database:
    def __init__(self, source: Source) -> None:
        self.is_prepared = False
        self._engine = engine_for(source)
        self._is_own = self._engine is not source
        self.dialect = self._engine.dialect.name
        self._one_at_a_time: AbstractContextManager[object] = (
            _SQLITE_LOCK if self.dialect == "sqlite" else nullcontext()
        )
        if self._is_own:
            finalize(self, self._engine.dispose).atexit = False
        _DATABASES.add(self)

    def is_absent(self) -> bool:
        """Whether this is a SQLite file that connecting would create."""
        file = Path(self._engine.url.database or "")
        return self.dialect == "sqlite" and file.parent.is_dir() and not file.exists()

    @contextmanager
    def transaction(
        self, *, write: bool = True, timeout: float = PATIENCE, on: "PrivateLine | None" = None
    ) -> Iterator[Transaction]:
        if is_mid_change():
            raise interrupted()
        try:
            TRANSACTING.now = True
            with self._one_at_a_time, self._plain_errors():
                line = on if self.dialect == "postgresql" else None
                begun, tx = self._begin(write, timeout, line)
                with nullcontext() if line else tx.connection, begun:
                    yield tx
        finally:
            TRANSACTING.now = False

    def use_write_ahead_log(self) -> None:
        """Let readers of a SQLite file work beside its writer. A user's engine keeps its own settings."""
        while self._is_own and self.dialect == "sqlite":
            try:
                with self.transaction(write=False) as tx:
                    tx.connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:  # this statement does not wait for a lock as others do
                if "locked" not in str(error):
                    raise
                with self.transaction():
                    time.sleep(0.01)

    def close(self) -> None:
        """Close the idle connections, unless the engine is the user's."""
        if self._is_own:
            self._engine.dispose()

    def _begin(
        self, write: bool, timeout: float, line: "PrivateLine | None", *, retry: bool = True
    ) -> tuple[RootTransaction, Transaction]:
        connection = (line and line.connection) or self._connect(line)
        try:
            begun = connection.begin()
            if write:
                begin_writing(connection)
            settings = {"timeout": str(round(min(timeout, PATIENCE) * 1000))}
            now = connection.execute(_BEGIN[self.dialect], settings).one()[0]
            return begun, Transaction(connection, now, [])
        except BaseException as error:
            (line or connection).close()
            # The server closed it while it was idle. Finding that out here saves a ping before every use.
            if retry and not line and isinstance(error, DBAPIError) and error.connection_invalidated:
                return self._begin(write, timeout, line, retry=False)
            raise

    def _connect(self, line: "PrivateLine | None") -> Connection:
        connection = self._engine.connect()
        if self.dialect == "postgresql" and not self._is_own:
            connection.execution_options(isolation_level=ISOLATION)
        if line:
            connection.detach()
            line.connection = connection
        return connection

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """SQLAlchemy's errors quote the statement's parameters, and a stored config may hold a password."""
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error) as error:
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
        else:
            return
        where = f" {self._engine.url.database}" if self.dialect == "sqlite" else ""
        failure = StoreError(f"the store{where} failed: {cause}")
        try:
            raise failure
        finally:
            failure.__context__ = None


class PrivateLine:
    """A PostgreSQL connection outside the pool, so that ticks that drain the pool cannot cost a lease."""

    connection: Connection | None = None

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.invalidate()


def begin_writing(connection: Connection) -> None:
    """Take SQLite's write lock now. A transaction that has read first fails instead of waiting for it."""
    if connection.dialect.name == "sqlite" and not getattr(connection.connection, "in_transaction", True):
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def take_turn(connection: Connection) -> None:
    """Wait for any other transaction that has called this. On SQLite every writer already does."""
    if connection.dialect.name == "postgresql":
        connection.execute(_TURN)


def try_turn(connection: Connection) -> bool:
    """Like `take_turn`, but False instead of waiting."""
    return connection.dialect.name != "postgresql" or bool(connection.scalar(_FREE_TURN))


# SQLite keeps track of its file locks within the process, so a child must not inherit an open connection,
# least of all one in a transaction. The lock also spares this process's writers from polling for each other.
_SQLITE_LOCK = RLock()
_DATABASES: WeakSet[Database] = WeakSet()


def _before_fork() -> None:
    _SQLITE_LOCK.acquire()
    for database in list(_DATABASES):
        if database.dialect == "sqlite":
            database._engine.dispose()


def _after_fork_in_child() -> None:
    _SQLITE_LOCK._at_fork_reinit()  # type: ignore[attr-defined]
    for database in list(_DATABASES):
        database._engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_SQLITE_LOCK.release, after_in_child=_after_fork_in_child
    )
