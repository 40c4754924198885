"""From what the user names as a store to a SQLAlchemy engine that can be one."""

import sqlite3
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Protocol, TypeAlias

from sqlalchemy import URL, Engine, create_engine, event

from ontick.database_url import CONNECT_TIMEOUT, DatabaseUrl, connect, from_sqlalchemy, hang_up, sqlite_target
from ontick.errors import CronError, needs_extra


class AsyncEngine(Protocol):
    """SQLAlchemy's class of this name, which cannot be imported without greenlet."""

    @property
    def sync_engine(self) -> Engine: ...


Source: TypeAlias = str | URL | Engine | AsyncEngine

PATIENCE = 30.0
ISOLATION: Final = "READ COMMITTED"  # what the locking relies on, whatever the default is

_NEEDS_FILE = "a SQLite store needs a file, as in sqlite:///jobs.db; leave it out to use memory"


def engine_for(source: Source) -> Engine:
    """The user's own engine, or else a new one.

    A store is used from threads, so of an async engine it takes only the URL.
    """
    given: Any = source
    if hasattr(given, "url") and getattr(getattr(given, "dialect", None), "is_async", False):
        given = given.url
    if isinstance(given, URL):
        given = from_sqlalchemy(given)
    engine = _create(DatabaseUrl(given)) if isinstance(given, str) else given
    if not isinstance(engine, Engine):
        raise CronError(f"a store must be a URL or a SQLAlchemy engine, not {type(source).__name__}")
    if None in (
        getattr(source, "sync_engine", engine).get_execution_options().get("schema_translate_map") or ()
    ):
        raise CronError("a store does not follow schema_translate_map; set search_path, or give a namespace")
    if engine.dialect.name == "sqlite":
        _check_sqlite(engine.url)
    elif engine.dialect.name != "postgresql":
        raise CronError(f"a store must be PostgreSQL or SQLite, not {engine.dialect.name}")
    return engine


def _check_sqlite(url: URL) -> None:
    if url.database in (None, "", ":memory:", "file::memory:") or url.query.get("mode") == "memory":
        raise CronError(_NEEDS_FILE)
    if sqlite3.sqlite_version_info < (3, 35):
        raise CronError(f"a store needs SQLite 3.35 or newer, and Python has {sqlite3.sqlite_version}")


def _create(written: DatabaseUrl) -> Engine:
    url = written.expand()
    if url.engine == "sqlite":
        file, uri, timeout = sqlite_target(url, Path.cwd(), PATIENCE)
        if file is None:
            raise CronError(_NEEDS_FILE)
        return create_engine(
            URL.create("sqlite", database=str(file)),
            creator=lambda: sqlite3.connect(uri, uri=True, timeout=timeout, check_same_thread=False),
        )
    if url.engine != "postgresql":
        raise CronError(f"a store must be postgresql://... or sqlite:///file, not {url}")
    with needs_extra("postgres"):
        import psycopg  # noqa: F401
    engine = create_engine(
        "postgresql+psycopg://",
        # In a SQL_ASCII database's own encoding, psycopg would give bytes for text.
        creator=lambda: connect(written, client_encoding="UTF8"),
        isolation_level=ISOLATION,
        pool_reset_on_return=None,  # `Database` ends each transaction itself
    )
    limit_first_queries(engine)
    return engine


def limit_first_queries(engine: Engine) -> None:
    """Hold the queries with which SQLAlchemy gets to know a server to the connect timeout too.

    They run before the store is given the connection. A pooler that has lost its server lets a client log in,
    and then answers nothing.
    """
    is_known = False

    def cut(connection: Any) -> None:
        with suppress(OSError, connection.Error):  # a query failed, and it is closed already
            hang_up(connection)

    @event.listens_for(engine, "connect", insert=True)
    def before(connection: Any, record: Any) -> None:
        if is_known:
            return
        info = connection.info
        parameters = info.get_parameters() if hasattr(info, "get_parameters") else info.dsn_parameters
        seconds = float(parameters.get("connect_timeout", CONNECT_TIMEOUT))
        if seconds > 0:
            timer = record.info["timer"] = threading.Timer(seconds, cut, [connection])
            timer.daemon = True
            timer.start()

    @event.listens_for(engine, "connect")
    def after(connection: Any, record: Any) -> None:
        nonlocal is_known
        is_known = True
        if timer := record.info.pop("timer", None):
            timer.cancel()
