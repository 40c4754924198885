"""How a run gets on with the other runs of its job: whether it is dropped, and whether it must wait."""

from collections.abc import Sequence

from ontick.runtime.due import MOST_OWED
from ontick.runtime.entry import Attempt
from ontick.runtime.policy import Policy

MOST_IN_PROGRESS = 100
MOST_WORKERS = 50


def overlaps(policy: Policy, in_progress: int, owed: int, *, is_owed: bool, was_idle: bool) -> bool:
    """Whether a tick is dropped, given how many runs are in progress and how many of those are owed.

    Ticks that come due together while their job is idle take turns, and so do those that meet owed ones.
    """
    if is_owed:
        return owed >= 2 * MOST_OWED
    if in_progress - owed >= MOST_IN_PROGRESS:
        return True
    return policy.wait_for_completion and in_progress > 0 and not (was_idle or owed)


def share_of(workers: int) -> int:
    """How many workers one job may hold."""
    return min((workers + 1) // 2, MOST_WORKERS)


def holding_workers(runs: Sequence[Attempt]) -> int:
    return sum(run.has_begun and not run.on_loop for run in runs)


def must_wait(run: Attempt, workers: int) -> bool:
    """Whether a run is behind another that must end first, or its job has its share of the workers."""
    runs = run.entry.runs[:]
    if run not in runs:
        return False
    ahead = runs[: runs.index(run)]
    if ahead and (run.entry.policy.wait_for_completion or (run.owed and any(other.owed for other in ahead))):
        return True
    return not run.entry.is_coroutine and holding_workers(runs) >= share_of(workers)
