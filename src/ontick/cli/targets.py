"""From a name on the command line to the provider or the `Scheduler` that it stands for."""

import os
import pkgutil
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ontick.errors import CronError, summarise
from ontick.schedule.crontab_dialects import CRONTAB_DIALECTS, to_dialect

if TYPE_CHECKING:
    from ontick.config.file_provider import FileProvider
    from ontick.scheduler import Scheduler

# For reading pg_cron definitions that will not be run.
NO_DATABASE = "sqlite:///:memory:"

user_column_option = click.option(
    "--user-column/--no-user-column",
    default=None,
    help="Whether a crontab has a user before each command, as /etc/crontab does.",
)


dialect_option = click.option(
    "--dialect",
    type=click.Choice(CRONTAB_DIALECTS, case_sensitive=False),
    help="Read a crontab as this program does.",
)


def open_provider(
    target: str,
    *,
    dialect: str | None = None,
    database: str | None = NO_DATABASE,
    user_column: bool | None = None,
    overlap: bool = False,
    time_zone: str | None = None,
) -> "FileProvider":
    """The provider for a crontab, a job file, or a directory of crontabs or of pg_cron definitions."""
    from ontick.config.crontab import CrontabProvider
    from ontick.config.job_file import JobFileProvider

    if "://" in target:
        raise CronError(
            "that is a URL, not a file of jobs; `ontick run` takes one after --store or --database"
        )
    if target == "-" and sys.platform == "win32":
        raise CronError("on Windows, jobs cannot be read from standard input; name a file")
    path = Path("/dev/stdin" if target == "-" else target)
    if _is_crontab(path, has_crontab_option=bool(user_column or dialect)):
        _refuse_other_formats(path)
        _import_from(Path())
        chosen = to_dialect(dialect) if dialect else None
        return CrontabProvider(path, dialect=chosen, user_column=user_column, overlap=overlap)
    if overlap:
        raise click.UsageError("--overlap is for a crontab; a job file says wait_for_completion = false")
    if path.is_dir():
        return _open_definitions(path, database, time_zone)
    _import_from(path.parent, Path())
    return JobFileProvider(path, tasks=False)


def _is_crontab(path: Path, *, has_crontab_option: bool) -> bool:
    """A directory must be named cron.d or come with a crontab's option, so a mistyped path runs nothing."""
    from ontick.config.job_file import SUFFIXES

    if not path.is_dir():
        return path.suffix.lower() not in SUFFIXES
    return path.absolute().name == "cron.d" or (has_crontab_option and not _has_sql(path))


def _refuse_other_formats(path: Path) -> None:
    """If these were read as a crontab, each line would give an error and none would name the cause."""
    suffix = path.suffix.lower()
    if suffix == ".py":
        raise CronError(f"name the Scheduler in {path} as module:attribute, such as {path.stem}:scheduler")
    if suffix == ".sql":
        raise CronError(f"name the directory of pg_cron definitions, {path.parent}, and not a file in it")
    if suffix in (".yaml", ".yml"):
        raise CronError(f"{path} is not a crontab, a .toml or .json file, or a directory of definitions")


def _open_definitions(path: Path, database: str | None, time_zone: str | None) -> "FileProvider":
    if not _has_sql(path):
        raise CronError(
            f"{path} is a directory with no pg_cron definitions (<job>_v01.sql) in it; "
            "for a directory of crontabs that is not named cron.d, give --dialect"
        )
    if database is None:
        raise click.UsageError("a directory of pg_cron definitions needs --database")
    from ontick.pgcron.provider import DefinitionsProvider

    return DefinitionsProvider(path, database, time_zone=time_zone or "UTC")


def _has_sql(directory: Path) -> bool:
    return any(child.suffix.lower() == ".sql" for child in directory.iterdir())


def is_import_path(target: str) -> bool:
    """Whether the target is `module:attribute`, rather than a file."""
    return bool(re.fullmatch(r"[\w.]{2,}:[\w.]+", target)) and not exists(target)


def exists(target: str) -> bool:
    """Whether the target is a file, a directory or `-` for standard input."""
    return target == "-" or os.path.exists(target)  # noqa: PTH110  # `Path.exists` raises for a long name


def import_scheduler(target: str) -> "Scheduler":
    """The `Scheduler` at `module:attribute`, which may be in the working directory."""
    from ontick.scheduler import Scheduler

    _import_from(Path())
    try:
        if os.environ.get("DJANGO_SETTINGS_MODULE"):  # models cannot be imported before this
            pkgutil.resolve_name("django:setup")()
        found = pkgutil.resolve_name(target)
    except Exception as error:
        raise CronError(f"{target} cannot be imported: {summarise(error)}{_where(error)}") from None
    if not isinstance(found, Scheduler):
        raise CronError(f"{target} is a {type(found).__name__}, not a Scheduler")
    return found


def _where(error: Exception) -> str:
    """The last line of the user's own code that the error came through."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    lines = [f" ({frame.filename}:{frame.lineno})" for frame in frames if frame.name == "<module>"]
    return lines[-1] if lines else ""


def _import_from(*directories: Path) -> None:
    """Put directories last on the path, so that a file which is called `queue.py` hides no library."""
    sys.path += [str(directory.absolute()) for directory in directories]
