"""SQL ticks on PostgreSQL.

psycopg's cursors either hold a whole result in memory or, in `stream()`, take one statement that must
return rows. So statements go through its libpq wrapper, which also leaves `autocommit` out of the matter.
"""

import os
import re
import socket
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ontick.database_url import ParsedUrl, connect
from ontick.errors import CronError, needs_extra
from ontick.ticks.sql import procedures
from ontick.ticks.sql.result import CHUNK_SIZE, SAMPLE_SIZE, SqlResult
from ontick.ticks.sql.script import BEGIN, COMMIT, POSTGRES_TEXT, Dialect, Statement
from ontick.ticks.sql.session import Script, Session, busy_connection, raise_if_cancelled, turn_at

with needs_extra("postgres"):
    import psycopg
    from psycopg import abc, generators
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.pq import ExecStatus, TransactionStatus

_ROWS = (ExecStatus.TUPLES_OK, ExecStatus.TUPLES_CHUNK, ExecStatus.SINGLE_TUPLE)
_PROCEDURAL = ("CALL", "DO")
_REPORTED_SETTINGS = ("session_authorization", "TimeZone", "default_transaction_read_only")
_READ_SETTINGS = "SELECT current_setting('role'), current_setting('search_path')"


class PostgresSession(Session):
    dialect = Dialect(
        text=POSTGRES_TEXT,
        placeholder=r"(?<!%)%(?:\((?P<name>[^()]+)\))?s\b|(?<![\w$])\$(?P<number>[0-9]{1,5})",
        alone=r"(?:VACUUM|DISCARD ALL|ALTER SYSTEM|(?:COMMIT|ROLLBACK) PREPARED"
        r"|(?:CREATE|DROP) (?:DATABASE|TABLESPACE|SUBSCRIPTION)|ALTER SUBSCRIPTION"
        r"|(?:CREATE|DROP) (?:UNIQUE )?INDEX CONCURRENTLY|ALTER TABLE .* DETACH PARTITION .* CONCURRENTLY"
        r"|REINDEX ?(?:\([^)]*\) ?)?(?:SCHEMA|DATABASE|SYSTEM)|REINDEX\b.*\bCONCURRENTLY"
        r"|ALTER DATABASE \S+ SET TABLESPACE|CLUSTER(?: VERBOSE)?$)\b",
        needs_client=r"COPY\b.*\b(?:FROM|TO) STD(?:IN|OUT)\b",
        opens_block=r"CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE)\b.*\bBEGIN ATOMIC\b(?! END$)",
    )

    def __init__(self, connection: psycopg.Connection[Any], *, is_ours: bool = False) -> None:
        super().__init__()
        self._connection = connection
        self._is_ours = is_ours

    def run_batch(self, batch: list[Statement]) -> SqlResult | None:
        if batch[0] is BEGIN and batch[-1] is COMMIT and any(each.verb in _PROCEDURAL for each in batch):
            return self._run_with_procedures(batch)
        if len(batch) > 1 and not any(statement.params for statement in batch):
            raise_if_cancelled()
            return self.query(";".join([statement.text for statement in batch]))  # one round trip
        return super().run_batch(batch)

    def _run_with_procedures(self, batch: list[Statement]) -> SqlResult | None:
        """Keep the script atomic, except around a procedure that commits.

        Each is looked up just before it is called, as the script may have made it or set the search path.
        """
        result = None
        for statement in batch:
            commits = statement.verb in _PROCEDURAL and procedures.commits(
                statement.text, self._definitions_of
            )
            result = super().run_batch([COMMIT, statement, BEGIN] if commits else [statement]) or result
        return result

    def _definitions_of(self, name: str) -> Sequence[tuple[Any, ...]]:
        found = self.query(procedures.DEFINITIONS, [name])
        return found.rows if found else ()

    def execute(self, statement: Statement) -> SqlResult | None:
        return self.query(*self._numbered(statement)) if statement.params else self.query(statement.text)

    def query(self, text: str, values: Sequence[Any] = ()) -> SqlResult | None:
        pgconn = self._connection.pgconn
        transformer = Transformer(self._connection)
        encoded = text.encode(transformer.encoding)
        if values:
            dumped = transformer.dump_sequence(values, [PyFormat.AUTO] * len(values))
            pgconn.send_query_params(encoded, dumped, transformer.types, transformer.formats)
        else:
            pgconn.send_query(encoded)
        return self._connection.wait(self._receive(transformer))

    def _numbered(self, statement: Statement) -> tuple[str, list[Any]]:
        """Rewrite psycopg's placeholders as the server's. psycopg itself would also do so inside quotes."""
        params = statement.params or ()
        names = list(params) if isinstance(params, Mapping) else []
        pieces = []
        position = count = 0
        for place in re.finditer(f"%%|{self.dialect.placeholder}", statement.code):
            if place[0] == "%%":
                new = "%"
            else:
                count += 1
                new = f"${place['number'] or (names.index(place['name']) + 1 if names else count)}"
            pieces += [statement.text[position : place.start()], new]
            position = place.end()
        values = params.values() if isinstance(params, Mapping) else params
        return "".join([*pieces, statement.text[position:]]), list(values)

    def _receive(self, transformer: abc.Transformer) -> Generator[Any, Any, SqlResult | None]:
        """Read every reply a chunk at a time, even after an error, so that the connection stays usable."""
        pgconn = self._connection.pgconn
        if psycopg.capabilities.has_stream_chunked():
            pgconn.set_chunked_rows_mode(CHUNK_SIZE)
        else:
            pgconn.set_single_row_mode()
        yield from generators.send(pgconn)
        result = None
        failure: Exception | None = None
        rows: list[tuple[Any, ...]] = []
        count = 0
        try:
            while reply := (yield from generators.fetch(pgconn)):
                if reply.status in _ROWS:
                    count += reply.ntuples
                    if wanted := min(reply.ntuples, SAMPLE_SIZE - len(rows)):
                        rows += _load(transformer, reply, wanted)
                    if reply.status == ExecStatus.TUPLES_OK:
                        names = [reply.fname(index) or b"" for index in range(reply.nfields)]
                        columns = tuple([name.decode(transformer.encoding) for name in names])
                        result, rows, count = SqlResult(count, columns, rows), [], 0
                elif reply.status == ExecStatus.FATAL_ERROR:
                    failure = failure or psycopg.errors.error_from_result(reply, transformer.encoding)
                elif reply.command_tuples is not None:
                    result = SqlResult(reply.command_tuples)
        except psycopg.OperationalError as error:
            failure = failure or error  # the server's last words say more than the lost connection does
        if failure:
            raise failure
        return result

    def interrupt(self) -> None:
        try:
            self._connection.cancel_safe(timeout=2)
        except psycopg.Error:
            if not self._is_ours:
                raise
            # The server cannot be reached, so no reply may ever come: hang up to free the tick.
            with socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line:
                line.shutdown(socket.SHUT_RDWR)

    def roll_back(self) -> None:
        status = self._connection.pgconn.transaction_status
        if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.OperationalError):
                self.query("ROLLBACK")


