"""SQL ticks on DuckDB."""

from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, Self

from ontick.database_url import ParsedUrl
from ontick.errors import needs_extra
from ontick.ticks.sql.result import SqlResult, drain
from ontick.ticks.sql.script import POSTGRES_TEXT, Dialect, Statement
from ontick.ticks.sql.session import Script, Session

with needs_extra("duckdb"):
    import duckdb

_SETTINGS_AS_COLUMN_NAMES = """FROM query(format(
    'SELECT 1 AS a{}, 2 AS b{}', hex(current_setting('search_path')), hex(current_setting('TimeZone'))
))"""
_OUT_OF_SIGHT = (
    "Scheduled SQL runs on a cursor of its own, which cannot see the connection's TEMP tables, registered "
    "DataFrames or uncommitted work. Copy such data into an ordinary table."
)

# DuckDB looks for a missing table among the variables of the frame that called it, so that one shows none.
_execute = FunctionType((lambda _0, _1, _2: _0.execute(_1, _2)).__code__, {"__builtins__": __builtins__})


class DuckDbSession(Session):
    dialect = Dialect(
        text=POSTGRES_TEXT,
        placeholder=r"\?(?![0-9])|(?<![\w$])(?:[?$](?P<number>[0-9]{1,5})|\$(?P<name>\w+))",
        alone=r"(?:(?:FORCE )?CHECKPOINT|CALL (?:FORCE_)?CHECKPOINT|DETACH)\b",
    )

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        super().__init__()
        self._connection = connection

    def execute(self, statement: Statement) -> SqlResult | None:
        cursor = _execute(self._connection, statement.text, statement.params)
        if cursor.rowcount >= 0:
            return SqlResult(cursor.rowcount)
        result = drain(cursor.description, cursor.fetchmany)
        # A statement with nothing to report still has one of these columns.
        is_blank = not result.row_count and result.columns in (("Success",), ("Count",))
        return None if is_blank and not statement.only_touches_rows else result

    def interrupt(self) -> None:
        self._connection.interrupt()

    def roll_back(self) -> None:
        with suppress(duckdb.Error):  # DuckDB cannot be asked whether a transaction is open
            self._connection.rollback()


class Settings(NamedTuple):
    """What a cursor does not inherit from its connection. USE sets the head of the search path."""

    search_path: str
    time_zone: str

    @classmethod
    def of(cls, connection: duckdb.DuckDBPyConnection) -> Self:
        """Running a query would discard rows that the user has yet to fetch. Naming its columns does not."""
        names = connection.sql(_SETTINGS_AS_COLUMN_NAMES).columns
        return cls(*[bytes.fromhex(name[1:]).decode() for name in names])

    def open_cursor(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        cursor = connection.cursor()
        if self.search_path:
            cursor.execute("SET search_path = ?", [self.search_path])
        return cursor.execute("SET TimeZone = ?", [self.time_zone])


class Lent:
    """Runs on cursors, as the user's connection may be busy, in a transaction or holding a result."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._settings = Settings.of(connection)
        self._idle: list[duckdb.DuckDBPyConnection] = []

    def __call__(self, script: Script) -> SqlResult:
        try:
            cursor = self._idle.pop()
        except IndexError:
            cursor = self._settings.open_cursor(self._connection)
        try:
            result = DuckDbSession(cursor).run(script)
        except BaseException as error:
            cursor.close()
            explain_missing_table(error)
            raise
        # Setting up a cursor costs more than a small query, so keep one that the script left as it was.
        batches = script.batches(DuckDbSession.dialect)
        if all(_leaves_no_trace(statement) for batch in batches for statement in batch):
            self._idle.append(cursor)
        else:
            cursor.close()
        return result


def _leaves_no_trace(statement: Statement) -> bool:
    if statement.words in ("BEGIN", "COMMIT"):
        return True
    return statement.only_touches_rows and "PIVOT" not in statement.words  # PIVOT makes temporary types


def explain_missing_table(error: BaseException) -> None:
    if isinstance(error, duckdb.CatalogException) and "Table with name" in str(error):
        error.args = (f"{error}\n{_OUT_OF_SIGHT}",)  # unlike a note, this reaches str(error) and the history


def run_at(url: ParsedUrl, directory: Path, script: Script) -> SqlResult:
    is_file = url.path and not url.path.startswith((":", "md:", "~"))
    config: dict[str, Any] = url.options
    with duckdb.connect(directory / url.path if is_file else url.path, config=config) as connection:
        return DuckDbSession(connection).run(script)


def run_on(connection: Any, script: Script) -> SqlResult:
    return DuckDbSession(connection).run(script)


run_borrowed = run_on
