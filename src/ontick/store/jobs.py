"""Changing stored jobs: what a job keeps and owes when it is saved again, paused or removed."""

import json
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import NamedTuple, Self

from ontick.config.job_config import JobConfig, checked_timing
from ontick.errors import CronError
from ontick.run import Reason
from ontick.runtime.due import comes_too_late, first_due, next_due, opening_due, past_date_error
from ontick.runtime.timer import CORRECTION
from ontick.schedule.zones import Zone
from ontick.store import due, job_rows, lanes, queue
from ontick.store.db.sql import Transaction, maybe_micros, micros
from ontick.store.due import Local
from ontick.store.job_rows import JobRow
from ontick.store.timing import Timing, keeping_zone, read_timing, schedule_key, write_timing


class Definition(NamedTuple):
    name: str
    need: str
    timing: str
    config: str | None
    schedule: int | None

    @classmethod
    def of_code(cls, name: str, timing: str) -> Self:
        return cls(name, lanes.need_of_code(name), timing, None, schedule_key(timing))

    @classmethod
    def of_config(cls, config: JobConfig, default_zone: Zone | None) -> Self:
        text = json.dumps(config.to_dict(), separators=(",", ":"))
        return cls(
            config.name,
            lanes.need_of_config(config),
            write_timing(*checked_timing(config, default_zone)),
            text,
            None,
        )

    def past_error(self) -> CronError:
        return past_date_error(self.name, read_timing(self.timing).cron_time)


class Saved(NamedTuple):
    added: set[str]
    replaced: list[JobRow]  # as they were
    past: list[Definition]  # one-off dates that were refused


def save(
    tx: Transaction,
    definitions: Sequence[Definition],
    local: Local,
    *,
    paused: bool = False,
    strict: bool = False,
) -> Saved:
    """Add or change jobs. A job keeps its pause, and its due tick unless its schedule has changed.

    A one-off date that is past is refused for a new job; with `strict`, also as a change to a known one.
    """
    new = [
        _row(tx, each, local, paused, None if paused else _opening(tx, read_timing(each.timing), None), None)
        for each in definitions
        if not _is_past(tx, each.timing)
    ]
    added = job_rows.add(tx, new)
    wanted = {each.name: each for each in definitions if each.name not in added}
    found = {job.name: job for job in job_rows.lock(tx, wanted)}
    past = [each for name, each in wanted.items() if name not in found]
    replaced = [job for job in found.values() if not agrees(wanted[job.name], job)]
    changed = []
    for old in settle(tx, replaced, local):
        if row := _changed(tx, old, wanted[old.name], local, strict):
            changed.append(row)
        else:
            past.append(wanted[old.name])
    job_rows.change(tx, changed)
    return Saved(added, replaced, past)


def agrees(definition: Definition, job: JobRow) -> bool:
    if (definition.need, definition.config, definition.schedule) != (job.need, job.config, job.schedule):
        return False
    return definition.timing == job.timing or keeping_zone(definition.timing, job.timing) == job.timing


def settle(tx: Transaction, locked: list[JobRow], local: Local, *, skip_late: bool = False) -> list[JobRow]:
    """Account for what locked jobs owe under their present definitions, and return them as they are then."""
    owing = [job for job in locked if job.next_due is not None and job.next_due <= tx.now]
    if not owing:
        return locked
    due.hand_out(tx, owing, local, lambda due_at: tx.now, skip_late=skip_late)
    return job_rows.read(tx, [job.name for job in locked])


def set_paused(tx: Transaction, job: JobRow, paused: bool, local: Local) -> None:
    """Pause or resume a locked job. A one-off date that passed during the pause is run."""
    if bool(job.paused) == paused:
        return
    [job] = settle(tx, [job], local, skip_late=True)
    job = job._replace(paused=paused, next_due=None)
    queue.set_paused(tx, job.name, paused)
    if not paused:
        timing = read_timing(job.timing)
        job = job._replace(next_due=due_on_resume(tx, timing, job.last_due))
        if timing.cron_time.real_date and job.next_due is not None and job.next_due <= tx.now:
            due.add_by_hand(tx, job, local, [job.next_due / 1e6], Reason.schedule)
            job = job._replace(next_due=None, last_due=job.next_due)
    job_rows.change(tx, [job])


