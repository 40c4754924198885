"""Carrying out the model's decisions on stored jobs that are defined, paused, resumed or removed."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Self

from ontick.config.job_config import JobConfig, checked_timing
from ontick.errors import CronError
from ontick.model import jobs
from ontick.model.jobs import JobRecord
from ontick.run import Reason
from ontick.schedule.zones import Zone
from ontick.store import due, endings, failures, gates, job_rows, lanes, queue, starts
from ontick.store.change import Change
from ontick.store.db.sql import Transaction, maybe_micros, maybe_seconds, micros
from ontick.store.job_rows import JobRow
from ontick.store.timing import Timing, keeping_zone, read_timing, skips_none, write_timing


class Definition(NamedTuple):
    name: str
    need: str
    timing: str
    config: str | None

    @classmethod
    def of_code(cls, name: str, timing: str) -> Self:
        return cls(name, lanes.need_of_code(name), timing, None)

    @classmethod
    def of_config(cls, config: JobConfig, default_zone: Zone | None) -> Self:
        text = json.dumps(config.to_dict(), separators=(",", ":"))
        timing = write_timing(*checked_timing(config, default_zone))
        return cls(config.name, lanes.need_of_config(config), timing, text)

    def past_error(self) -> CronError:
        return jobs.past_date_error(self.name, read_timing(self.timing).cron_time)


class Saved(NamedTuple):
    added: set[str]
    replaced: list[JobRow]  # These are as they were.
    past: list[Definition]  # These one-off dates were refused.


def record_of(job: JobRow) -> JobRecord:
    """A row as the model sees it. Raises `CronError` if its timing cannot be read."""
    timing = read_timing(job.timing)
    times = maybe_seconds(job.next_due), maybe_seconds(job.last_due)
    return JobRecord(timing.timeline, timing.policy, bool(job.paused), *times)


def save(
    change: Change, definitions: Sequence[Definition], *, strict: bool = False, replace: bool = True
) -> Saved:
    """Add jobs, and with `replace` change those that exist.

    A one-off date that is past is refused for a new job; with `strict`, also as a change to a known one.
    """
    tx = change.tx
    added, found = _add_or_lock(tx, definitions)
    wanted = {each.name: each for each in definitions if each.name not in added}
    past = [each for name, each in wanted.items() if name not in found]
    replaced = [job for job in found.values() if replace and not agrees(wanted[job.name], job)]
    changed = []
    for old in due.settle(change, replaced):
        row = _redefined(old, wanted[old.name], tx.now, strict)
        if row is None:
            past.append(wanted[old.name])
            continue
        changed.append(row)
        if row.paused != bool(old.paused):
            gates.follow_pause(change, row.name, row.paused)
    job_rows.change(tx, changed)
    return Saved(added, replaced, past)


def new_row(definition: Definition, now: int) -> JobRow:
    timing = read_timing(definition.timing)
    record = _first_record(definition.timing, now) or JobRecord(timing.timeline, timing.policy)
    return _row(definition, timing, record, skips=0, history_from=now)


def agrees(definition: Definition, job: JobRow) -> bool:
    if (definition.need, definition.config) != (job.need, job.config):
        return False
    return definition.timing == job.timing or keeping_zone(definition.timing, job.timing) == job.timing


def set_paused(change: Change, job: JobRow, paused: bool) -> None:
    """Pause or resume a locked job."""
    if bool(job.paused) == paused:
        return
    passed_date = None
    if paused:
        if not skips_none(job.timing):  # Such a job takes up what it owes when it is resumed.
            [job] = due.settle(change, [job], halts=True)
        # A job can be paused even if its timing cannot be read.
        job = job._replace(paused=True, next_due=None)
    else:
        record, passed_date = jobs.resume(record_of(job), change.tx.now / 1e6)
        job = _with(job, record)
    job_rows.change(change.tx, [job])
    gates.follow_pause(change, job.name, paused)
    if passed_date is not None:
        request = due.request_for(change, job, [passed_date], Reason.schedule)
        due.add_by_hand(change, [request._replace(policy=request.policy._replace(jitter=0))])


def forgive(tx: Transaction, job: JobRow) -> None:
    """Drop the ticks that a locked job owes, other than a one-off date."""
    _revise(tx, [job], jobs.forgive)


def remove(change: Change, job: JobRow) -> None:
    """Delete a locked job, and cancel its waiting runs. Its history stays, and a running tick goes on."""
    due.settle(change, [job], halts=True)
    job_rows.delete(change.tx, [job.name])
    failures.end(change.tx, [job.name])
    rows = queue.lock_of_job(change.tx, job.name)
    endings.cancel(change, rows, "later")
    if job.config is None:  # Its `error_handler` has gone with it.
        queue.delete(change, [row for row in rows if row.state == "notifying" and row.process is None])


def follow_correction(tx: Transaction) -> None:
    """After the database's clock was set far back, work out again when the jobs are due."""
    ahead = tx.now + micros(jobs.CORRECTION)
    _revise(tx, job_rows.lock_ahead(tx, ahead), jobs.follow_correction)
    queue.follow_correction(tx, ahead)
    starts.follow_correction(tx, ahead)


