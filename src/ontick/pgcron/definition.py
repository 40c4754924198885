"""One job's definition: a `SELECT cron.schedule(name, schedule, command)`, read and checked."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ontick.errors import CronError
from ontick.pgcron import schedules
from ontick.schedule import Days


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
        if _is_empty(self.command):
            raise CronError(f"the command of {self.name!r} is empty; write the SQL that the job should run")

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


def _is_empty(command: str) -> bool:
    text = command.strip()
    if not text.startswith(("--", "/*", ";")):
        return not text
    from ontick.pgcron.reader import is_only_comments

    return is_only_comments(text)
