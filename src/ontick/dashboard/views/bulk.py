"""Rerunning and cancelling many runs at once."""

from datetime import UTC, timedelta
from typing import NamedTuple

from starlette.responses import Response

from ontick.dashboard.links import redirect
from ontick.dashboard.run_lists import GIVEN_UP, history_filters, history_page, matching
from ontick.dashboard.visit import Visit
from ontick.durations import is_duration, to_seconds
from ontick.errors import CronError
from ontick.words import plural

_MOST_CHOSEN = 500
_LISTED = 200


class Offer(NamedTuple):
    """What "Rerun all" takes. Its period is fixed, so that the button reruns the runs that were counted."""

    total: int
    since: str
    until: str


def rerun_form(visit: Visit) -> Response:
    outcome = visit.text("outcome", GIVEN_UP)
    return visit.page(
        "rerun_many.html",
        name=visit.text("name"),
        outcome=outcome,
        offer=_offer(visit) if outcome == GIVEN_UP else None,
        history=history_page(visit, _LISTED, outcome),
    )


def rerun_chosen(visit: Visit) -> Response:
    scheduler = visit.scheduler
    ids = list(dict.fromkeys(visit.parameters.getlist("id")))
    if not 0 < len(ids) <= _MOST_CHOSEN:
        raise CronError(f"tick the runs to rerun, from 1 to {_MOST_CHOSEN} of them")
    done: list[str] = []
    refusals = []
    try:
        for id in ids:
            try:
                scheduler.rerun(id, once=True)
                done.append(id)
            except CronError as error:
                run = scheduler.get_run(id)
                if not (run and run.rerun_id):  # If someone else has rerun it, nothing is wrong.
                    refusals.append(error)
    except OSError as error:
        raise OSError(f"queued {len(done)} of {plural(len(ids), 'run')}, and then: {error}") from error
    finally:
        if done:
            visit.record(f"reran runs {', '.join(done)}")
    if refusals:
        raise CronError(f"queued {plural(len(done), 'run')}, but {len(refusals)} could not be: {refusals[0]}")
    return redirect(
        "runs", name=visit.text("name"), done="queued", count=len(done), left=len(ids) - len(done)
    )


def rerun_all(visit: Visit) -> Response:
    name, filters = visit.text("name"), history_filters(visit)
    count = visit.scheduler.rerun_all(**filters)
    visit.record(f"reran {plural(count, 'run')} of {name!r}")
    refused = visit.scheduler.count_given_up(**filters)
    if refused:
        raise CronError(f"queued {plural(count, 'run')}, but {refused} could not be: their job is gone")
    left = max(visit.number("count", 1) - count, 0)
    return redirect("runs", name=name, done="queued", count=count, left=left)


def cancel_form(visit: Visit) -> Response:
    if not visit.text("name"):
        raise CronError("waiting runs are cancelled for one job or task at a time")
    _, waiting = visit.scheduler.count_in_progress(visit.text("name"), matching=matching(visit))
    return visit.page("cancel_all.html", name=visit.text("name"), waiting=waiting)


def cancel_all(visit: Visit) -> Response:
    name = visit.text("name")
    count = visit.scheduler.cancel_all(name, matching=matching(visit))
    what = f"cancelled {plural(count, 'waiting run')} of {name!r}"
    return visit.changed(what, "runs", name=name, done="cancelled", count=count)


def _offer(visit: Visit) -> Offer | None:
    filters = history_filters(visit)
    since = visit.text("since")
    if is_duration(since):
        since = (visit.now.astimezone(UTC) - timedelta(seconds=to_seconds(since, "since"))).isoformat()
    newest = next(iter(visit.scheduler.given_up(**filters, limit=1)), None)
    if newest is None or newest.finished_at is None:
        return None
    until = (newest.finished_at.astimezone(UTC) + timedelta(microseconds=1)).isoformat()
    filters.update(since=since or None, before=until)
    return Offer(visit.scheduler.count_given_up(**filters), since, until)
