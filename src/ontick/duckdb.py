"""`cron()`, `cron_jobs()`, `cron_delete()` and `cron_runs()` inside DuckDB, with no extension."""

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime, tzinfo
from functools import partial
from typing import Any, NamedTuple, Self

from ontick import CronError, CronJob, CronTime, Outcome, Run, Scheduler, SqlCommand
from ontick.errors import needs_extra
from ontick.masking import mask
from ontick.ticks.base import Tick
from ontick.ticks.sql import SqlResult

with needs_extra("duckdb"):
    import duckdb
    import numpy  # noqa: F401  (DuckDB needs it to call Python, and would not say how to get it)

__all__ = ["DuckDbCron", "install"]

_JOBS = """STRUCT(job_id VARCHAR, query VARCHAR, schedule VARCHAR, next_run VARCHAR, status VARCHAR,
    last_run VARCHAR, last_result VARCHAR)[]"""
_RUNS = """STRUCT(job_id VARCHAR, scheduled_at TIMESTAMPTZ, started_at TIMESTAMPTZ, finished_at TIMESTAMPTZ,
    outcome VARCHAR, row_count BIGINT, error VARCHAR)[]"""
_SETTINGS = "current_setting('search_path'), current_setting('TimeZone')"  # a cursor inherits neither
# TEMP, as any other macro would be saved in the user's file. A function cannot query the connection that
# calls it, so the macro `cron` passes that connection's settings along.
_MACROS = {
    "MACRO cron": f"cron(query, schedule) AS ontick_cron(query, schedule, {_SETTINGS})",
    "MACRO TABLE cron_jobs": "cron_jobs() AS TABLE SELECT unnest(ontick_jobs(), recursive := true)",
    "MACRO TABLE cron_runs": "cron_runs() AS TABLE SELECT unnest(ontick_runs(), recursive := true)",
}
_HISTORY = 1000
_LONGEST_WAIT = 10

# DuckDB keeps a bare pointer to a Python function, so a query still using one that was freed kills the
# process. These few small objects are therefore never freed.
_IMMORTAL: list[object] = []


def install(connection: duckdb.DuckDBPyConnection, *, time_zone: str | tzinfo = "UTC") -> "DuckDbCron":
    """Give `connection` the cron functions. Its jobs run until it, or the handle returned, is closed.

    Args:
        connection: From `duckdb.connect()`, with no transaction open.
        time_zone: The zone of every schedule, and of the times that `cron_jobs()` shows.

    Example:
        >>> cron = install(connection)
        >>> connection.execute("SELECT cron('CHECKPOINT', '@hourly')").fetchall()
        [('task_0',)]
    """
    return DuckDbCron(connection, time_zone)


class _Function(NamedTuple):
    """A function for SQL to call. Each of its parameters is text."""

    call: Callable[..., Any]
    arity: int
    returns: str


class _Task:
    """What `cron_jobs()` shows of one job."""

    __slots__ = ("job", "last_result", "last_run", "query", "schedule")

    def __init__(self, job: CronJob, query: str, schedule: str) -> None:
        self.job = job
        self.query = query
        self.schedule = schedule
        self.last_run: datetime | None = None
        self.last_result: str | None = None


class _Query(Tick):
    """A job's SQL, which runs inside a context manager."""

    def __init__(self, command: SqlCommand, around: Callable[[], AbstractContextManager[None]]) -> None:
        self._command = command
        self._around = around

    @property
    def resource(self) -> Hashable:
        return self._around  # the same for all the jobs of one connection

    @property
    def uses_window(self) -> bool:
        return self._command.uses_window

    def __call__(self) -> SqlResult:
        with self._around():
            return self._command()

    def __str__(self) -> str:
        return str(self._command)


