"""Takes in jobs that exist already: those on a server, or those that SQL migrations schedule."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from ontick.errors import CronError
from ontick.pgcron import calls
from ontick.pgcron.change import Change
from ontick.pgcron.definition import Definition
from ontick.pgcron.files import StrPath
from ontick.pgcron.project import Project
from ontick.pgcron.records import Job


@dataclass(frozen=True)
class Imported:
    """What an import did.

    Attributes:
        paths: The new files: definitions, then the migration if one was asked for.
        problems: A message for each job or statement that was left out.
    """

    paths: list[Path]
    problems: list[str]


def import_jobs(
    jobs: Iterable[Job],
    directory: StrPath | None = None,
    *,
    alembic: StrPath | None = None,
    django: str | None = None,
) -> Imported:
    """Write a definition for each of a server's jobs that no file describes yet.

        import_jobs(PgCron(url).jobs(), alembic="alembic.ini")

    Args:
        jobs: The jobs, as `PgCron.jobs()` gives them.
        directory: Where the definitions are. The default is `db/cron`, or what Django's settings say.
        alembic: The path of alembic.ini, to write one migration that schedules the new definitions.
            Undoing it leaves the jobs scheduled.
        django: An app's label, to write that migration for Django.
    """
    project = Project(directory, alembic, django)
    definitions = []
    problems = []
    for job in jobs:
        if job.other_role:
            problems.append(
                f"{job.name or job.id!r} is a job of the role {job.other_role!r}; import it as that role"
            )
        elif job.name is None:  # a definition would schedule a second job beside it
            problems.append(
                f"job {job.id} has no name; as a superuser, give it one:"
                f" UPDATE cron.job SET jobname = '...' WHERE jobid = {job.id};"
            )
        elif not project.has(job):
            try:
                definitions.append(
                    Definition(job.name, job.schedule, job.command, database=job.database, active=job.active)
                )
            except CronError as error:
                problems.append(f"{job.name!r}: {error}")
    return Imported(_write(definitions, project), problems)


def import_sql(
    paths: StrPath | Iterable[StrPath],
    directory: StrPath | None = None,
    *,
    alembic: StrPath | None = None,
    django: str | None = None,
) -> Imported:
    """Write a definition for each job that SQL migrations leave scheduled, without running them.

        import_sql("supabase/migrations")

    Args:
        paths: SQL files or directories of them, in the order in which they are applied.
        directory: Where the definitions are. The default is `db/cron`, or what Django's settings say.
        alembic: The path of alembic.ini, to write one migration that schedules the new definitions.
            Undoing it leaves the jobs scheduled.
        django: An app's label, to write that migration for Django.
    """
    from ontick.pgcron.migration_files import final_jobs

    project = Project(directory, alembic, django)
    definitions, problems = final_jobs([paths] if isinstance(paths, str | PathLike) else paths)
    new = [
        each
        for each in definitions
        if not project.has(Job(0, each.name, each.schedule, each.command, database=each.database))
    ]
    return Imported(_write(new, project), problems)


def _write(definitions: list[Definition], project: Project) -> list[Path]:
    files = {}
    changes = []
    for definition in definitions:
        version = max(project.versions(definition.name), default=0) + 1
        files[definition.name, version] = calls.definition_text(definition).encode()
        # The job was there before this migration, so undoing it goes back to the same version.
        changes.append(Change("create", definition.name, version, revert_to_version=version))
    return project.write(files, changes, "import cron jobs")
