"""Writes calls to pg_cron's functions: for the server, for a definition's file and for a dump."""

from ontick.pgcron.definition import Definition
from ontick.pgcron.quoting import dollar_quoted, literal
from ontick.pgcron.records import Job


def schedule(job: Definition) -> str:
    """The expression that schedules a job."""
    if job.database is None:
        call = _call("schedule", job)
    else:
        call = _call("schedule_in_database", job, literal(job.database))
    # schedule_in_database takes `active` too, but ignores it for a job that exists.
    return call if job.active else f"cron.alter_job({call}, active := false)"


def own_jobs(*names: str) -> str:
    """The FROM and WHERE clauses that find the current role's jobs by name.

    A superuser sees every role's jobs. Before 1.5 the column's type is `name`, which would cut the
    constant to 63 bytes and match another job.
    """
    listed = ", ".join(map(literal, names))
    return f"FROM cron.job WHERE username = current_user AND jobname::text IN ({listed})"


def definition_text(job: Job | Definition) -> str:
    """What a job's file holds."""
    options = [] if job.active else ["active => false"]
    if isinstance(job, Definition) and job.username is not None:
        options.insert(0, f"username => {literal(job.username)}")
    if job.database is None and not options:
        return f"SELECT {_call('schedule', job)};\n"
    database = "current_database()" if job.database is None else literal(job.database)
    return f"SELECT {_call('schedule_in_database', job, database, *options)};\n"


def dump(jobs: list[Job]) -> str:
    """A script that recreates jobs exactly, whether or not they exist."""
    statements = []
    for job in jobs:
        settings = [] if job.active else ["active := false"]
        if job.database is not None:
            settings.append(f"database := {literal(job.database)}")
        call = _call("schedule", job)
        if settings:  # schedule_in_database would ignore both for a job that exists, and needs a name
            call = f"cron.alter_job({call}, {', '.join(settings)})"
        statements.append(f"SELECT {call};\n")
    return "\n".join(statements)


def _call(function: str, job: Job | Definition, *more: str) -> str:
    name = [] if job.name is None else [literal(job.name)]
    arguments = ",\n    ".join([*name, literal(job.schedule), dollar_quoted(job.command), *more])
    return f"cron.{function}(\n    {arguments}\n)"
