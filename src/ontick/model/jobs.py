"""A job's life: when it is next due after it is defined, paused or resumed, and what state it is then in."""

from math import inf
from typing import Literal, NamedTuple, TypeAlias

from ontick.errors import CronError
from ontick.model.policy import Policy
from ontick.schedule import CronTime, Timeline

JobStatus: TypeAlias = Literal["active", "paused", "finished", "orphaned"]

# A date may have passed by this many seconds on its way in, which is more than a web request takes.
LEEWAY = 60.0
# A longer step back corrects a wrong clock, so ticks that have run may come again.
CORRECTION = 3 * 3600
CORRECTION_NOTICE = "The clock was set back by over three hours; jobs follow the new time"
_ROUNDING = 5e-7  # A store keeps instants to the microsecond.


class JobRecord(NamedTuple):
    """A job's definition, and how far it has got.

    A tick is handed out by moving `next_due` past it. That it ran is remembered nowhere else, so nothing that
    is done to history can make it run again.
    """

    timeline: Timeline
    policy: Policy
    is_paused: bool = False
    next_due: float | None = None  # It is None while the job is paused, and when no tick is left.
    last_due: float | None = None


def define(old: JobRecord | None, timeline: Timeline, policy: Policy, now: float) -> JobRecord:
    """A job under a new definition. It keeps its pause, and its due tick unless its schedule has changed.

    The caller has first handed out what `old` owes.
    """
    if old is None:
        old = JobRecord(timeline, policy, is_paused=policy.starts_paused)
    is_paused = is_paused_after_edit(old.is_paused, old.policy, policy)
    job = JobRecord(timeline, policy, is_paused, None, old.last_due)
    if is_paused:
        return job
    if old.timeline == timeline and old.next_due is not None:
        return job._replace(next_due=old.next_due)
    return job._replace(next_due=_opening_tick(job, now))


def is_owed(due: float, now: float) -> bool:
    """Whether a tick falls to the old definition, if a job is edited now. Any later one falls to the new."""
    return due <= _just_after(now)


def is_paused_after_edit(is_paused: bool, old: Policy, new: Policy) -> bool:
    """An edit pauses or resumes a job only if it changes the job's `start`."""
    if old.starts_paused == new.starts_paused:
        return is_paused
    return new.starts_paused


def pause(job: JobRecord) -> JobRecord:
    """The caller has first handed out what the job owes, by `policy_at_a_halt`."""
    return job._replace(is_paused=True, next_due=None)


def policy_at_a_halt(job: JobRecord) -> Policy:
    """A job that is being paused or removed runs no late tick, other than a one-off date."""
    if job.timeline.is_one_off:
        return job.policy
    return job.policy._replace(missed="skip", skips_none=False)


def resume(job: JobRecord, now: float) -> tuple[JobRecord, float | None]:
    """The job after a pause, and the one-off date that passed meanwhile, which is to be run now.

    A job that skips no tick goes on from its last one.
    """
    job = job._replace(is_paused=False)
    if job.policy.skips_none and job.last_due is not None and not job.timeline.is_one_off:
        return job._replace(next_due=_next_tick(job, min(job.last_due, now))), None
    if not job.timeline.is_one_off:
        return job._replace(next_due=_next_tick(job, now)), None
    date = _opening_tick(job, now)
    if date is not None and date <= now:
        return job._replace(next_due=None, last_due=date), date
    return job._replace(next_due=date), None


def forgive(job: JobRecord, now: float) -> JobRecord:
    """The job without the ticks that came due while it was stopped. A one-off date is still owed."""
    if job.next_due is None or job.timeline.is_one_off:
        return job
    return job._replace(next_due=_next_tick(job, now))


def follow_correction(job: JobRecord, now: float) -> JobRecord:
    """The job after the clock was set far back. One that has no tick left stays finished."""
    if job.next_due is None:
        return job._replace(last_due=now)
    return job._replace(next_due=job.timeline.after(now), last_due=None)


def follow_new_data(job: JobRecord, now: float) -> JobRecord:
    """The job after an upgrade of time zones or holidays, which may have brought its next tick forward.

    A tick that has moved the other way is found when its old time comes. The search keeps clear of the last
    tick, which a change to its zone may have moved into the future.
    """
    if job.next_due is None:
        return job
    tick = job.timeline.after(max(now, (job.last_due or -inf) + CORRECTION))
    if tick is None or tick >= job.next_due:
        return job
    return job._replace(next_due=tick)


def has_ticks(job: JobRecord, now: float) -> bool:
    """Whether a tick is still to come, or would be if the job were resumed now."""
    if job.is_paused:
        job, passed_date = resume(job, now)
        if passed_date is not None:
            return True
    return job.next_due is not None


def is_manual(cron_time: CronTime) -> bool:
    """A job on `@never` has no ticks, but it is there to be triggered, so it is never finished."""
    return isinstance(cron_time.source, str) and cron_time.source.strip().lower() == "@never"


def status(*, is_paused: bool, has_work: bool, is_served: bool) -> JobStatus:
    """A job's state. It has work if it has ticks to come or runs in progress."""
    if is_paused:
        return "paused"
    if not has_work:
        return "finished"
    if not is_served:
        return "orphaned"
    return "active"


def is_refused(old: JobRecord | None, timeline: Timeline, policy: Policy, now: float) -> bool:
    """Whether a new definition is a one-off date that is past, and so most likely a mistake."""
    if not timeline.is_one_off:
        return False
    if old is None:
        return comes_too_late(timeline, policy, now)
    if old.timeline == timeline:
        return False
    is_behind_last_tick = _date_of(timeline) <= _just_after(old.last_due)
    return is_behind_last_tick or comes_too_late(timeline, policy, now)


def comes_too_late(one_off: Timeline, policy: Policy, now: float) -> bool:
    """Whether a date is too old to run. One that passed on its way in is a late tick, if those are run."""
    allowed = policy.threshold / 1000
    if policy.missed != "skip":
        allowed = max(allowed, LEEWAY)
    return is_past(one_off, allowed, now)


def is_past(one_off: Timeline, by: float, now: float) -> bool:
    """Whether a date lies more than `by` seconds back."""
    return _date_of(one_off) < now - by - _ROUNDING


def past_date_error(name: str, cron_time: CronTime) -> CronError:
    return CronError(f"job {name!r} is set for {cron_time}, which is in the past, so it will never run")


def _date_of(one_off: Timeline) -> float:
    """The date itself, even if it is outside the job's `start_at` and `end_at`."""
    return one_off.window_start(inf) or 0.0


def _opening_tick(job: JobRecord, now: float) -> float | None:
    """The first tick of a schedule that is set now.

    A one-off date that has passed is a late tick, and so is a `start_at` that is a tick and has just passed.
    """
    timeline = job.timeline
    if timeline.is_one_off:
        return timeline.after(_just_after(job.last_due))
    start = timeline.start_at
    if start is not None and max(_just_after(job.last_due), now - LEEWAY) < start <= now:
        first = timeline.after(start - 0.001)
        if first is not None and first <= start + 0.001:
            return first
    return _next_tick(job, now)


def _next_tick(job: JobRecord, now: float) -> float | None:
    """The first tick from now on. None is repeated after a step back of the clock, short of a correction."""
    if job.last_due is not None and now < job.last_due <= now + CORRECTION:
        now = job.last_due
    return job.timeline.after(_just_after(now))


def _just_after(instant: float | None) -> float:
    if instant is None:
        return -inf
    return instant + _ROUNDING
