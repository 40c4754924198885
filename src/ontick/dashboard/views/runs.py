"""Lists of runs, and one run with its buttons."""

from typing import Any

from starlette.responses import Response

from ontick.control import LONGEST_OUTPUT
from ontick.dashboard.links import redirect
from ontick.dashboard.run_lists import attempt_of, history_page, in_progress_page, whole_load
from ontick.dashboard.visit import Visit
from ontick.errors import UnknownRunError
from ontick.run import Run

_RUNS = 50
_FIRST_IN_PROGRESS = 10


def runs(visit: Visit, template: str = "runs.html", **values: Any) -> Response:
    """The first runs in progress, and then history. A task's page is this one with more on it."""
    in_progress, is_backlogged = None, False
    if not any(visit.text(name) for name in ("outcome", "before", "since", "until")):
        # A store reads every waiting run to list some, which is too slow for a page that is about history.
        is_backlogged = whole_load(visit).is_backlogged
        if not is_backlogged:
            in_progress = in_progress_page(visit, _FIRST_IN_PROGRESS)
    return visit.page(
        template,
        name=visit.text("name"),
        in_progress=in_progress,
        is_backlogged=is_backlogged,
        history=history_page(visit, _RUNS, visit.text("outcome")),
        **values,
    )


def in_progress(visit: Visit) -> Response:
    return visit.page("in_progress.html", name=visit.text("name"), in_progress=in_progress_page(visit, _RUNS))


def run(visit: Visit) -> Response:
    attempts = _attempts(visit)
    latest = attempts[-1]
    shown = attempt_of(attempts, visit.number("attempt", latest.attempt)) or latest
    return visit.page("run.html", run=shown, latest=latest, attempts=attempts, longest_output=LONGEST_OUTPUT)


def cancel(visit: Visit) -> Response:
    """The run's own page says how far the cancel has got."""
    id = visit.text("id")
    if not visit.scheduler.cancel(id):
        return redirect("run", id=id, done="not-cancelled")
    return visit.changed(f"cancelled run {id}", "run", id=id)


def rerun_form(visit: Visit) -> Response:
    """Asks before repeating work that has been done."""
    return visit.page("rerun.html", run=_attempts(visit)[-1])


def rerun(visit: Visit) -> Response:
    id = visit.text("id")
    new = visit.scheduler.rerun(id, once=not visit.text("again"))
    return visit.changed(f"reran run {id} of {new.job!r} as {new.id}", "run", id=new.id, done="rerun")


def _attempts(visit: Visit) -> list[Run]:
    attempts = visit.scheduler.attempts(visit.typed("id"))
    if not attempts:
        raise UnknownRunError(visit.typed("id"))
    return attempts
