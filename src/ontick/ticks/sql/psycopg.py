"""SQL ticks on PostgreSQL, through psycopg.

psycopg's cursors either hold a whole result in memory or, in `stream()`, take one statement that must
return rows. So statements go through its libpq wrapper, which also leaves `autocommit` out of the matter.
"""

import os
import re
import selectors
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ontick.database_url import ParsedUrl, connect, hang_up
from ontick.errors import CronError, needs_extra
from ontick.ticks.sql.postgres import PostgresSession
from ontick.ticks.sql.result import CHUNK_SIZE, SAMPLE_SIZE, SqlResult
from ontick.ticks.sql.script import Statement
from ontick.ticks.sql.session import Script, busy_connection, raise_if_cancelled, turn_at, wait_out

with needs_extra("postgres"):
    import psycopg
    from psycopg import abc
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.pq import ExecStatus, TransactionStatus

_ROWS = (ExecStatus.TUPLES_OK, ExecStatus.TUPLES_CHUNK, ExecStatus.SINGLE_TUPLE)
# libpq gives no SQLSTATE for a refused connection, only the server's words.
_SERVER_IS_FULL = re.compile("too many clients|too many connections|connection slots are reserved")
_USE_A_URL = "give SqlCommand a URL or a pool, which can open another"


class PsycopgSession(PostgresSession):
    """`is_ours` says that the connection is closed after the script, so a cancel may cut it."""

    def __init__(self, connection: psycopg.Connection[Any], *, is_ours: bool = False) -> None:
        super().__init__()
        self._connection = connection
        self._is_ours = is_ours

    def run_together(self, batch: list[Statement]) -> SqlResult | None:
        if len(batch) == 1 or any(statement.params for statement in batch):
            return super().run_together(batch)
        raise_if_cancelled()
        return self.query(";".join([statement.text for statement in batch]))  # one round trip

    def query(self, text: str, values: Sequence[Any] = ()) -> SqlResult | None:
        pgconn = self._connection.pgconn
        transformer = Transformer(self._connection)
        encoded = text.encode(transformer.encoding)
        if values:
            dumped = transformer.dump_sequence(values, [PyFormat.AUTO] * len(values))
            pgconn.send_query_params(encoded, dumped, transformer.types, transformer.formats)
        else:
            pgconn.send_query(encoded)
        if psycopg.capabilities.has_stream_chunked():
            pgconn.set_chunked_rows_mode(CHUNK_SIZE)
        else:
            pgconn.set_single_row_mode()
        return self._receive(transformer)

    def _receive(self, transformer: abc.Transformer) -> SqlResult | None:
        """Read every reply a chunk at a time, even after an error, so that the connection stays usable."""
        result = None
        failure: Exception | None = None
        rows: list[tuple[Any, ...]] = []
        count = 0
        try:
            for reply in self._replies():
                if reply.status in _ROWS:
                    count += reply.ntuples
                    wanted = min(reply.ntuples, SAMPLE_SIZE - len(rows))
                    if wanted:
                        rows += _load(transformer, reply, wanted)
                    if reply.status == ExecStatus.TUPLES_OK:
                        names = [reply.fname(index) or b"" for index in range(reply.nfields)]
                        columns = tuple([name.decode(transformer.encoding) for name in names])
                        result = SqlResult(count, columns, rows)
                        rows = []
                        count = 0
                elif reply.status == ExecStatus.FATAL_ERROR:
                    failure = failure or psycopg.errors.error_from_result(reply, transformer.encoding)
                elif reply.command_tuples is not None:
                    result = SqlResult(reply.command_tuples)
        except psycopg.OperationalError as error:
            failure = failure or error  # the server's last words say more than the lost connection does
        if failure:
            raise failure
        return result

    def _replies(self) -> Iterator[psycopg.pq.abc.PGresult]:
        """The loop of "Asynchronous Command Processing" in libpq's manual."""
        pgconn = self._connection.pgconn
        with selectors.DefaultSelector() as selector:
            selector.register(pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while pgconn.flush():
                selector.select()
                pgconn.consume_input()
            selector.modify(pgconn.socket, selectors.EVENT_READ)
            while True:
                while pgconn.is_busy():
                    if selector.select(timeout=1):  # on Windows, Ctrl-C does not end the wait
                        pgconn.consume_input()
                if (reply := pgconn.get_result()) is None:
                    break
                yield reply
        while pgconn.notify_handler and (notification := pgconn.notifies()):
            pgconn.notify_handler(notification)  # the connection's owner may be listening on it

    def interrupt(self) -> None:
        try:
            self._connection.cancel_safe(timeout=2)
        except psycopg.Error:
            if not self._is_ours:
                raise
            hang_up(self._connection)  # the server cannot be reached, so no reply may ever come

    def roll_back(self) -> None:
        pgconn = self._connection.pgconn
        with suppress(psycopg.OperationalError):
            if pgconn.transaction_status == TransactionStatus.ACTIVE:  # Ctrl-C came amid a statement
                self.interrupt()
                for _ in self._replies():
                    pass
            if pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                self.query("ROLLBACK")


def _load(transformer: abc.Transformer, reply: Any, count: int) -> list[tuple[Any, ...]]:
    transformer.set_pgresult(reply)
    try:
        return transformer.load_rows(0, count, tuple)
    except (psycopg.DataError, NotImplementedError, ValueError):
        # Python has no value for such things as 'infinity'::date, and a sample must not fail the SQL.
        cells = [[reply.get_value(row, column) for column in range(reply.nfields)] for row in range(count)]
        return [tuple(cell and cell.decode(transformer.encoding, "replace") for cell in row) for row in cells]


class Lent:
    """Takes turns with the user's own statements on their connection."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        if connection.closed:
            raise CronError("the PostgreSQL connection is closed")
        self._connection = connection
        self._process = os.getpid()

    def __call__(self, script: Script) -> SqlResult:
        if os.getpid() != self._process:
            raise CronError(f"the PostgreSQL connection belongs to the process before the fork; {_USE_A_URL}")
        with turn_at(self._connection.lock):  # the lock under which psycopg runs the user's SQL
            result = run_borrowed(self._connection, script)
        if result is None:
            raise CronError(f"the PostgreSQL connection is closed; {_USE_A_URL}")
        return result


def run_borrowed(connection: psycopg.Connection[Any], script: Script) -> SqlResult | None:
    """Run on a connection that is someone else's. None means that it was dead, and nothing was sent."""
    if connection.closed:
        return None
    if connection.pgconn.transaction_status != TransactionStatus.IDLE:
        raise busy_connection()
    session = PsycopgSession(connection)
    try:
        session.query("")
    except psycopg.OperationalError:
        return None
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


def run_at(url: ParsedUrl, directory: Path, script: Script) -> SqlResult:
    with closing(wait_out(_is_full, lambda: connect(url, autocommit=True))) as connection:
        return PsycopgSession(connection, is_ours=True).run(script)


def _is_full(error: Exception) -> bool:
    return isinstance(error, psycopg.OperationalError) and bool(_SERVER_IS_FULL.search(str(error)))


def run_on(connection: psycopg.Connection[Any], script: Script) -> SqlResult:
    connection.commit()  # what the function that opened it had set up
    return PsycopgSession(connection, is_ours=True).run(script)
