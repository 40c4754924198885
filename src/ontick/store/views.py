"""The `CronJob` that stands for a row of the store in this process."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.job import CronJob
from ontick.runtime.threads import LOCK
from ontick.store.history import Record, date
from ontick.store.jobs import Stored
from ontick.store.processes import code_need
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
            self.set_active(job._entry, stored.paused or stored.next_due is not None)
        job._entry.paused = stored.paused
        return job

    def set_active(self, entry: Entry, has_ticks: bool) -> None:
        """Any process can end a declared job or give it new ticks, so `is_active` follows both ways."""
        if entry.active != has_ticks:
            with LOCK:
                engine = self._roster.running
                if engine and self._roster.can(code_need(entry.name)):
                    (engine.attach if has_ticks else engine.runner.retire)(entry)

    def runnable(self, stored: Stored) -> Entry | None:
        """The job's entry, ready to be given a run."""
        job = self.job(stored)
        entry = job._entry
        if type(job) is StoredJob:
            if stored.need == code_need(stored.name):  # it was declared here until a moment ago
                return None
            entry.engine, entry.loop = self._roster.running, self._roster.loop()
        return entry

    def report(self, records: Sequence[Record], stored: Mapping[str, Stored]) -> None:
        """Log the runs that were recorded without being run here, and tell the listeners."""
        engine = self._roster.running
        for record in records:
            with suppress(KeyError, CronError):  # the job is gone, or unreadable
                if engine:
                    entry = self.job(stored[record.job])._entry
                    run = Attempt(entry, date(record.scheduled_at, entry.timeline.zone), record.host)
                    record.fill(run)
                    engine.reporter.finished(run, False)
                    continue
            extra = {"job": record.job, "outcome": record.outcome}
            log.warning("Job %r had a tick %s", record.job, record.outcome, extra=extra)

    def _stored_job(self, stored: Stored) -> StoredJob:
        if SYSTEM.monotonic() > self._forget_at:
            self._forget_at = SYSTEM.monotonic() + _REMEMBERED_FOR
            self._recent, self._older = {}, self._recent
        job = self._recent.get(stored.name) or self._older.get(stored.name)
        if job is None or job.stored[:4] != stored[:4]:
            job = StoredJob(self._roster, stored)
        job.stored = stored
        self._recent[stored.name] = job
        return job
