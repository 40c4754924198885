"""Runs: lists of them, one of them, those of each task, and cancelling and rerunning them."""

from starlette.responses import Response

from ontick.control import LONGEST_OUTPUT
from ontick.dashboard.visit import Paged, Visit, redirect
from ontick.errors import CronError, UnknownRunError
from ontick.run import Run
from ontick.words import plural

_RUNS = 50
_IN_PROGRESS = 20
_MOST_RERUNS = 500
_TASKS = 20
_COUNTED = 100  # of a task's runs in progress
_GLANCE = 20


def history_page(visit: Visit, size: int, outcome: str = "") -> Paged[Run]:
    """The finished runs that the parameters choose. A page starts after a run, so new ones do not move it."""
    scheduler, last = visit.scheduler, None
    newest = visit.here(before=None, attempt=None) if visit.text("before") else None
    if newest:
        number = visit.number("attempt", 1)
        last = next((run for run in scheduler.attempts(visit.text("before")) if run.attempt == number), None)
        if last is None:  # it has left history, and so has what is older
            return Paged([], newest, None)
    found = scheduler.history(
        visit.text("name") or None,
        size + 1,
        outcome=visit.text("outcome", outcome) or None,
        since=visit.text("since") or None,
        before=last or visit.text("until") or None,
    )
    runs = found[:size]
    older = visit.here(before=runs[-1].id, attempt=runs[-1].attempt) if len(found) > size else None
    return Paged(runs, newest, older)


def runs(visit: Visit) -> Response:
    name = visit.text("name")
    is_filtered = visit.text("outcome") or visit.text("before") or visit.text("until")
    in_progress = [] if is_filtered else visit.scheduler.in_progress(name or None, _IN_PROGRESS + 1)
    return visit.page(
        "runs.html",
        name=name,
        is_job=bool(name and visit.scheduler.get(name)),
        in_progress=in_progress[:_IN_PROGRESS],
        has_more=len(in_progress) > _IN_PROGRESS,
        history=history_page(visit, _RUNS),
    )


def run(visit: Visit) -> Response:
    attempts = visit.scheduler.attempts(visit.typed("id"))
    if not attempts:
        raise UnknownRunError(visit.typed("id"))
    latest = attempts[-1]
    number = visit.number("attempt", latest.attempt)
    shown = next((each for each in reversed(attempts) if each.attempt == number), latest)
    return visit.page("run.html", run=shown, latest=latest, attempts=attempts, longest_output=LONGEST_OUTPUT)


def tasks(visit: Visit) -> Response:
    scheduler = visit.scheduler
    paged = visit.paged(scheduler.task_names[visit.offset(_TASKS) :], _TASKS)
    return visit.page(
        "tasks.html",
        paged=paged,
        in_progress={name: scheduler.in_progress(name, _COUNTED) for name in paged.items},
        counted=_COUNTED,
        glances=scheduler.activity(paged.items, _GLANCE),
        served={task for process in visit.processes for task in process.tasks},
    )


def cancel(visit: Visit) -> Response:
    visit.scheduler.cancel(id := visit.text("id"))
    return visit.changed(f"cancelled run {id}", "run", id=id, done="cancelled")


def rerun(visit: Visit) -> Response:
    new = visit.scheduler.rerun(id := visit.text("id"))
    return visit.changed(f"reran run {id} of {new.job!r} as {new.id}", "run", id=new.id, done="rerun")


def rerun_many_form(visit: Visit) -> Response:
    history = history_page(visit, _MOST_RERUNS, "failed")
    given_up = [run for run in history.items if run.is_final and not run.rerun_id]
    return visit.page("rerun.html", name=visit.text("name"), history=history, runs=given_up)


def rerun_many(visit: Visit) -> Response:
    ids = list(dict.fromkeys(visit.parameters.getlist("id")))
    if not 0 < len(ids) <= _MOST_RERUNS:
        raise CronError(f"tick the runs to rerun, from 1 to {_MOST_RERUNS} of them")
    done, refusals = [], []
    try:
        for id in ids:
            try:
                # The form may be an old one, or have been sent twice.
                if (run := visit.scheduler.get_run(id)) and run.rerun_id:
                    raise CronError(f"run {id} has already been rerun, as {run.rerun_id}")
                visit.scheduler.rerun(id)
                done.append(id)
            except CronError as error:
                refusals.append(error)
    finally:
        if done:
            visit.record(f"reran runs {', '.join(done)}")
    if refusals:
        raise CronError(f"queued {plural(len(done), 'run')}, but {len(refusals)} could not be: {refusals[0]}")
    return redirect("runs", name=visit.text("name"), done="queued", count=len(done))
