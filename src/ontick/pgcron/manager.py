"""`PgCron`: the jobs on a server, managed from their definitions."""

from collections.abc import Callable
from typing import Any

from ontick.errors import CronError
from ontick.pgcron import doctor, drift, messages, scripts
from ontick.pgcron.adapter import Adapter, Job, JobRun, PostgresAdapter
from ontick.pgcron.change import Change
from ontick.pgcron.database import Database
from ontick.pgcron.definition import Definition
from ontick.pgcron.files import DIRECTORY, StrPath, latest_definitions, latest_versions
from ontick.pgcron.schedules import parse_version


class PgCron:
    """The current role's pg_cron jobs.

    `database` is a URL, an engine or a pool, where each call commits; or the application's own connection
    or session, whose transaction the calls join. Where pg_cron is not installed they log a warning and
    return something false, or raise if `required`. `adapter` is called with `database`.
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
        """Schedule a job, by default from version 1, replacing any of the same name."""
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
        """Replace a job that must exist. It keeps its id and history, and is at no moment unscheduled."""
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
        """Unschedule a job. One that is not there is only a warning."""
        return self.apply(Change("drop", name, version, sql_definition, revert_to_version), reverse=reverse)

    def apply(self, change: Change, *, reverse: bool = False) -> bool:
        """Carry out one of the three statements, or undo it, and say whether anything was done."""
        if reverse:
            change = change.reversed()
        definition = change.load(self.directory)  # first, so that a test database finds a bad file too
        if not (version := self._version(str(change))):
            return False
        job = next((job for job in self.adapter.jobs() if job.name == change.name), None)
        if definition is None:
            if job is None:
                messages.log.warning(messages.NOTHING_TO_DROP.format(name=change.name))
                return False
            self.adapter.apply([], [change.name])
            return True
        if job is None and change.action == "update":
            raise CronError(messages.NOT_SCHEDULED.format(name=change.name))
        _check(definition, job, version)
        self.adapter.apply([definition], [])
        return True

    def schedule_all_jobs(self) -> list[Change]:
        """Bring every job to its highest version, which may drop it, all or none. Return what was done."""
        latest = latest_versions(self.directory)
        if not (version := self._version("schedule_all_jobs()")):
            return []
        jobs = {job.name: job for job in self.adapter.jobs()}
        stale = []
        for definition in filter(None, latest.values()):
            job = jobs.get(definition.name)
            _check(definition, job, version)
            if any(each.kind != "inactive" for each in drift.differences(definition, job)):
                stale.append(definition)
        dropped = [name for name, definition in latest.items() if definition is None and name in jobs]
        if stale or dropped:
            self.adapter.apply(stale, dropped)
        return [
            *(Change("update" if each.name in jobs else "create", each.name, each.version) for each in stale),
            *(Change("drop", name) for name in dropped),
        ]

    def diff(self) -> list[drift.Drift]:
        """How the server differs from the highest version of each definition."""
        return drift.compare(latest_definitions(self.directory), self._jobs("diff()"))

    def dump(self) -> str:
        """SQL that recreates the jobs."""
        return scripts.dump(self._jobs("dump()"))

    def jobs(self) -> list[Job]:
        """The jobs on the server, by name."""
        return self._jobs("jobs()")

    def runs(self, name: str | None = None, limit: int = 100) -> list[JobRun]:
        """The latest runs of one job or of all, newest first."""
        if type(limit) is not int or limit < 0:
            raise CronError(f"limit must be a whole number, zero or more, not {limit!r}")
        return self.adapter.runs(name, limit) if self._version("runs()") else []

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
        """Drop the extension, if it exists. That deletes every role's jobs, so with any it takes `force`."""
        return doctor.disable(Database(self._database), force=force)

    def _jobs(self, action: str) -> list[Job]:
        return self.adapter.jobs() if self._version(action) else []

    def _version(self, action: str) -> str | None:
        version = self.adapter.version()
        if version is None:
            messages.report_absent(action, required=self.required)
        return version


def _check(definition: Definition, job: Job | None, version: str) -> None:
    """Refuse, or warn of, what scheduling `definition` over `job` would get wrong without a word."""
    for need in definition.requirements():
        if parse_version(version) < need.version:
            raise CronError(
                f"{definition.path or definition.name}: this server has pg_cron {version}, but {need}"
            )
    if job and job.database is not None:  # some versions would move the job here, and others not
        raise CronError(messages.ELSEWHERE.format(name=job.name))
    if job and not job.active:
        messages.log.warning(messages.STILL_INACTIVE.format(name=job.name))
