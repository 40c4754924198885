"""From what the user names as a store to a SQLAlchemy engine that can be one."""

import os
import sqlite3
from typing import Final, TypeAlias

from sqlalchemy import URL, Engine, create_engine

from ontick.database_url import DatabaseUrl, connect
from ontick.errors import CronError, needs_extra

Source: TypeAlias = str | URL | Engine

PATIENCE = 30.0
ISOLATION: Final = "READ COMMITTED"  # what the locking relies on, whatever the default is


def engine_for(source: Source) -> Engine:
    if isinstance(source, URL):
        source = source.render_as_string(hide_password=False)
    engine = _create(DatabaseUrl(source)) if isinstance(source, str) else source
    if getattr(getattr(engine, "dialect", None), "is_async", False):
        raise CronError(
            "a store is used from threads, so it cannot share an async engine or connection; pass engine.url"
        )
    if not isinstance(engine, Engine):
        raise CronError(f"a store must be a URL or a SQLAlchemy engine, not {type(source).__name__}")
    if engine.dialect.name == "sqlite":
        _check_sqlite(engine.url)
    elif engine.dialect.name != "postgresql":
        raise CronError(f"a store must be PostgreSQL or SQLite, not {engine.dialect.name}")
    return engine


def _check_sqlite(url: URL) -> None:
    if url.database in (None, "", ":memory:"):
        raise CronError("a SQLite store needs a file, as in sqlite:///jobs.db; leave it out to use memory")
    if sqlite3.sqlite_version_info < (3, 35):
        raise CronError(f"a store needs SQLite 3.35 or newer, and Python has {sqlite3.sqlite_version}")


def _create(written: DatabaseUrl) -> Engine:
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
        "postgresql+psycopg://", creator=lambda: connect(written, **options), isolation_level=ISOLATION
    )
