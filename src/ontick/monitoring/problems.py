"""What can be wrong with a job, and how each problem is put in words."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeAlias

from ontick.durations import to_text

Kind: TypeAlias = Literal["failing", "stuck", "overdue", "conflict"]

OVERLAPS = 3  # ticks in a row that one run must cause to be skipped before its job is stuck
PAST_LIMIT = 3.0  # seconds that a tick has to end in after its time limit, before it is stuck
OVERDUE_AFTER = 60.0  # seconds, for a tick that no process has noticed or can run
BACKLOG_AFTER = 600.0  # seconds, for a run that waits only for a worker
MOST_OF_A_KIND = 10_000
_MOST_NAMED = 10
_WORDS = {"conflict": "in conflict"}


class Problem(NamedTuple):
    """Something that is wrong with a job, from `Scheduler.problems()` or in an alert.

    Attributes:
        kind: `failing`: its last tick was given up. `stuck`: a run is past its time limit, or has made it
            skip three ticks in a row. `overdue`: it was due a while ago, and nothing has taken it.
            `conflict`: live processes declare it differently.
        job: The name of the job or task. It is empty in an alert that sums up several.
        since: When it began.
        message: A sentence for people, with secrets masked.
        ended_at: None, except in the alert that says that it is over.
    """

    kind: Kind
    job: str
    since: datetime
    message: str
    ended_at: datetime | None = None


def failing(job: str, since: float, summary: str) -> Problem:
    first_line = summary.partition("\n")[0]
    return _problem("failing", job, since, f"is failing: {first_line:.300}")


def past_limit(job: str, started: float, now: float, host: str) -> Problem:
    return _problem("stuck", job, started, f"is stuck past its time limit: {_running(started, now, host)}")


def overlapping(job: str, started: float, now: float, host: str) -> Problem:
    return _problem(
        "stuck", job, started, f"is stuck, and skipping its ticks: {_running(started, now, host)}"
    )


def blocked(job: str, since: float, now: float, waits_for: str) -> Problem:
    what = f"is stuck, and skipping its ticks: a run has waited {_length(now - since)}, now for {waits_for}"
    return _problem("stuck", job, since, what)


def overdue(job: str, due: float, now: float, why: str) -> Problem:
    return _problem("overdue", job, due, f"is overdue by {_length(now - due)}: {why}")


def conflict(job: str, since: float, host: str, theirs: str, in_force: str) -> Problem:
    return _problem(
        "conflict", job, since, f"is in conflict: {host} declares {theirs}, but {in_force} is in force"
    )


def ended(kind: Kind, job: str, since: float, at: float) -> Problem:
    what = f"is no longer {_WORDS.get(kind, kind)}, after {_length(max(at - since, 0))}"
    return _problem(kind, job, since, what)._replace(ended_at=datetime.fromtimestamp(at, UTC))


def summed_up(alike: Sequence[Problem]) -> Problem:
    """One alert for problems of one kind that have all begun, or all ended."""
    first, unnamed = min(alike, key=lambda problem: problem.since), len(alike) - _MOST_NAMED
    state = ("no longer " if first.ended_at else "") + _WORDS.get(first.kind, first.kind)
    names = ", ".join(repr(problem.job) for problem in alike[:_MOST_NAMED])
    message = f"{len(alike):,} jobs are {state}: {names}" + (f" and {unnamed:,} more" if unnamed > 0 else "")
    return first._replace(job="", message=message if first.ended_at else f"{message}. {first.message}")


def _problem(kind: Kind, job: str, since: float, what: str) -> Problem:
    """An error's text can hold anything, and a message goes to terminals and into commands' variables."""
    if not what.isprintable():
        what = "".join(character if character.isprintable() else " " for character in what)
    return Problem(kind, job, datetime.fromtimestamp(since, UTC), f"Job {job!r} {what}")


def _running(started: float, now: float, host: str) -> str:
    return f"it has been running on {host} for {_length(now - started)}"


def _length(seconds: float) -> str:
    return to_text(round(seconds) if seconds < 600 else seconds // 60 * 60)
