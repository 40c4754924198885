"""Where connections come from: a small pool of our own, or the application's SQLAlchemy engine.

psycopg_pool is not used, because SQLite and psycopg2 need a pool too, its threads do not survive a fork, and
it reports a wrong password only as a timeout.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ontick.store.db.place import Dialect
from ontick.store.db.sql import StoreError

_MOST_OPEN = 15
_MOST_IDLE = 5


class Link:
    """A driver's connection, while the store has it."""

    def __init__(self, connection: Any, *, is_ours: bool, handle: Any = None) -> None:
        self.connection = connection
        self.is_ours = is_ours  # No one else will use it, so it may be set up as we like.
        self.handle = handle  # SQLAlchemy's, which must be kept for as long as the connection is
        self.session: Any = None  # what its user keeps with it from one transaction to the next

    def close(self) -> None:
        if self.handle is not None:
            self.handle.invalidate()
            return
        with suppress(Exception):  # It may be broken already.
            self.connection.close()


class Pool:
    """What both kinds of pool offer. On PostgreSQL, their connections are in autocommit."""

    dialect: Dialect
    paramstyle: str
    errors: tuple[type[Exception], ...]  # those of the driver
    file: str  # a SQLite database's name

    def borrow(self, patience: float) -> Link:
        """A connection that is then passed to `give_back` or `discard`."""
        raise NotImplementedError

    def give_back(self, link: Link) -> None:
        raise NotImplementedError

    def discard(self, link: Link) -> None:
        raise NotImplementedError

    def open_private(self) -> Link:
        """A connection that takes up no room in the pool, and that its user closes."""
        raise NotImplementedError

    def close_idle(self) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """After a fork, let go of the parent's connections without closing them."""
        raise NotImplementedError


class OwnPool(Pool):
    def __init__(self, dialect: Dialect, driver: Any, connect: Callable[[], Any], file: str = "") -> None:
        self.dialect = dialect
        self.paramstyle = driver.paramstyle
        self.errors = (driver.Error,)
        self.file = file
        self._connect = connect
        self.forget()

    def borrow(self, patience: float) -> Link:
        if not self._room.acquire(timeout=patience):
            raise StoreError(f"the store failed: all {_MOST_OPEN} connections were busy for {patience:g}s")
        try:
            with suppress(IndexError):
                return self._idle.pop()
            return self.open_private()
        except BaseException:
            self._room.release()
            raise

    def give_back(self, link: Link) -> None:
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(link)
        else:
            link.close()
        self._room.release()

    def discard(self, link: Link) -> None:
        link.close()
        self._room.release()

    def open_private(self) -> Link:
        connection = self._connect()
        if self.dialect == "postgresql":
            connection.autocommit = True
        return Link(connection, is_ours=True)

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def forget(self) -> None:
        self._idle: list[Link] = []
        # SQLite's connections cost a server nothing, and a thread that waited for one would hold up the rest.
        most = _MOST_OPEN if self.dialect == "postgresql" else sys.maxsize
        self._room = threading.Semaphore(most)


class EnginePool(Pool):
    """The application gets each connection back with the settings that it had."""

    def __init__(self, engine: Any) -> None:
        self.dialect = engine.dialect.name
        self.paramstyle = engine.dialect.paramstyle
        self.errors = (engine.dialect.loaded_dbapi.Error, sys.modules["sqlalchemy.exc"].SQLAlchemyError)
        self.file = engine.url.database or ""
        self._engine = engine
        self._in_autocommit_for_us: set[Link] = set()

    def borrow(self, patience: float) -> Link:
        handle = self._engine.raw_connection()
        link = Link(handle.dbapi_connection, is_ours=False, handle=handle)
        if self.dialect == "postgresql" and not link.connection.autocommit:
            link.connection.autocommit = True
            self._in_autocommit_for_us.add(link)
        return link

    def give_back(self, link: Link) -> None:
        if link in self._in_autocommit_for_us:
            self._in_autocommit_for_us.remove(link)
            link.connection.autocommit = False
        link.handle.close()

    def discard(self, link: Link) -> None:
        self._in_autocommit_for_us.discard(link)
        link.close()

    def open_private(self) -> Link:
        link = self.borrow(0)
        self._in_autocommit_for_us.discard(link)
        link.handle.detach()
        link.is_ours = True
        return link

    def close_idle(self) -> None:
        self._engine.dispose()

    def forget(self) -> None:
        self._engine.dispose(close=False)
