"""SQL ticks on SQLite."""

import sqlite3
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ontick.database_url import ParsedUrl, sqlite_target
from ontick.ticks.sql.result import SqlResult, drain
from ontick.ticks.sql.script import BEGIN, SQLITE_TEXT, Dialect, Statement
from ontick.ticks.sql.session import Script, Session, busy_connection, turn_at

_LOCKS: WeakValueDictionary[sqlite3.Connection, threading.Lock] = WeakValueDictionary()


class SqliteSession(Session):
    dialect = Dialect(
        text=SQLITE_TEXT,
        placeholder=r"\?(?P<number>[0-9]{1,5})?|(?<![\w$])[:@$](?P<name>\w+)",
        # Inside a transaction SQLite refuses some of these pragmas, and ignores the others in silence.
        alone=r"(?:VACUUM|DETACH|PRAGMA (?:\S+\.)?"
        r"(?:FOREIGN_KEYS|JOURNAL_MODE|SYNCHRONOUS|TEMP_STORE|WAL_CHECKPOINT))\b",
        opens_block=r"CREATE (?:TEMP |TEMPORARY )?TRIGGER\b",
    )

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    def run_batch(self, batch: list[Statement]) -> SqlResult | None:
        if batch[0] is BEGIN and any(statement.verb not in ("SELECT", "COMMIT") for statement in batch[1:]):
            # A transaction that reads and then writes fails at once on a busy file; this one waits its turn.
            batch = [BEGIN._replace(text="BEGIN IMMEDIATE"), *batch[1:]]
        return super().run_batch(batch)

    def execute(self, statement: Statement) -> SqlResult | None:
        cursor = self._connection.cursor()
        cursor.row_factory = None
        try:
            cursor.execute(statement.text, statement.params or ())
            if cursor.description:
                return drain(cursor.description, cursor.fetchmany)
            if cursor.rowcount >= 0:
                return SqlResult(cursor.rowcount)
            if statement.verb == "WITH":  # the driver counts changes only after a verb that it knows
                return SqlResult(cursor.execute("SELECT changes()").fetchone()[0])
            return None
        finally:
            cursor.close()

    def as_parameter(self, moment: datetime) -> str:
        """SQLite has no type for times. This is the text of its CURRENT_TIMESTAMP, so the two compare."""
        return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ")

    def interrupt(self) -> None:
        self._connection.interrupt()

    def roll_back(self) -> None:
        if self._connection.in_transaction:
            self._connection.execute("ROLLBACK")


def run_at(url: ParsedUrl, directory: Path, script: Script) -> SqlResult:
    target = sqlite_target(url, directory, timeout=5)
    try:
        connection = sqlite3.connect(target.uri, uri=True, timeout=target.timeout, isolation_level=None)
    except sqlite3.OperationalError as error:
        error.add_note(f"The file is {target.file}")
        raise
    try:
        return SqliteSession(connection).run(script)
    finally:
        connection.close()


def run_on(connection: Any, script: Script) -> SqlResult:
    """Run on an open connection, with the driver's own implicit transactions switched off meanwhile."""
    name, value = ("autocommit", True) if _is_always_in_transaction(connection) else ("isolation_level", None)
    previous = getattr(connection, name)
    setattr(connection, name, value)  # also commits what the function that opened it had set up
    try:
        return SqliteSession(connection).run(script)
    finally:
        setattr(connection, name, previous)


def run_borrowed(connection: Any, script: Script) -> SqlResult:
    if not _is_always_in_transaction(connection):
        return _run_if_idle(connection, script)
    connection.rollback()  # as the pool does on taking one back, so that transaction holds no work
    return run_on(connection, script)


class Lent:
    """Ticks take turns, as a connection has one transaction for all its threads."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = _LOCKS.setdefault(connection, threading.Lock())

    def __call__(self, script: Script) -> SqlResult:
        with turn_at(self._lock):
            return _run_if_idle(self._connection, script)


def _run_if_idle(connection: sqlite3.Connection, script: Script) -> SqlResult:
    if connection.in_transaction:
        raise busy_connection()
    return run_on(connection, script)


def _is_always_in_transaction(connection: sqlite3.Connection) -> bool:
    return getattr(connection, "autocommit", None) is False  # a mode that came with Python 3.12
