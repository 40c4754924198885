"""The list of jobs, one job, and steering it."""

from collections.abc import Sequence
from datetime import timedelta
from statistics import median
from typing import Any, NamedTuple, cast

from starlette.responses import Response

from ontick.dashboard.links import redirect
from ontick.dashboard.run_lists import history_page, in_progress_page
from ontick.dashboard.ticks import remarked
from ontick.dashboard.views.editing import why_fixed
from ontick.dashboard.visit import Visit
from ontick.dashboard.wording import OUTCOMES
from ontick.errors import CronError
from ontick.job import timeline_of_job
from ontick.runtime.activity import Activity
from ontick.summary import summary_of

_JOBS = 30
_GLANCE = 12
_BARS = 60
_IN_PROGRESS = 10
_HISTORY = 20
_COMING = 5


class Durations(NamedTuple):
    bars: list[tuple[Activity, float]]  # each with its height, as a share of the longest
    longest: timedelta
    median: timedelta


def jobs(visit: Visit) -> Response:
    scheduler, offset = visit.scheduler, visit.offset(_JOBS)
    filters: dict[str, Any] = {
        "search": visit.typed("q") or None,
        "state": visit.text("state") or None,
        "queue": visit.typed("queue") or None,
    }
    order = cast(Any, visit.text("order", "name"))
    paged = visit.paged(scheduler.find_jobs(**filters, order=order, offset=offset, limit=_JOBS + 1), _JOBS)
    match_count = None
    if any(filters.values()):
        match_count = offset + len(paged.items)
        if paged.next or paged.previous:
            match_count = scheduler.count_jobs(**filters)

    rows = [(job, summary_of(job)) for job in paged.items]
    queues = {queue for process in visit.processes for queue in process.queues or ()}
    return visit.page(
        "jobs.html",
        rows=rows,
        paged=paged,
        glances=scheduler.activity([summary.name for _, summary in rows], _GLANCE, of="job"),
        kinds={problem.job: problem.kind for problem in scheduler.problems()},
        job_count=scheduler.count_jobs(),
        match_count=match_count,
        queues=sorted(queues | {summary.queue for _, summary in rows}),
        can_add=not visit.read_only and not why_fixed(scheduler) and scheduler.task_names,
    )


def job(visit: Visit) -> Response:
    scheduler, found = visit.scheduler, visit.job()
    summary = summary_of(found)
    name = summary.name
    try:
        config, fixed = found.config, why_fixed(scheduler, found)
    except CronError as error:
        config, fixed = None, f"It cannot be edited here: {error}."
    return visit.page(
        "job.html",
        job=found,
        summary=summary,
        config=config,
        fixed=fixed,
        zone=timeline_of_job(found).zone,
        coming=remarked(found.cron_time, visit.now, found.next_dates(_COMING)),
        problems=[problem for problem in scheduler.problems() if problem.job == name],
        has_namesake=visit.task(name) is not None,
        in_progress=in_progress_page(visit, _IN_PROGRESS),
        durations=_durations(scheduler.activity([name], _BARS, of="job")[name]),
        history=history_page(visit, _HISTORY, visit.text("outcome")),
    )


def go(visit: Visit) -> Response:
    """To the page of whatever a run or a problem names: a job, a task, or one of them that is gone."""
    name = visit.text("name")
    is_task = visit.task(name) is not None
    if is_task and visit.runs_of == "task":
        return redirect("task", name=name)
    if visit.scheduler.get(name):
        return redirect("job", name=name)
    if is_task:
        return redirect("task", name=name)
    return redirect("runs", name=name)


def pause(visit: Visit) -> Response:
    name, kind = visit.text("name"), visit.runs_of or "job"
    visit.scheduler.pause(name)
    return visit.changed(f"paused {kind} {name!r}", kind, name=name, done=f"paused-{kind}")


def resume(visit: Visit) -> Response:
    name, kind = visit.text("name"), visit.runs_of or "job"
    visit.scheduler.resume(name)
    return visit.changed(f"resumed {kind} {name!r}", kind, name=name, done="resumed")


def trigger(visit: Visit) -> Response:
    name = visit.text("name")
    run = visit.scheduler.trigger(name)
    return visit.changed(f"triggered job {name!r}", "run", id=run.id)


def _durations(runs: Sequence[Activity]) -> Durations | None:
    timed = [(run, run.end - run.start) for run in runs if OUTCOMES[run.outcome].tone != "skipped"]
    if not timed:
        return None
    longest = max(length for _, length in timed)
    bars = [(run, length / (longest or timedelta(seconds=1))) for run, length in timed]
    return Durations(bars, longest, timedelta(seconds=median(length.total_seconds() for _, length in timed)))
