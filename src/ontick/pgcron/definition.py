"""One job's definition: a call of `cron.schedule` or `cron.schedule_in_database`, read and checked."""

import re
from dataclasses import dataclass
from pathlib import Path

from ontick.errors import CronError
from ontick.pgcron import schedules
from ontick.schedule import Days
from ontick.ticks.sql.script import POSTGRES_TEXT, Dialect, split

DIALECT = Dialect(
    text=POSTGRES_TEXT,
    placeholder="(?!)",
    alone=r"VACUUM\b|((CREATE|CREATE UNIQUE|DROP) INDEX|REINDEX\b.*?) CONCURRENTLY\b",
    opens_block=r"CREATE\b.*\bBEGIN ATOMIC\b(?! END$)",
)


@dataclass(frozen=True)
class Definition:
    """A job that pg_cron will read as it was meant. Anything else raises `CronError`.

    Args:
        name: The job's name, which is unique among one role's jobs.
        schedule: When it runs, in pg_cron's syntax.
        command: The SQL that it runs.
        version: The number in its file's name, if it comes from a file.
        path: That file.
        database: Where it runs. None is the database where pg_cron lives.
        username: The only role that may schedule it. None is any role.
        active: False for a job that is scheduled but paused.
    """

    name: str
    schedule: str
    command: str
    version: int | None = None
    path: Path | None = None
    database: str | None = None
    username: str | None = None
    active: bool = True

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise CronError("the job's name is empty")
        object.__setattr__(self, "schedule", schedules.checked(self.schedule))
        statements = [statement.words for statement in split(self.command, DIALECT)]
        if not statements:
            raise CronError(f"the command of {self.name!r} is empty; write the SQL that the job should run")
        for words in statements:
            found = re.match(DIALECT.alone, words)
            if found and len(statements) > 1:
                raise CronError(
                    f"every run of {self.name!r} would fail: several statements are one transaction,"
                    f" and {found[0]} cannot run in one; give it a job of its own"
                )

    @property
    def source(self) -> str | None:
        """The schedule as `CronTime` takes it, along with `days`. None for `@reboot`."""
        return schedules.translate(self.schedule).source

    @property
    def days(self) -> Days:
        """How pg_cron combines this schedule's date and weekday."""
        return schedules.translate(self.schedule).days

    def requirements(self) -> list[schedules.Requirement]:
        """What this job uses that older versions of pg_cron lack."""
        needs = [
            schedules.Requirement((1, 3), "a job with a name", "upgrade it"),
            *schedules.requirements(self.schedule),
        ]
        if self.database is not None or not self.active:
            needs.append(schedules.Requirement((1, 4), "cron.schedule_in_database", "write cron.schedule"))
        size = len(self.name.encode())
        if size > 63:
            instead = "older versions cut a name at 63 bytes, so choose a shorter one"
            needs.append(schedules.Requirement((1, 5), f"a name of {size} bytes", instead))
        return needs


def parse_definition(sql: str) -> Definition:
    """Read a definition that is not in a file.

    Args:
        sql: One `SELECT cron.schedule(...)` or `SELECT cron.schedule_in_database(...)`.
    """
    from ontick.pgcron.reader import read_call

    name, arguments = read_call(sql)
    if arguments is None:
        raise CronError("a definition calls cron.schedule, not cron.unschedule")
    return Definition(name, **arguments)


def begins_transaction(command: str) -> bool:
    """Whether a command has a statement that pg_cron's background workers die of."""
    try:
        return any(statement.verb in ("BEGIN", "START", "SAVEPOINT") for statement in split(command, DIALECT))
    except CronError:  # an open comment, which fails in any mode
        return False
