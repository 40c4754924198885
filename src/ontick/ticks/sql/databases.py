"""The kinds of thing that can be given as `database`, and how a tick gets a connection from each.

Every engine's module has `run_at` for a URL, `run_on` for a connection that is ours to close,
`run_borrowed` for one from a pool, and `Lent` for one that the user keeps. psycopg2 comes only from
SQLAlchemy's pools, so its module has just `run_borrowed`.
"""

from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ontick.checks import is_a
from ontick.database_url import DatabaseUrl, ParsedUrl, from_sqlalchemy
from ontick.errors import CronError, did_you_mean
from ontick.ticks.sql.result import SqlResult
from ontick.ticks.sql.session import Runner, Script

_MODULES = {"postgresql": "psycopg", "duckdb": "duckdb", "sqlite": "sqlite"}
_MOST_DEAD_CONNECTIONS = 1000
_CONNECTIONS = {
    "postgresql": "psycopg.Connection",
    "duckdb": "duckdb.DuckDBPyConnection",
    "sqlite": "sqlite3.Connection",
}


def unwrap(database: object) -> object:
    """The pool or engine behind one of its methods, or the text of a SQLAlchemy URL."""
    owner = getattr(database, "__self__", None)
    if is_a(owner, "psycopg_pool.ConnectionPool") or is_a(owner, "sqlalchemy.Engine"):
        return owner  # what `pool.getconn` or `engine.connect` gives must be handed back, not closed
    if is_a(database, "sqlalchemy.URL"):
        return from_sqlalchemy(database)
    return database


def runner_for(database: object) -> tuple[Runner, str]:
    """How to run a script on `database`, and a description of it that holds no secret."""
    if isinstance(database, str):
        url = DatabaseUrl(database)
        if not url.has_variables:
            _check_engine(url.expand().engine)
        return partial(_run_at, url, Path.cwd()), repr(str(url))
    description = f"<{type(database).__name__}>"
    engine = _engine_of(database)
    if engine == "sqlite":
        raise CronError(
            "ticks run on other threads, which cannot safely share a sqlite3 connection with yours; "
            "give a sqlite:/// URL or a function that opens a connection"
        )
    if engine:
        return _module(engine).Lent(database), description
    if is_a(database, "psycopg_pool.ConnectionPool"):
        return partial(_module("postgresql").run_in_pool, database), description
    if is_a(database, "sqlalchemy.Engine"):
        return _SqlAlchemyRunner(database), description
    if callable(database):
        return _FunctionRunner(database), description
    raise CronError(
        "database must be a URL, a DuckDB or psycopg connection, a psycopg pool, a SQLAlchemy engine or "
        f"a function that returns a connection (none of them async), not {type(database).__name__}"
    )


def check_usable(database: str) -> str | None:
    """Raise now what every tick at this URL would raise before it connects, such as for a missing driver.

    A variable that is not set is only returned, as a message: it may be set where and when the job runs.
    """
    url = DatabaseUrl(database)
    if unset := url.unset_variables:
        return f"the database URL uses ${{{unset[0]}}}, which is not set in the environment"
    _module(url.expand().engine)
    return None


def _run_at(template: DatabaseUrl, directory: Path, script: Script) -> SqlResult:
    url: ParsedUrl = template.expand()
    result: SqlResult = _module(url.engine).run_at(url, directory, script)
    return result


class _Loan(NamedTuple):
    """A connection that the user keeps, and what runs a script on it."""

    connection: object
    run: Runner


class _FunctionRunner:
    """Closes the connections that a function opens, but not one that it keeps handing out."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._opens_new: bool | None = None
        self._lent: _Loan | None = None

    def __call__(self, script: Script) -> SqlResult:
        connection = self._function()
        engine = _engine_of(connection)
        if not engine:
            raise CronError(
                "the database function must return a psycopg, DuckDB or sqlite3 connection, "
                f"not {type(connection).__name__}"
            )
        if self._opens_new is None:
            self._opens_new = self._gives_another(connection)
        if self._opens_new:
            with closing(connection):
                result: SqlResult = _module(engine).run_on(connection, script)
            return result
        loan = self._lent
        if loan is None or loan.connection is not connection:
            loan = _Loan(connection, _module(engine).Lent(connection))
            self._lent = loan
        return loan.run(script)

    def _gives_another(self, connection: object) -> bool:
        """`lambda: connection` looks like any other function, and closing what it returns can lose data."""
        try:
            second = self._function()
        except Exception:  # it tried to, and was refused: a role may be allowed only one connection
            return True
        if second is not connection:
            second.close()
        return second is not connection


class _SqlAlchemyRunner:
    """Borrows the driver's connection from the engine's pool."""

    def __init__(self, engine: Any) -> None:
        _check_engine(engine.name)
        has_other_driver = engine.name == "postgresql" and engine.driver not in ("psycopg", "psycopg2")
        if engine.dialect.is_async or has_other_driver:
            raise CronError(f"SQL ticks cannot use an engine whose driver is {engine.driver}; give its URL")
        self._engine = engine

    def __call__(self, script: Script) -> SqlResult:
        is_psycopg2 = self._engine.driver == "psycopg2"
        module = import_module("ontick.ticks.sql.psycopg2") if is_psycopg2 else _module(self._engine.name)
        for _ in range(_MOST_DEAD_CONNECTIONS):
            borrowed = self._engine.raw_connection()
            try:
                result: SqlResult | None = module.run_borrowed(borrowed.driver_connection, script)
                if result is not None:
                    return result
                borrowed.invalidate()  # it died in the pool, as they all do when the server restarts
            except BaseException:
                if getattr(borrowed.driver_connection, "closed", False):
                    borrowed.invalidate()
                raise
            finally:
                borrowed.close()
        raise CronError("the server closes each of the engine's connections as soon as it opens")


def _engine_of(connection: object) -> str | None:
    for engine, name in _CONNECTIONS.items():
        if is_a(connection, name):
            return engine
    return None


def _check_engine(engine: str) -> None:
    if engine not in _MODULES:
        hint = did_you_mean(engine, _MODULES)
        raise CronError(f"SQL ticks run on postgresql, duckdb and sqlite, not {engine}{hint}")


@cache
def _module(engine: str) -> Any:
    _check_engine(engine)
    return import_module(f"ontick.ticks.sql.{_MODULES[engine]}")
