"""The state of the whole scheduler: its problems, what it is running, its timeline and its processes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from starlette.responses import Response

from ontick.checks import one_of
from ontick.dashboard.timeline import SPANS, Mark, Window
from ontick.dashboard.visit import Visit
from ontick.errors import CronError
from ontick.job import CronJob
from ontick.monitoring.problems import Problem
from ontick.run import Outcome
from ontick.runtime.activity import Activity
from ontick.scheduler import Scheduler

_ROWS = 20
_RUNS_DRAWN = 20_000  # shared among the rows
_FIRST_PROBLEMS, _PROBLEMS = 5, 100
_IN_PROGRESS = 200


class Row(NamedTuple):
    job: CronJob
    counts: Counter[Outcome]
    marks: list[Mark]
    earlier: Activity | None  # its last run, if that was before the timeline begins


def overview(visit: Visit) -> Response:
    scheduler, search = visit.scheduler, visit.text("q")
    window = Window(visit.now, one_of(visit.text("span", "hour"), "span", tuple(SPANS)))
    problems = scheduler.problems()
    in_progress = scheduler.in_progress(limit=_IN_PROGRESS)
    running = [run for run in in_progress if run.state == "running"]

    paged = visit.paged(
        scheduler.find_jobs(search or None, offset=visit.offset(_ROWS), limit=_ROWS + 1), _ROWS
    )
    jobs = {job.name or "": job for job in paged.items}
    if paged.next and not (paged.previous or search):  # a job in trouble is not left for a later page
        jobs = _troubled(scheduler, problems[:_FIRST_PROBLEMS]) | jobs
    past = scheduler.activity(
        jobs,
        _RUNS_DRAWN // max(len(jobs), 4),
        since=timedelta(seconds=SPANS[window.span]),
        step=timedelta(seconds=window.step),
    )
    earlier = scheduler.activity([name for name in jobs if not past[name]], 1)
    rows = [
        Row(
            job,
            _counts(past[name]),
            window.marks(job, past[name], [run for run in running if run.job == name]),
            next(iter(earlier.get(name, ())), None),
        )
        for name, job in jobs.items()
    ]
    return visit.page(
        "overview.html",
        problems=problems[:_FIRST_PROBLEMS],
        problem_count=len(problems),
        kinds={problem.job: problem.kind for problem in problems},
        trouble=scheduler.status().trouble,
        job_count=scheduler.count_jobs(),
        processes=scheduler.processes(),
        running=running,
        waiting=len(in_progress) - len(running),
        has_more=len(in_progress) == _IN_PROGRESS,
        window=window,
        rows=rows,
        paged=paged,
    )


def problems(visit: Visit) -> Response:
    found = visit.scheduler.problems()
    return visit.page("problems.html", paged=visit.paged(found[visit.offset(_PROBLEMS) :], _PROBLEMS))


def processes(visit: Visit) -> Response:
    return visit.page("processes.html", processes=visit.scheduler.processes())


def _counts(past: Sequence[Activity]) -> Counter[Outcome]:
    counts = Counter[Outcome]()
    for each in past:
        counts[each.outcome] += each.runs
    return counts


def _troubled(scheduler: Scheduler, problems: Sequence[Problem]) -> dict[str, CronJob]:
    jobs = {}
    for problem in problems:
        with suppress(CronError):  # a stored job that this version cannot read
            if job := scheduler.get(problem.job):
                jobs[problem.job] = job
    return jobs
