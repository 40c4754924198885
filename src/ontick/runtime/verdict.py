"""From what a tick returned or raised, and what was asked of it, to the cause that the model judges."""

from datetime import timedelta, tzinfo
from typing import NamedTuple

from ontick.durations import is_duration, to_seconds
from ontick.errors import GiveUp, RetryLater
from ontick.model import runs
from ontick.model.runs import Cause, Verdict
from ontick.model.spec import to_run_time
from ontick.runtime.attempt import Attempt
from ontick.runtime.failure import Failure, failure_at
from ontick.runtime.loops import TaskCancelled
from ontick.ticks.base import Tick, TickTimeoutError

# A coroutine that something else cancels is run again after this long, in case that happens every time.
_CANCELLED_PAUSE = 1.0
_WHY_CUT_SHORT = {
    "shutdown": "it was cut short by a shutdown",
    "lease": "it was cut short, as its process lost touch with the store",
}


class Ending(NamedTuple):
    """How a tick's function has ended, or that it has not."""

    has_stopped: bool
    error: BaseException | None = None
    failure: Failure | None = None  # This is what is kept of the error.
    postponed_by: float = 0.0


STILL_GOING = Ending(has_stopped=False)


class Judgement(NamedTuple):
    verdict: Verdict
    error: BaseException | None = None  # Users are told of this one.
    failure: Failure | None = None


def seconds_until(request: RetryLater, now: float, zone: tzinfo) -> float:
    """How long a tick asks to be postponed. Raises `CronError` if it gave neither a duration nor a date."""
    at = request.at
    if isinstance(at, timedelta) and at <= timedelta():
        return 0.0
    if is_duration(at):
        return to_seconds(at, "RetryLater's time", allow_zero=True)
    return max(to_run_time(at, "RetryLater's time", zone, " or a duration such as '2m'") - now, 0.0)


def request_in(group: BaseExceptionGroup[BaseException]) -> BaseException | None:
    """The `GiveUp`, or else the first `RetryLater`, of a `TaskGroup` that has raised nothing else."""
    if group.split((GiveUp, RetryLater))[1] is not None:
        return None
    request: BaseException = group.subgroup(GiveUp) or group
    while isinstance(request, BaseExceptionGroup):
        request = request.exceptions[0]
    return request


def judge(attempt: Attempt, ending: Ending, chance: float) -> Judgement:
    """Judge a tick that raised, or that was asked to end. `chance` is as for `runs.judge`."""
    did_its_work = ending.has_stopped and ending.error is None and not _may_have_left_off(attempt)
    has_given_up = isinstance(ending.error, GiveUp)  # That holds past its time limit too.
    cause = _cause(attempt, ending, did_its_work)
    verdict = runs.judge(
        cause,
        attempt.work.policy,
        attempt.tally,
        may_retry=ending.has_stopped and not (did_its_work or has_given_up) and attempt.cancel is None,
        is_durable=attempt.source.is_durable,
        postponed_by=ending.postponed_by,
        chance=chance,
    )
    if cause == "time limit":
        return Judgement(verdict, *_timeout(attempt, ending))
    if cause in ("raised", "gave up"):
        return Judgement(verdict, ending.error, ending.failure)
    if verdict.is_given_up:
        failure = failure_at(InterruptedError(_WHY_CUT_SHORT[cause]))
        return Judgement(verdict, failure.error, failure)
    if cause == "shutdown" and attempt.interruption is None:
        return Judgement(verdict._replace(retry_in=_CANCELLED_PAUSE))
    return Judgement(verdict)


def _cause(attempt: Attempt, ending: Ending, did_its_work: bool) -> Cause:
    asked = attempt.interruption
    if asked is not None:
        if did_its_work and asked.cause in ("shutdown", "lease"):
            return "returned"
        return asked.cause
    if isinstance(ending.error, TaskCancelled):
        return "shutdown"
    if isinstance(ending.error, TickTimeoutError):
        return "time limit"
    if isinstance(ending.error, RetryLater):
        return "postponed"
    if isinstance(ending.error, GiveUp):
        return "gave up"
    return "raised"


def _timeout(attempt: Attempt, ending: Ending) -> tuple[BaseException | None, Failure | None]:
    """The error of a tick that ran past its job's time limit, or past one of its own."""
    failure = attempt.interruption.failure if attempt.interruption else None
    if failure is None:
        return ending.error, ending.failure
    if attempt.work.policy.isolate and ending.failure:
        # It was stuck in its own process, whose stack comes with the error of its end.
        failure = failure._replace(traceback=ending.failure.traceback)
    return failure.error, failure


def _may_have_left_off(attempt: Attempt) -> bool:
    """Whether a tick that returned may have done so early, because it was asked to."""
    control, work = attempt.control, attempt.work
    if control is None:
        return False
    if isinstance(work.call, Tick) or work.policy.isolate:  # These raise if they are ended.
        return False
    if control.was_seen or control.was_hooked:
        return True
    return attempt.task is not None and attempt.task.was_interrupted
