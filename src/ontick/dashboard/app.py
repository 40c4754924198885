"""The dashboard as an ASGI and as a WSGI application."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from a2wsgi import ASGIMiddleware
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from ontick.checks import flag
from ontick.dashboard.gate import Authorize, Gate, Verdict
from ontick.dashboard.routes import routes
from ontick.errors import CronError
from ontick.scheduler import Scheduler

log = logging.getLogger("ontick.dashboard")

_VERDICT = "ontick.verdict"


def create_app(scheduler: Scheduler, *, authorize: Authorize, read_only: bool = False) -> ASGIApp:
    """The dashboard as an ASGI application, which can be mounted under any prefix.

    Example:
        app.mount("/ontick", create_app(scheduler, authorize=lambda request: request.session.get("admin")))

    Args:
        scheduler: What to show. With a store, it need not be started.
        authorize: A function or a coroutine function, which is given each Starlette `Request`. It returns
            True, or the user's name for the log of changes. False, None or "" refuses the request with 403.
        read_only: Refuse every change, and show no button for one.
    """
    if not isinstance(scheduler, Scheduler):
        raise CronError(f"the dashboard needs a Scheduler, not {type(scheduler).__name__}")
    gate = Middleware(Gate, _checked(authorize), flag(read_only, "read_only"))
    return Starlette(routes=routes(scheduler, read_only), middleware=[gate])


def create_wsgi_app(
    scheduler: Scheduler, *, authorize: Callable[[WSGIEnvironment], Verdict], read_only: bool = False
) -> WSGIApplication:
    """The dashboard as a WSGI application. Its prefix is the environ's SCRIPT_NAME.

    Example:
        dashboard = create_wsgi_app(scheduler, authorize=lambda environ: environ.get("REMOTE_USER"))

    Args:
        scheduler: As for `create_app`.
        authorize: As for `create_app`, but a plain function that is given the environ, in the request's
            own thread.
        read_only: As for `create_app`.
    """
    _checked(authorize)
    app = create_app(
        scheduler, authorize=lambda request: request.scope["wsgi_environ"][_VERDICT], read_only=read_only
    )

    async def logging_failures(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except Exception:  # Starlette has answered with a 500, and the adapter would tell no one why
            log.exception("The dashboard failed to answer a request")

    adapter = cast(WSGIApplication, ASGIMiddleware(cast(Any, logging_failures)))

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # The body is read whole, since one that nobody reads would leave a task pending in the adapter.
        return list(adapter({**environ, _VERDICT: authorize(environ)}, start_response))

    return application


def _checked(authorize: Any) -> Any:
    if not callable(authorize):
        raise CronError(f"authorize must be a function of the request, not {type(authorize).__name__}")
    return authorize
