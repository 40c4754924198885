"""The `CronJob` that stands for a row of the store in this process."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.job import CronJob
from ontick.runtime.lock import LOCK
from ontick.store import needs
from ontick.store.history import Record, date
from ontick.store.jobs import Stored
from ontick.store.processes import Witness, is_served
from ontick.store.stored_job import StoredJob
from ontick.store.timing import read_timing

if TYPE_CHECKING:
    from ontick.store.roster import StoredRoster

log = logging.getLogger("ontick")

_REMEMBERED_FOR = 600.0


def adopt_timing(entry: Entry, timing: str) -> None:
    entry.cron_time, entry.timeline, entry.policy, _ = read_timing(timing)


class Views:
    """A job that this process declares is its own view. Others are made as needed, and soon forgotten."""

    def __init__(self, roster: "StoredRoster") -> None:
        self._roster = roster
        self._recent: dict[str, StoredJob] = {}
        self._older: dict[str, StoredJob] = {}
        self._forget_at = 0.0

    def job(self, stored: Stored) -> CronJob:
        """The job, brought up to date with its row."""
        job = self._roster.declared.get(stored.name) if stored.config is None else None
        if job is None:
            job = self._stored_job(stored)
        else:
            adopt_timing(job._entry, stored.timing)
            self._set_active(job._entry, stored.has_ticks)
        job._entry.paused = stored.paused
        return job

    def listed(self, stored: Stored, witnesses: list[Witness]) -> CronJob:
        """The job as users are shown it, which also says if no process would run it."""
        job = self.job(stored)
        here = self._roster.can(stored.need) and self._roster.serves(job._entry)
        job._entry.orphaned = not (here or is_served(witnesses, stored.queue))
        return job

    def unstored(self, job: CronJob) -> CronJob:
        """A declared job that has no row: it is not yet saved, or another process has removed it."""
        self._set_active(job._entry, False)
        return job

    def runnable(self, stored: Stored) -> Entry | None:
        """The job's entry, ready to be given a run."""
        job = self.job(stored)
        entry = job._entry
        if type(job) is StoredJob:
            if stored.need == needs.of_code(stored.name):  # it was declared here until a moment ago
                return None
            entry.engine, entry.loop = self._roster.running, self._roster.loop()
        return entry

    def report(self, records: Sequence[Record], stored: Mapping[str, Stored]) -> None:
        """Log the runs that were recorded without being run here, and tell the listeners."""
        engine = self._roster.running
        for record in records:
            if engine and (run := self._run_of(record, stored.get(record.job))):
                engine.reporter.finished(run, False)
            else:
                extra = {"job": record.job, "outcome": record.outcome}
                log.warning("Job %r had a tick %s", record.job, record.outcome, extra=extra)

    def _run_of(self, record: Record, stored: Stored | None) -> Attempt | None:
        """None if the job is gone, or unreadable."""
        if stored:
            with suppress(CronError):
                entry = self.job(stored)._entry
                run = Attempt(entry, date(record.scheduled_at, entry.timeline.zone), record.host)
                record.fill(run)
                return run
        return None

    def _set_active(self, entry: Entry, has_ticks: bool) -> None:
        """Any process can end a declared job or give it new ticks, so `is_active` follows both ways."""
        if entry.active != has_ticks:
            with LOCK:
                engine = self._roster.running
                if engine and self._roster.can(needs.of_code(entry.name)):
                    (engine.attach if has_ticks else engine.runner.retire)(entry)

    def _stored_job(self, stored: Stored) -> StoredJob:
        """The same one while it is in use, so that its config is loaded once and its runs are counted."""
        if SYSTEM.monotonic() > self._forget_at:
            self._forget_at = SYSTEM.monotonic() + _REMEMBERED_FOR
            self._recent, self._older = {}, self._recent
        job = self._recent.get(stored.name) or self._older.get(stored.name)
        if job is None or not job.stored.is_defined_like(stored):
            job = StoredJob(self._roster, stored)
        job.stored = stored
        self._recent[stored.name] = job
        return job