class DuckDbCron:
    """The cron functions of one database, as `install` returns them. It is a context manager.

    Attributes:
        scheduler: The `Scheduler` that runs the jobs, each under its `job_id`.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, time_zone: str | tzinfo) -> None:
        CronTime("@daily", time_zone)  # refuses a bad zone now, rather than at the first job
        _check(connection)
        self._connection = connection
        self._time_zone = time_zone
        self._settings = connection.execute(f"SELECT {_SETTINGS}").fetchall()[0]
        self._tasks: dict[str, _Task] = {}
        self._numbers = itertools.count()
        self._ticks_running = 0
        self._is_closed = False
        self._changed = threading.Condition()
        self.scheduler = Scheduler(time_zone=time_zone)
        self.scheduler.add_listener(self._note)
        # A connection closes its own cursors, and refuses to close while one is busy. A cursor of a cursor
        # that has been dropped escapes both, so ticks cannot keep the user's connection from closing.
        self._owner = connection.cursor().cursor()
        self._functions = self._create_functions()
        self.share(connection)
        _call_on_close(connection, self.close)
        self.scheduler.start()

    def share(self, cursor: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        """Give the functions to a cursor, and return it.

        Args:
            cursor: A cursor of the connection, or another connection to the same database.
        """
        return cursor.execute(";".join(f"CREATE OR REPLACE TEMP MACRO {text}" for text in _MACROS.values()))

    def close(self) -> None:
        """End the jobs, cancelling any query in progress, and take the functions away."""
        with self._changed:
            if self._is_closed:
                return
            self._is_closed = True
        self.scheduler.stop(grace="0s")
        with self._changed:  # stop() does not wait when called from a tick or an event loop
            self._changed.wait_for(lambda: not self._ticks_running, _LONGEST_WAIT)
            self._tasks.clear()
        with suppress(duckdb.Error):  # the connection may be closed, or in use
            for macro in _MACROS:
                kind, _, name = macro.rpartition(" ")
                self._connection.sql(f"DROP {kind} IF EXISTS temp.main.{name}")
        with suppress(duckdb.Error):  # the database may have been invalidated by a fatal error
            for name in self._functions:
                self._owner.remove_function(name)
        with suppress(duckdb.ResourceInUseException):
            self._owner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _create_functions(self) -> list[str]:
        this = weakref.proxy(self)
        functions = {
            "cron": _Function(lambda query, when: this._add(query, when, *this._settings), 2, "VARCHAR"),
            "cron_delete": _Function(lambda job_id: this._delete(job_id), 1, "BOOLEAN"),
            "ontick_cron": _Function(
                lambda query, when, path, zone: this._add(query, when, path, zone), 4, "VARCHAR"
            ),
            "ontick_jobs": _Function(lambda: this._jobs(), 0, _JOBS),
            "ontick_runs": _Function(lambda: this._runs(), 0, _RUNS),
        }
        for name, function in functions.items():
            _IMMORTAL.append(function.call)
            parameters: list[Any] = [duckdb.sqltype("VARCHAR")] * function.arity
            returns = duckdb.sqltype(function.returns)
            # Without side_effects, EXPLAIN would schedule a job and equal rows would share one.
            self._owner.create_function(name, function.call, parameters, returns, side_effects=True)
        return list(functions)

    def _add(self, query: str, schedule: str, search_path: str, time_zone: str) -> str:
        try:
            when = CronTime(schedule, self._time_zone, days="both")
        except CronError as error:
            raise CronError(f"Error scheduling cron task: Invalid cron expression: {error}") from None
        command = SqlCommand(query, partial(self._open_cursor, search_path, time_zone))
        with self._changed:
            if self._is_closed:
                raise CronError("Error scheduling cron task: the cron functions have been closed")
            job_id = f"task_{next(self._numbers)}"
            job = self.scheduler.add(when, _Query(command, self._counted), name=job_id)
            self._tasks[job_id] = _Task(job, query, schedule)
        return job_id

    def _open_cursor(self, search_path: str, time_zone: str) -> duckdb.DuckDBPyConnection:
        cursor = self._owner.cursor().execute("SET TimeZone = ?", [time_zone])
        if search_path:
            cursor.execute("SET search_path = ?", [search_path])
        return self.share(cursor)

    def _delete(self, job_id: str) -> bool:
        with self._changed:
            if not self._tasks.pop(job_id, None):
                raise CronError(f"Error deleting cron task: Task with ID {job_id!r} does not exist")
        self.scheduler.remove(job_id)
        return True

    @contextmanager
    def _counted(self) -> Iterator[None]:
        """Count a tick while it runs, so that `close` can wait for it."""
        with self._changed:
            self._ticks_running += 1
        try:
            yield
        finally:
            with self._changed:
                self._ticks_running -= 1
                self._changed.notify_all()

    def _note(self, run: Run) -> None:
        with self._changed:
            task = self._tasks.get(run.job)
            if task and run.started_at:
                task.last_run = run.finished_at
                task.last_result = "Success"
                if run.outcome is not Outcome.succeeded:
                    task.last_result = mask(f"Error: {run.error}")

    def _jobs(self) -> list[dict[str, Any]]:
        with self._changed:
            return [
                {
                    "job_id": job_id,
                    "query": task.query,
                    "schedule": task.schedule,
                    "next_run": _ctime(task.job.next_date()),
                    "status": "Active" if task.job.is_active and not task.job.is_paused else "Inactive",
                    "last_run": _ctime(task.last_run),
                    "last_result": task.last_result,
                }
                for job_id, task in self._tasks.items()
            ]

    def _runs(self) -> list[dict[str, Any]]:
        return [
            {
                "job_id": run.job,
                "scheduled_at": run.scheduled_at,
                "started_at": run.started_at,
                "finished_at": run.finished_at,
                "outcome": str(run.outcome),
                "row_count": run.result.row_count if isinstance(run.result, SqlResult) else None,
                "error": None if run.error is None else mask(str(run.error)),
            }
            for run in self.scheduler.history(limit=_HISTORY)
        ]


def _ctime(moment: datetime | None) -> str | None:
    return moment.ctime() if moment else None


def _check(connection: duckdb.DuckDBPyConnection) -> None:
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise CronError(
            f"install() needs a connection from duckdb.connect(), not {type(connection).__name__}"
        )

    def ask(what: str) -> object:
        return connection.execute(f"SELECT {what}").fetchall()[0][0]

    if ask("txid_current()") == ask("txid_current()"):
        raise CronError("the connection has a transaction open; commit it before install()")
    taken = "count(*) FROM duckdb_functions() WHERE function_name IN ('cron', 'cron_delete')"
    if ask(f"{taken} AND function_type = 'scalar'"):
        raise CronError(
            "this database already has the cron functions; give them to another connection "
            "with share() on the handle that install() returned"
        )


def _call_on_close(connection: duckdb.DuckDBPyConnection, callback: Callable[[], None]) -> None:
    """DuckDB has no close hook, but a connection lets go of its Python functions as it closes."""

    def canary() -> None: ...

    connection.begin()
    connection.create_function(f"ontick_{id(canary)}", canary, [], duckdb.sqltype("BOOLEAN"))
    connection.rollback()  # SQL can no longer call it, yet the connection still holds it
    weakref.finalize(canary, callback).atexit = False  # at exit the engine cancels running ticks itself
