"""What `PgCron` asks of a server, and the SQL that answers it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

from ontick.errors import CronError
from ontick.pgcron import calls, guards, messages
from ontick.pgcron.database import Database
from ontick.pgcron.definition import Definition
from ontick.pgcron.quoting import identifier, literal
from ontick.pgcron.records import Job, JobRun


class Adapter(Protocol):
    """How `PgCron`'s calls reach a server. An adapter changes only the current role's jobs."""

    def version(self) -> str | None:
        """The extension's version, such as "1.6", or None if it is not installed."""

    def check(self, schedule: Sequence[Definition]) -> None:
        """For a dry run: raise the `CronError` that `apply` would, and change nothing.

        Args:
            schedule: The jobs that would be added or replaced.
        """

    def apply(self, schedule: Sequence[Definition], unschedule: Sequence[str]) -> None:
        """Make all of some changes, or none.

        Args:
            schedule: The jobs to add or replace.
            unschedule: The names of the jobs to remove.
        """

    def jobs(self) -> list[Job]:
        """The jobs that can be seen, by name. Those of other roles have an `other_role`."""

    def runs(
        self, name: str | None, limit: int, *, failed: bool = False, since: datetime | None = None
    ) -> list[JobRun]:
        """The current role's latest runs, newest first.

        Args:
            name: The job, or None for all.
            limit: The most to return.
            failed: Only those that failed.
            since: Only those that had not ended before this aware datetime.
        """


class PostgresAdapter(Adapter):
    """The default `Adapter`. All of its SQL goes through `execute`, which a subclass can override.

    Args:
        database: Whatever `PgCron` takes as its database.
    """

    def __init__(self, database: Any) -> None:
        self._database = Database(database)

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        """Run one statement and return its rows.

        Args:
            sql: The statement, with its values in it as literals.
        """
        return self._database.execute(sql)

    def version(self) -> str | None:
        if not self._database.is_postgres:
            return None
        # Only the catalog is asked, as an error would abort the application's transaction.
        rows = self.execute(
            "SELECT extversion, has_schema_privilege('cron', 'USAGE'), current_user"
            " FROM pg_extension WHERE extname = 'pg_cron'"
        )
        if not rows:
            return None
        [(version, is_usable, role)] = rows
        if not is_usable:
            raise CronError(
                f"the role {role!r} may not use pg_cron;"
                f" as a superuser, run: GRANT USAGE ON SCHEMA cron TO {identifier(role)};"
            )
        return str(version)

    def check(self, schedule: Sequence[Definition]) -> None:
        findings = self.execute(guards.query(schedule)) if schedule else []
        refusals = [message for refuses, message in findings if refuses]
        if refusals:
            raise CronError("\n".join(refusals))
        for _, warning in findings:
            messages.log.warning(warning)

    def apply(self, schedule: Sequence[Definition], unschedule: Sequence[str]) -> None:
        self.check(schedule)
        queries = []
        if schedule:
            queries.append("VALUES " + ", ".join(f"({calls.schedule(job)}::text)" for job in schedule))
        if unschedule:  # by id, as cron.unschedule(name) would raise for a job that has gone
            queries.append(f"SELECT cron.unschedule(jobid)::text {calls.own_jobs(*unschedule)}")
        # One statement is atomic even under autocommit, so no transaction of ours meets the application's.
        self.execute(" UNION ALL ".join(queries))

    def jobs(self) -> list[Job]:
        rows = self.execute(
            "SELECT jobid, jobname::text, schedule, command, active,"
            " nullif(database, current_database()) AS database, current_database()::text AS home,"
            " nullif(username, current_user) AS other_role"
            ' FROM cron.job ORDER BY jobname COLLATE "C", jobid'
        )
        return [Job(*row) for row in rows]

    def runs(
        self, name: str | None, limit: int, *, failed: bool = False, since: datetime | None = None
    ) -> list[JobRun]:
        conditions = ["run.username = current_user"]
        if name is not None:
            conditions.append(f"jobname::text = {literal(name)}")
        if failed:
            conditions.append("status = 'failed'")
        if since is not None:
            conditions.append(_ended_since(since))
        rows = self.execute(  # by id, as a run that failed to start may have no times
            "SELECT runid, jobid, jobname::text, status, return_message, start_time, end_time"
            " FROM cron.job_run_details run LEFT JOIN cron.job USING (jobid)"
            f" WHERE {' AND '.join(conditions)} ORDER BY runid DESC LIMIT {limit:d}"
        )
        return [JobRun(*row) for row in rows]


def _ended_since(since: datetime) -> str:
    """A failed run may have no end time. It is then left out only if a later run is known to be older."""
    moment = literal(since.isoformat())
    last_before = f"SELECT coalesce(max(runid), 0) FROM cron.job_run_details WHERE end_time < {moment}"
    return f"coalesce(end_time >= {moment}, status <> 'failed' OR runid > ({last_before}))"
