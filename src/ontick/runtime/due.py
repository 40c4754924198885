"""Which ticks a job owes at a given time: the rules for late ticks, `start_at` and `end_at`."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from ontick.errors import CronError
from ontick.runtime.policy import Policy
from ontick.runtime.timer import CORRECTION
from ontick.schedule import CronTime, Timeline

MOST_OWED = 1000
# Seconds by which a date may have passed on its way in: more than a web request or a wait for a store takes.
LEEWAY = 60.0


class Due(NamedTuple):
    instants: Sequence[float]  # the ticks to run, oldest first
    late: int  # how many of those are late
    missed: tuple[float, float] | None  # the first and last of the ticks that will not run
    following: float | None  # the next tick to come

    def latest(self, default: float) -> float:
        """The last tick that this accounts for, whether it runs or is missed."""
        return self.instants[-1] if self.instants else self.missed[1] if self.missed else default


def first_due(timeline: Timeline, policy: Policy, after: float) -> float | None:
    """The first tick later than `after` that lies within the job's dates."""
    if policy.start_at is not None:
        after = max(after, policy.start_at - 1e-6)
    due = timeline.after(after)
    return None if due is None or due > policy.end_at else due


def next_due(timeline: Timeline, policy: Policy, now: float, last_due: float) -> float | None:
    """The first tick from now on. None is repeated after a step back of the clock, short of a correction."""
    return first_due(timeline, policy, last_due if now < last_due <= now + CORRECTION else now)


def opening_due(
    cron_time: CronTime, timeline: Timeline, policy: Policy, now: float, last_due: float
) -> float | None:
    """The first tick of a schedule that is set now.

    A one-off date that has passed is a late tick, and so is a `start_at` that is a tick and has just passed.
    """
    if cron_time.real_date:
        return first_due(timeline, policy, last_due)
    start = policy.start_at
    if start is not None and max(last_due + 0.001, now - LEEWAY) < start <= now and is_tick(timeline, start):
        return first_due(timeline, policy, start - 0.001)
    return next_due(timeline, policy, now, last_due)


def is_tick(timeline: Timeline, instant: float) -> bool:
    return (timeline.after(instant - 0.0005) or inf) <= instant + 0.0005


def is_past(one_off: Timeline, by: float, now: float) -> bool:
    """Whether a date lies more than `by` seconds back."""
    return one_off.after(max(now - by - 1e-6, 0)) is None


def comes_too_late(one_off: Timeline, policy: Policy, now: float) -> bool:
    """Whether a scheduler refuses a date. One that passed on its way there is a late tick, if those run."""
    return is_past(one_off, max(policy.threshold / 1000, 0 if policy.missed == "skip" else LEEWAY), now)


def past_date_error(name: str, cron_time: CronTime) -> CronError:
    return CronError(f"job {name!r} is set for {cron_time}, which is in the past, so it will never run")


def sort_due(timeline: Timeline, policy: Policy, due: float, now: float, late_before: float) -> Due:
    """Sort the ticks from `due` through `now`. The work is bounded, however long that stretch is."""
    latest, following = due, timeline.after(due)
    if following is not None and following <= (until := min(now, policy.end_at)):
        following = timeline.after(until)
        latest = timeline.before(until if following is None else following) or due
    if following is not None and following > policy.end_at:
        following = None
    if latest == due >= late_before:
        return Due((due,), 0, None, following)

    late_to_run = {"skip": 0, "run_once": 1, "run_all": MOST_OWED}[policy.missed]
    instants: list[float] = []
    late = 0
    instant: float | None = latest
    while instant is not None and instant >= due:
        if instant < late_before or len(instants) - late == MOST_OWED:
            if late == late_to_run:
                return Due(instants[::-1], late, (due, instant), following)
            late += 1
        instants.append(instant)
        instant = timeline.before(instant)
    return Due(instants[::-1], late, None, following)


def jitter(policy: Policy, due: Due, now: float) -> float:
    """A random delay, which ends before the following tick so that it cannot take that tick's place."""
    from random import random

    room = inf if due.following is None else due.following - max(now, due.instants[-1])
    return random() * min(policy.jitter, room)