def due_on_resume(tx: Transaction, timing: Timing, last_due: int | None) -> int | None:
    return (_opening if timing.cron_time.real_date else _next)(tx, timing, last_due)


def forgive(tx: Transaction, job: JobRow) -> None:
    """Drop the ticks that a locked job owes, other than a one-off date."""
    if job.next_due is not None and not (timing := read_timing(job.timing)).cron_time.real_date:
        job_rows.change(tx, [job._replace(next_due=_next(tx, timing, job.last_due))])


def owe_from(tx: Transaction, names: Sequence[str], since: int) -> None:
    """Have locked jobs owe their ticks from an earlier time, but none from before their last."""
    changed = []
    for job in job_rows.read(tx, names):
        timing, after = read_timing(job.timing), (max(since, job.last_due or 0) + 0.5) / 1e6
        if job.next_due is not None and (first := first_due(timing.timeline, timing.policy, after)):
            changed.append(job._replace(next_due=min(job.next_due, micros(first))))
    job_rows.change(tx, changed)


def remove(tx: Transaction, job: JobRow, local: Local) -> None:
    """Delete a locked job, and cancel its waiting runs. Its history stays, and a running tick goes on."""
    settle(tx, [job], local, skip_late=True)
    job_rows.delete(tx, job.name)
    queue.cancel(tx, [id for id, *_ in queue.of_job(tx, job.name)], local.host, lets_ticks_end=True)


def follow_correction(tx: Transaction) -> None:
    """After the database's clock was set far back, work out again when the jobs are due."""
    ahead, changed = tx.now + micros(CORRECTION), []
    for job in job_rows.lock_ahead(tx, ahead):
        with suppress(CronError):
            timing = read_timing(job.timing)
            following = job.next_due and maybe_micros(first_due(timing.timeline, timing.policy, tx.now / 1e6))
            changed.append(job._replace(next_due=following, last_due=None if following else tx.now))
    job_rows.change(tx, changed)
    queue.follow_correction(tx, ahead)


def _changed(
    tx: Transaction, old: JobRow, definition: Definition, local: Local, strict: bool
) -> JobRow | None:
    """The row under its new definition; None if that is refused."""
    definition = definition._replace(timing=keeping_zone(definition.timing, old.timing))
    timing, following = read_timing(definition.timing), old.next_due
    if not _has_same_ticks(timing, old):
        following = _opening(tx, timing, old.last_due)
        # A date no later than the job's last tick would never be handed out.
        if strict and timing.cron_time.real_date and (following is None or _is_past(tx, definition.timing)):
            return None
    return _row(tx, definition, local, bool(old.paused), None if old.paused else following, old.last_due)


def _row(
    tx: Transaction,
    definition: Definition,
    local: Local,
    paused: bool,
    following: int | None,
    last_due: int | None,
) -> JobRow:
    policy = local.defaults.policy(tx, definition.need, read_timing(definition.timing).options)
    return JobRow(*definition, policy.queue, policy.priority, paused, following, last_due)


def _opening(tx: Transaction, timing: Timing, last_due: int | None) -> int | None:
    return maybe_micros(opening_due(timing.cron_time, timing.timeline, timing.policy, *_times(tx, last_due)))


def _next(tx: Transaction, timing: Timing, last_due: int | None) -> int | None:
    return maybe_micros(next_due(timing.timeline, timing.policy, *_times(tx, last_due)))


def _times(tx: Transaction, last_due: int | None) -> tuple[float, float]:
    """Now and the last tick as timestamps, half a microsecond on, so past any tick that rounds to them."""
    return (tx.now + 0.5) / 1e6, -inf if last_due is None else (last_due + 0.5) / 1e6


def _is_past(tx: Transaction, text: str) -> bool:
    timing = read_timing(text)
    return timing.cron_time.real_date and comes_too_late(timing.timeline, timing.policy, tx.now / 1e6)


def _has_same_ticks(timing: Timing, old: JobRow) -> bool:
    with suppress(CronError):
        return timing.same_ticks(read_timing(old.timing))
    return False
