"""Turning a locked job's ticks into runs in the queue, or into a record of why they will not run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ontick.errors import CronError
from ontick.run import Outcome, Reason, Run
from ontick.runtime import rules
from ontick.runtime.due import Due, jitter, sort_due
from ontick.runtime.policy import Policy
from ontick.runtime.spec import Work
from ontick.store import configs, history, job_rows, lanes, progress, queue, turns
from ontick.store.db.sql import Transaction, maybe_micros, micros
from ontick.store.history import Skipped
from ontick.store.job_rows import JobRow
from ontick.store.queue import NewRun
from ontick.store.tasks import Defaults
from ontick.store.timing import Timing, read_timing

Unreadable: TypeAlias = dict[str, tuple[str, CronError]]  # each such timing, with a job that has it and why
# Given the time at which a job was due, the time from which its ticks were watched for; None if only the
# latest was.
Watched: TypeAlias = Callable[[int], int | None]


class Local(NamedTuple):
    """What the process at hand adds to what is stored."""

    host: str
    defaults: Defaults
    work_of: Callable[[str], Work | None]  # for a job that it declares


class _Plan(NamedTuple):
    policy: Policy
    due: Due
    is_one_off: bool
    next_due: int | None
    last_due: int | None


def hand_out(
    tx: Transaction, locked: Sequence[JobRow], local: Local, watched: Watched, *, skip_late: bool = False
) -> Unreadable:
    """Move locked jobs past their due ticks. With `skip_late`, only a one-off's late tick is run."""
    admission = Admission(tx, [job.name for job in locked], local)
    unreadable, moved = {}, []
    plans: dict[tuple[object, ...], _Plan] = {}
    for job in locked:
        key = (job.timing, job.next_due, job.last_due, job.config and job.need)
        try:
            if (plan := plans.get(key)) is None:
                timing = read_timing(job.timing)
                policy = local.defaults.policy(tx, job.need, timing.options)
                plan = plans[key] = _plan(timing, policy, job, tx.now, watched, skip_late)
        except CronError as error:
            unreadable[job.timing] = job.name, error
            continue
        admission.add(job, plan.policy, plan.due, Reason.schedule, is_patient=plan.is_one_off)
        moved.append((job.name, plan.next_due, plan.last_due))
    job_rows.move_on(tx, moved)
    admission.write()
    return unreadable


def _plan(timing: Timing, policy: Policy, job: JobRow, now: int, watched: Watched, skip_late: bool) -> _Plan:
    due_at, is_one_off = job.next_due or 0, timing.cron_time.real_date
    first = timing.tick_at(due_at, job.last_due)
    if first > now / 1e6 + 0.001:  # its zone's rules have changed
        return _Plan(policy, Due((), 0, None, first), is_one_off, micros(first), job.last_due)
    since, until = watched(due_at), max(now / 1e6, first)
    if since is None:
        late_before = timing.timeline.before(min(until, policy.end_at) + 1e-6) or first
    else:
        late_before = (since - 1) / 1e6 - policy.threshold / 1000
    rule = policy._replace(missed="skip") if skip_late and not is_one_off else policy
    due = sort_due(timing.timeline, rule, first, until, late_before)
    return _Plan(policy, due, is_one_off, maybe_micros(due.following), micros(due.latest(first)))


class Admission:
    """Admits runs of locked jobs by the shared rules, counting the runs in progress on every host."""

    def __init__(self, tx: Transaction, names: Sequence[str], local: Local) -> None:
        self._tx, self._local = tx, local
        self._load = queue.load_of(tx, names) if names else {}
        self._new: list[NewRun] = []
        self._skipped: list[Skipped] = []

    def add(
        self,
        job: JobRow,
        policy: Policy,
        due: Due,
        reason: Reason,
        *,
        is_patient: bool,
        payload: str | None = None,
    ) -> None:
        """A `payload` takes the place of the job's; it is empty text for none."""
        now, name = self._tx.now, job.name
        if job.config is None:
            work = self._local.work_of(name)
            lane = lanes.lane_for(policy, lanes.DECLARED, work.group if work else lanes.DECLARED)
            config, own_payload = None, work.payload if work else None
            schedule: int | None = (job.schedule or 0) if reason is Reason.schedule else 0
        else:
            config, own_payload, group = configs.split_config(job.config)
            lane, schedule = lanes.lane_for(policy, job.need, group), None
        payload = own_payload if payload is None else payload or (own_payload and "{}")
        if due.missed:
            first, last = map(micros, due.missed)
            self._skipped.append(Skipped(name, Outcome.missed, first, last, job.timing, reason, payload))
        in_queue, count, late = self._load.get(name, (0, 0, 0))
        makes_up = policy.missed == "run_all"
        was_idle, owed = not count, late if makes_up else 0
        for index, instant in enumerate(due.instants):
            is_late, at = index < due.late, micros(instant)
            is_owed = is_late and makes_up
            if (
                count
                and not is_patient
                and rules.overlaps(policy, count, owed, is_owed=is_owed, was_idle=was_idle)
            ):
                self._skipped.append(Skipped(name, Outcome.overlapped, at, at, job.timing, reason, payload))
                continue
            run_at = (
                now + micros(jitter(policy, due, now / 1e6))
                if policy.jitter and reason is Reason.schedule
                else now
            )
            turn = turns.turn_of(name, policy, reason, is_owed=is_owed)
            # An idle job's own turn is free, and its row's lock keeps it so.
            has_turn = turn is None or (policy.lock is None and not in_queue)
            stage = turns.READY if has_turn else turns.EARLY if run_at > now else turns.BEHIND
            self._new.append(
                NewRun(
                    name,
                    reason,
                    lane,
                    stage,
                    turn,
                    at,
                    run_at,
                    job.timing,
                    config,
                    payload,
                    schedule,
                    is_late,
                    job.paused,
                )
            )
            in_queue, count, owed = in_queue + 1, count + 1, owed + is_owed

    def write(self) -> tuple[list[tuple[int, NewRun]], list[Run]]:
        """Returns the runs that were added, with their ids, and those that were skipped."""
        added = list(zip(queue.add(self._tx, self._new), self._new, strict=True))
        return added, history.skip(self._tx, self._skipped, self._local.host)


def add_by_hand(
    tx: Transaction,
    job: JobRow,
    local: Local,
    instants: Sequence[float] | None,
    reason: Reason = Reason.trigger,
    payload: str | None = None,
) -> Run:
    """Add runs of a locked job for these times, and return the first. One for no time may be overlapped."""
    timing = read_timing(job.timing)
    admission = Admission(tx, [job.name], local)
    due = Due([tx.now / 1e6] if instants is None else instants, 0, None, None)
    policy = local.defaults.policy(tx, job.need, timing.options)
    admission.add(job, policy, due, reason, is_patient=instants is not None, payload=payload)
    added, skipped = admission.write()
    return progress.waiting_run(*added[0], tx.now, timing.timeline.zone) if added else skipped[0]
