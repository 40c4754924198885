"""What a receiver is sent, and how an alert is worded when it says more than that a problem has begun."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ontick.monitoring.problems import Kind, Problem, length_of
from ontick.words import plural

_MOST_NAMED = 10


class Notice(NamedTuple):
    """One alert.

    Attributes:
        problem: What it says.
        incidents: For a pager, the titles of the incidents that it opens or adds to, or that it closes if the
            problem has ended. Problems that began in one summary share an incident until the last has ended.
    """

    problem: Problem
    incidents: Sequence[str] = ()


def title(problem: Problem) -> str:
    state = f"{problem.kind}, now over" if problem.ended_at else problem.kind
    return f"ontick: {_subject(problem.kind, problem.job)} ({state})"


def incident_title(kind: Kind, job: str, since: float) -> str:
    """Pagers tell incidents apart by this, so it is the same from a problem's beginning to its end."""
    return f"ontick: {_subject(kind, job)} ({kind} since {to_date(since):%Y-%m-%d %H:%M:%S} UTC)"


def with_news(problem: Problem, untold: int) -> Problem:
    """A failing task's problem, which also says how many of its runs the receiver has yet to hear of."""
    return problem._replace(message=f"{problem.message} ({untold:,} given up since the last alert)")


def ended(kind: Kind, job: str, since: float, at: float, given_up: int) -> Problem:
    """`given_up` is how many runs a task has given up in all."""
    after = f"after {length_of(max(at - since, 0))}"
    if kind == "crashing":
        message = f"Processes have stopped dying, {after}"
    elif kind in ("invalid", "overdue", "stuck"):  # These are not only of jobs.
        message = f"{job!r} is no longer {kind}, {after}"
    elif given_up:
        message = (
            f"Task {job!r} is no longer failing, {after}, with {plural(given_up, 'run')} given up in all"
        )
    else:
        message = f"Job {job!r} is no longer {_state(kind)}, {after}"
    return Problem(kind, job, to_date(since), message, to_date(at), given_up)


def summed_up(alike: Sequence[Problem]) -> Problem:
    """One alert for problems of one kind that all go on, or have all ended."""
    first = min(alike, key=lambda problem: problem.since)
    state = _state(first.kind)
    if first.ended_at:
        state = f"no longer {state}"
    given_up = sum(problem.count for problem in alike)
    if given_up:
        state += f", with {plural(given_up, 'run')} given up"
    names = ", ".join(repr(problem.job) for problem in alike[:_MOST_NAMED])
    if len(alike) > _MOST_NAMED:
        names += f" and {len(alike) - _MOST_NAMED:,} more"
    message = f"{len(alike):,} jobs are {state}: {names}"
    if not first.ended_at:
        message += f". {first.message}"
    return first._replace(job="", message=message, count=given_up)


def to_date(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def _subject(kind: Kind, job: str) -> str:
    if kind == "crashing":
        return "processes"
    return job or "several jobs"


def _state(kind: Kind) -> str:
    return "in conflict" if kind == "conflict" else kind