def _load(transformer: abc.Transformer, reply: Any, count: int) -> list[tuple[Any, ...]]:
    transformer.set_pgresult(reply)
    try:
        return transformer.load_rows(0, count, tuple)
    except (psycopg.DataError, NotImplementedError, ValueError):
        # Python has no value for such things as 'infinity'::date, and a sample must not fail the SQL.
        cells = [[reply.get_value(row, column) for column in range(reply.nfields)] for row in range(count)]
        return [tuple(cell and cell.decode(transformer.encoding, "replace") for cell in row) for row in cells]


class Twin:
    """How to open a connection like one that the user has: the same server, role and search path."""

    def __init__(self, parameters: dict[str, Any], password: str | None) -> None:
        self._parameters = {"connect_timeout": 10, **parameters, "password": password or None}
        self.settings: dict[str, str | None] = {}

    def note(self, reported: Callable[[str], str | None], role: str, search_path: str) -> None:
        settings = {name: reported(name) for name in _REPORTED_SETTINGS}
        self.settings = settings | {"role": role, "search_path": search_path}

    def __call__(self, script: Script) -> SqlResult:
        with closing(connect("postgresql://", autocommit=True, **self._parameters)) as connection:
            for name, value in self.settings.items():
                if value is not None:
                    connection.execute("SELECT set_config(%s, %s, false)", [name, value])
            return PostgresSession(connection, is_ours=True).run(script)


