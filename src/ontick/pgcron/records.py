"""The rows of pg_cron's two tables."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Job:
    """A row of `cron.job`.

    Attributes:
        id: Its `jobid`.
        name: None for a job that was scheduled without one.
        schedule: When it runs, as it was written.
        command: The SQL that it runs.
        active: False while it is paused.
        database: Where it runs. None is the database where pg_cron lives.
        home: The name of the database where pg_cron lives.
        other_role: The role that it belongs to, unless that is the current one.
    """

    id: int
    name: str | None
    schedule: str
    command: str
    active: bool = True
    database: str | None = None
    home: str | None = field(default=None, repr=False, compare=False)
    other_role: str | None = field(default=None, repr=False)

    def runs_in(self, database: str | None) -> bool:
        """Whether the job runs in a database.

        Args:
            database: Its name, or None for the one where pg_cron lives.
        """
        return (self.database or self.home) == (database or self.home)


@dataclass(frozen=True)
class JobRun:
    """A row of `cron.job_run_details`.

    Attributes:
        id: Its `runid`.
        job_id: Its job's `jobid`.
        name: Its job's name. None once the job has been dropped.
        status: "starting", "connecting", "sending", "running", "succeeded" or "failed".
        message: The error, or what the last statement did.
        started_at: May be None for a run that failed to start.
        finished_at: None until it has ended, and may be for a run that failed to start.
    """

    id: int
    job_id: int
    name: str | None
    status: str
    message: str | None
    started_at: datetime | None
    finished_at: datetime | None
