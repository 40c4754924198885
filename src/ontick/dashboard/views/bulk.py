"""Rerunning and cancelling many runs at once."""

from datetime import UTC, timedelta

from starlette.responses import Response

from ontick.dashboard.views.runs import GIVEN_UP, history_page, matching
from ontick.dashboard.visit import Visit, redirect
from ontick.durations import is_duration, to_seconds
from ontick.errors import CronError
from ontick.words import plural

_MOST_CHOSEN = 500
_LISTED = 200


def rerun_form(visit: Visit) -> Response:
    name, outcome, since = visit.text("name"), visit.text("outcome", GIVEN_UP), visit.text("since")
    if is_duration(since):  # so that the button's period is the one that was counted
        since = (visit.now.astimezone(UTC) - timedelta(seconds=to_seconds(since, "since"))).isoformat()
    total = None
    if outcome == GIVEN_UP and not visit.text("until"):
        total = visit.scheduler.count_given_up(name or None, matching=matching(visit), since=since or None)
    history = history_page(visit, _LISTED, outcome)
    return visit.page(
        "rerun_many.html", name=name, outcome=outcome, since=since, total=total, history=history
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
                if not (run and run.rerun_id):  # if someone else has rerun it, nothing is wrong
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
    name = visit.text("name")
    count = visit.scheduler.rerun_all(name, matching=matching(visit), since=visit.text("since") or None)
    left = max(visit.number("count", 1) - count, 0)
    what = f"reran {plural(count, 'run')} of {name!r}"
    return visit.changed(what, "runs", name=name, done="queued", count=count, left=left)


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
