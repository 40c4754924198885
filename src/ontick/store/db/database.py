"""`Database`: opens transactions on a store, on connections of its own or on a caller's."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet, finalize

from ontick import clock as clocks
from ontick.errors import CronError
from ontick.interpreter.call_context import interrupted
from ontick.interpreter.lock import TRANSACTING, around_fork, in_forked_child, is_mid_change, notice_fork
from ontick.masking import mask
from ontick.store.db import commits, joining, sqlite
from ontick.store.db.joining import Joined
from ontick.store.db.place import Place
from ontick.store.db.pool import OwnPool, Pool
from ontick.store.db.postgres import Mode, PostgresTransaction, PrivateLine
from ontick.store.db.sources import Source, pool_for
from ontick.store.db.sql import StoreError, Transaction, micros

__all__ = ["PATIENCE", "Database", "Mode", "PrivateLine", "Source"]

PATIENCE = 30.0
_SCHEMA_PATIENCE = 3600.0
_COMMIT_PATIENCE = 0.1
# A server is known by when it started. A copy of one, as for staging, has the same system identifier.
_IDENTITY = """
    SELECT CAST(current_database() AS text), CAST(extract(epoch FROM pg_postmaster_start_time()) AS text)
"""


class Database:
    """For tests, `clock` gives microseconds in place of the database's clock."""

    def __init__(
        self, source: Source | Pool, namespace: str | None = None, clock: Callable[[], int] | None = None
    ) -> None:
        self._pool = source if isinstance(source, Pool) else pool_for(source)
        self._given_clock = clock
        self.place = Place(self._pool.dialect, namespace)
        self.is_prepared = False
        self.holds_any_text = True  # False for a database whose encoding is not UTF-8
        # Called, on any thread, soon after a caller's transaction that has work for the workers has ended.
        self.on_commit_seen: list[Callable[[], object]] = []
        self._watcher: commits.CommitWatcher | None = None
        self._identity: tuple[str, str] | None = None
        self._checked_addresses: set[object] = set()
        if isinstance(self._pool, OwnPool):
            finalize(self, self._pool.close_idle).atexit = False
        _DATABASES.add(self)

    @property
    def clock(self) -> Callable[[], int] | None:
        """What gives the time in place of the database, if anything does."""
        if self._given_clock is None and clocks.current is not clocks.SYSTEM:
            return _current_time
        return self._given_clock

    def is_private(self) -> bool:
        """Whether no other process can be using it, as none shares a virtual clock."""
        return self.clock is _current_time

    def is_absent(self) -> bool:
        """Whether this is a SQLite file that connecting would create."""
        file = Path(self._pool.file)
        return self.place.dialect == "sqlite" and file.parent.is_dir() and not file.exists()

    @contextmanager
    def transaction(
        self, mode: Mode = "write", patience: float = PATIENCE, line: PrivateLine | None = None
    ) -> Iterator[Transaction]:
        """No wait in it outlasts `patience` by much. The driver's errors leave it as `StoreError`s."""
        if is_mid_change():
            raise interrupted()
        notice_fork()
        if mode == "schema":
            patience = _SCHEMA_PATIENCE
        try:
            TRANSACTING.add(threading.get_ident())
            if self.place.dialect == "sqlite":
                clock = self.clock or _current_time
                with sqlite.transaction(self._pool, self.place, clock, patience, writes=mode != "read") as tx:
                    yield tx
            else:
                yield from self._on_postgres(mode, patience, line)
            return
        except self._pool.errors as error:
            failure = self._failure(error)
        finally:
            TRANSACTING.discard(threading.get_ident())
        # It is raised with no link to the driver's error, which may quote a stored password.
        try:
            raise failure
        finally:
            failure.__context__ = None

    @contextmanager
    def joining(self, joined: Joined, *, is_single: bool) -> Iterator[Transaction]:
        """Work in a caller's transaction. With `is_single`, each statement may stand or fall alone."""
        with joining.transaction(joined, self.place, self._given_time(), is_single=is_single) as tx:
            yield tx
            if tx.notifies and self._has_listeners():
                self._watch(tx.handle())

    def refuse_other_database(self, tx: Transaction, joined: Joined) -> None:
        """Runs that were put into some other database would never be seen."""
        if tx.is_postgres:
            self._refuse_other_server(tx, joined.address)
        else:
            self._refuse_other_file(tx)

    def use_write_ahead_log(self) -> None:
        """Let readers of a SQLite file work beside its writer. A user's engine keeps its own settings."""
        if self.place.dialect == "sqlite" and self._sets_journal_mode():
            with self.transaction("read") as tx:
                tx.run("COMMIT")  # The mode cannot change within a transaction.
                tx.run("PRAGMA journal_mode = WAL")

    def close(self) -> None:
        """Close the idle connections, unless the engine is the user's. It can still be used afterwards."""
        notice_fork()
        if isinstance(self._pool, OwnPool):
            self._pool.close_idle()

    def before_fork(self) -> None:
        if self.place.dialect == "sqlite":  # A child must not inherit an open SQLite connection.
            self._pool.close_idle()

    def after_fork(self) -> None:
        self._pool.forget()
        self._watcher = None

    def _sets_journal_mode(self) -> bool:
        return isinstance(self._pool, OwnPool)

    def _given_time(self) -> int | None:
        clock = self.clock
        if clock is None:
            return None
        return clock()

    def _on_postgres(self, mode: Mode, patience: float, line: PrivateLine | None) -> Iterator[Transaction]:
        tx = PostgresTransaction(self._pool, self.place, self._given_time(), mode, patience, line)
        may_wait = True
        try:
            yield tx
            tx.commit()
        except BaseException as error:
            may_wait = isinstance(error, Exception)  # and not after Ctrl-C
            raise
        finally:
            tx.close(may_wait=may_wait)

    def _failure(self, error: Exception) -> StoreError:
        error = getattr(error, "orig", None) or error  # SQLAlchemy's own text adds the parameters.
        cause = mask(str(error).partition("\n")[0])
        if self.place.dialect == "sqlite":
            return StoreError(f"the store {self._pool.file} failed: {cause}")
        return StoreError(f"the store failed: {cause}")

    # Callers' connections.

    def _refuse_other_file(self, tx: Transaction) -> None:
        _, _, theirs = tx.all("PRAGMA database_list")[0]
        ours = self._pool.file
        if theirs != ours and Path(theirs).resolve() != Path(ours.removeprefix("file:")).resolve():
            raise CronError(f"the store is {ours}, but connection is to {theirs or 'a database in memory'}")

    def _refuse_other_server(self, tx: Transaction, address: object) -> None:
        """The servers are asked once for each address, since a pooler or another name may lead to ours."""
        if address in self._checked_addresses:
            return
        theirs = tuple(tx.all(_IDENTITY)[0])
        ours = self._identity
        if ours != theirs:  # Ours is not known yet, or the server has restarted, or they really differ.
            with self.transaction("single") as own:
                ours = self._identity = tuple(own.all(_IDENTITY)[0])
        (our_name, _), (their_name, _) = ours, theirs
        if our_name != their_name:
            raise CronError(f"the store is in the database {our_name!r}, but connection is to {their_name!r}")
        if ours != theirs:
            raise CronError(
                f"connection is to a database named {our_name!r} on another server than the store's"
            )
        if address is not None:
            self._checked_addresses.add(address)

    def _has_listeners(self) -> bool:
        """Whether anyone could gain by hearing of a commit. On a test's clock, no thread is started."""
        if self.clock is not None:
            return False
        return self.place.dialect == "postgresql" or bool(self.on_commit_seen)

    def _watch(self, transaction: object) -> None:
        notice_fork()
        if self._watcher is None:
            self._watcher = commits.CommitWatcher(self._look_for_commits)
        self._watcher.watch(transaction)

    def _look_for_commits(self, watched: Collection[Any]) -> list[Any]:
        if self.place.dialect == "postgresql":
            with self.transaction("single") as tx:
                ended = commits.announce_ended(tx, watched)
        else:
            ended = [connection for connection in watched if commits.has_ended(connection)]
            if ended:  # A connection says so as its commit begins. The file's lock is free once that is done.
                with suppress(StoreError), self.transaction("write", _COMMIT_PATIENCE):
                    pass
        if ended:
            for callback in list(self.on_commit_seen):
                callback()
        return ended


def _current_time() -> int:
    return micros(clocks.current.time())


_DATABASES: WeakSet[Database] = WeakSet()


def _before_fork() -> None:
    sqlite.LOCK.acquire()
    for database in list(_DATABASES):
        database.before_fork()


def _in_child() -> None:
    sqlite.LOCK = threading.RLock()
    for database in list(_DATABASES):
        database.after_fork()


around_fork(_before_fork, lambda: sqlite.LOCK.release())
in_forked_child(_in_child)
