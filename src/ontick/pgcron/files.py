"""The directory of definitions: a file `<name>_v01.sql` for each version of each job."""

import os
import re
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from ontick.errors import CronError, did_you_mean
from ontick.pgcron.definition import Definition

StrPath: TypeAlias = str | os.PathLike[str]

DIRECTORY = "db/cron"
_FILE_NAME = re.compile(r"(.+)_v([0-9]{1,9})\.sql", re.IGNORECASE)
# What some system forbids in a file's name, or would hide the file for, is percent-encoded.
_UNFIT = re.compile(r'[\x00-\x1f/\\:*?"<>|]|\A\.|%(?=[0-9A-Fa-f]{2})')


def latest_definitions(directory: StrPath = DIRECTORY) -> list[Definition]:
    """The highest version of every job that has not been dropped, by name. One error lists all bad files.

    Args:
        directory: Where the definitions are.
    """
    return [definition for definition in latest_versions(directory).values() if definition]


def latest_versions(directory: StrPath) -> dict[str, Definition | None]:
    """The highest version of every job by name, with None for each job that has been dropped."""
    jobs, problems = _scan(directory)
    latest = {}
    for name, versions in sorted(jobs.items()):
        try:
            latest[name] = _read_version(versions[max(versions)])
        except CronError as error:
            problems.append(str(error))
    if problems:
        raise CronError("\n".join(problems))
    return latest


def read_definition(path: StrPath) -> Definition:
    """The definition in one file.

    Args:
        path: The file, named `<job>_v<number>.sql`.
    """
    definition = _read_version(Path(path))
    if definition:
        return definition
    raise CronError(f"{path}: this version marks the job as dropped, and holds no definition")


def _read_version(path: Path) -> Definition | None:
    """None for a `cron.unschedule` call, which marks the job as dropped."""
    from ontick.pgcron.reader import read_call

    name, version = _name_and_version(path)
    try:
        job, arguments = read_call(read_text(path))
        if job != name:
            raise CronError(f"the file is named for {name!r} but its job is {job!r}; make them the same")
        if arguments is None:
            return None
        return Definition(name, version=version, path=path, **arguments)
    except CronError as error:
        raise CronError(f"{path}: {error}") from None


def read_text(path: Path) -> str:
    """A SQL file's text. An error leaves it to the caller to name the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CronError("the file is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise CronError(error.strerror) from None
    if "\0" in text:  # as UTF-16 has
        raise CronError("the file holds a NUL character; save it as UTF-8")
    return text


def versions_of(name: str, directory: StrPath) -> dict[int, Path]:
    """The files of one job, by version."""
    return _scan(directory, only=name).jobs.get(name, {})


def find_version(name: str, version: int, directory: StrPath) -> Path:
    """The file of one version, or an error that says what there is instead."""
    path = versions_of(name, directory).get(version)
    if path:
        return path
    jobs = _scan(directory).jobs
    hint = f"; its highest version is {max(jobs[name])}" if name in jobs else did_you_mean(name, jobs)
    raise CronError(f"there is no file {path_for(name, version, directory)}{hint}")


def path_for(name: str, version: int, directory: StrPath) -> Path:
    """Where a new version of a job is written."""
    stem = _UNFIT.sub(lambda found: f"%{ord(found[0]):02X}", name)
    return Path(directory, f"{stem}_v{version:02}.sql")


class _Scan(NamedTuple):
    jobs: dict[str, dict[int, Path]]  # These are each job's files, by version.
    problems: list[str]  # These say what is wrong with the names of the other SQL files.


def _scan(directory: StrPath, only: str = "") -> _Scan:
    """Sort the files of a directory, or `only` those whose names start with that text."""
    try:
        names = sorted(each for each in os.listdir(directory) if unquote(each).startswith(only))  # noqa: PTH208
    except OSError as error:
        raise CronError(
            f"cannot read the definitions in {Path(directory).absolute()}: {error.strerror}"
        ) from None
    jobs: dict[str, dict[int, Path]] = {}
    problems = []
    for path in (Path(directory, each) for each in names):
        if path.name.startswith(".") or path.suffix.lower() != ".sql":  # such as editors' lock files
            continue
        try:
            name, version = _name_and_version(path)
        except CronError as error:
            problems.append(str(error))
            continue
        twin = jobs.setdefault(name, {}).setdefault(version, path)
        if twin != path:
            raise CronError(f"{path}: {twin.name} is also version {version} of {name!r}; remove one")
    return _Scan(jobs, problems)


def _name_and_version(path: Path) -> tuple[str, int]:
    match = _FILE_NAME.fullmatch(path.name)
    if match:
        return unquote(match[1]), int(match[2])
    raise CronError(f"{path}: a definition's file is named <job>_v<number>.sql, such as {path.stem}_v01.sql")
