"""The store's own transactions on PostgreSQL, which queue their statements to save round trips."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from ontick.checks import is_a
from ontick.errors import CronError
from ontick.store.db.place import Place
from ontick.store.db.pool import Link, Pool
from ontick.store.db.sessions import Session
from ontick.store.db.sql import Query, StoreError, Transaction
from ontick.store.db.templates import TRANSACTION_CLOCK, Target
from ontick.store.db.wakeup import ready

# "read" sees one moment, so that a run that moves on meanwhile is seen neither twice nor not at all.
# "write" stands or falls as a whole. "schema" is the same, for statements that may take an hour.
# "single" commits whenever a result is read, so one statement takes one round trip.
Mode: TypeAlias = Literal["read", "write", "single", "schema"]

# These last for the transaction only, so that a pooler such as PgBouncer may hand the session on.
_SETTINGS = {
    # This frees the rows of a process that is frozen in a transaction.
    "idle_in_transaction_session_timeout": "30000",
    "jit": "off",
    # The planner is kept to indexes, as the busy tables fill and empty faster than their statistics change.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "plan_cache_mode": "force_generic_plan",
}
# We wait this many seconds longer than the server does, since its own timeout says more than ours.
_GRACE = 1.0


class PrivateLine:
    """A PostgreSQL connection outside the pool, so that ticks that drain the pool cannot cost a lease.

    It is opened by the first transaction that is given it, and listens for notifications if it can.
    """

    def __init__(self, on_notice: Callable[[], object]) -> None:
        self.on_notice = on_notice
        self.link: Link | None = None
        self.socket: int | None = None  # It becomes readable when a notification comes.

    def forget_notices(self) -> None:
        """Call it just before looking for work, or the notification that woke the caller will again."""
        if self.link and self.socket is not None:
            self.link.session.forget_notices()

    def close(self) -> None:
        link, self.link, self.socket = self.link, None, None
        if link:
            link.close()


class PostgresTransaction(Transaction):
    """BEGIN goes to the server with the first statements, and COMMIT with the last.

    Its user calls `commit` if all went well, and `close` in any case.
    """

    def __init__(
        self, pool: Pool, place: Place, now: int | None, mode: Mode, patience: float, line: PrivateLine | None
    ) -> None:
        self._pool = pool
        self._mode = mode
        self._patience = patience
        self._line = line
        self._link: Link | None = None
        self._queued: list[Query] = []
        self._is_open = False  # whether the server may have a transaction open
        self._session = self._connect(place)
        super().__init__(Target(place, self._session.paramstyle, TRANSACTION_CLOCK), now)

    def commit(self) -> None:
        if self._queued or self._is_open or self.notifies:
            self._send(commits=True)

    def close(self, *, may_wait: bool) -> None:
        """Undo what is not committed, and give up the connection. Closing it undoes that without a wait."""
        self._queued = []
        if self._is_open and may_wait:
            with suppress(Exception):
                self._roll_back()
        if self._is_open:
            self._drop_connection()
        elif self._link and not self._line:
            self._pool.give_back(self._link)
        self._link = None

    def _submit(self, sql: str, parameters: Any) -> Query:
        query = Query(sql, parameters, self._flush)
        self._queued.append(query)
        return query

    def _read_clock(self) -> int:
        self._send(commits=self._mode == "single")
        assert self._now is not None
        return self._now

    def _flush(self) -> None:
        if self._queued:
            self._send(commits=self._mode == "single")

    def _send(self, *, commits: bool) -> None:
        if self._link is None:
            raise StoreError("the transaction has ended")
        queries, self._queued = self._queued, []
        opening = None
        if not self._is_open:
            opening = Query(_opening(self._mode, self._patience))
            queries = [Query(_begin(self._mode)), opening, *queries]
        self._is_open = True
        if commits:
            self._send_with_commit(queries)
        elif opening:
            self._send_first(queries)
        else:
            self._send_as_they_are(queries)
        if opening and self._now is None:
            self._now = opening.rows[0][0]

    def _send_as_they_are(self, queries: list[Query]) -> None:
        try:
            self._session.send(queries, self._patience + _GRACE)
        except OSError:  # The server is silent, and would not answer a ROLLBACK either.
            self._drop_connection()
            raise

    def _send_first(self, queries: list[Query]) -> None:
        """An idle connection may have died unnoticed. Nothing is committed yet, so a new one is tried."""
        try:
            self._send_as_they_are(queries)
        except self._pool.errors:
            if self._line or queries[0].answer is not None:
                raise
            self._drop_connection()
            self._session = self._connect(self.place)
            self._send_as_they_are(queries)

    def _send_with_commit(self, queries: list[Query]) -> None:
        commit = Query("COMMIT")
        queries.append(commit)
        if self.notifies:
            # Inside the transaction, NOTIFY would hold a lock of the whole server until the commit is on
            # disk. After it, it is a transaction of its own that has nothing to write there.
            queries.append(Query(f"NOTIFY {self.place.channel()}"))
        try:
            self._send_as_they_are(queries)
        except self._pool.errors:
            if commit.answer is None:  # If only NOTIFY failed, the workers' polls will find the change.
                raise
        self._is_open = False
        self.notifies = False

    def _roll_back(self) -> None:
        if self._link:
            self._send_as_they_are([Query("ROLLBACK")])
            self._is_open = False

    def _connect(self, place: Place) -> Session:
        if self._line and self._line.link:
            self._link = self._line.link
            return self._link.session  # type: ignore[no-any-return]
        if self._line:
            link = self._line.link = self._pool.open_private()
        else:
            link = self._borrow()
        self._link = link
        try:
            session: Session = link.session or self._new_session(link)
            if self._line:
                self._line.socket = session.listen(place.channel(), self._line.on_notice, self._patience)
        except BaseException:
            self._drop_connection()
            raise
        link.session = session
        return session

    def _borrow(self) -> Link:
        link = self._pool.borrow(self._patience)
        # A server writes to an idle connection before closing it. Looking for that saves a ping.
        if hasattr(link.connection, "fileno") and ready([link.connection.fileno()], 0):
            self._pool.discard(link)
            self._pool.close_idle()
            return self._pool.borrow(self._patience)
        return link

    def _new_session(self, link: Link) -> Session:
        if not is_a(link.connection, "psycopg.Connection"):
            return Session(link.connection, self._pool.paramstyle)
        import psycopg

        from ontick.store.db.pipeline import PipelineSession

        if not psycopg.Pipeline.is_supported():
            raise CronError("a store needs libpq 14 or newer; install psycopg[binary]")
        session = PipelineSession(link.connection)
        if link.is_ours:
            # A pooler that has lost its server lets a client log in, and then answers nothing.
            timeout = float(link.connection.info.get_parameters().get("connect_timeout", 0))
            session.detect_pooler(timeout if timeout > 0 else self._patience)
        return session

    def _drop_connection(self) -> None:
        link, self._link = self._link, None
        if link is None:
            return
        if self._line:
            self._line.close()
        else:
            self._pool.discard(link)
        self._pool.close_idle()  # What ended one connection has probably ended the idle ones too.


def _begin(mode: Mode) -> str:
    """The locking relies on these levels, whatever the database's default is."""
    if mode == "read":
        return "BEGIN ISOLATION LEVEL REPEATABLE READ"
    return "BEGIN ISOLATION LEVEL READ COMMITTED"


@lru_cache
def _opening(mode: Mode, patience: float) -> str:
    """The statement that reads the clock and makes the transaction's settings."""
    if mode == "schema":
        return f"SELECT {TRANSACTION_CLOCK}"
    settings = {"statement_timeout": round(patience * 1000), **_SETTINGS}
    calls = [f"set_config('{name}', '{value}', true)" for name, value in settings.items()]
    return f"SELECT {TRANSACTION_CLOCK}, concat({', '.join(calls)})"
