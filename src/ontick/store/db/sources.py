"""From what the user names as a store to a pool of connections. SQLAlchemy is never imported here."""

import sqlite3
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from ontick.checks import is_a
from ontick.database_url import DatabaseUrl, connect, from_sqlalchemy, sqlite_target
from ontick.errors import CronError, needs_extra
from ontick.store.db.pool import EnginePool, OwnPool, Pool
from ontick.store.db.sqlite import connect_to_sqlite


class SqlAlchemyUrl(Protocol):
    def get_backend_name(self) -> str: ...


class SqlAlchemyEngine(Protocol):
    """An `Engine` or an `AsyncEngine`."""

    def dispose(self) -> object: ...


Source: TypeAlias = str | SqlAlchemyUrl | SqlAlchemyEngine

_NEEDS_FILE = "a SQLite store needs a file, as in sqlite:///jobs.db; leave it out to use memory"


def is_url(given: object) -> bool:
    return isinstance(given, str) or is_a(given, "sqlalchemy.URL")


def is_engine(given: object) -> bool:
    return is_a(given, "sqlalchemy.Engine") or is_a(given, "sqlalchemy.ext.asyncio.AsyncEngine")


def pool_for(source: Source) -> Pool:
    """The pool of the user's engine, or else a new one. It does not connect yet."""
    if is_url(source):
        pool = _pool_for_url(source)
    elif is_engine(source):
        pool = _pool_for_engine(source)
    else:
        raise CronError(f"a store must be a URL or a SQLAlchemy engine, not {type(source).__name__}")
    if pool.dialect == "sqlite" and sqlite3.sqlite_version_info < (3, 35):
        raise CronError(f"a store needs SQLite 3.35 or newer, and Python has {sqlite3.sqlite_version}")
    return pool


def _pool_for_engine(engine: Any) -> Pool:
    engine = getattr(engine, "sync_engine", engine)
    if None in (engine.get_execution_options().get("schema_translate_map") or ()):
        raise CronError("a store does not follow schema_translate_map; set search_path, or give a namespace")
    if engine.dialect.is_async:  # A store is used from threads, which cannot share its connections.
        return _pool_for_url(engine.url)
    if engine.dialect.name == "sqlite":
        url = engine.url
        if url.database in (None, "", ":memory:", "file::memory:") or url.query.get("mode") == "memory":
            raise CronError(_NEEDS_FILE)
    elif engine.dialect.name != "postgresql":
        raise CronError(f"a store must be PostgreSQL or SQLite, not {engine.dialect.name}")
    return EnginePool(engine)


def _pool_for_url(given: Any) -> Pool:
    if not isinstance(given, str):
        given = from_sqlalchemy(given)
    written = DatabaseUrl(given)
    url = written.expand()
    if url.engine == "sqlite":
        target = sqlite_target(url, Path.cwd(), timeout=0)  # A transaction has its own patience.
        if target.file is None:
            raise CronError(_NEEDS_FILE)
        return OwnPool("sqlite", sqlite3, partial(connect_to_sqlite, target.uri), str(target.file))
    if url.engine != "postgresql":
        raise CronError(f"a store must be postgresql://... or sqlite:///file, not {url}")
    with needs_extra("postgres"):
        import psycopg
    # In a SQL_ASCII database's own encoding, psycopg would give bytes for text.
    return OwnPool("postgresql", psycopg, partial(connect, written, client_encoding="UTF8"))
