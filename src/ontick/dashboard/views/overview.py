"""The state of the whole scheduler: its problems, what it is running, its timeline and its processes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from starlette.responses import Response

from ontick.checks import one_of
from ontick.dashboard.run_lists import whole_load
from ontick.dashboard.timeline import SPANS, Mark, Window
from ontick.dashboard.visit import Visit
from ontick.dashboard.wording import CUT_OFF, status
from ontick.errors import CronError
from ontick.job import CronJob, timeline_of_job
from ontick.monitoring.problems import Problem
from ontick.run import Outcome, Run
from ontick.runtime.activity import Activity
from ontick.scheduler import Scheduler

_ROWS = 20
_RUNS_DRAWN = 20_000  # The rows share these.
_FIRST_PROBLEMS, _PROBLEMS = 5, 100
_RUNNING = 200
_WIDE_BLANK = 5  # percent of the timeline's width


class Blank(NamedTuple):
    """The start of a row, where there may have been runs that cannot be drawn."""

    width: float
    reason: str


class Row(NamedTuple):
    job: CronJob
    counts: Counter[Outcome]
    marks: list[Mark]
    earlier: Activity | None  # its last run, if that was before the timeline begins
    later: datetime | None  # its next tick, if that is after the timeline ends
    blank: Blank | None


def overview(visit: Visit) -> Response:
    scheduler, search = visit.scheduler, visit.typed("q")
    window = Window(visit.now, one_of(visit.text("span", "hour"), "span", tuple(SPANS)))
    problems = scheduler.problems()[::-1]
    begun = scheduler.in_progress(limit=_RUNNING, begun=True)
    running = [run for run in begun if run.state == "running"]
    given_up = {name: scheduler.count_given_up(name, of="task") for name in scheduler.task_names}

    found = scheduler.find_jobs(search or None, offset=visit.offset(_ROWS), limit=_ROWS + 1)
    paged = visit.paged(found, _ROWS)
    jobs = {job.name or "": job for job in paged.items}
    if paged.next and not (paged.previous or search):  # A job in trouble is not left for a later page.
        jobs = _troubled(scheduler, problems[:_FIRST_PROBLEMS]) | jobs
    return visit.page(
        "overview.html",
        problems=problems[:_FIRST_PROBLEMS],
        problem_count=len(problems),
        kinds={problem.job: problem.kind for problem in problems},
        trouble=scheduler.status().trouble,
        job_count=scheduler.count_jobs(),
        running=running,
        cut_off=[run for run in begun if status(run) is CUT_OFF],
        given_up={name: count for name, count in given_up.items() if count},
        paused_tasks=scheduler.paused_tasks,
        load=whole_load(visit),
        window=window,
        rows=_rows(visit, window, jobs, running),
        paged=paged,
    )


def problems(visit: Visit) -> Response:
    newest_first = visit.scheduler.problems()[::-1]
    return visit.page("problems.html", paged=visit.paged(newest_first[visit.offset(_PROBLEMS) :], _PROBLEMS))


def processes(visit: Visit) -> Response:
    return visit.page("processes.html")


def _rows(visit: Visit, window: Window, jobs: dict[str, CronJob], running: Sequence[Run]) -> list[Row]:
    scheduler = visit.scheduler
    limit = _RUNS_DRAWN // max(len(jobs), 4)
    span, step = timedelta(seconds=SPANS[window.span]), timedelta(seconds=window.step)
    past = scheduler.activity(jobs, limit, since=span, step=step, of="job")
    earlier = scheduler.activity([name for name in jobs if not past[name]], 1, of="job")
    rows = []
    for name, job in jobs.items():
        coming, later = [], None
        if visit.processes and job.state == "active":
            coming = window.coming(job)
            if not coming:
                later = job.next_date()
        going = window.running([run for run in running if run.job == name and run.reason != "enqueue"])
        rows.append(
            Row(
                job=job,
                counts=_counts(past[name]),
                marks=[*window.ended(name, past[name]), *going, *coming],
                earlier=next(iter(earlier.get(name, ())), None),
                later=later,
                blank=_blank(scheduler, window, job, past[name], limit),
            )
        )
    return rows


def _blank(
    scheduler: Scheduler, window: Window, job: CronJob, past: Sequence[Activity], limit: int
) -> Blank | None:
    """History keeps only so many runs, and the time before them must not look like an outage."""
    if not past:
        return None
    count = _counts(past).total()
    # History holds on to a job's last failure and last success, however much has gone since.
    is_held_on_to = len(past) > 1 and past[0].runs == 1 and past[0].outcome != past[1].outcome
    first = past[1] if is_held_on_to else past[0]
    width = window.x(first.start.timestamp())
    if width < _WIDE_BLANK:
        return None
    if count >= limit:
        return Blank(width, f"only its last {count:,} runs are drawn")
    start = datetime.fromtimestamp(window.start, window.now.tzinfo)
    first_tick = None
    with suppress(CronError):  # Its calendar has no more data.
        first_tick = timeline_of_job(job).after(window.start)
    if first_tick is None or window.x(first_tick) > width - _WIDE_BLANK:
        return None
    if len(scheduler.history(job.name, 2, before=start, of="job")) == 2:
        return None
    return Blank(width, "it is new, or older runs are not kept")


def _counts(past: Sequence[Activity]) -> Counter[Outcome]:
    counts = Counter[Outcome]()
    for each in past:
        counts[each.outcome] += each.runs
    return counts


def _troubled(scheduler: Scheduler, problems: Sequence[Problem]) -> dict[str, CronJob]:
    jobs = {}
    for problem in problems:
        with suppress(CronError):  # It is a stored job that this version cannot read.
            job = scheduler.get(problem.job)
            if job:
                jobs[problem.job] = job
    return jobs
