"""Runs one statement on whatever the application calls its database."""

from collections.abc import Mapping
from contextlib import closing
from inspect import iscoroutinefunction
from typing import Any

from ontick.database_url import DatabaseUrl, connect
from ontick.errors import CronError, needs_extra

Rows = list[tuple[Any, ...]]

# These are listed so that a mistyped URL or a wrong object is never taken for a database without pg_cron.
_OTHER_ENGINES = {"sqlite", "duckdb", "mysql", "mariadb", "mssql", "oracle"}
_OTHER_DRIVERS = {"sqlite3", "duckdb", "_duckdb"}


class Database:
    """A URL, an engine or a pool commits each statement. A connection or a session is never committed."""

    def __init__(self, source: Any) -> None:
        # Kinds are told apart by the packages that define them, so that none of those need be imported.
        packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
        self._source = source
        self.is_postgres = True
        if isinstance(source, str):
            self._source = DatabaseUrl(source).expand()
            self.execute = self._on_url
            self.is_postgres = self._source.engine not in _OTHER_ENGINES
        elif iscoroutinefunction(getattr(source, "close", None)) or hasattr(source, "sync_engine"):
            raise CronError(f"PgCron cannot use an {type(source).__name__}; give it a synchronous connection")
        elif "sqlalchemy" in packages and (hasattr(source, "get_bind") or hasattr(source, "dialect")):
            bind = source.get_bind() if hasattr(source, "get_bind") else source
            self.execute = self._on_sqlalchemy
            self.is_postgres = bind.dialect.name == "postgresql"
        elif "django" in packages and hasattr(source, "vendor"):
            self.execute = self._on_connection
            self.is_postgres = source.vendor == "postgresql"
        elif "psycopg_pool" in packages:
            self.execute = self._on_pool
        elif packages & {"psycopg", "psycopg2", *_OTHER_DRIVERS} and hasattr(source, "cursor"):
            self.execute = self._on_connection
            self.is_postgres = not packages & _OTHER_DRIVERS
        else:
            raise CronError(
                "the database must be a URL, or a connection from psycopg, SQLAlchemy or Django,"
                f" not {type(source).__name__}"
            )

    def _on_url(self, sql: str) -> Rows:
        with needs_extra("pgcron"):
            import psycopg

        try:
            with connect(self._source, autocommit=True) as connection:
                return _fetch(connection, sql)
        except psycopg.Error as error:
            failure = type(error)(str(error))
        # A copy is raised out here, as the original holds the password in its `pgconn`.
        raise failure

    def _on_connection(self, sql: str) -> Rows:
        return _fetch(self._source, sql)

    def _on_pool(self, sql: str) -> Rows:
        with self._source.connection() as connection:
            return _fetch(connection, sql)

    def _on_sqlalchemy(self, sql: str) -> Rows:
        def fetch(connection: Any) -> Rows:
            result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
            return [tuple(row) for row in result] if result.returns_rows else []

        if hasattr(self._source, "get_bind"):  # a session
            return fetch(self._source.connection())
        if hasattr(self._source, "exec_driver_sql"):
            return fetch(self._source)
        with self._source.begin() as connection:
            return fetch(connection)


def _fetch(connection: Any, sql: str) -> Rows:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        rows = cursor.fetchall() if cursor.description else []
    # The application may have asked for rows as dictionaries, so every column needs a name of its own.
    return [tuple(row.values() if isinstance(row, Mapping) else row) for row in rows]
