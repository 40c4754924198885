"""What `PgCron` asks of a server, and the SQL that answers it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from ontick.errors import CronError
from ontick.pgcron import messages
from ontick.pgcron.database import Database
from ontick.pgcron.definition import Definition
from ontick.pgcron.quoting import identifier, literal


@dataclass(frozen=True)
class Job:
    """A row of `cron.job`. `database` is None for a job that runs in the database where pg_cron lives."""

    id: int
    name: str | None
    schedule: str
    command: str
    active: bool = True
    database: str | None = None


@dataclass(frozen=True)
class JobRun:
    """A row of `cron.job_run_details`. `name` is None once the job has been dropped."""

    id: int
    job_id: int
    name: str | None
    status: str
    message: str | None
    started_at: datetime | None
    finished_at: datetime | None


class Adapter(Protocol):
    """Everything here is about the current role's jobs alone."""

    def version(self) -> str | None:
        """The extension's version, such as "1.6", or None if it is not installed."""

    def apply(self, schedule: Sequence[Definition], unschedule: Sequence[str]) -> None:
        """Add or replace some jobs and remove others by name: all of it, or none."""

    def jobs(self) -> list[Job]:
        """The jobs, by name."""

    def runs(self, name: str | None, limit: int) -> list[JobRun]:
        """The latest runs of one job or of all, newest first."""


CANNOT_LOG_IN = "FROM pg_roles WHERE rolname = current_user AND NOT rolcanlogin"


def own_jobs(*names: str) -> str:
    """The FROM and WHERE clauses that find jobs by name.

    A superuser sees every role's jobs. Before 1.5 the column's type is `name`, which would cut the
    constant to 63 bytes and match another job.
    """
    listed = ", ".join(map(literal, names))
    return f"FROM cron.job WHERE username = current_user AND jobname::text IN ({listed})"


class PostgresAdapter:
    """The default adapter. It takes whatever `PgCron` takes as its database."""

    def __init__(self, database: Any) -> None:
        self._database = Database(database)

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        """Run one statement and return its rows."""
        return self._database.execute(sql)

    def version(self) -> str | None:
        if not self._database.is_postgres:
            return None
        # Only the catalog is asked, as an error would abort the application's transaction.
        for version, usable, role in self.execute(
            "SELECT extversion, has_schema_privilege('cron', 'USAGE'), current_user"
            " FROM pg_extension WHERE extname = 'pg_cron'"
        ):
            if not usable:
                raise CronError(
                    f"the role {role!r} may not use pg_cron;"
                    f" as a superuser, run: GRANT USAGE ON SCHEMA cron TO {identifier(role)};"
                )
            return str(version)
        return None

    def apply(self, schedule: Sequence[Definition], unschedule: Sequence[str]) -> None:
        queries = []
        if schedule:
            if self.execute(f"SELECT rolname {CANNOT_LOG_IN}"):
                raise CronError(messages.NO_LOGIN)
            rows = ", ".join(
                f"({literal(job.name)}, {literal(job.schedule)}, {literal(job.command)})" for job in schedule
            )
            queries.append(f"SELECT cron.schedule(name, at, sql) FROM (VALUES {rows}) job (name, at, sql)")
        if unschedule:  # by id, as cron.unschedule(name) would raise for a job that has gone
            queries.append(f"SELECT cron.unschedule(jobid)::int {own_jobs(*unschedule)}")
        # One statement is atomic even under autocommit, so no transaction of ours meets the application's.
        self.execute(" UNION ALL ".join(queries))

    def jobs(self) -> list[Job]:
        rows = self.execute(
            "SELECT jobid, jobname::text, schedule, command, active, nullif(database, current_database())"
            ' FROM cron.job WHERE username = current_user ORDER BY jobname COLLATE "C", jobid'
        )
        return [Job(*row) for row in rows]

    def runs(self, name: str | None, limit: int) -> list[JobRun]:
        of_job = "" if name is None else f"AND jobname::text = {literal(name)}"
        rows = self.execute(  # by id, as a run that failed to start may have no times
            "SELECT runid, jobid, jobname::text, status, return_message, start_time, end_time"
            " FROM cron.job_run_details run LEFT JOIN cron.job USING (jobid)"
            f" WHERE run.username = current_user {of_job} ORDER BY runid DESC LIMIT {limit:d}"
        )
        return [JobRun(*row) for row in rows]
