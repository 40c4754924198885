"""`ontick pgcron`: pg_cron jobs under version control."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ontick.cli.output import Coloured, Exit, json_option, note, paint, print_json, print_table, printable
from ontick.cli.store_options import was_typed
from ontick.errors import CronError, did_you_mean, needs_extra

if TYPE_CHECKING:
    from ontick.pgcron import Job, JobRun, PgCron

_COLOURS = {"ok": "green", "succeeded": "green", "warning": "yellow", "failed": "red"}


def _database_option(help: str, *, required: bool) -> Callable[[Any], Any]:
    return click.option(
        "--database", metavar="URL", envvar="DATABASE_URL", show_envvar=True, required=required, help=help
    )


def migration_options(command: Any) -> Any:
    """The options that ask for a migration."""
    for option in (
        click.option("--django", metavar="APP", help="Also write a migration in this Django app."),
        click.option(
            "--alembic-config",
            type=click.Path(dir_okay=False),
            help="As --alembic, with another file than alembic.ini.",
        ),
        click.option("--alembic", is_flag=True, help="Also write an Alembic migration."),
    ):
        command = option(command)
    return command


database_option = _database_option("The server.", required=True)
directory_option = click.option(
    "--directory", type=click.Path(file_okay=False), help="Where the definitions are.  [default: db/cron]"
)


def _open(database: str, directory: str | None = None) -> "PgCron":
    from ontick.pgcron.files import DIRECTORY
    from ontick.pgcron.manager import PgCron

    return PgCron(database, directory or DIRECTORY, required=True)


def _framework(alembic: bool, alembic_config: str | None, django: str | None) -> dict[str, Any]:
    """`migration_options` as the keyword arguments that `generate` and the imports take."""
    if django:
        sys.path.insert(0, str(Path.cwd()))  # as manage.py does
    if alembic and not alembic_config:
        alembic_config = "alembic.ini"
    return {"alembic": alembic_config or None, "django": django}


def _live_jobs(database: str) -> list["Job"]:
    """The server's jobs. A server that only the environment names need not be there, or have pg_cron."""
    with needs_extra("pgcron"):
        import psycopg

    try:
        return _open(database).jobs()
    except (CronError, psycopg.Error) as error:
        if was_typed("database"):
            raise
        note(f"warning: no live job was looked for in $DATABASE_URL: {str(error).splitlines()[0]}")
        return []


