"""Handing out the ticks that locked jobs owe, and adding runs of them by hand."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ontick.errors import CronError
from ontick.model import jobs
from ontick.model.due import Due, sort_due, sort_known
from ontick.model.jobs import JobRecord
from ontick.model.policy import Policy
from ontick.run import Reason
from ontick.store import job_rows
from ontick.store.admission import Admitted, Admitter, Request
from ontick.store.change import Change
from ontick.store.db.sql import maybe_micros, micros
from ontick.store.job_rows import JobRow, Progress
from ontick.store.timing import Timing, read_timing, write_timing

# By each timing that cannot be read or followed, this has a job with that timing and the cause.
Unreadable: TypeAlias = dict[str, tuple[str, CronError]]
# Given the time at which a job was due, this gives the time from which its ticks were watched for. It gives
# None if only the latest was.
Watched: TypeAlias = Callable[[int], int | None]


class HandedOut(NamedTuple):
    jobs: int  # This many were moved on. Any others must wait for the next statement.
    unreadable: Unreadable


class _Plan(NamedTuple):
    policy: Policy
    due: Due
    is_one_off: bool
    next_due: int | None
    last_due: int | None


def hand_out(change: Change, locked: Sequence[JobRow], watched: Watched, *, halts: bool = False) -> HandedOut:
    """Move locked jobs past their due ticks. With `halts`, they are being paused or removed."""
    admitter = Admitter(change, [job.name for job in locked])
    unreadable: Unreadable = {}
    moved = []
    plans: dict[tuple[object, ...], _Plan] = {}
    for job in locked:
        if admitter.is_full:
            break
        key = job.timing, job.next_due, job.last_due, job.task
        plan = plans.get(key)
        if plan is None:
            try:
                plan = plans[key] = _plan(change, job, watched, halts)
            except CronError as error:
                unreadable[job.timing] = job.name, error
                continue
        ticking = _widened(job, plan.due) if plan.due.wide else job
        skips = admitter.add(Request(ticking, plan.policy, plan.due, Reason.schedule, plan.is_one_off))
        moved.append(Progress(job.name, plan.next_due, plan.last_due, skips))
    job_rows.move_on(change.tx, moved)
    admitter.write()
    return HandedOut(len(moved), unreadable)


def settle(change: Change, locked: list[JobRow], *, halts: bool = False) -> list[JobRow]:
    """Hand out all that locked jobs owe under their present definitions, and return them as they are then."""
    now = change.tx.now
    while owing := [job for job in locked if job.next_due is not None and job.next_due <= now]:
        if not hand_out(change, owing, lambda due_at: now, halts=halts).jobs:
            break
        locked = job_rows.read(change.tx, [job.name for job in locked])
    return locked


def request_for(change: Change, job: JobRow, instants: Sequence[float] | None, reason: Reason) -> Request:
    """A request for runs at these times, which wait for each other. One for no time may be overlapped."""
    policy = change.local.defaults.policy(change.tx, job.task, read_timing(job.timing).options)
    if instants is None:
        return Request(job, policy, Due([change.tx.now / 1e6]), reason, is_patient=False)
    return Request(job, policy, Due(instants), reason, is_patient=True)


def add_by_hand(change: Change, requests: Sequence[Request]) -> Admitted:
    """Add runs of locked jobs, outside their schedules."""
    admitter = Admitter(change, [request.job.name for request in requests])
    moved = {}
    for request in requests:
        job, skips = request.job, admitter.add(request)
        if skips != job.skips:
            moved[job.name] = Progress(job.name, job.next_due, job.last_due, skips)
    job_rows.move_on(change.tx, list(moved.values()))
    return admitter.write()


def _plan(change: Change, job: JobRow, watched: Watched, halts: bool) -> _Plan:
    timing, now, due_at = read_timing(job.timing), change.tx.now / 1e6, job.next_due or 0
    policy = change.local.defaults.policy(change.tx, job.task, timing.options)
    is_one_off = timing.timeline.is_one_off
    first = timing.tick_at(due_at, job.last_due)
    if first is None or first > now + 0.001:  # Its zone's rules or its holidays have changed.
        return _Plan(policy, Due((), following=first), is_one_off, maybe_micros(first), job.last_due)
    until = max(now, first)
    rule = jobs.policy_at_a_halt(JobRecord(timing.timeline, policy)) if halts else policy
    late_before = _late_before(timing, watched(due_at), first, until)
    try:
        due = sort_due(timing.timeline, rule, first, until, late_before)
    except CronError:
        due = sort_known(timing.timeline, rule, first, until, late_before)
        # The job stays due just after its last known tick, so that it is reported until new data mends it.
        due = due._replace(following=due.following or due.latest(first) + 0.002)
    return _Plan(policy, due, is_one_off, maybe_micros(due.following), micros(due.latest(first)))


def _widened(job: JobRow, due: Due) -> JobRow:
    """A job as it is copied into the one run that covers a long stretch."""
    assert due.wide is not None
    timing = read_timing(job.timing)
    return job._replace(timing=write_timing(due.wide, due.timeline(timing.timeline), timing.options))


def _late_before(timing: Timing, watched_from: int | None, first: float, until: float) -> float:
    if watched_from is None:
        return timing.timeline.before(until + 1e-6) or first
    return (watched_from - 1) / 1e6 - timing.policy.threshold / 1000
