"""Connections and transactions, on PostgreSQL or SQLite."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import RLock
from typing import Any, Final, NamedTuple
from weakref import WeakSet, finalize

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    RootTransaction,
    Text,
    bindparam,
    create_engine,
    func,
    select,
)
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from ontick.errors import CronError, needs_extra
from ontick.runtime.threads import TRANSACTING, is_mid_change
from ontick.store.sql import NOW
from ontick.ticks.sql.url import DatabaseUrl, connect

PATIENCE = 30.0
_ISOLATION: Final = "READ COMMITTED"  # what the locking relies on, whatever the default is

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


class StoreError(CronError):
    """The store cannot be reached, or refused what was asked of it."""


def interrupted() -> CronError:
    """For a call that would wait for locks that its own thread holds."""
    return CronError("a signal handler cannot make this call while its thread is inside ontick; use a thread")


class Transaction(NamedTuple):
    connection: Connection
    now: int  # by the database's clock, when the transaction began

    def run(self, statement: Executable, **parameters: object) -> int:
        """Execute a statement, and return how many rows it touched."""
        return self.connection.execute(statement, parameters).rowcount

    def run_each(self, statement: Executable, parameters: Sequence[Mapping[str, object]]) -> None:
        if parameters:
            self.connection.execute(statement, parameters)

    def all(self, statement: Executable, **parameters: object) -> Sequence[Any]:
        return self.connection.execute(statement, parameters).all()


class Database:
    def __init__(self, source: str | Engine) -> None:
        self.is_prepared = False
        self._is_own = not isinstance(source, Engine)
        self._engine = source if isinstance(source, Engine) else _create_engine(source)
        self.dialect = self._engine.dialect.name
        if self.dialect not in _BEGIN:
            raise CronError(f"a store must be PostgreSQL or SQLite, not {self.dialect}")
        self._one_at_a_time: AbstractContextManager[object] = nullcontext()
        if self.dialect == "sqlite":
            self._one_at_a_time = _SQLITE_LOCK
            if self._engine.url.database in (None, "", ":memory:"):
                raise CronError(
                    "a SQLite store needs a file, as in sqlite:///jobs.db; leave it out to use memory"
                )
            if sqlite3.sqlite_version_info < (3, 35):
                raise CronError(
                    f"a store needs SQLite 3.35 or newer, and Python has {sqlite3.sqlite_version}"
                )
        if self._is_own:
            finalize(self, self._engine.dispose).atexit = False
        _DATABASES.add(self)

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
            return begun, Transaction(connection, now)
        except BaseException as error:
            (line or connection).close()
            # The server closed it while it was idle. Finding that out here saves a ping before every use.
            if retry and not line and isinstance(error, DBAPIError) and error.connection_invalidated:
                return self._begin(write, timeout, line, retry=False)
            raise

    def _connect(self, line: "PrivateLine | None") -> Connection:
        connection = self._engine.connect()
        if self.dialect == "postgresql" and not self._is_own:
            connection.execution_options(isolation_level=_ISOLATION)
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


def _create_engine(source: object) -> Engine:
    if not isinstance(source, str):
        raise CronError(f"a store must be a URL or a SQLAlchemy engine, not {type(source).__name__}")
    written = DatabaseUrl(source)
    url = written.expand()
    if url.engine == "sqlite":
        path = os.path.abspath(url.path) if url.path not in ("", ":memory:") else ""  # noqa: PTH100
        return create_engine(URL.create("sqlite", database=path), connect_args={"timeout": PATIENCE})
    if url.engine != "postgresql":
        raise CronError(f"a store must be postgresql://... or sqlite:///file, not {url}")
    with needs_extra("postgres"):
        import psycopg  # noqa: F401
    # Without these, a connection to a host that has vanished would hang for many minutes.
    options = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": round(PATIENCE * 1000)}
    options = {name: value for name, value in options.items() if name not in url.options}
    return create_engine(
        "postgresql+psycopg://", creator=lambda: connect(written, **options), isolation_level=_ISOLATION
    )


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