class Lent:
    """Runs on the user's connection, and once that has been cut, on a twin of it."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        if connection.closed:
            raise CronError("the PostgreSQL connection is closed")
        self._connection = connection
        self._process = os.getpid()
        self._twin = Twin(connection.info.get_parameters(), connection.info.password)
        if connection.lock.acquire(blocking=False):
            try:
                if connection.pgconn.transaction_status != TransactionStatus.INERROR:
                    self._note_settings()
            finally:
                connection.lock.release()

    def __call__(self, script: Script) -> SqlResult:
        if os.getpid() != self._process:  # after a fork the socket is still the parent's
            return self._twin(script)
        connection = self._connection
        with turn_at(connection.lock):  # the lock under which psycopg runs the user's SQL
            if not connection.closed:
                if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                    raise busy_connection()
                self._note_settings()
            if not connection.closed:
                return PostgresSession(connection).run(script)
        if connection.broken and self._twin.settings:
            return self._twin(script)
        raise CronError("the PostgreSQL connection is closed")

    def _note_settings(self) -> None:
        """Also finds out whether the server is still there, before any of the script is at stake."""
        with suppress(psycopg.OperationalError):
            if result := PostgresSession(self._connection).query(_READ_SETTINGS):
                self._twin.note(self._connection.info.parameter_status, *result.rows[0])


def run_borrowed(connection: Any, script: Script) -> SqlResult | None:
    """Run on a connection from a pool. None means that it was dead, and nothing was sent."""
    if not isinstance(connection, psycopg.Connection):
        return _run_beside_psycopg2(connection, script)
    session = PostgresSession(connection)
    try:
        session.query("")
    except psycopg.OperationalError:
        return None
    if connection.pgconn.transaction_status != TransactionStatus.IDLE:
        raise busy_connection()
    return session.run(script)


def run_in_pool(pool: Any, script: Script) -> SqlResult:
    from psycopg_pool import PoolTimeout

    waited = 0.0
    while True:
        raise_if_cancelled()
        try:
            connection = pool.getconn(timeout=0.25)  # in short waits, so that a cancel is noticed
        except PoolTimeout:
            waited += 0.25
            if waited >= pool.timeout:
                raise PoolTimeout(f"the pool had no connection to give for {waited:g} s") from None
            continue
        try:
            # After a restart a pool hands out dead connections, and replaces each as it comes back.
            if result := run_borrowed(connection, script):
                return result
        finally:
            pool.putconn(connection)


def _run_beside_psycopg2(connection: Any, script: Script) -> SqlResult | None:
    """psycopg2 cannot stream a result, so it only shows where to connect."""
    try:
        with connection.cursor() as cursor:
            cursor.execute(_READ_SETTINGS)
            settings = cursor.fetchone()
    except (connection.OperationalError, connection.InterfaceError):
        return None
    connection.rollback()
    twin = Twin(connection.info.dsn_parameters, connection.info.password)
    twin.note(connection.info.parameter_status, *settings)
    return twin(script)


def run_at(url: ParsedUrl, directory: Path, script: Script) -> SqlResult:
    with closing(connect(url, autocommit=True)) as connection:
        return PostgresSession(connection, is_ours=True).run(script)


def run_on(connection: psycopg.Connection[Any], script: Script) -> SqlResult:
    connection.commit()  # what the function that opened it had set up
    return PostgresSession(connection, is_ours=True).run(script)
