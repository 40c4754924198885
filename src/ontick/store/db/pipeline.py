"""Sending any number of statements in one round trip, with libpq's pipeline mode.

This uses `psycopg.pq`, psycopg's public wrapper of libpq. Its `Connection.pipeline()` costs several times as
much for each statement, and cannot give up on a silent server.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import ceil
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from ontick.store.db.sessions import Session, no_answer
from ontick.store.db.sql import Query
from ontick.store.db.wakeup import ready

_MOST_PREPARED = 300
_LONGEST_LOOK = 0.25


class _Shape(NamedTuple):
    """What a prepared statement is prepared for."""

    sql: str
    types: tuple[int, ...] | None


class PipelineSession(Session):
    def __init__(self, connection: "psycopg.Connection[Any]") -> None:
        super().__init__(connection, "numeric_dollar")
        self._libpq = connection.pgconn
        self._encoding = connection.info.encoding
        self._transformer = Transformer(connection)
        self._is_direct = False
        self._prepared: dict[_Shape, bytes] = {}
        self._names_used = 0
        self._on_notice: Callable[[], object] | None = None

    def detect_pooler(self, seconds: float) -> None:
        """Prepared statements and LISTEN need a server session of our own, and stay off until this finds one.

        A pooler such as PgBouncer shows itself by making up the process ID.
        """
        query = Query("SELECT pg_backend_pid()")
        self.send([query], seconds)
        self._is_direct = query.rows == [(self._libpq.backend_pid,)]

    def listen(self, channel: str, on_notice: Callable[[], object], seconds: float) -> int | None:
        if not self._is_direct:
            return None
        self._on_notice = on_notice
        self.send([Query(f"LISTEN {channel}")], seconds)
        return self._libpq.socket

    def forget_notices(self) -> None:
        with suppress(psycopg.OperationalError):  # The next transaction will find that the server has gone.
            self._libpq.consume_input()
        while self._libpq.notifies():
            pass

    def send(self, queries: Sequence[Query], seconds: float) -> None:
        # Values are converted first, so that one that is refused leaves nothing half sent.
        converted = [self._convert(query) for query in queries]
        self._libpq.enter_pipeline_mode()
        # Each message gets one result. For each, this has the query that it answers or the shape it prepares.
        awaited: list[Query | _Shape] = []
        if len(self._prepared) > _MOST_PREPARED:
            self._prepared.clear()
            self._libpq.send_query_params(b"DEALLOCATE ALL", None)
            awaited.append(Query("DEALLOCATE ALL"))
        for query, (shape, values) in zip(queries, converted, strict=True):
            if not self._is_direct:
                self._libpq.send_query_params(shape.sql.encode(self._encoding), values, shape.types)
            else:
                if shape not in self._prepared:
                    self._prepare(shape)
                    awaited.append(shape)
                self._libpq.send_query_prepared(self._prepared[shape], values)
            awaited.append(query)
        self._libpq.pipeline_sync()
        results = self._exchange(seconds)
        self._libpq.exit_pipeline_mode()
        while self._on_notice and self._libpq.notifies():
            self._on_notice()
        self._distribute(results, awaited)

    def _convert(self, query: Query) -> tuple[_Shape, Any]:
        if not query.parameters:
            return _Shape(query.sql, None), None
        values = self._transformer.dump_sequence(query.parameters, [PyFormat.TEXT] * len(query.parameters))
        return _Shape(query.sql, self._transformer.types), values

    def _prepare(self, shape: _Shape) -> None:
        self._names_used += 1
        name = b"ontick_%d" % self._names_used
        self._libpq.send_prepare(name, shape.sql.encode(self._encoding), shape.types)
        self._prepared[shape] = name

    def _exchange(self, seconds: float) -> list[PGresult]:
        """Write all that libpq has buffered, and read the results up to the end of the pipeline."""
        libpq = self._libpq
        while libpq.flush():
            self._wait(seconds, or_writable=True)
        results: list[PGresult] = []
        while True:
            while libpq.is_busy():
                self._wait(seconds)
            result = libpq.get_result()
            if result is None:  # This separates one statement's results from the next's.
                if libpq.status == ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection is lost")
            elif result.status == ExecStatus.PIPELINE_SYNC:
                return results
            elif result.status == ExecStatus.FATAL_ERROR and _ends_session(result):
                raise psycopg.OperationalError(self._message_of(result))
            else:
                results.append(result)

    def _wait(self, seconds: float, *, or_writable: bool = False) -> None:
        """It counts looks rather than time, so that a machine that was frozen keeps a sound connection."""
        for _ in range(ceil(seconds / _LONGEST_LOOK)):
            if ready([self._libpq.socket], _LONGEST_LOOK, or_writable=or_writable):
                self._libpq.consume_input()
                return
        raise no_answer(seconds)

    def _distribute(self, results: Sequence[PGresult], awaited: Sequence[Query | _Shape]) -> None:
        failure = None
        for result, owner in zip(results, awaited, strict=True):
            status = result.status
            if status == ExecStatus.FATAL_ERROR:  # The server skips all that follows it.
                failure = psycopg.DatabaseError(self._message_of(result))
            if isinstance(owner, _Shape):
                if failure:
                    del self._prepared[owner]
            elif status == ExecStatus.TUPLES_OK:
                self._transformer.set_pgresult(result)
                owner.answer = self._transformer.load_rows(0, result.ntuples, tuple)
                self._transformer.set_pgresult(None)
            elif not failure:
                owner.answer = []
        if failure:
            raise failure

    def _message_of(self, result: PGresult) -> str:
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        return message.decode(self._encoding, "replace")


def _ends_session(error: PGresult) -> bool:
    """Whether it is worse than a statement's error. One that libpq itself has made has no severity."""
    return error.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR"
