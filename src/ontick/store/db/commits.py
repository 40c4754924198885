"""Waking the workers when a caller's transaction commits, without touching that transaction.

A NOTIFY in it would make all of the application's commits wait for each other, and rule out prepared
transactions. So a thread watches for the commit, less and less often. It gives up after half a second, by
when the workers' own polls are as quick.
"""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from threading import RLock
from typing import Any

from ontick.clock import SYSTEM
from ontick.interpreter.threads import Bell, spawn
from ontick.store.db.sql import Transaction

_WATCH_FOR = 0.5
_SHORTEST_PAUSE = 0.0005
# The thread rests this long for each commit that it has announced, so a stream of them goes in batches.
_REST = 0.003
_LONGEST_REST = 0.02
_LINGER = 5.0  # how long an idle thread waits for more to watch


class CommitWatcher:
    """`look` is given the transactions that are watched, and returns those that have ended."""

    def __init__(self, look: Callable[[Collection[Any]], Collection[Any]]) -> None:
        self._look = look
        self._lock = RLock()  # A signal handler may enqueue too.
        self._bell = Bell()
        self._since: dict[Any, float] = {}
        self._has_thread = False

    def watch(self, transaction: object) -> None:
        with self._lock:
            self._since[transaction] = SYSTEM.monotonic()
            if not self._has_thread:
                self._has_thread = spawn("commits", self._run, outlives_shutdown=True)
            if not self._has_thread:
                self._since.clear()
        self._bell.ring()

    def _run(self) -> None:
        pause = 0.0
        while True:
            has_rung = self._bell.wait(pause)
            with self._lock:
                if not self._since and pause == _LINGER and not has_rung:
                    self._has_thread = False
                    return
            if has_rung:
                time.sleep(_SHORTEST_PAUSE)  # The caller has not had the time to commit yet.
            pause = self._step()

    def _step(self) -> float:
        """Look once, and return how long to pause."""
        with self._lock:
            watched = dict(self._since)
        ended: Collection[Any] = watched
        if watched:
            with suppress(Exception):  # The workers' polls find the work, and report an outage.
                ended = set(self._look(list(watched)))
        now = SYSTEM.monotonic()
        with self._lock:
            for transaction, since in watched.items():
                is_over = transaction in ended or now - since > _WATCH_FOR
                if is_over and self._since.get(transaction) == since:
                    del self._since[transaction]
            latest = max(self._since.values(), default=None)
        if ended:
            time.sleep(min(_REST * len(ended), _LONGEST_REST))
        if latest is None:
            return _LINGER
        return max((now - latest) / 4, _SHORTEST_PAUSE)


def announce_ended(tx: Transaction, ids: Collection[int]) -> list[int]:
    """Those of PostgreSQL's transactions that have ended. If any has committed, the workers are notified."""
    statement = """
        WITH seen AS MATERIALIZED (SELECT id, txid_status(id) AS status FROM {rows id:bigint})
        SELECT id, CASE WHEN status = 'committed' THEN CAST(pg_notify(:channel, '') AS text) END
        FROM seen WHERE status IS DISTINCT FROM 'in progress'
    """
    return tx.column(statement, rows=[(id,) for id in ids], channel=tx.place.channel())


def has_ended(connection: Any) -> bool:
    """Whether a SQLite connection is out of its transaction. Any thread may ask."""
    try:
        return not connection.in_transaction
    except Exception:  # It is closed.
        return True
