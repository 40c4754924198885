"""One tick's use of one connection: the steps that every engine shares, and cancellation."""

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import ClassVar, TypeAlias, TypeVar

from ontick.errors import CronError
from ontick.masking import hide, mask
from ontick.run import current_run, on_cancel
from ontick.ticks.sql.result import SqlResult
from ontick.ticks.sql.script import Dialect, Params, Statement, plan

T = TypeVar("T")

_PATIENCE = 10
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
        self.params = params
        self._plans: dict[Dialect, list[list[Statement]]] = {}

    def batches(self, dialect: Dialect) -> list[list[Statement]]:
        if dialect not in self._plans:
            self._plans[dialect] = plan(self.sql, self.params, dialect)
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

    def as_parameter(self, moment: datetime) -> object:
        """One of the run's times, in the form that this engine takes."""
        return moment.astimezone(UTC)

    def without_rows(self, error: BaseException, script: Script) -> str:
        """An error's message, less the part in which the engine quotes the row that it refused."""
        return str(error)

    def run(self, script: Script) -> SqlResult:
        batches = [[self._with_run_times(each) for each in batch] for batch in script.batches(self.dialect)]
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
            message = hide(self.without_rows(error, script), _texts_in(script.params))
            if message != str(error):
                error.args = (message,)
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

    def _with_run_times(self, statement: Statement) -> Statement:
        if not statement.run_times:
            return statement
        run = current_run()
        if run is None:
            raise CronError(
                f"the SQL uses {statement.run_times[0]}, which only a job's run has; "
                "to call it yourself, give that in params or use ontick.testing.running()"
            )
        params = dict(statement.params or {})
        for name in statement.run_times:
            if name == "scheduled_date":
                params[name] = run.scheduled_at.date().isoformat()
            else:
                moment = getattr(run, name)
                params[name] = moment and self.as_parameter(moment)
        return statement._replace(params=params)

    def _cancel(self) -> None:
        # Every engine drops an interrupt that arrives just before the statement starts, so keep sending.
        for _ in range(_INTERRUPTS):
            with self._lock:
                if not self._working:
                    return
                self.interrupt()
            time.sleep(_PAUSE)


def _texts_in(value: object) -> list[str]:
    """How each of the values in some parameters would look in an error."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts_in(item)]
    if value is None or isinstance(value, bool):
        return []
    if isinstance(value, bytes):
        return [value.decode(errors="replace")]
    return [str(value)]


def wait_out(is_busy: Callable[[Exception], object], attempt: Callable[[], T]) -> T:
    """Repeat `attempt` for as long as it fails only because others are using the database.

    A run waits until it is cancelled, and says so once. Nothing can cancel a direct call, so that gives up.
    """
    run = current_run()
    deadline = time.monotonic() + _PATIENCE
    pause = 0.01
    while True:
        raise_if_cancelled()
        try:
            return attempt()
        except Exception as error:
            if not is_busy(error) or (run is None and time.monotonic() > deadline):
                raise
            if run and time.monotonic() > deadline:
                deadline = float("inf")
                logging.getLogger("ontick").warning(
                    "job %r is waiting for its database: %s", run.job, mask(str(error).partition("\n")[0])
                )
        time.sleep(random.uniform(pause / 2, pause))  # uneven, so that those who wait do not all try at once
        pause = min(pause * 2, 0.25)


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
