"""The list of jobs, one job, and steering it."""

from collections.abc import Sequence
from datetime import timedelta
from statistics import median
from typing import Any, NamedTuple, cast

from starlette.responses import Response

from ontick.dashboard.views.editing import why_fixed
from ontick.dashboard.views.runs import history_page
from ontick.dashboard.visit import Visit, redirect
from ontick.dashboard.wording import OUTCOMES
from ontick.errors import CronError
from ontick.runtime.activity import Activity
from ontick.schedule import timeline_of
from ontick.schedule.clock_changes import clock_change
from ontick.summary import summary_of

_JOBS = 30
_GLANCE = 12
_BARS = 60
_HISTORY = 20


class Durations(NamedTuple):
    bars: list[tuple[Activity, float]]  # each with its height, as a share of the longest
    longest: timedelta
    median: timedelta


def jobs(visit: Visit) -> Response:
    scheduler = visit.scheduler
    found = scheduler.find_jobs(
        visit.typed("q") or None,
        state=cast(Any, visit.text("state") or None),
        queue=visit.typed("queue") or None,
        order=cast(Any, visit.text("order", "name")),
        offset=visit.offset(_JOBS),
        limit=_JOBS + 1,
    )
    paged = visit.paged(found, _JOBS)
    rows = [(job, summary_of(job)) for job in paged.items]
    queues = {queue for process in visit.processes for queue in process.queues or ()}
    return visit.page(
        "jobs.html",
        rows=rows,
        paged=paged,
        glances=scheduler.activity([summary.name for _, summary in rows], _GLANCE),
        kinds={problem.job: problem.kind for problem in scheduler.problems()},
        job_count=scheduler.count_jobs(),
        queues=sorted(queues | {summary.queue for _, summary in rows}),
        can_add=not visit.read_only and not why_fixed(scheduler) and scheduler.task_names,
    )


def job(visit: Visit) -> Response:
    scheduler, found = visit.scheduler, visit.job()
    summary = summary_of(found)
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
        zone=timeline_of(found.cron_time).zone,
        coming=[(tick, clock_change(found.cron_time, tick)) for tick in found.next_dates(5)],
        problems=[problem for problem in scheduler.problems() if problem.job == summary.name],
        in_progress=scheduler.in_progress(summary.name, 10),
        durations=_durations(scheduler.activity([summary.name], _BARS)[summary.name]),
        history=history_page(visit, _HISTORY),
    )


def go(visit: Visit) -> Response:
    """To the page of whatever a run or a problem names: a job, or else a task or a job that is gone."""
    name = visit.text("name")
    return redirect("job" if visit.scheduler.get(name) else "runs", name=name)


def pause(visit: Visit) -> Response:
    visit.scheduler.pause(name := visit.text("name"))
    return visit.changed(f"paused job {name!r}", "job", name=name, done="paused")


def resume(visit: Visit) -> Response:
    visit.scheduler.resume(name := visit.text("name"))
    return visit.changed(f"resumed job {name!r}", "job", name=name, done="resumed")


def trigger(visit: Visit) -> Response:
    run = visit.scheduler.trigger(name := visit.text("name"))
    return visit.changed(f"triggered job {name!r}", "run", id=run.id, done="triggered")


def _durations(runs: Sequence[Activity]) -> Durations | None:
    timed = [(run, run.end - run.start) for run in runs if OUTCOMES[run.outcome].tone != "skipped"]
    if not timed:
        return None
    longest = max(length for _, length in timed)
    bars = [(run, length / longest if longest else 0) for run, length in timed]
    return Durations(bars, longest, timedelta(seconds=median(length.total_seconds() for _, length in timed)))
