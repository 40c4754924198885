"""`PgCron`: the jobs on a server, managed from their definitions."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from ontick import clock
from ontick.durations import Duration, to_seconds
from ontick.errors import CronError
from ontick.pgcron import calls, doctor, drift, messages
from ontick.pgcron.adapter import Adapter, PostgresAdapter
from ontick.pgcron.change import Change
from ontick.pgcron.database import Database
from ontick.pgcron.definition import Definition
from ontick.pgcron.files import DIRECTORY, StrPath, latest_definitions, latest_versions
from ontick.pgcron.records import Job, JobRun
from ontick.pgcron.schedules import parse_version


class PgCron:
    """The current role's pg_cron jobs, managed from their definitions.

        cron = PgCron("postgresql://app@localhost/shop")
        cron.schedule_all_jobs()
        print(*cron.runs(failed=True, since="1d"))

    Args:
        database: A URL, a SQLAlchemy engine or a psycopg pool, where each call commits; or the
            application's own connection or session, whose transaction the calls join.
        directory: Where the definitions are.
        required: Raise `CronError` where pg_cron is not installed. Otherwise calls log a warning there,
            and return something false.
        adapter: Is called with `database`, and gives the `Adapter` through which calls reach the server.
    """

    def __init__(
        self,
        database: Any,
        directory: StrPath = DIRECTORY,
        *,
        required: bool = False,
        adapter: Callable[[Any], Adapter] = PostgresAdapter,
    ) -> None:
        self.directory = directory
        self.required = required
        self.adapter = adapter(database)
        self._database = database

    def create_cron_job(
        self,
        name: str,
        *,
        version: int | None = None,
        sql_definition: str | None = None,
        revert_to_version: int | None = None,
        reverse: bool = False,
    ) -> bool:
        """Schedule a job, replacing any of the same name, and say whether that was done.

        Args:
            name: The job.
            version: The file to apply. The default is 1.
            sql_definition: A definition's text, in place of `version`.
            revert_to_version: The file that undoing this applies. Without it, undoing drops the job.
            reverse: Undo the change.
        """
        return self.apply(Change("create", name, version, sql_definition, revert_to_version), reverse=reverse)

    def update_cron_job(
        self,
        name: str,
        *,
        version: int | None = None,
        sql_definition: str | None = None,
        revert_to_version: int | None = None,
        reverse: bool = False,
    ) -> bool:
        """Replace a job that must exist. It keeps its id and history, and is at no moment unscheduled.

        Args:
            name: The job.
            version: The file to apply.
            sql_definition: A definition's text, in place of `version`.
            revert_to_version: The file that undoing this applies. Without it, this cannot be undone.
            reverse: Undo the change.
        """
        return self.apply(Change("update", name, version, sql_definition, revert_to_version), reverse=reverse)

    def drop_cron_job(
        self,
        name: str,
        *,
        version: int | None = None,
        sql_definition: str | None = None,
        revert_to_version: int | None = None,
        reverse: bool = False,
    ) -> bool:
        """Unschedule a job. One that is not there is only a warning, and gives False.

        Args:
            name: The job.
            version: The job's present file, which is only checked.
            sql_definition: A definition's text, in place of `version`.
            revert_to_version: The file that undoing this applies. Without it, this cannot be undone.
            reverse: Undo the change.
        """
        return self.apply(Change("drop", name, version, sql_definition, revert_to_version), reverse=reverse)

    def apply(self, change: Change, *, reverse: bool = False) -> bool:
        """Create, update or drop a job, and say whether anything was done.

        Args:
            change: What to do.
            reverse: Undo the change.
        """
        if reverse:
            change = change.reversed()
        definition = change.load(self.directory)  # first, so that a test database finds a bad file too
        version = self._version(str(change))
        if not version:
            return False
        namesakes = [job for job in self.adapter.jobs() if job.name == change.name]
        if change.action != "create" and not _own(namesakes):
            _report_not_scheduled(change, namesakes)
            return False
        if definition:
            _check_version(definition, version)
            self.adapter.apply([definition], [])
        else:
            self.adapter.apply([], [change.name])
        return True

    def schedule_all_jobs(self, *, dry_run: bool = False) -> list[Change]:
        """Bring every job to its highest version, which may drop it, all or none. Return what was done.

        Args:
            dry_run: Make every check and return the same list, but change nothing.
        """
        latest = latest_versions(self.directory)
        version = self._version("schedule_all_jobs()")
        if not version:
            return []
        definitions = [definition for definition in latest.values() if definition]
        for definition in definitions:
            _check_version(definition, version)
        jobs = self.adapter.jobs()
        differences = [each for each in drift.compare(definitions, jobs) if each.kind != "extra"]
        to_mend = {each.name for each in differences if each.kind not in ("inactive", "role")}
        for each in differences:
            if each.name not in to_mend:  # The adapter itself warns about the jobs that it is given.
                messages.log.warning(str(each))
        scheduled = {job.name for job in _own(jobs)}
        stale = [definition for definition in definitions if definition.name in to_mend]
        dropped = [name for name, definition in latest.items() if definition is None and name in scheduled]
        if dry_run:
            self.adapter.check(stale)
        elif stale or dropped:
            self.adapter.apply(stale, dropped)
        changes = [
            Change("update" if job.name in scheduled else "create", job.name, job.version) for job in stale
        ]
        return changes + [Change("drop", name) for name in dropped]

    def diff(self) -> list[drift.Drift]:
        """How the server differs from the highest version of each definition."""
        return drift.compare(latest_definitions(self.directory), self.jobs(all_roles=True))

    def dump(self) -> str:
        """SQL that recreates the jobs, unnamed and inactive ones too.

        Replaying one that is inactive or runs in another database takes `EXECUTE` on `cron.alter_job`.
        """
        return calls.dump(self.jobs())

    def jobs(self, *, all_roles: bool = False) -> list[Job]:
        """The jobs on the server, by name.

        Args:
            all_roles: Also those of other roles, if this one can see them, as a superuser can.
        """
        if not self._version("jobs()"):
            return []
        jobs = self.adapter.jobs()
        return jobs if all_roles else _own(jobs)

    def runs(
        self,
        name: str | None = None,
        limit: int = 100,
        *,
        failed: bool = False,
        since: Duration | None = None,
    ) -> list[JobRun]:
        """The latest runs, newest first.

        Args:
            name: The job, or None for all.
            limit: The most to return.
            failed: Only those that failed.
            since: Only those of this last stretch of time: a `timedelta`, or text such as "1d".
        """
        if type(limit) is not int or limit < 0:
            raise CronError(f"limit must be a whole number, zero or more, not {limit!r}")
        only: dict[str, Any] = {"failed": True} if failed else {}
        if since is not None:
            only["since"] = datetime.fromtimestamp(clock.now() - to_seconds(since, "since"), UTC)
        if not self._version("runs()"):
            return []
        return self.adapter.runs(name, limit, **only)

    def checks(self) -> list[doctor.Check]:
        """What `doctor()` prints, as data."""
        return doctor.examine(Database(self._database))

    def doctor(self) -> bool:
        """Print how the server is set up, with the fix for each fault, and say whether jobs can run."""
        checks = self.checks()
        print(*checks, sep="\n")
        return not any(check.status == "failed" for check in checks)

    def enable(self) -> bool:
        """Create the extension, unless it exists. This takes a superuser."""
        return doctor.enable(Database(self._database))

    def disable(self, *, force: bool = False) -> bool:
        """Drop the extension, if it exists. This takes a superuser.

        Args:
            force: Even if there are jobs, of any role. They are deleted, with their history.
        """
        return doctor.disable(Database(self._database), force=force)

    def _version(self, action: str) -> str | None:
        version = self.adapter.version()
        if version is None:
            messages.report_absent(action, required=self.required)
        return version


def _own(jobs: list[Job]) -> list[Job]:
    return [job for job in jobs if not job.other_role]


def _report_not_scheduled(change: Change, of_other_roles: list[Job]) -> None:
    """To update a job that is not there is an error. To drop one is worth only a warning."""
    elsewhere = ""
    if of_other_roles:
        elsewhere = f" (the role {of_other_roles[0].other_role!r} has one)"
    if change.action != "drop":
        raise CronError(messages.NOT_SCHEDULED.format(name=change.name) + elsewhere)
    messages.log.warning(messages.NOTHING_TO_DROP.format(name=change.name) + elsewhere)


def _check_version(definition: Definition, version: str) -> None:
    for need in definition.requirements():
        if parse_version(version) < need.version:
            raise CronError(
                f"{definition.path or definition.name}: this server has pg_cron {version}, but {need}"
            )
