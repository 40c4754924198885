"""Writes a job's next version and, on request, the migration that applies it."""

import re
from collections.abc import Iterable
from pathlib import Path

from ontick.errors import CronError
from ontick.pgcron import calls, messages
from ontick.pgcron.change import Change
from ontick.pgcron.files import StrPath, read_text
from ontick.pgcron.project import Project
from ontick.pgcron.quoting import literal
from ontick.pgcron.records import Job

_FIRST = """\
SELECT cron.schedule(
    {name},
    '0 3 * * *',  -- minute, hour, date, month, weekday; in UTC unless the server sets cron.timezone
    $job$$job$    -- the SQL to run goes between the two $job$ quotes
);
"""


def generate(
    name: str,
    directory: StrPath | None = None,
    *,
    drop: bool = False,
    alembic: StrPath | None = None,
    django: str | None = None,
    live: Iterable[Job] = (),
) -> list[Path]:
    """Write the next version of a job, a copy of the last, and return the paths of the new files.

        generate("purge_sessions", alembic="alembic.ini", live=cron.jobs())

    Args:
        name: The job.
        directory: Where the definitions are. The default is `db/cron`, or what Django's settings say.
        drop: Write a version that marks the job as dropped.
        alembic: The path of alembic.ini, to write an Alembic migration too.
        django: An app's label, to write a migration in that app too.
        live: The server's jobs. If this one is among them in a form that no file has, the new version
            starts from that. For a migration or a drop, it is first saved as a version to go back to.
    """
    project = Project(directory, alembic, django)
    versions = project.versions(name)
    job = next((job for job in live if job.name == name), None)
    if not (versions or job or re.fullmatch(r"\w([\w .-]*\w)?", name)):
        raise CronError(f"{name!r} will not do as a file name; use letters, digits, '_' and '-'")
    last = max(versions, default=0)
    # The new file copies the latest version that is a definition.
    source = max((number for number, path in versions.items() if not _marks_a_drop(path)), default=None)
    content = _FIRST.format(name=literal(name)).encode() if source is None else versions[source].read_bytes()
    is_applied = source == last  # whether the migrations so far leave the job scheduled
    files = {}
    if job and not project.has(job):
        content = calls.definition_text(job).encode()
        if versions:
            messages.log.warning(
                "no file matches the server's %r, so the next version is a copy of that", name
            )
        if drop or project.has_migrations:
            last += 1
            source = last
            files[name, last] = content
    if drop:
        if source != last:
            raise CronError(
                f"{name!r} cannot be dropped: it has no current definition in {project.directory}"
            )
        content = f"SELECT cron.unschedule({literal(name)});\n".encode()
        change = Change("drop", name, revert_to_version=last)
    else:
        # If only this server had the job, other databases do not, so the migration must create it.
        before = last if source == last else None
        change = Change("update" if is_applied else "create", name, last + 1, revert_to_version=before)
    files[name, last + 1] = content
    return project.write(files, [change], change.title)


def _marks_a_drop(path: Path) -> bool:
    from ontick.pgcron.reader import read_call

    try:
        return read_call(read_text(path)).arguments is None
    except CronError:  # a broken version is copied like any other, to be mended
        return False
