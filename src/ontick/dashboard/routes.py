"""The dashboard's addresses, and the page that each kind of error gets."""

from collections.abc import Callable
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ontick.dashboard.gate import USER
from ontick.dashboard.views import editing, jobs, overview, runs
from ontick.dashboard.visit import Visit
from ontick.errors import CronError, UnknownJobError, UnknownRunError
from ontick.masking import mask
from ontick.scheduler import Scheduler

View: TypeAlias = Callable[[Visit], Response]

# A name or an id goes in the query, where a slash or a dot in it means nothing to a proxy.
_PAGES: dict[str, View] = {
    "": overview.overview,
    "problems": overview.problems,
    "processes": overview.processes,
    "jobs": jobs.jobs,
    "job": jobs.job,
    "go": jobs.go,
    "runs": runs.runs,
    "run": runs.run,
    "tasks": runs.tasks,
}
_FORMS: dict[str, View] = {
    "new": editing.new_form,
    "edit": editing.edit_form,
    "delete": editing.delete_form,
    "backfill": jobs.backfill_form,
    "rerun-many": runs.rerun_many_form,
}
_CHANGES: dict[str, View] = {
    "new": editing.create,
    "edit": editing.edit,
    "delete": editing.delete,
    "backfill": jobs.backfill,
    "pause": jobs.pause,
    "resume": jobs.resume,
    "trigger": jobs.trigger,
    "cancel": runs.cancel,
    "rerun": runs.rerun,
    "rerun-many": runs.rerun_many,
}


def routes(scheduler: Scheduler, read_only: bool) -> list[BaseRoute]:
    def route(method: str, path: str, view: View) -> Route:
        async def endpoint(request: Request) -> Response:
            parameters = QueryParams(await request.body()) if method == "POST" else request.query_params
            visit = Visit(scheduler, read_only, request.scope[USER], path, parameters)
            return await run_in_threadpool(_answer, view, visit, is_change=method == "POST")

        return Route(f"/{path}", endpoint, methods=[method])

    pages = _PAGES | (dict.fromkeys(_FORMS, _read_only) if read_only else _FORMS)
    return [
        *(route("GET", path, view) for path, view in pages.items()),
        *(route("POST", path, view) for path, view in _CHANGES.items()),
        Mount("/static", StaticFiles(packages=[("ontick.dashboard", "static")])),
    ]


def _read_only(visit: Visit) -> Response:
    message = "Nothing can be changed from here."
    return visit.page("error.html", 403, title="This dashboard is read-only", message=message, retries=False)


def _answer(view: View, visit: Visit, *, is_change: bool) -> Response:
    try:
        return view(visit)
    except (UnknownJobError, UnknownRunError) as error:
        status, title, message = 404, "Not found", str(error)
    except CronError as error:
        status, title, message = 400, "That cannot be done", str(error)
    except OSError as error:  # a `StoreError`, whose module needs the store's extra
        status, title, message = 503, "The database is away", str(error)
    retries = status == 503 and not is_change
    return visit.page("error.html", status, title=title, message=mask(message), retries=retries)
