"""The store's own connections and transactions, on PostgreSQL or SQLite."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, cast
from weakref import WeakSet, finalize

from sqlalchemy.exc import SQLAlchemyError

from ontick.database_url import hang_up
from ontick.errors import CronError
from ontick.interpreter.call_context import interrupted
from ontick.interpreter.lock import TRANSACTING, around_fork, in_forked_child, is_mid_change, notice_fork
from ontick.masking import mask
from ontick.store.deadline import Deadline
from ontick.store.engines import ISOLATION, PATIENCE, Source, engine_for
from ontick.store.sql import Dialect, Place, StoreError, Transaction, channel_of
from ontick.store.wakeup import readable
from ontick.ticks.function import do_nothing

# "single" is for statements that each stand alone, which saves two round trips. "schema" may take an hour.
# "read" sees one moment, so that a run that moves on meanwhile is seen neither twice nor not at all.
Mode: TypeAlias = Literal["read", "write", "single", "schema"]

# Settings last for the transaction only, so a pooler such as PgBouncer may hand the session on. The idle
# timeout frees the rows of a process that is frozen in a transaction. The planner is kept to indexes, as the
# busy tables fill and empty faster than their statistics change.
_BEGIN = (
    "BEGIN ISOLATION LEVEL %s; SET LOCAL statement_timeout = %d;"
    " SET LOCAL idle_in_transaction_session_timeout = 30000; SET LOCAL jit = off;"
    " SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;"
    " SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;"
    " SET LOCAL plan_cache_mode = force_generic_plan;"
    " SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)"
)
_SCHEMA_PATIENCE = 3600.0
SQLITE_SLICE_MS = 50


class PrivateLine:
    """A PostgreSQL connection outside the pool, so that ticks that drain the pool cannot cost a lease."""

    def __init__(self, on_notice: Callable[[], object]) -> None:
        self.on_notice = on_notice
        self.pooled: Any = None
        self.kept: dict[str, Any] = {}
        self.socket: int | None = None  # which becomes readable when a notification comes, if it is listening

    def close(self) -> None:
        pooled, self.pooled, self.kept, self.socket = self.pooled, None, {}, None
        if pooled:
            pooled.invalidate()


class Database:
    """Opens transactions on a store. For tests, `clock` gives microseconds in place of the database's."""

    def __init__(self, source: Source, namespace: str | None = None, clock: Callable[[], int] | None = None):
        self._engine = engine_for(source)
        self._is_own = self._engine is not source
        self._errors = (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error)
        self.place = Place(cast(Dialect, self._engine.dialect.name), namespace)
        self._clock = clock
        self.is_prepared = False
        self.name: str | None = None  # PostgreSQL's own name for it, once it is prepared
        self.holds_any_text = True  # False for a database whose encoding is not UTF-8
        if self._is_own:
            finalize(self, self._engine.dispose).atexit = False
        _DATABASES.add(self)

    @property
    def clock(self) -> Callable[[], int] | None:
        return self._clock

    def is_private(self) -> bool:
        """Whether no other process can be using it."""
        return False

    def is_absent(self) -> bool:
        """Whether this is a SQLite file that connecting would create."""
        file = Path(self._engine.url.database or "")
        return self.place.dialect == "sqlite" and file.parent.is_dir() and not file.exists()

    @contextmanager
    def transaction(
        self, mode: Mode = "write", patience: float = PATIENCE, line: PrivateLine | None = None
    ) -> Iterator[Transaction]:
        """No wait in it outlasts `patience` by much. The driver's errors become `StoreError`s."""
        if is_mid_change():
            raise interrupted()
        notice_fork()
        patience = _SCHEMA_PATIENCE if mode == "schema" else patience
        try:
            TRANSACTING.add(threading.get_ident())
            is_sqlite = self.place.dialect == "sqlite"
            with (
                self._on_sqlite(mode, patience)
                if is_sqlite
                else self._on_postgres(mode, patience, line) as tx
            ):
                yield tx
            return
        except self._errors as error:
            cause = mask(str(getattr(error, "orig", None) or error).partition("\n")[0])
        finally:
            TRANSACTING.discard(threading.get_ident())
        # Raised with no link to the driver's error, which may quote a stored password.
        where = f" {self._engine.url.database}" if self.place.dialect == "sqlite" else ""
        failure = StoreError(f"the store{where} failed: {cause}")
        try:
            raise failure
        finally:
            failure.__context__ = None

    def refuse_other_file(self, tx: Transaction) -> None:
        """Runs that were put into some other SQLite database would never be seen."""
        theirs, ours = tx.all("PRAGMA database_list")[0][2], self._engine.url.database or ""
        if theirs != ours and Path(theirs).resolve() != Path(ours.removeprefix("file:")).resolve():
            raise CronError(f"the store is {ours}, but connection is to {theirs or 'a database in memory'}")

    def refuse_other_database(self, tx: Transaction, connection: Any) -> None:
        """For PostgreSQL. The server is asked only if the driver's name differs, as a pooler's may."""
        with suppress(Exception):  # a driver that does not say, or a connection that is closed
            if connection.info.dbname == self.name:
                return
        if (theirs := tx.value("SELECT CAST(current_database() AS text)")) != self.name:
            raise CronError(f"the store is in the database {self.name!r}, but connection is to {theirs!r}")

    def use_write_ahead_log(self) -> None:
        """Let readers of a SQLite file work beside its writer. A user's engine keeps its own settings."""
        if self._is_own and self.place.dialect == "sqlite":
            with self.transaction("read") as tx:
                tx.run("COMMIT")  # as the mode cannot change within a transaction
                self._until_unlocked(lambda: tx.all("PRAGMA journal_mode = WAL"), PATIENCE)

    def close(self) -> None:
        """Close the idle connections, unless the engine is the user's."""
        if self._is_own:
            self._engine.dispose()

    def before_fork(self) -> None:
        if self.place.dialect == "sqlite":
            self._engine.dispose()

    def after_fork(self) -> None:
        self._engine.dispose(close=False)

    @contextmanager
    def _on_sqlite(self, mode: Mode, patience: float) -> Iterator[Transaction]:
        if not _SQLITE_LOCK.acquire(timeout=patience):
            raise sqlite3.OperationalError("database is locked")
        pooled = None
        try:
            pooled = self._engine.raw_connection()
            connection: Any = pooled.dbapi_connection
            if self._is_own and "is_set_up" not in pooled.info:
                pooled.info["is_set_up"] = True
                connection.execute(f"PRAGMA busy_timeout = {SQLITE_SLICE_MS}").close()

            def execute(sql: str, parameters: Any = ()) -> list[Any]:
                return self._until_unlocked(lambda: connection.execute(sql, parameters).fetchall(), patience)

            always_open = connection.in_transaction  # as under `autocommit=False`
            if always_open:
                execute("ROLLBACK")
            try:
                # A writer that has read first fails instead of waiting for the lock.
                execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
                yield Transaction(execute, self.place, "named", self.clock and self.clock())
                if mode != "read":
                    execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
                if always_open:
                    connection.execute("BEGIN")
        finally:
            if pooled:
                pooled.close()
            _SQLITE_LOCK.release()

    def _until_unlocked(self, action: Callable[[], list[Any]], patience: float) -> list[Any]:
        """Wait for SQLite's file lock in slices, between which other threads here may read."""
        deadline = time.monotonic() + patience
        while True:
            try:
                return action()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            _SQLITE_LOCK.release()
            time.sleep(0.002)
            _SQLITE_LOCK.acquire()

    @contextmanager
    def _on_postgres(self, mode: Mode, patience: float, line: PrivateLine | None) -> Iterator[Transaction]:
        pooled, execute, now, had_autocommit = self._begin(mode, patience, line)
        is_sound = False
        try:
            tx = Transaction(
                execute, self.place, self._engine.dialect.paramstyle, self.clock and self.clock()
            )
            if now and not self.clock:
                tx.now = now
            try:
                yield tx
            except Exception:
                with suppress(*self._errors):
                    execute("ROLLBACK", None)
                    is_sound = True
                raise
            if mode != "single":
                execute("COMMIT", None)
            is_sound = True
        finally:
            self._put_back(pooled, line, had_autocommit, is_sound=is_sound)

    def _begin(
        self, mode: Mode, patience: float, line: PrivateLine | None, *, may_retry: bool = True
    ) -> tuple[Any, Callable[[str, Any], list[Any]], int | None, bool]:
        pooled = (line and line.pooled) or self._engine.raw_connection()
        connection: Any = pooled.dbapi_connection
        # A cursor that is used again has its statement and its converters ready.
        kept = line.kept if line else pooled.info if self._is_own else {}
        cursor: Any = kept.get("cursor") or kept.setdefault("cursor", connection.cursor())
        had_autocommit = connection.autocommit
        # The server's own timeout comes first, as its error says more.
        deadline = Deadline(
            patience + 1, partial(hang_up, connection) if hasattr(connection, "fileno") else do_nothing
        )

        def execute(sql: str, parameters: Any) -> list[Any]:
            try:
                with deadline:
                    cursor.execute(sql) if parameters is None else cursor.execute(sql, parameters)
            except self._errors:
                if deadline.has_passed:
                    raise self._errors[1](f"it gave no answer within {patience:g}s") from None
                raise
            while parameters is None and ";" in sql and cursor.description is None and cursor.nextset():
                pass
            return [] if cursor.description is None else cursor.fetchall()

        try:
            if not had_autocommit:
                connection.autocommit = True
            if line and not line.pooled:
                pooled.detach()
                line.pooled = pooled
                self._set_up(connection, execute, line)
            elif self._is_own and not line and "is_set_up" not in pooled.info:
                pooled.info["is_set_up"] = True
                self._set_up(connection, execute, None)
            now = None
            if mode == "schema":
                execute(f"BEGIN ISOLATION LEVEL {ISOLATION}", None)
            elif mode != "single":
                isolation = "REPEATABLE READ" if mode == "read" else ISOLATION
                [(now,)] = execute(_BEGIN % (isolation, patience * 1000), None)
            elif _has_news(connection):
                execute("SELECT 1", None)
        except BaseException as error:
            self._put_back(pooled, line, had_autocommit, is_sound=False)
            # The server closed it while it was idle. Finding that out here saves a ping before every use.
            if may_retry and not line and isinstance(error, self._errors) and not deadline.has_passed:
                return self._begin(mode, patience, line, may_retry=False)
            raise
        return pooled, execute, now, had_autocommit

    def _set_up(
        self, connection: Any, execute: Callable[[str, Any], list[Any]], line: PrivateLine | None
    ) -> None:
        """Use what only a session of our own allows. A pooler shows itself by making up the process ID."""
        if not hasattr(connection, "add_notify_handler"):  # it is not psycopg 3
            return
        if execute("SELECT pg_backend_pid()", None)[0][0] == connection.info.backend_pid:
            connection.prepare_threshold = 2
            if line:
                connection.add_notify_handler(lambda _: line.on_notice())
                execute(f"LISTEN {channel_of(self.place)}", None)
                line.socket = connection.fileno()

    def _put_back(
        self, pooled: Any, line: PrivateLine | None, had_autocommit: bool, *, is_sound: bool
    ) -> None:
        if not is_sound:
            line.close() if line and line.pooled else pooled.invalidate()
            self._engine.dispose()  # what ended one connection has probably ended the idle ones
        elif not line:
            if not (had_autocommit or self._is_own):
                pooled.dbapi_connection.autocommit = False
            pooled.close()


def _has_news(connection: Any) -> bool:
    """Whether the server has written to an idle connection, as it does before closing it."""
    return hasattr(connection, "fileno") and bool(readable([connection.fileno()], 0))


# SQLite keeps track of its file locks within the process, so a child must not inherit an open connection,
# least of all one in a transaction. The lock also spares this process's writers from polling for each other.
_SQLITE_LOCK = threading.RLock()
_DATABASES: WeakSet[Database] = WeakSet()


def _before_fork() -> None:
    _SQLITE_LOCK.acquire()
    for database in list(_DATABASES):
        database.before_fork()


def _in_child() -> None:
    global _SQLITE_LOCK
    _SQLITE_LOCK = threading.RLock()
    for database in list(_DATABASES):
        database.after_fork()


around_fork(_before_fork, lambda: _SQLITE_LOCK.release())
in_forked_child(_in_child)
