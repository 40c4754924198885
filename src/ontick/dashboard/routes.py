"""The dashboard's addresses, and the page that each kind of error gets."""

import mimetypes
from collections.abc import Callable
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ontick.dashboard.gate import USER, refuse
from ontick.dashboard.views import backfill, bulk, editing, jobs, overview, runs, tasks
from ontick.dashboard.visit import Visit
from ontick.errors import CronError, UnknownJobError, UnknownRunError
from ontick.scheduler import Scheduler

View: TypeAlias = Callable[[Visit], Response]

_LARGEST_FORM = 4_000_000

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
    "in-progress": runs.in_progress,
    "tasks": tasks.tasks,
    "task": tasks.task,
}
_FORMS: dict[str, View] = {
    "new": editing.new_form,
    "edit": editing.edit_form,
    "delete": editing.delete_form,
    "backfill": backfill.backfill_form,
    "rerun": runs.rerun_form,
    "rerun-many": bulk.rerun_form,
    "cancel-all": bulk.cancel_form,
}
_CHANGES: dict[str, View] = {
    "new": editing.create,
    "edit": editing.edit,
    "delete": editing.delete,
    "backfill": backfill.backfill,
    "pause": jobs.pause,
    "resume": jobs.resume,
    "trigger": jobs.trigger,
    "cancel": runs.cancel,
    "rerun": runs.rerun,
    "rerun-many": bulk.rerun_chosen,
    "rerun-all": bulk.rerun_all,
    "cancel-all": bulk.cancel_all,
}


def routes(scheduler: Scheduler, read_only: bool) -> list[BaseRoute]:
    def page(path: str, view: View) -> Route:
        async def endpoint(request: Request) -> Response:
            visit = Visit(scheduler, read_only, request.scope[USER], path, request.query_params)
            return await run_in_threadpool(_answer, view, visit, is_change=False)

        return Route(f"/{path}", endpoint, methods=["GET"])

    def change(path: str, view: View) -> Route:
        async def endpoint(request: Request) -> Response:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > _LARGEST_FORM:
                    return refuse(f"A form can have at most {_LARGEST_FORM:,} bytes.", 413)
            visit = Visit(scheduler, read_only, request.scope[USER], path, QueryParams(bytes(body)))
            response = await run_in_threadpool(_answer, view, visit, is_change=True)
            # To a script, the dashboard's redirect would look the same as one to a login page.
            if "ontick-script" in request.headers and "location" in response.headers:
                return Response(status_code=204, headers={"Ontick-Location": response.headers["location"]})
            return response

        return Route(f"/{path}", endpoint, methods=["POST"])

    # Python takes these from Windows's registry, which often has text/plain, and a browser then refuses them.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    pages: dict[str, View] = dict.fromkeys(_CHANGES, _not_sent) | _PAGES | _FORMS
    if read_only:
        pages |= dict.fromkeys(_FORMS, _read_only)
    return [
        *(page(path, view) for path, view in pages.items()),
        *(change(path, view) for path, view in _CHANGES.items()),
        Mount("/static", StaticFiles(packages=[("ontick.dashboard", "static")])),
    ]


def _read_only(visit: Visit) -> Response:
    return visit.error_page(403, "This dashboard is read-only", "Nothing can be changed from here.")


def _not_sent(visit: Visit) -> Response:
    """A login page sends people here if their login had ended when they pressed a button."""
    message = "You may have been signed out when you pressed the button. Go back, and press it again."
    return visit.error_page(405, "Nothing was changed", message)


def _answer(view: View, visit: Visit, *, is_change: bool) -> Response:
    try:
        return view(visit)
    except (UnknownJobError, UnknownRunError) as error:
        return visit.error_page(404, "Not found", str(error))
    except CronError as error:
        return visit.error_page(400, "That cannot be done", str(error))
    except OSError as error:  # It is a `StoreError`, whose module may need an extra.
        return visit.error_page(503, "The database is away", str(error), retries=not is_change)
