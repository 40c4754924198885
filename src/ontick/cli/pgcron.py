"""`ontick pgcron`: pg_cron jobs under version control."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ontick.cli.output import Coloured, Exit, json_option, note, paint, print_json, print_table, printable

if TYPE_CHECKING:
    from ontick.pgcron import PgCron

database_option = click.option(
    "--database", metavar="URL", envvar="DATABASE_URL", show_envvar=True, required=True, help="The server."
)
directory_option = click.option(
    "--directory", type=click.Path(file_okay=False), help="Where the definitions are.  [default: db/cron]"
)


def _open(database: str, directory: str | None = None) -> "PgCron":
    from ontick.pgcron.files import DIRECTORY
    from ontick.pgcron.manager import PgCron

    return PgCron(database, directory or DIRECTORY, required=True)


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
@directory_option
@click.option("--drop", is_flag=True, help="Mark the job as dropped.")
@click.option("--alembic", is_flag=True, help="Also write an Alembic migration.")
@click.option(
    "--alembic-config", type=click.Path(dir_okay=False), help="The same, with another file than alembic.ini."
)
@click.option("--django", metavar="APP", help="Also write a migration in this Django app.")
def generate(
    name: str,
    directory: str | None,
    drop: bool,
    alembic: bool,
    alembic_config: str | None,
    django: str | None,
) -> None:
    """Write a job's next version, a copy of the last.

    \b
    Examples:
      ontick pgcron generate purge_sessions --alembic
      DJANGO_SETTINGS_MODULE=mysite.settings ontick pgcron generate purge_sessions --django shop
    """
    from ontick.pgcron import generate

    if django:
        sys.path.insert(0, str(Path.cwd()))  # as manage.py does
    ini = alembic_config or ("alembic.ini" if alembic else None)
    for path in generate(name, directory, drop=drop, alembic=ini, django=django):
        click.echo(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@pgcron.command()
@database_option
@directory_option
@json_option
def sync(database: str, directory: str | None, as_json: bool) -> None:
    """Bring every job to its highest version, all or none."""
    rows = [(done.name, done.action, done.version) for done in _open(database, directory).schedule_all_jobs()]
    headings = ("name", "action", "version")
    if as_json:
        print_json([dict(zip(headings, row, strict=True)) for row in rows])
    elif rows:
        print_table(headings, rows)
    else:
        note("No job needed to change.")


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
@json_option
def runs(name: str | None, database: str, limit: int, as_json: bool) -> None:
    """Show the latest runs of one job or of all."""
    found = _open(database).runs(name, limit)
    if as_json:
        print_json([vars(run) for run in found])
    elif found:
        rows = [
            (
                run.name or f"job {run.job_id}",
                run.started_at,
                run.finished_at - run.started_at if run.started_at and run.finished_at else None,
                Coloured(run.status, {"succeeded": "green", "failed": "red"}.get(run.status)),
                run.message,
            )
            for run in found
        ]
        print_table(("job", "started", "duration", "status", "message"), rows)
    else:
        note(f"No runs of a job named {name!r}." if name else "No runs.")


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
            colour = {"ok": "green", "warning": "yellow", "failed": "red"}.get(check.status)
            click.echo(str(check).replace(check.status, paint(check.status, colour), 1))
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
