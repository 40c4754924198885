"""How a server's jobs differ from their definitions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ontick.pgcron.definition import Definition
from ontick.pgcron.records import Job


@dataclass(frozen=True)
class Drift:
    """One difference between the server and the definitions. `str()` gives it as a sentence.

    Attributes:
        name: The job.
        kind: What differs. "role" is a job of that name that belongs to another role.
        expected: What the file says.
        actual: What the server has.
    """

    name: str
    kind: Literal["missing", "extra", "schedule", "command", "inactive", "active", "database", "role"]
    expected: str | None = None
    actual: str | None = None

    def __str__(self) -> str:
        match self.kind:
            case "missing":
                what = "is not on the server"
            case "extra":
                what = "is on the server but has no definition"
            case "inactive" | "active":
                what = f"is {self.kind} on the server"
            case "database":
                what = f"runs in another database, {self.actual!r}"
            case "role":
                what = f"is a job of another role, {self.actual!r}; if two roles have it, it runs twice"
            case _:
                what = f"has the {self.kind} {self.actual!r} on the server, not {self.expected!r}"
        return f"{self.name} {what}"


def compare(definitions: list[Definition], jobs: list[Job]) -> list[Drift]:
    """Every difference. `jobs` includes those of other roles."""
    own = [job for job in jobs if not job.other_role]
    unmatched = {job.name: job for job in own if job.name is not None}
    drift: list[Drift] = []
    for wanted in definitions:
        drift += differences(wanted, unmatched.pop(wanted.name, None))
    extra = [job for job in own if job.name is None or job.name in unmatched]
    drift += [Drift(job.name or f"job {job.id}", "extra", actual=job.command) for job in extra]
    databases = {job.name: job.database for job in own} | {each.name: each.database for each in definitions}
    return drift + [
        Drift(job.name, "role", actual=job.other_role)
        for job in jobs
        if job.other_role and job.name and job.name in databases and job.runs_in(databases[job.name])
    ]


def differences(wanted: Definition, job: Job | None) -> Iterator[Drift]:
    """How one job differs from its definition."""
    if job is None:
        yield Drift(wanted.name, "missing", expected=wanted.command)
        return
    if job.schedule.split() != wanted.schedule.split():
        yield Drift(wanted.name, "schedule", wanted.schedule, job.schedule)
    if job.command != wanted.command:
        yield Drift(wanted.name, "command", wanted.command, job.command)
    if job.active != wanted.active:
        yield Drift(wanted.name, "active" if job.active else "inactive")
    if not job.runs_in(wanted.database):
        yield Drift(wanted.name, "database", wanted.database, job.database or job.home)
