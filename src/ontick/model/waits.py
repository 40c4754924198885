"""What a run is waiting for, as it is told to users."""

from typing import Literal, NamedTuple, TypeAlias

from ontick.model.runs import RunState, Tally
from ontick.run import Reason

Lack: TypeAlias = Literal["time", "pause", "process", "series", "lock", "rate", "worker"]


class Wait(NamedTuple):
    lack: Lack
    words: str  # This is `Run.waits_for`.


DEAD_PROCESS = Wait("process", "its process, which has stopped answering, to be taken over")


class Waiter(NamedTuple):
    """A waiting run, and what is known of its surroundings."""

    state: RunState
    reason: str
    attempt: int
    tally: Tally
    lock: str | None
    is_early: bool
    is_job_paused: bool  # Its job is paused, and that holds this run back.
    is_task_paused: bool
    missing_process: str | None  # This describes the process that it needs, if none such is alive.
    spent_rate: str | None  # This is its task's rate, if that allows no start now.


def wait_of(run: Waiter) -> Wait:
    """The first thing that a run lacks, in the order in which someone on call would have to see to them."""
    if run.is_job_paused:
        return Wait("pause", "its job to be resumed")
    if run.is_early:
        return Wait("time", _time_in_words(run))
    if run.is_task_paused:
        return Wait("pause", "its task to be resumed")
    if run.missing_process is not None:
        return Wait("process", run.missing_process)
    if run.state == "blocked" and run.reason == Reason.enqueue:
        return Wait("series", "an earlier run with its key")
    if run.state == "blocked":
        return Wait("series", "an earlier run of its job")
    if run.lock is not None and run.state != "ready":
        return Wait("lock", f"the lock {run.lock!r}")
    if run.spent_rate is not None:
        return Wait("rate", f"its rate of {run.spent_rate}")
    return Wait("worker", "a worker")


def _time_in_words(run: Waiter) -> str:
    if run.tally.postponements:
        return "its postponed time"
    if run.attempt > 1:
        return "its retry"
    return "its time"
