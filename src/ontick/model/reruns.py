"""Which finished runs may be run again."""

from ontick.errors import CronError
from ontick.run import Outcome, RunRecord, State

GIVEN_UP = (Outcome.failed, Outcome.timed_out, Outcome.abandoned)


def needs_rerun(outcome: Outcome | None, *, is_final: bool, was_rerun: bool) -> bool:
    """Whether an attempt is the last of a run that was given up, and that nobody has rerun."""
    return outcome in GIVEN_UP and is_final and not was_rerun


def check_rerun(latest: RunRecord, *, once: bool) -> None:
    """Refuse to rerun a run with this latest attempt. With `once`, also if that would repeat its work."""
    if not latest.is_final:
        raise CronError(f"run {latest.id} is still in progress; cancel it first")
    if not once:
        return
    if latest.rerun_id is not None:
        raise CronError(f"run {latest.id} was already rerun as {latest.rerun_id}")
    if latest.outcome is Outcome.succeeded:
        raise CronError(f"run {latest.id} has succeeded")
    if latest.state is State.running:
        raise CronError(f"run {latest.id} was asked to stop, but is still running")


def supersedes(scheduled: float, twin_scheduled: float) -> bool:
    """Whether a rerun gives its payload to the waiting run with its key. Stale data must not win over new.

    It applies only to a run that has begun, since one that was cancelled may have been for a time to come.
    """
    return scheduled > twin_scheduled