def follow_new_data(tx: Transaction) -> None:
    """After an upgrade of time zones or holidays, bring forward the ticks that now come sooner."""

    @lru_cache(maxsize=4096)
    def moves(timing: str, next_due: int, last_due: int | None) -> bool:
        with suppress(CronError):
            read = read_timing(timing)
            record = JobRecord(read.timeline, read.policy, False, next_due / 1e6, maybe_seconds(last_due))
            return maybe_micros(jobs.follow_new_data(record, tx.now / 1e6).next_due) != next_due
        return False

    names = [name for name, *progress in job_rows.waiting_for_ticks(tx) if moves(*progress)]
    _revise(tx, job_rows.lock(tx, names, waits=False), jobs.follow_new_data)


def _revise(
    tx: Transaction, locked: Sequence[JobRow], revise: Callable[[JobRecord, float], JobRecord]
) -> None:
    changed = []
    for job in locked:
        with suppress(CronError):  # A job whose timing cannot be read is left as it is.
            changed.append(_with(job, revise(record_of(job), tx.now / 1e6)))
    job_rows.change(tx, changed)


def _add_or_lock(tx: Transaction, definitions: Sequence[Definition]) -> tuple[set[str], dict[str, JobRow]]:
    """The names that it has added, and the rows of those that exist. It adds no date that is past."""
    added: set[str] = set()
    found: dict[str, JobRow] = {}
    while definitions:  # A job that is removed between the two statements goes round again.
        allowed = [each for each in definitions if _first_record(each.timing, tx.now) is not None]
        added |= job_rows.add(tx, [new_row(each, tx.now) for each in allowed])
        known = [each.name for each in definitions if each.name not in added]
        found |= {job.name: job for job in job_rows.lock(tx, known)}
        definitions = [each for each in allowed if each.name not in added and each.name not in found]
    return added, found


@lru_cache(maxsize=4096)
def _first_record(text: str, now: int) -> JobRecord | None:
    """A new job with this timing, or None if that is refused."""
    timing = read_timing(text)
    if jobs.is_refused(None, timing.timeline, timing.policy, now / 1e6):
        return None
    return jobs.define(None, timing.timeline, timing.policy, now / 1e6)


def _redefined(old: JobRow, definition: Definition, now: int, strict: bool) -> JobRow | None:
    """The row under its new definition, or None if that is refused."""
    definition = definition._replace(timing=keeping_zone(definition.timing, old.timing))
    timing = read_timing(definition.timing)
    was = JobRecord(timing.timeline, timing.policy, bool(old.paused), None, maybe_seconds(old.last_due))
    with suppress(ValueError, AttributeError):  # The new definition may be mending one that cannot be read.
        was = record_of(old)
        # Format 2 kept `start` only in the config.
        starts_paused = was.policy.starts_paused or json.loads(old.config or "{}").get("start") is False
        was = was._replace(policy=was.policy._replace(starts_paused=starts_paused))
    if strict and jobs.is_refused(was, timing.timeline, timing.policy, now / 1e6):
        return None
    record = jobs.define(was, timing.timeline, timing.policy, now / 1e6)
    return _row(definition, timing, record, old.skips, old.history_from)


def _row(definition: Definition, timing: Timing, record: JobRecord, skips: int, history_from: int) -> JobRow:
    task = lanes.task_in(definition.need)
    return JobRow(
        name=definition.name,
        need=definition.need,
        task=task,
        timing=definition.timing,
        config=definition.config,
        queue=timing.policy.queue if task is None else timing.options.get("queue"),
        priority=timing.policy.priority,
        paused=record.is_paused,
        next_due=maybe_micros(record.next_due),
        last_due=maybe_micros(record.last_due),
        skips=skips,
        history_from=history_from,
    )


def _with(job: JobRow, record: JobRecord) -> JobRow:
    next_due, last_due = maybe_micros(record.next_due), maybe_micros(record.last_due)
    return job._replace(paused=record.is_paused, next_due=next_due, last_due=last_due)
