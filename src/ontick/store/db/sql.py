"""Running statements in a transaction, on any driver's connection. templates.py says how they are written."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from ontick.store.db.templates import Target, bind

Item = TypeVar("Item")
Execute: TypeAlias = Callable[[str, Any], list[Any]]

DATA_TABLES = (
    "jobs", "queue", "runs", "workers", "declarations", "offers", "tasks", "failures", "openings", "starts",
    "deaths", "retention", "notes",
)  # fmt: skip


class StoreError(OSError):
    """The store cannot be reached, or refused what was asked of it.

    It is no `CronError`, so that code which blames those on its input does not hide an outage.
    """


class Query:
    """A statement in its driver's form, which may still be waiting to be sent."""

    __slots__ = ("_flush", "answer", "parameters", "sql")

    def __init__(self, sql: str, parameters: Any = None, flush: Callable[[], None] | None = None) -> None:
        self.sql = sql
        self.parameters = parameters
        self.answer: list[Any] | None = None
        self._flush = flush

    @property
    def rows(self) -> list[Any]:
        """Its rows. If it has not been sent, it is sent now, with all others that are waiting."""
        if self.answer is None and self._flush:
            self._flush()
        if self.answer is None:
            raise StoreError("the statement was not run, as its transaction failed")
        return self.answer


class Transaction:
    """What every kind of transaction offers. Statements take effect in the order in which they are given.

    `ask` and `run` may put off sending a statement until a result is needed, or until the commit. Its error
    is then raised there.
    """

    def __init__(self, target: Target, now: int | None) -> None:
        self.is_postgres = target.place.dialect == "postgresql"
        self.place = target.place
        self.notifies = False  # whether idle processes are to be woken after the commit
        self._target = target
        self._now = now

    @property
    def now(self) -> int:
        """The transaction's time: by the database's clock, unless a test has given one."""
        if self._now is None:
            self._now = self._read_clock()
        return self._now

    def ask(self, statement: str, **parameters: Any) -> Query:
        """Give a statement whose `rows` are wanted later. They can also be read after the commit."""
        if self._target.place is not self.place:
            self._target = self._target._replace(place=self.place)
        if "{notify}" in statement:
            self.notifies = True
        parameters["given_now"] = self._now
        return self._submit(*bind(statement, parameters, self._target))

    def run(self, statement: str, **parameters: Any) -> None:
        """Give a statement whose result is not wanted. With an empty batch of rows it is left out."""
        if parameters.get("rows", True):
            self.ask(statement, **parameters)

    def all(self, statement: str, **parameters: Any) -> list[Any]:
        """Run a statement now, and return its rows."""
        return self.ask(statement, **parameters).rows

    def value(self, statement: str, **parameters: Any) -> Any:
        """The first column of the first row, or None."""
        for row in self.all(statement, **parameters):
            return row[0]
        return None

    def column(self, statement: str, **parameters: Any) -> list[Any]:
        """The first column of every row."""
        return [row[0] for row in self.all(statement, **parameters)]

    def take_mutex(self, purpose: str) -> None:
        """Wait for any other transaction that has taken this. On SQLite every writer already waits."""
        if self.is_postgres:
            self.run("SELECT pg_advisory_xact_lock(CAST(:key AS bigint))", key=self.place.number(purpose))

    def try_mutex(self, purpose: str) -> bool:
        """Like `take_mutex`, but it returns False in place of waiting."""
        if not self.is_postgres:
            return True
        statement = "SELECT pg_try_advisory_xact_lock(CAST(:key AS bigint))"
        return bool(self.value(statement, key=self.place.number(purpose)))

    def notify(self) -> None:
        """Wake idle processes once this has committed."""
        self.notifies = True

    def _submit(self, sql: str, parameters: Any) -> Query:
        raise NotImplementedError

    def _read_clock(self) -> int:
        return int(self.value("SELECT {now}"))


class DirectTransaction(Transaction):
    """Runs each statement as it is given."""

    def __init__(self, execute: Execute, target: Target, now: int | None) -> None:
        super().__init__(target, now)
        self._execute = execute

    def _submit(self, sql: str, parameters: Any) -> Query:
        query = Query(sql)
        query.answer = self._execute(sql, parameters)
        return query


def micros(timestamp: float) -> int:
    return round(timestamp * 1_000_000)


def maybe_micros(timestamp: float | None) -> int | None:
    if timestamp is None:
        return None
    return round(timestamp * 1_000_000)


def maybe_seconds(moment: int | None) -> float | None:
    if moment is None:
        return None
    return moment / 1e6


def chunks(items: Sequence[Item], size: int) -> Iterable[Sequence[Item]]:
    return (items[first : first + size] for first in range(0, len(items), size))
