"""Writes a job's next version and, on request, the migration that applies it."""

import re
from collections.abc import Callable
from pathlib import Path

from ontick.errors import CronError, ExclusiveParametersError
from ontick.pgcron.change import Change
from ontick.pgcron.files import DIRECTORY, StrPath, path_for, versions_of
from ontick.pgcron.quoting import literal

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
) -> list[Path]:
    """Write the next version of a job, a copy of the last, and return the paths of the new files.

    With `drop`, that version marks the job as dropped. For a migration too, give `alembic`, the path of
    alembic.ini, or `django`, an app's label.
    """
    if not re.fullmatch(r"\w([\w .-]*\w)?", name):
        raise CronError(f"{name!r} will not do as a file name; use letters, digits, '_' and '-'")
    write_migration, directory = _framework(alembic, django, directory)
    change, version, content = _next_version(name, directory, drop=drop)
    path = path_for(name, version, directory)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise CronError(f"cannot write {path}: {error.strerror}") from None
    try:
        return [path, write_migration(change)] if write_migration else [path]
    except BaseException:
        path.unlink()  # or the next try would skip a version
        raise


def _next_version(name: str, directory: StrPath, *, drop: bool) -> tuple[Change, int, bytes]:
    from ontick.pgcron.reader import read_call

    def marks_a_drop(path: Path) -> bool:
        try:
            return read_call(path.read_text(encoding="utf-8-sig"))[0] == "unschedule"
        except ValueError:  # a broken version is copied like any other, to be mended
            return False

    versions = versions_of(name, directory) if Path(directory).exists() else {}
    last = max(versions, default=0)
    source = next(
        (number for number in sorted(versions, reverse=True) if not marks_a_drop(versions[number])), None
    )
    if drop:
        if source != last:
            raise CronError(f"{name!r} cannot be dropped: it has no current definition in {directory}")
        content = f"SELECT cron.unschedule({literal(name)});\n".encode()
        return Change("drop", name, revert_to_version=last), last + 1, content
    content = _FIRST.format(name=literal(name)).encode() if source is None else versions[source].read_bytes()
    if source == last:
        return Change("update", name, last + 1, revert_to_version=last), last + 1, content
    return Change("create", name, last + 1), last + 1, content


def _framework(
    alembic: StrPath | None, django: str | None, directory: StrPath | None
) -> tuple[Callable[[Change], Path] | None, StrPath]:
    """What writes the migration, and where the definition belongs."""
    if alembic is not None and django is not None:
        raise ExclusiveParametersError("a migration is for Alembic or for Django, not both")
    if alembic is not None:
        from ontick.pgcron.alembic import write_revision

        return lambda change: write_revision(change, alembic), directory or DIRECTORY
    if django is not None:
        from ontick.pgcron.django import options, write_migration

        configured = options()["directory"]
        if directory and Path(directory).resolve() != Path(configured).resolve():
            raise CronError(
                f"the migration would read {configured}, not {directory};"
                " set ONTICK_PGCRON['directory'] in the project's settings instead"
            )
        return lambda change: write_migration(change, django), configured
    return None, directory or DIRECTORY
