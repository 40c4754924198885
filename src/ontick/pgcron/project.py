"""Where new definitions and their migrations are written."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ontick.errors import CronError, ExclusiveParametersError
from ontick.pgcron import drift, schedules
from ontick.pgcron.change import Change
from ontick.pgcron.files import DIRECTORY, StrPath, path_for, read_definition, versions_of
from ontick.pgcron.records import Job


class Project:
    """A directory of definitions and, if one is named, the framework whose migrations apply them."""

    def __init__(self, directory: StrPath | None, alembic: StrPath | None, django: str | None) -> None:
        if alembic is not None and django is not None:
            raise ExclusiveParametersError("a migration is for Alembic or for Django, not both")
        self.directory = directory or DIRECTORY
        self._write_migration: Callable[[list[Change], str], Path] | None = None
        if alembic is not None:
            from ontick.pgcron.alembic import write_revision

            self._write_migration = partial(write_revision, alembic)
        if django is not None:
            from ontick.pgcron.django import options, write_migration

            self.directory = options()["directory"]
            if directory and Path(directory).resolve() != Path(self.directory).resolve():
                raise CronError(
                    f"the migration would read {self.directory}, not {directory};"
                    " set ONTICK_PGCRON['directory'] in the project's settings instead"
                )
            self._write_migration = partial(write_migration, django)

    @property
    def has_migrations(self) -> bool:
        return self._write_migration is not None

    def versions(self, name: str) -> dict[int, Path]:
        """The files of one job, by version."""
        return versions_of(name, self.directory) if Path(self.directory).exists() else {}

    def has(self, job: Job) -> bool:
        """Whether any version describes this job, paused or not. If so, the job has nothing new to give."""
        for path in self.versions(job.name or "").values():
            with suppress(CronError):  # a drop, a broken file or a refused schedule matches nothing
                as_sent = replace(job, schedule=schedules.checked(job.schedule))
                kinds = {each.kind for each in drift.differences(read_definition(path), as_sent)}
                if kinds <= {"active", "inactive"}:
                    return True
        return False

    def write(self, files: dict[tuple[str, int], bytes], changes: list[Change], title: str) -> list[Path]:
        """Write files, given by job and version, and a migration of `changes`: all of them, or none."""
        paths = []
        with ExitStack() as undo:
            for (name, version), content in files.items():
                path = path_for(name, version, self.directory)
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("xb") as file:
                        undo.callback(path.unlink)
                        file.write(content)
                except OSError as error:
                    raise CronError(f"cannot write {path}: {error.strerror}") from None
                paths.append(path)
            if self._write_migration and changes:
                paths.append(self._write_migration(changes, title))
            undo.pop_all()
        return paths
