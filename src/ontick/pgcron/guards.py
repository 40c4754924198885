"""What only the server can tell about jobs that are about to be scheduled.

It is one query, so that the same rules hold for a change that is applied, tried with --dry-run, or printed
as a script to be run later. The query cannot fail for lack of a privilege, as that would abort the
application's transaction.
"""

from collections.abc import Sequence

from ontick.pgcron.definition import Definition, begins_transaction
from ontick.pgcron.quoting import dollar_quoted, literal

_OWN = "JOIN cron.job ON jobname::text = name AND username = current_user"
_OTHERS = "JOIN cron.job ON jobname::text = name AND username <> current_user AND database = runs_in"
_EXISTS = "EXISTS (SELECT FROM cron.job WHERE jobname::text = name AND username = current_user{})"
_READS_SETTINGS = "pg_has_role('pg_read_all_settings', 'USAGE')"
_UNWRAP = "remove BEGIN, COMMIT and any SAVEPOINT, as several statements are one transaction already"


def _rule(message: str, values: str, clauses: str, *, refuses: bool = True) -> str:
    """The rows of `wanted` that `clauses` keeps, each as `message` with `values` put in by format()."""
    return (
        f"SELECT {refuses} AS refuses, format({literal(message)}, {values}) AS message\nFROM wanted {clauses}"
    )


def _needs_grant(function: str, signature: str, when: str) -> str:
    return _rule(
        f"%L needs a grant; as a superuser, run: GRANT EXECUTE ON FUNCTION {function} TO %I;",
        "name, current_user",
        f"WHERE {when} AND NOT has_function_privilege(to_regprocedure('{function}({signature})'), 'EXECUTE')",
    )


_RULES = (
    _rule(
        "%L may not log in, so every run of its jobs would fail;"
        " schedule them as another role, or use ALTER ROLE ... LOGIN",
        "current_user",
        "JOIN pg_roles ON rolname = current_user WHERE NOT rolcanlogin",
    ),
    _rule(
        "%L is defined as a job of the role %L, so connect as that role and not as %L",
        "name, owner, current_user",
        "WHERE owner <> current_user",
    ),
    _rule(
        "%L is already a job of the role %L, and a copy for %L would make it run twice;"
        " connect as that role, or drop its job first",
        "name, username, current_user",
        f"{_OTHERS} WHERE NOT {_EXISTS.format('')}",
    ),
    _rule(
        "%L is doubled: the role %L has a job of that name too; drop one of them",
        "name, username",
        f"{_OTHERS} WHERE {_EXISTS.format('')}",
        refuses=False,
    ),
    _rule(  # from 1.6.3 scheduling would move the job, and before that it would not
        "%L runs in another database, %L, and is not moved to %L;"
        " name its database with cron.schedule_in_database, or drop the job first",
        "name, database, runs_in",
        f"{_OWN} WHERE database <> runs_in",
    ),
    _rule(
        "%L would run in the database %L, which does not exist or does not let %L connect",
        "name, runs_in, current_user",
        "LEFT JOIN pg_database ON datname = runs_in"
        " WHERE has_database_privilege(pg_database.oid, 'CONNECT') IS NOT TRUE",
    ),
    _needs_grant("cron.schedule_in_database", "text, text, text, text, text, boolean", "names_database"),
    _needs_grant("cron.alter_job", "bigint, text, text, text, text, boolean", "paused"),
    _rule(
        f"every run of %L would fail, as cron.use_background_workers is on; {_UNWRAP}",
        "name",
        "WHERE with_transaction IS NOT NULL AND"
        f" CASE WHEN {_READS_SETTINGS} THEN current_setting('cron.use_background_workers', true) = 'on' END",
    ),
    _rule(  # a command that the job has already is let through, since scheduling it makes nothing worse
        "every run of %L would fail if cron.use_background_workers is on, which this role may not read;"
        f" {_UNWRAP}, or as a superuser, run: GRANT pg_read_all_settings TO %I;",
        "name, current_user",
        f"WHERE with_transaction IS NOT NULL AND NOT {_READS_SETTINGS}"
        f" AND NOT {_EXISTS.format(' AND command = with_transaction')}",
    ),
    _rule(
        "%L is inactive and stays so; cron.alter_job(%s, active := true) resumes it",
        "name, jobid",
        f"{_OWN} WHERE NOT active AND NOT paused",
        refuses=False,
    ),
)


def query(jobs: Sequence[Definition]) -> str:
    """SQL that gives a row (refuses, message) for each refusal, and then for each warning."""
    columns = "name, runs_in, names_database, owner, paused, with_transaction"
    wanted = f"WITH wanted ({columns}) AS (VALUES {', '.join(map(_row, jobs))})"
    return "\n".join([wanted, "\nUNION ".join(_RULES), "ORDER BY refuses DESC, message"])


def _row(job: Definition) -> str:
    values = (
        literal(job.name),
        "current_database()::text" if job.database is None else literal(job.database),
        job.database is not None,
        "NULL" if job.username is None else literal(job.username),
        not job.active,
        dollar_quoted(job.command) if begins_transaction(job.command) else "NULL",
    )
    return f"({', '.join(map(str, values))})"
