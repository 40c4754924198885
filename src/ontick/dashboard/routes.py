"""The dashboard's addresses."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from ontick.scheduler import Scheduler


def routes(scheduler: Scheduler, read_only: bool) -> list[BaseRoute]:
    def overview(request: Request) -> Response:
        return PlainTextResponse("\n".join(job.name or "" for job in scheduler.find_jobs()))

    return [Route("/", overview)]
