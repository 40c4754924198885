"""The rules that memory and the store share: overlap, taking turns, retries and crashes. All are pure."""

from ontick.run import Reason
from ontick.runtime.due import MOST_OWED
from ontick.runtime.policy import Policy

MOST_IN_PROGRESS = 100
CONCURRENCY = 20
LONGEST_BACKOFF = 3600.0
MOST_CRASHES = 4
# A run that has been in this many crashes is a suspect. A process runs one suspect at a time, so a further
# crash is charged to no other.
SUSPECT_AFTER = 2


def overlaps(policy: Policy, in_progress: int, owed: int, *, is_owed: bool, was_idle: bool) -> bool:
    """Whether a tick is dropped, given how many of its job's runs are in progress, and how many are owed.

    Owed ticks are the late ones that `missed="run_all"` makes up. Ticks that come due together while their
    job is idle take turns, and so do those that meet owed ones. A backfill's runs are not counted.
    """
    if is_owed:
        return owed >= 2 * MOST_OWED
    if in_progress - owed >= MOST_IN_PROGRESS:
        return True
    return policy.wait_for_completion and in_progress > 0 and not (was_idle or owed)


def takes_turns(policy: Policy, reason: Reason, *, is_owed: bool) -> bool:
    """Whether a run needs a turn: that of its lock if it has one, or else that of its job."""
    if policy.lock is not None:
        return True
    return reason != "enqueue" and (policy.wait_for_completion or is_owed or reason == "backfill")


def keeps_turn(policy: Policy, reason: Reason) -> bool:
    """Whether a run holds its turn while it waits to be retried. A lock is let go, except in a backfill."""
    return policy.lock is None or reason == "backfill"


def turn_rank(reason: Reason) -> int:
    """Of the runs that wait for one turn, a lower rank goes first, so that a backfill starves nothing."""
    return int(reason == "backfill")


def retry_in(policy: Policy, failures: int) -> float | None:
    """Seconds until a tick that has failed this often is tried again; None if it is given up."""
    if failures > policy.retries:
        return None
    return min(policy.retry_delay * 2.0 ** min(failures - 1, 64), max(LONGEST_BACKOFF, policy.retry_delay))


def may_rerun(policy: Policy, crashes: int) -> bool:
    """Whether a tick that was cut short is run again, having been in this many crashes."""
    return policy.on_crash == "rerun" and crashes < MOST_CRASHES


def describe_turn(lock: str | None) -> str:
    """What a run that lacks its turn is waiting for."""
    return "an earlier run of its job" if lock is None else f"the lock {lock!r}"
