"""Which of a job's ticks are to run when several are due, or one is late."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from ontick.durations import LONGEST, to_text
from ontick.errors import CronError
from ontick.model.policy import Policy
from ontick.schedule import CronTime, Timeline, timeline_of

MOST_OWED = 1000  # This many late ticks are made up at a time.
# A job that skips no tick makes up about this many one by one. Beyond that, as when a clock is set on by
# decades, one run takes all their windows.
MOST_BEHIND = 100_000


class Due(NamedTuple):
    """What has come due for a job."""

    instants: Sequence[float]  # These ticks are to run, oldest first.
    late: int = 0  # This many of those are late.
    missed: tuple[float, float] | None = None  # These are the first and last of the ticks that will not run.
    following: float | None = None  # This is the next tick to come.
    wide: CronTime | None = None  # The one instant is a tick of this schedule, which widens its window.

    def latest(self, default: float) -> float:
        """The last tick that this accounts for, whether it runs or is missed."""
        if self.instants:
            return self.instants[-1]
        if self.missed:
            return self.missed[1]
        return default

    def timeline(self, own: Timeline) -> Timeline:
        """That which gives its runs their windows."""
        if self.wide is None:
            return own
        return timeline_of(self.wide, start_at=self.instants[0])


def sort_due(timeline: Timeline, policy: Policy, first: float, now: float, late_before: float) -> Due:
    """Sort the ticks from `first` through `now`. The work is bounded, however long that stretch is."""
    following = timeline.after(first)
    is_alone = following is None or following > now
    if is_alone and first >= late_before:
        return Due((first,), following=following)
    if policy.skips_none:
        return _oldest_ticks(timeline, first, now, late_before)
    latest = first
    if not is_alone:
        following = timeline.after(now)
        latest = timeline.before(now + 1e-6 if following is None else following) or first

    late_to_run = {"skip": 0, "run_once": 1, "run_all": MOST_OWED}[policy.missed]
    newest_first: list[float] = []
    late = 0
    instant: float | None = latest
    while instant is not None and instant >= first:
        if instant < late_before or len(newest_first) - late == MOST_OWED:
            if late == late_to_run:
                return Due(newest_first[::-1], late, (first, instant), following)
            late += 1
        newest_first.append(instant)
        instant = timeline.before(instant)
    return Due(newest_first[::-1], late, None, following)


def sort_known(timeline: Timeline, policy: Policy, first: float, now: float, late_before: float) -> Due:
    """For when `sort_due` has raised, as a calendar's data has run out. It sorts the ticks up to there."""
    last = first
    unknown = now
    while unknown - last > 1e-4:
        middle = (last + unknown) / 2
        try:
            last = timeline.after(middle) or unknown
        except CronError:
            unknown = middle
    try:
        return sort_due(timeline.ending_at(last), policy, first, now, late_before)
    except CronError:
        return Due((first,))


def _oldest_ticks(timeline: Timeline, first: float, now: float, late_before: float) -> Due:
    """A job that skips no tick catches up from its oldest, so the tick that follows may be due already."""
    instants: list[float] = []
    following: float | None = first
    while following is not None and following <= now and len(instants) < MOST_OWED:
        instants.append(following)
        following = timeline.after(following)
    if following is not None and now - following > (following - first) * MOST_BEHIND / MOST_OWED:
        latest = timeline.before(now + 1e-6) or first
        if latest > following:
            return _as_one_tick(timeline, first, latest)
    late = sum(instant < late_before for instant in instants)
    return Due(instants, late, None, following)


def _as_one_tick(timeline: Timeline, first: float, latest: float) -> Due:
    """The latest tick alone, with a window that begins where the first one's does."""
    window = min(latest - (timeline.window_start(first) or first), LONGEST)
    wide = CronTime(f"@every {to_text(window)}", timeline.zone)
    return Due((latest,), late=1, following=timeline.after(latest), wide=wide)


def jitter(policy: Policy, due: Due, now: float, chance: float) -> float:
    """A tick's delay. It ends before the following tick, so that it cannot take that tick's place.

    `chance` is a random number from 0 to 1.
    """
    room = inf
    if due.following is not None:
        room = max(due.following - max(now, due.instants[-1]), 0)
    return chance * min(policy.jitter, room)
