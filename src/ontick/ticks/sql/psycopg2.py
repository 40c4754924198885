"""SQL ticks on PostgreSQL, through the psycopg2 connections of a SQLAlchemy engine."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ontick.ticks.sql.postgres import PostgresSession
from ontick.ticks.sql.result import SAMPLE_SIZE, SqlResult
from ontick.ticks.sql.script import POSTGRES_TEXT, blank
from ontick.ticks.sql.session import Script, busy_connection

_IDLE = 0  # libpq's PQTRANS_IDLE


class Psycopg2Session(PostgresSession):
    """Runs on a connection in autocommit mode."""

    def __init__(self, connection: Any) -> None:
        super().__init__()
        self._connection = connection

    def query(self, text: str, values: Sequence[Any] = ()) -> SqlResult | None:
        with self._connection.cursor() as cursor:
            if values:
                cursor.execute(_with_names(text), {str(at): value for at, value in enumerate(values, 1)})
            else:
                cursor.execute(text)
            if cursor.description is None:
                return SqlResult(cursor.rowcount) if cursor.rowcount >= 0 else None
            columns = tuple([column.name for column in cursor.description])
            return SqlResult(cursor.rowcount, columns, cursor.fetchmany(SAMPLE_SIZE))

    def interrupt(self) -> None:
        self._connection.cancel()

    def roll_back(self) -> None:
        with suppress(self._connection.OperationalError, self._connection.InterfaceError):
            if self._connection.info.transaction_status != _IDLE:
                self.query("ROLLBACK")


def _with_names(text: str) -> str:
    """Rewrite $1 as psycopg2's %(1)s, and double each % that it would take for a placeholder."""
    code = blank(text, POSTGRES_TEXT)

    def rewrite(found: re.Match[str]) -> str:
        if found[0] == "%":
            return "%%"
        return f"%({found[1]})s" if code[found.start()] == "$" else found[0]

    return re.sub(r"%|(?<![\w$])\$([0-9]+)", rewrite, text)


def run_borrowed(connection: Any, script: Script) -> SqlResult | None:
    """Run on a connection from a pool. None means that it was dead, and nothing was sent."""
    if connection.closed:
        return None
    if connection.info.transaction_status != _IDLE:
        raise busy_connection()
    session = Psycopg2Session(connection)
    previous = connection.autocommit
    connection.autocommit = True
    try:
        try:
            session.query("SELECT")
        except connection.OperationalError:
            return None
        return session.run(script)
    finally:
        if not connection.closed:
            connection.autocommit = previous
