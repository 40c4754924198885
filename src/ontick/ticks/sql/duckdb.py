"""SQL ticks on DuckDB."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, Self

from ontick.database_url import ParsedUrl
from ontick.errors import needs_extra
from ontick.masking import MASK
from ontick.ticks.sql.result import SqlResult, drain
from ontick.ticks.sql.script import BEGIN, COMMIT, POSTGRES_TEXT, Dialect, Statement
from ontick.ticks.sql.session import Script, Session, wait_out

with needs_extra("duckdb"):
    import duckdb

_SETTINGS_AS_COLUMN_NAMES = """FROM query(format(
    'SELECT 1 AS a{}, 2 AS b{}', hex(current_setting('search_path')), hex(current_setting('TimeZone'))
))"""
_OUT_OF_SIGHT = (
    "Scheduled SQL cannot see another connection's TEMP tables, registered DataFrames or uncommitted work. "
    "Copy such data into an ordinary table."
)
_BEGIN_READING = BEGIN._replace(text="BEGIN TRANSACTION READ ONLY")
_UPSERT = r"\bON CONFLICT\b|\bINSERT OR\b|\bMERGE INTO\b"

# DuckDB tells these errors from others of their classes only by their words.
_OTHER_SETTINGS = "with a different configuration"
_FILE_IN_USE = f"Could not set lock on file|File is already open|file handle conflict|{_OTHER_SETTINGS}"
_LOST_A_RACE = "(?i)conflict|other write transactions|constraint violation"

# DuckDB looks for a missing table among the variables of its caller. This caller has none that it could take.
_execute = FunctionType((lambda _0, _1, _2: _0.execute(_1, _2)).__code__, {"__builtins__": __builtins__})


class DuckDbSession(Session):
    dialect = Dialect(
        text=POSTGRES_TEXT,
        placeholder=r"\?(?![0-9])|(?<![\w$])(?:[?$](?P<number>[0-9]{1,5})|\$(?P<name>\w+))",
        alone=r"(?:(?:FORCE )?CHECKPOINT|CALL (?:FORCE_)?CHECKPOINT|DETACH)\b",
        casts_times=True,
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

    def without_rows(self, error: BaseException, script: Script) -> str:
        return _without_keys(error)

    def interrupt(self) -> None:
        self._connection.interrupt()

    def roll_back(self) -> None:
        with suppress(duckdb.Error):  # DuckDB cannot be asked whether a transaction is open
            self._connection.rollback()


class _RetryingSession(DuckDbSession):
    """DuckDB has no row locks: of two transactions that write the same row, one fails and must try again."""

    def run_batch(self, batch: list[Statement]) -> SqlResult | None:
        run_once = super().run_batch
        if any(statement.verb in ("COPY", "EXPORT") for statement in batch):  # no rollback undoes a file
            return run_once(batch)

        # An upsert that loses the race for a new key looks like a real duplicate, so it gets few tries.
        upsert_tries = 3 if any(re.search(_UPSERT, statement.words) for statement in batch) else 0

        def lost_a_race(error: Exception) -> bool:
            nonlocal upsert_tries
            if _says(duckdb.ConstraintException, "Duplicate key", error):
                upsert_tries -= 1
                return upsert_tries > 0
            return _says(duckdb.TransactionException, _LOST_A_RACE, error)

        def attempt() -> SqlResult | None:
            try:
                return run_once(batch)
            except duckdb.Error as error:
                self.roll_back()
                error.args = (_without_keys(error),)  # a long wait logs it
                raise

        return wait_out(lost_a_race, attempt)


class _ReadOnlySession(DuckDbSession):
    """Keeps a script from writing on a connection that could."""

    def run_batch(self, batch: list[Statement]) -> SqlResult | None:
        rest = batch[1:] if len(batch) > 1 else [*batch, COMMIT]
        return super().run_batch([_BEGIN_READING, *rest])


def _without_keys(error: BaseException) -> str:
    if isinstance(error, duckdb.ConstraintException | duckdb.TransactionException):
        return re.sub(r'(?s)(?<=key)(:? )".*"', rf"\1{MASK}", str(error), count=1)
    return str(error)


def _says(kind: type[Exception], words: str, error: Exception) -> bool:
    return isinstance(error, kind) and bool(re.search(words, str(error)))


class _Settings(NamedTuple):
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
        self._settings = _Settings.of(connection)
        self._idle: list[duckdb.DuckDBPyConnection] = []

    def __call__(self, script: Script) -> SqlResult:
        try:
            cursor = self._idle.pop()
        except IndexError:
            cursor = self._settings.open_cursor(self._connection)
        try:
            result = run_on(cursor, script)
        except BaseException:
            cursor.close()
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


def run_at(url: ParsedUrl, directory: Path, script: Script) -> SqlResult:
    is_file = url.path and not url.path.startswith((":", "md:", "~"))
    path = directory / url.path if is_file else url.path
    attempt = partial(_open, path, url.options, script)
    connection, session = wait_out(partial(_says, duckdb.Error, _FILE_IN_USE), attempt)
    with connection:
        return session(connection).run(script)


def _open(
    path: Path | str, config: dict[str, Any], script: Script
) -> tuple[duckdb.DuckDBPyConnection, type[DuckDbSession]]:
    """A process opens a file in one mode at a time, so a reader joins any writer that has it open here."""
    batches = script.batches(DuckDbSession.dialect)
    try:
        return duckdb.connect(path, config=config), _RetryingSession
    except duckdb.ConnectionException as error:
        is_reader = config.get("access_mode", "").lower() == "read_only"
        attaches = any(statement.verb == "ATTACH" for batch in batches for statement in batch)
        if not is_reader or attaches or _OTHER_SETTINGS not in str(error):
            raise
    writers_config = {name: value for name, value in config.items() if name != "access_mode"}
    return duckdb.connect(path, config=writers_config), _ReadOnlySession


def run_on(connection: Any, script: Script) -> SqlResult:
    try:
        return DuckDbSession(connection).run(script)
    except duckdb.CatalogException as error:
        if "Table with name" in str(error):
            error.args = (f"{error}\n{_OUT_OF_SIGHT}",)  # unlike a note, this is part of str(error)
        raise


run_borrowed = run_on
