"""Lists of runs, and one run with its buttons."""

import json
from typing import Any, NamedTuple, cast

from starlette.responses import Response

from ontick.control import LONGEST_OUTPUT
from ontick.dashboard.visit import Paged, Visit, redirect
from ontick.errors import CronError, UnknownRunError
from ontick.run import Run
from ontick.runtime.activity import RunsOf

GIVEN_UP = "given_up"  # in place of an outcome: the runs that were given up, and that nobody has rerun

_RUNS = 50
_FIRST_IN_PROGRESS = 10


class InProgress(NamedTuple):
    runs: list[Run]
    running: int
    waiting: int


def matching(visit: Visit) -> Any:
    """What the search box asks of a run's payload or meta: a value, or a JSON object of keys with theirs."""
    text = visit.typed("match")
    if not text.startswith("{"):
        return text or None
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CronError(f'a search that begins with "{{" must be JSON: {error}') from None


def first_in_progress(visit: Visit, of: RunsOf | None, limit: int = _FIRST_IN_PROGRESS) -> InProgress:
    scheduler, name, wanted = visit.scheduler, visit.text("name") or None, matching(visit)
    running, waiting = scheduler.count_in_progress(name, matching=wanted, of=of)
    after = None
    if visit.text("after"):
        after = scheduler.get_run(visit.text("after"))
    runs = []
    if running or waiting:
        runs = scheduler.in_progress(name, limit, matching=wanted, after=after, of=of)
    return InProgress(runs, running, waiting)


def history_page(visit: Visit, size: int, outcome: str, of: RunsOf | None = None) -> Paged[Run]:
    """The finished runs that the parameters choose. A page starts after a run, so new ones do not move it."""
    scheduler, name = visit.scheduler, visit.text("name") or None
    before: Run | str | None = visit.text("until") or None
    newest = None
    if visit.text("before"):
        newest = visit.here(before=None, attempt=None)
        before = _attempt(scheduler.attempts(visit.text("before")), visit.number("attempt", 1))
        if before is None:  # it has left history, and so has what is older
            return Paged([], newest, None)

    filters = {"matching": matching(visit), "since": visit.text("since") or None, "before": before}
    if outcome == GIVEN_UP:
        found = scheduler.given_up(name, size + 1, **filters)
    else:
        found = scheduler.history(name, size + 1, outcome=outcome or None, of=of, **filters)

    older = None
    if len(found) > size:
        older = visit.here(before=found[size - 1].id, attempt=found[size - 1].attempt)
    return Paged(found[:size], newest, older)


def runs_page(visit: Visit, template: str, of: RunsOf | None, **values: Any) -> Response:
    wants_in_progress = not any(visit.text(name) for name in ("outcome", "before", "since", "until"))
    is_backlogged = wants_in_progress and visit.load.is_backlogged
    in_progress = None
    if wants_in_progress and not is_backlogged:
        in_progress = first_in_progress(visit, of)
    return visit.page(
        template,
        name=visit.text("name"),
        in_progress=in_progress,
        is_backlogged=is_backlogged,
        history=history_page(visit, _RUNS, visit.text("outcome"), of),
        **values,
    )


def runs(visit: Visit) -> Response:
    return runs_page(visit, "runs.html", cast(RunsOf, visit.text("of")) or None)


def in_progress(visit: Visit) -> Response:
    found = first_in_progress(visit, None, _RUNS + 1)
    first = later = None
    if visit.text("after"):
        first = visit.here(after=None)
    if len(found.runs) > _RUNS:
        later = visit.here(after=found.runs[_RUNS - 1].id)
    paged = Paged(found.runs[:_RUNS], first, later)
    return visit.page("in_progress.html", name=visit.text("name"), in_progress=found, paged=paged)


def run(visit: Visit) -> Response:
    attempts = _attempts(visit)
    latest = attempts[-1]
    shown = _attempt(attempts, visit.number("attempt", latest.attempt)) or latest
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


def _attempt(attempts: list[Run], number: int) -> Run | None:
    return next((run for run in reversed(attempts) if run.attempt == number), None)
