"""One job's definition: a `SELECT cron.schedule(name, schedule, command)`, read and checked."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ontick.errors import CronError
from ontick.pgcron import schedules
from ontick.schedule import Days

# Tokenizing costs more than all other checks together, so it is kept for commands that might be at fault.
_SUSPECT = re.compile(r"\A\s*(--|/\*|;|\Z)|vacuum|concurrently", re.IGNORECASE)
_NEEDS_NO_TRANSACTION = re.compile(
    r"VACUUM\b|((CREATE|CREATE UNIQUE|DROP) INDEX|REINDEX\b.*?) CONCURRENTLY\b"
)


@dataclass(frozen=True)
class Definition:
    """A job that pg_cron will read as it was meant. Only one from a file has `version` and `path`."""

    name: str
    schedule: str
    command: str
    version: int | None = None
    path: Path | None = None

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise CronError("the job's name is empty")
        object.__setattr__(self, "schedule", schedules.checked(self.schedule))
        if _SUSPECT.search(self.command):
            _check_statements(self.name, self.command)

    @property
    def source(self) -> str | None:
        """The schedule as `CronTime` takes it, along with `days`. None for `@reboot`."""
        return schedules.translate(self.schedule)[0]

    @property
    def days(self) -> Days:
        """How pg_cron combines this schedule's date and weekday."""
        return schedules.translate(self.schedule)[1]

    def requirements(self) -> list[schedules.Requirement]:
        """What this job uses that older versions of pg_cron lack."""
        needs = [
            schedules.Requirement((1, 3), "a job with a name", "upgrade it"),
            *schedules.requirements(self.schedule),
        ]
        if (size := len(self.name.encode())) > 63:
            instead = "older versions cut a name at 63 bytes, so choose a shorter one"
            needs.append(schedules.Requirement((1, 5), f"a name of {size} bytes", instead))
        return needs


def parse_definition(sql: str) -> Definition:
    """Read the text of a definition."""
    from ontick.pgcron.reader import read_call

    function, arguments = read_call(sql)
    if function != "schedule":
        raise CronError(f"a definition calls cron.schedule, not cron.{function}")
    name, schedule, command = arguments
    return Definition(name, schedule, command)


def _check_statements(name: str, command: str) -> None:
    from ontick.pgcron.reader import statements_in

    match statements_in(command):
        case []:
            raise CronError(f"the command of {name!r} is empty; write the SQL that the job should run")
        case [_, _, *_] as statements:
            if found := next(filter(None, map(_NEEDS_NO_TRANSACTION.match, statements)), None):
                raise CronError(
                    f"every run of {name!r} would fail: several statements are one transaction,"
                    f" and {found[0]} cannot run in one; give it a job of its own"
                )
