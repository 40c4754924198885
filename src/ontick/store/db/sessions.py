"""Sending statements to PostgreSQL on one of the store's own connections, with any DB-API driver."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from ontick.database_url import hang_up
from ontick.store.db.deadline import Deadline
from ontick.store.db.sql import Query, StoreError
from ontick.ticks.function import do_nothing


def no_answer(seconds: float) -> StoreError:
    return StoreError(f"the store failed: it gave no answer within {seconds:g}s")


class Session:
    """Sends statements one at a time. pipeline.py does better for psycopg 3."""

    def __init__(self, connection: Any, paramstyle: str) -> None:
        self.connection = connection
        self.paramstyle = paramstyle

    def send(self, queries: Sequence[Query], seconds: float) -> None:
        """Give each query its answer, up to the first that fails. No wait is longer than `seconds`."""
        cursor = self.connection.cursor()
        for is_plain, group in groupby(queries, key=lambda query: query.parameters is None):
            if (
                is_plain
            ):  # Those with no parameters, such as BEGIN, can go in one string with their neighbours.
                together = list(group)
                answer = self._execute(cursor, seconds, "; ".join(query.sql for query in together))
                for query in together:
                    query.answer = answer
            else:
                for query in group:
                    query.answer = self._execute(cursor, seconds, query.sql, query.parameters)

    def listen(self, channel: str, on_notice: Callable[[], object], seconds: float) -> int | None:
        """Returns the socket that becomes readable at a notification, or None if it cannot listen."""
        return None

    def forget_notices(self) -> None:
        """Drop the notifications that have come so far."""

    def _execute(self, cursor: Any, seconds: float, *statement: Any) -> list[Any]:
        cut = do_nothing
        if hasattr(self.connection, "fileno"):
            cut = partial(hang_up, self.connection)
        deadline = Deadline(seconds, cut)
        try:
            with deadline:
                cursor.execute(*statement)
        except Exception:
            if deadline.has_passed:
                raise no_answer(seconds) from None
            raise
        if cursor.description is None:
            return []
        return list(cursor.fetchall())
