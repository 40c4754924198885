"""How a server's jobs differ from their definitions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ontick.pgcron.adapter import Job
from ontick.pgcron.definition import Definition


@dataclass(frozen=True)
class Drift:
    """One difference. `expected` is what the file says and `actual` what the server has."""

    name: str
    kind: Literal["missing", "extra", "schedule", "command", "inactive", "database"]
    expected: str | None = None
    actual: str | None = None

    def __str__(self) -> str:
        match self.kind:
            case "missing":
                what = "is not on the server"
            case "extra":
                what = "is on the server but has no definition"
            case "inactive":
                what = "is inactive on the server"
            case "database":
                what = f"runs in another database, {self.actual!r}"
            case _:
                what = f"has the {self.kind} {self.actual!r} on the server, not {self.expected!r}"
        return f"{self.name} {what}"


def compare(definitions: list[Definition], jobs: list[Job]) -> list[Drift]:
    unmatched = {job.name: job for job in jobs if job.name is not None}
    drift = [each for wanted in definitions for each in differences(wanted, unmatched.pop(wanted.name, None))]
    extra = [job for job in jobs if job.name is None or job.name in unmatched]
    return drift + [Drift(job.name or f"job {job.id}", "extra", actual=job.command) for job in extra]


def differences(wanted: Definition, job: Job | None) -> Iterator[Drift]:
    if job is None:
        yield Drift(wanted.name, "missing", expected=wanted.command)
        return
    if job.schedule.split() != wanted.schedule.split():
        yield Drift(wanted.name, "schedule", wanted.schedule, job.schedule)
    if job.command != wanted.command:
        yield Drift(wanted.name, "command", wanted.command, job.command)
    if not job.active:
        yield Drift(wanted.name, "inactive")
    if job.database is not None:
        yield Drift(wanted.name, "database", actual=job.database)
