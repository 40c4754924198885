"""One migration statement as a value, which `PgCron`, Alembic and Django all carry out the same way."""

from dataclasses import dataclass
from typing import Literal

from ontick.errors import CronError, ExclusiveParametersError
from ontick.pgcron.definition import Definition, parse_definition
from ontick.pgcron.files import StrPath, find_version, read_definition


@dataclass(frozen=True)
class Change:
    """One change to one job.

    Args:
        action: "create", "update" or "drop".
        name: The job.
        version: The file to apply. A create defaults to 1, and a drop only checks it.
        sql_definition: A definition's text, in place of `version`.
        revert_to_version: The file that undoing the change applies.
    """

    action: Literal["create", "update", "drop"]
    name: str
    version: int | None = None
    sql_definition: str | None = None
    revert_to_version: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.sql_definition, str | None):
            raise CronError(f"{self}: the name and sql_definition are text")
        if self.version is not None and self.sql_definition is not None:
            raise ExclusiveParametersError(f"{self}: give version or sql_definition, not both")
        if self.action == "update" and self.version is None and self.sql_definition is None:
            raise CronError(f"{self}: give version or sql_definition")
        for number in (self.version, self.revert_to_version):
            if number is not None and type(number) is not int:
                raise CronError(f"{self}: a version is a whole number such as 2, not {number!r}")

    def __str__(self) -> str:
        return f"{self.action}_cron_job({self.name!r})"

    @property
    def is_reversible(self) -> bool:
        """Whether `reversed` has an answer."""
        return self.action == "create" or self.revert_to_version is not None

    def reversed(self) -> "Change":
        """The change that undoes this one."""
        if not self.is_reversible:
            raise CronError(
                f"{self} cannot be reversed: give it revert_to_version, the version to go back to"
            )
        if self.revert_to_version is None:
            return Change("drop", self.name)
        action: Literal["create", "update"] = "create" if self.action == "drop" else "update"
        return Change(action, self.name, self.revert_to_version, revert_to_version=self.version)

    def load(self, directory: StrPath) -> Definition | None:
        """Check all that needs no server, and return what is to be scheduled: nothing, for a drop.

        Args:
            directory: Where the definitions are.
        """
        if self.revert_to_version is not None:  # better found missing now than during a rollback
            find_version(self.name, self.revert_to_version, directory)
        if self.sql_definition is not None:
            definition = self._inline(self.sql_definition)
        elif self.version is None and self.action == "drop":
            return None
        else:
            version = 1 if self.version is None else self.version
            definition = read_definition(find_version(self.name, version, directory))
        return None if self.action == "drop" else definition

    def _inline(self, sql: str) -> Definition:
        try:
            definition = parse_definition(sql)
        except CronError as error:
            raise CronError(f"{self}: {error}") from None
        if definition.name != self.name:
            raise CronError(f"{self}: sql_definition schedules {definition.name!r}; make the names the same")
        return definition

    @property
    def title(self) -> str:
        """What a migration of just this change is called."""
        target = f" to version {self.version}" if self.action == "update" and self.version else ""
        name = self.name if self.name.isprintable() else repr(self.name)  # Django prints this after "--"
        return f"{self.action} cron job {name}{target}"

    def arguments(self) -> str:
        """The arguments of the statement, as Python source."""
        given = {key: getattr(self, key) for key in ("version", "sql_definition", "revert_to_version")}
        keywords = [f"{key}={value!r}" for key, value in given.items() if value is not None]
        return ", ".join([repr(self.name), *keywords])