def _print_paths(paths: list[Path]) -> None:
    for path in paths:
        click.echo(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@click.group()
def pgcron() -> None:
    """Keep pg_cron jobs under version control.

    \b
    Examples:
      export DATABASE_URL=postgresql://app@localhost/shop
      ontick pgcron doctor
      ontick pgcron generate purge_sessions
      ontick pgcron sync
    """


@pgcron.command()
@click.argument("name")
@_database_option("The server whose job to start from.", required=False)
@directory_option
@click.option("--drop", is_flag=True, help="Mark the job as dropped.")
@migration_options
def generate(name: str, database: str | None, directory: str | None, drop: bool, **migration: Any) -> None:
    """Write a job's next version, a copy of the last.

    If the server has the job in a form that no file has, the new version is a copy of that.

    \b
    Examples:
      ontick pgcron generate purge_sessions --alembic
      DJANGO_SETTINGS_MODULE=mysite.settings ontick pgcron generate purge_sessions --django shop
    """
    from ontick.pgcron import generate

    live = _live_jobs(database) if database else []
    _print_paths(generate(name, directory, drop=drop, live=live, **_framework(**migration)))


@pgcron.command("import")
@click.argument("paths", nargs=-1, type=click.Path(exists=True))
@_database_option("The server, if no PATHS are given.", required=False)
@directory_option
@migration_options
def import_(paths: tuple[str, ...], database: str | None, directory: str | None, **migration: Any) -> None:
    """Write definitions for existing jobs; exit with 1 if any is left out.

    The jobs are this role's on the server, or else those that the SQL migrations in PATHS (files or
    directories) leave scheduled. Undoing the migration that is written leaves the jobs as they were.

    \b
    Examples:
      ontick pgcron import --alembic
      ontick pgcron import supabase/migrations
    """
    from ontick.pgcron import import_jobs, import_sql

    if paths and not was_typed("database"):
        imported = import_sql(paths, directory, **_framework(**migration))
    elif database and not paths:
        imported = import_jobs(_open(database).jobs(all_roles=True), directory, **_framework(**migration))
    else:
        raise click.UsageError("give either SQL files or --database (or $DATABASE_URL)")
    _print_paths(imported.paths)
    for problem in imported.problems:
        note(f"left out: {printable(problem)}")
    if imported.problems:
        sys.exit(Exit.FOUND_FAULTS)
    if not imported.paths:
        note("No job was found that lacks a definition.")


@pgcron.command()
@database_option
@directory_option
@click.option("--dry-run", is_flag=True, help="Make every check and show the changes, but apply none.")
@json_option
def sync(database: str, directory: str | None, dry_run: bool, as_json: bool) -> None:
    """Bring every job to its highest version, all or none."""
    changes = _open(database, directory).schedule_all_jobs(dry_run=dry_run)
    rows = [(change.name, change.action, change.version) for change in changes]
    headings = ("name", "action", "version")
    if as_json:
        print_json([dict(zip(headings, row, strict=True)) for row in rows])
    elif rows:
        print_table(headings, rows)
    else:
        note("No job needed to change.")
    if dry_run and rows:
        note("This was a dry run: nothing was changed.")


@pgcron.command()
@database_option
@directory_option
@json_option
def diff(database: str, directory: str | None, as_json: bool) -> None:
    """Compare the server with the files; exit with 1 if they differ."""
    drift = _open(database, directory).diff()
    if as_json:
        print_json([vars(each) for each in drift])
    elif drift:
        click.echo("\n".join(printable(str(each)) for each in drift))
    else:
        note("The server matches the definitions.")
    if drift:
        sys.exit(Exit.FOUND_FAULTS)


@pgcron.command()
@database_option
def dump(database: str) -> None:
    """Print SQL that recreates this role's jobs.

    \b
    Example:
      ontick pgcron dump > jobs.sql
    """
    click.echo(_open(database).dump().encode(), nl=False)  # as bytes, which no locale or console rewrites


@pgcron.command()
@click.argument("name", required=False)
@database_option
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=20, show_default=True, help="How many.")
@click.option("--failed", is_flag=True, help="Only failed runs; exit with 1 if there are any.")
@click.option("--since", metavar="DURATION", help="Only runs of this last stretch of time, such as 1d.")
@json_option
def runs(name: str | None, database: str, limit: int, failed: bool, since: str | None, as_json: bool) -> None:
    """Show the latest runs of one job or of all.

    \b
    Example:
      ontick pgcron runs --failed --since 1d
    """
    cron = _open(database)
    found = cron.runs(name, limit, failed=failed, since=since)
    if failed and name is not None and not found:  # or a mistyped name would pass for a healthy job
        names = [job.name for job in cron.jobs() if job.name]
        if name not in names:
            raise CronError(f"this role has no job named {name!r}{did_you_mean(name, names)}")
    if as_json:
        print_json([vars(run) for run in found])
    elif found:
        print_table(("job", "started", "duration", "status", "message"), map(_run_row, found))
    else:
        which = "failed runs" if failed else "runs"
        whose = f" of a job named {name!r}" if name else ""
        note(f"No {which}{whose}.")
    if failed and found:
        sys.exit(Exit.FOUND_FAULTS)


def _run_row(run: "JobRun") -> list[object]:
    duration = None
    if run.started_at and run.finished_at:
        duration = run.finished_at - run.started_at
    status = Coloured(run.status, _COLOURS.get(run.status))
    return [run.name or f"job {run.job_id}", run.started_at, duration, status, run.message]


@pgcron.command()
@database_option
@json_option
def doctor(database: str, as_json: bool) -> None:
    """Check the server's set-up; exit with 1 if jobs cannot run."""
    checks = _open(database).checks()
    if as_json:
        print_json([vars(check) for check in checks])
    else:
        for check in checks:
            status = paint(check.status, _COLOURS.get(check.status))
            click.echo(str(check).replace(check.status, status, 1))
    if any(check.status == "failed" for check in checks):
        sys.exit(Exit.FOUND_FAULTS)


@pgcron.command()
@database_option
def enable(database: str) -> None:
    """Create the extension, as a superuser."""
    note("Created pg_cron." if _open(database).enable() else "pg_cron was already there.")


@pgcron.command()
@database_option
@click.option("--force", is_flag=True, help="Even if that deletes jobs, of any role.")
def disable(database: str, force: bool) -> None:
    """Drop the extension, as a superuser."""
    note("Dropped pg_cron." if _open(database).disable(force=force) else "pg_cron was not there.")
