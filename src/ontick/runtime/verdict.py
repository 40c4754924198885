"""The outcome of a tick that raised or was asked to end, and whether it is tried again."""

from typing import NamedTuple

from ontick.run import Outcome
from ontick.runtime import rules
from ontick.runtime.attempt import Attempt, Interruption
from ontick.runtime.failure import Failure, failure_at
from ontick.runtime.loops import TaskCancelled
from ontick.ticks.base import Tick, TickTimeoutError

# A coroutine that something else cancels is run again after this long, in case that happens every time.
_CANCELLED_PAUSE = 1.0
_WHY = {
    "shutdown": "it was cut short by a shutdown",
    "lease": "it was cut short, as its process lost touch with the store",
}


class Verdict(NamedTuple):
    outcome: Outcome
    failures: int
    crashes: int
    error: BaseException | None = None  # with no retry, the tick is given up, and its handler gets this
    failure: Failure | None = None
    retry_in: float | None = None


def judge(
    attempt: Attempt, error: BaseException | None, failure: Failure | None, *, has_ended: bool
) -> Verdict:
    policy, failures, crashes = attempt.work.policy, attempt.failures, attempt.crashes
    asked = attempt.interruption or (Interruption("shutdown") if isinstance(error, TaskCancelled) else None)
    is_done = has_ended and did_its_work(attempt, error)

    if asked is None or asked.cause == "time limit":
        timed_out = asked is not None or isinstance(error, TickTimeoutError)
        if asked and asked.failure:
            # An isolated tick was stuck in its own process, whose stack comes with the error of its end.
            stuck_at = (failure if policy.isolate and failure else asked.failure).traceback
            error, failure = asked.failure.error, asked.failure._replace(traceback=stuck_at)
        may_retry = has_ended and not is_done and attempt.source.may_retry(attempt)
        retry_in = rules.retry_in(policy, failures + 1) if may_retry else None
        outcome = Outcome.timed_out if timed_out else Outcome.failed
        return Verdict(outcome, failures + 1, crashes, error, failure, retry_in)
    if asked.cause == "cancel":
        return Verdict(Outcome.cancelled, failures, crashes)
    if asked.cause == "lost":
        return Verdict(Outcome.abandoned, failures, crashes, retry_in=0)
    if is_done:
        return Verdict(Outcome.succeeded, failures, crashes)

    crashes += asked.cause == "lease"
    if attempt.source.is_durable and rules.may_rerun(policy, crashes):
        return Verdict(
            Outcome.abandoned, failures, crashes, retry_in=0 if attempt.interruption else _CANCELLED_PAUSE
        )
    failure = failure_at(InterruptedError(_WHY[asked.cause]))
    outcome = Outcome.abandoned if attempt.source.is_durable else Outcome.cancelled
    return Verdict(outcome, failures, crashes, failure.error, failure)


def did_its_work(attempt: Attempt, error: BaseException | None) -> bool:
    """Whether a tick that has ended returned, and cannot have done so early because it was asked to."""
    control, work = attempt.control, attempt.work
    if error is not None:
        return False
    if control is None or isinstance(work.call, Tick) or work.policy.isolate:  # these raise if they are ended
        return True
    return not (control.was_seen or control.was_hooked or (attempt.task and attempt.task.was_interrupted))
