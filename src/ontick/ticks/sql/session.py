"""One tick's use of one connection: the steps that every engine shares, and cancellation."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, TypeAlias

from ontick.errors import CronError
from ontick.run import current_run, on_cancel
from ontick.ticks.sql.result import SqlResult
from ontick.ticks.sql.script import Dialect, Params, Statement, plan

_INTERRUPTS = 40
_PAUSE = 0.05
_PARTLY_DONE = (
    "What the script had done up to its last COMMIT, or its last statement that runs in no transaction "
    "(such as VACUUM), is not undone."
)


class Script:
    """SQL and its parameters, planned once for each engine that runs it."""

    def __init__(self, sql: str, params: Params | None) -> None:
        self.sql = sql
        self._params = params
        self._plans: dict[Dialect, list[list[Statement]]] = {}

    def batches(self, dialect: Dialect) -> list[list[Statement]]:
        if dialect not in self._plans:
            self._plans[dialect] = plan(self.sql, self._params, dialect)
        return self._plans[dialect]


Runner: TypeAlias = Callable[[Script], SqlResult]
"""Gets a connection, runs a script on it, and gives the connection back."""


class Session(ABC):
    """Runs a script on a connection that is outside any transaction, and leaves it so."""

    dialect: ClassVar[Dialect]

    def __init__(self) -> None:
        self._working = False
        self._lock = threading.Lock()

    @abstractmethod
    def execute(self, statement: Statement) -> SqlResult | None:
        """Run one statement to its end. None means that it neither read nor changed rows."""

    @abstractmethod
    def interrupt(self) -> None:
        """Stop the statement in progress, from another thread. Does nothing if there is none."""

    @abstractmethod
    def roll_back(self) -> None:
        """End the open transaction, if there is one."""

    def run(self, script: Script) -> SqlResult:
        batches = script.batches(self.dialect)
        result = SqlResult()
        done = 0
        try:
            with on_cancel(self._cancel):
                self._working = True
                try:
                    for batch in batches:
                        result = self.run_batch(batch) or result
                        done += 1
                finally:
                    # From here no interrupt can hit our rollback, or the connection's next user.
                    with self._lock:
                        self._working = False
        except BaseException as error:
            if done:
                error.add_note(_PARTLY_DONE)
            self.roll_back()
            raise
        return result

    def run_batch(self, batch: list[Statement]) -> SqlResult | None:
        result = None
        for statement in batch:
            raise_if_cancelled()
            result = self.execute(statement) or result
        return result

    def _cancel(self) -> None:
        # Every engine drops an interrupt that arrives just before the statement starts, so keep sending.
        for _ in range(_INTERRUPTS):
            with self._lock:
                if not self._working:
                    return
                self.interrupt()
            time.sleep(_PAUSE)


def raise_if_cancelled() -> None:
    run = current_run()
    if run is not None and run.is_cancelled:
        raise CronError("the SQL was cancelled")


@contextmanager
def turn_at(lock: threading.Lock) -> Iterator[None]:
    """Hold the lock of a shared connection. A cancel ends the wait for it."""
    while not lock.acquire(timeout=0.1):
        raise_if_cancelled()
    try:
        yield
    finally:
        lock.release()


def busy_connection() -> CronError:
    return CronError(
        "the connection has a transaction open, and the SQL would commit or undo that work; "
        "end it first, or give SqlCommand a URL or a pool"
    )
