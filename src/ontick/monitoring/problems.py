"""What can be wrong with a job, and how each problem is put in words."""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeAlias

from ontick.durations import to_text

Kind: TypeAlias = Literal["failing", "stuck", "overdue", "conflict", "crashing", "invalid"]

MOST_OF_A_KIND = 10_000

_COLOUR_CODE = r"\x1b\[[0-9;]*m"


class Problem(NamedTuple):
    """Something that is wrong with a job, from `Scheduler.problems()` or in an alert.

    Attributes:
        kind: `failing`: runs have been given up. `stuck`: a run is past its time limit, makes its job skip
            ticks, or keeps postponing itself. `overdue`: work has long been due, and is not being done.
            `conflict`: live processes declare it differently. `crashing`: processes keep dying.
            `invalid`: a job or a file of jobs cannot be loaded.
        job: The name of the job, task or file. It is empty for `crashing`, and in an alert that sums up
            several.
        since: When it began.
        message: A sentence for people, with secrets masked.
        ended_at: None, except in the alert that says that it is over.
        count: For a task that is failing, how many of its runs have been given up since it began. The alert
            that says that it is over has the total.
    """

    kind: Kind
    job: str
    since: datetime
    message: str
    ended_at: datetime | None = None
    count: int = 0  # type: ignore[assignment]  # It hides `tuple.count`, which means nothing here.


def failing(job: str, since: float, summary: str, host: str = "") -> Problem:
    first_line = summary.partition("\n")[0]
    where = f" on {host}" if host else ""
    return _problem("failing", job, since, f"is failing{where}: {first_line:.300}")


def failing_task(task: str, since: float, summary: str, given_up: int) -> Problem:
    first_line = summary.partition("\n")[0]
    runs = "1 run was" if given_up == 1 else f"{given_up:,} runs were"
    message = f"Task {task!r} is failing, and {runs} given up: {first_line:.300}"
    return _in_words("failing", task, since, message)._replace(count=given_up)


def past_limit(job: str, started: float, now: float, host: str, *, is_task: bool) -> Problem:
    what = f"is stuck past its time limit: {_running(started, now, host)}"
    return _problem("stuck", job, started, what, is_task=is_task)


def overlapping(job: str, started: float, now: float, host: str) -> Problem:
    return _problem(
        "stuck", job, started, f"is stuck, and skipping its ticks: {_running(started, now, host)}"
    )


def blocked(job: str, since: float, now: float, waits_for: str) -> Problem:
    what = f"is stuck, and skipping its ticks: a run has waited {length_of(now - since)}, now for {waits_for}"
    return _problem("stuck", job, since, what)


def postponing(job: str, since: float, times: int) -> Problem:
    return _problem("stuck", job, since, f"is stuck: a run has postponed itself {times:,} times")


def behind(waits_for: str, holder: str, host: str, holder_waits_for: str | None) -> str:
    """Why a run is overdue that waits behind a run of `holder`."""
    doing = f"is running on {host}"
    if holder_waits_for is not None:
        doing = f"waits for {holder_waits_for}"
    return f"it waits for {waits_for}, behind a run of {holder!r} that {doing}"


def overdue(job: str, due: float, now: float, why: str, *, is_task: bool = False) -> Problem:
    return _problem("overdue", job, due, f"is overdue by {length_of(now - due)}: {why}", is_task=is_task)


def conflict(job: str, since: float, host: str, theirs: str, in_force: str) -> Problem:
    return _problem(
        "conflict", job, since, f"is in conflict: {host} declares {theirs}, but {in_force} is in force"
    )


def crashing(since: float, deaths: int, host: str) -> Problem:
    message = f"Processes keep dying: {deaths:,} have, one after another, and the last was {host}"
    return _in_words("crashing", "", since, message)


def invalid(source: str, since: float, message: str) -> Problem:
    return _in_words("invalid", source, since, f"{message:.1000}")


def _problem(kind: Kind, job: str, since: float, what: str, *, is_task: bool = False) -> Problem:
    noun = "Task" if is_task else "Job"
    return _in_words(kind, job, since, f"{noun} {job!r} {what}")


def _in_words(kind: Kind, job: str, since: float, message: str) -> Problem:
    """An error's text can hold anything, and a message goes to terminals and into commands' variables."""
    if not message.isprintable():
        message = re.sub(_COLOUR_CODE, "", message)
        message = "".join(character if character.isprintable() else " " for character in message)
    return Problem(kind, job, datetime.fromtimestamp(since, UTC), message)


def _running(started: float, now: float, host: str) -> str:
    return f"it has been running on {host} for {length_of(now - started)}"


def length_of(seconds: float) -> str:
    return to_text(round(seconds) if seconds < 600 else seconds // 60 * 60)
