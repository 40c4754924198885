"""What counts as a problem. A backend gathers the `Facts`, and may leave out whatever is plainly sound."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ontick.model.failing import Failing, is_over
from ontick.model.waits import Wait
from ontick.monitoring import problems as words
from ontick.monitoring.problems import Problem
from ontick.run import Reason

SKIPS = 3  # A job is stuck once it has skipped this many ticks in a row. A store has an index that says so.
POSTPONEMENTS = 3  # It is also stuck if a run has postponed itself this often, and is `BEHIND_FOR` late.
DEATHS = 3  # Processes are crashing if this many have died one after another within `DEATHS_WITHIN`.

# These are in seconds.
PAST_LIMIT = 3.0  # A tick has this long to end in after its time limit.
UNSERVED_FOR = 60.0  # Work may wait this long for a process.
WORKER_WAIT = 600.0  # A run may wait this long for a worker.
BEHIND_FOR = 3600.0  # A run may wait this long behind one other.
DEATHS_WITHIN = 900.0


class Standing(NamedTuple):
    """How a run in progress stands."""

    job: str
    reason: str
    scheduled: float
    wait: Wait | None  # It is None if the run is running or lingering.
    since: float  # From this time it has been running, or has waited with no progress in front of it.
    host: str = ""
    timed_out_at: float | None = None
    postponements: int = 0

    @property
    def is_task(self) -> bool:
        return self.reason == Reason.enqueue


class Skipping(NamedTuple):
    """A job whose latest ticks were overlapped."""

    skips: int
    runs: Sequence[Standing]


class HeldUp(NamedTuple):
    """The first run that waits at a gate, and the run that has held the gate since `since`."""

    waiter: Standing
    holder: Standing
    since: float


class Unclaimed(NamedTuple):
    """A job whose tick no process has handed out."""

    job: str
    due: float
    missing_process: str | None


class Conflict(NamedTuple):
    job: str
    since: float
    host: str  # This one disagrees.
    theirs: str
    in_force: str


class Death(NamedTuple):
    host: str
    started: float
    last_seen: float


class Fault(NamedTuple):
    """Something that a process was given to run, and cannot load."""

    source: str  # This is a job's name, or a file's.
    since: float
    message: str


class Facts(NamedTuple):
    failing: Sequence[Failing] = ()
    runs: Sequence[Standing] = ()
    skipping: Sequence[Skipping] = ()
    held_up: Sequence[HeldUp] = ()
    unclaimed: Sequence[Unclaimed] = ()
    conflicts: Sequence[Conflict] = ()
    deaths: Sequence[Death] = ()
    faults: Sequence[Fault] = ()


def find(facts: Facts, now: float) -> list[Problem]:
    """The problems, oldest first. A job has at most one of each kind, which is the first that is found."""
    found: dict[tuple[str, str], Problem] = {}
    for source in (_failing, _stuck, _overdue, _others):
        for problem in source(facts, now):
            found.setdefault((problem.kind, problem.job), problem)
    return sorted(found.values(), key=lambda problem: (problem.since, problem.job, problem.kind))


def _failing(facts: Facts, now: float) -> Iterator[Problem]:
    for spell in sorted(facts.failing, key=lambda spell: not spell.is_task):
        if is_over(spell, now):
            continue
        if spell.is_task:
            yield words.failing_task(spell.name, spell.since, spell.error, spell.given_up)
        else:
            yield words.failing(spell.name, spell.since, spell.error, spell.host)


def _stuck(facts: Facts, now: float) -> Iterator[Problem]:
    runs = sorted(facts.runs, key=_longest_first)
    for run in runs:
        if run.timed_out_at is not None and run.timed_out_at < now - PAST_LIMIT:
            yield words.past_limit(run.job, run.since, now, run.host, is_task=run.is_task)
    for job in facts.skipping:
        counted = [run for run in job.runs if run.reason != Reason.backfill]
        if job.skips < SKIPS or not counted:
            continue
        run = min(counted, key=_foremost_first)
        if run.wait is None:
            yield words.overlapping(run.job, run.since, now, run.host)
        elif run.wait.lack != "pause":
            yield words.blocked(run.job, run.scheduled, now, run.wait.words)
    for run in sorted(runs, key=lambda run: run.scheduled):
        is_paused = run.wait is not None and run.wait.lack == "pause"
        is_late = run.scheduled < now - BEHIND_FOR
        if not run.is_task and run.postponements >= POSTPONEMENTS and is_late and not is_paused:
            yield words.postponing(run.job, run.scheduled, run.postponements)


def _overdue(facts: Facts, now: float) -> Iterator[Problem]:
    for tick in facts.unclaimed:
        if tick.due >= now - UNSERVED_FOR:
            continue
        why = "no process has taken it"
        if tick.missing_process is not None:
            why = f"it needs {tick.missing_process}"
        yield words.overdue(tick.job, tick.due, now, why)
    for run in sorted(facts.runs, key=_longest_first):
        if run.wait is None:
            continue
        if run.wait.lack == "process" and run.since < now - UNSERVED_FOR:
            yield words.overdue(run.job, run.since, now, f"it needs {run.wait.words}", is_task=run.is_task)
        elif run.wait.lack == "worker" and run.since < now - WORKER_WAIT:
            yield words.overdue(run.job, run.since, now, "it is waiting for a worker", is_task=run.is_task)
    for waiter, holder, since in sorted(facts.held_up, key=lambda each: each.waiter.since):
        since = max(since, waiter.since)
        is_paused = any(run.wait is not None and run.wait.lack == "pause" for run in (waiter, holder))
        if waiter.wait is not None and since < now - BEHIND_FOR and not is_paused:
            holder_waits_for = None if holder.wait is None else holder.wait.words
            why = words.behind(waiter.wait.words, holder.job, holder.host, holder_waits_for)
            yield words.overdue(waiter.job, since, now, why, is_task=waiter.is_task)


def _others(facts: Facts, now: float) -> Iterator[Problem]:
    for each in facts.conflicts:
        yield words.conflict(each.job, each.since, each.host, each.theirs, each.in_force)
    for fault in sorted(facts.faults, key=lambda fault: fault.since):
        yield words.invalid(fault.source, fault.since, fault.message)
    deaths = _one_after_another([each for each in facts.deaths if each.last_seen > now - DEATHS_WITHIN])
    if len(deaths) >= DEATHS:
        yield words.crashing(deaths[0].last_seen, len(deaths), deaths[-1].host)


def _one_after_another(deaths: Sequence[Death]) -> list[Death]:
    """Processes that were killed together, as by a deploy, count once."""
    chain: list[Death] = []
    for death in sorted(deaths, key=lambda death: death.last_seen):
        if not chain or death.started >= chain[-1].last_seen:
            chain.append(death)
    return chain


def _foremost_first(run: Standing) -> tuple[bool, bool, float]:
    """A run that waits for another of its job is not the one that holds the job up."""
    return run.wait is not None, run.wait is not None and run.wait.lack == "series", run.scheduled


def _longest_first(run: Standing) -> float:
    return run.since
