"""Who may see the dashboard, and which requests may change something."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Verdict: TypeAlias = bool | str | None
Authorize: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]

USER = "ontick.user"  # Under this key, the scope has the name that `authorize` gave, or None.

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Gate:
    """Middleware that stands before every page, so that none can forget a check."""

    def __init__(self, app: ASGIApp, authorize: Authorize, read_only: bool) -> None:
        self._app, self._authorize, self._read_only = app, authorize, read_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = None
        if scope["type"] == "http":
            refusal = await self._refusal(Request(scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        verdict = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if not isinstance(verdict, Verdict):  # An anonymous user or a redirect would count as true.
            raise TypeError(f"authorize must return a bool, a name or None, not {type(verdict).__name__}")
        if not verdict:
            return refuse("You are not signed in, or not allowed to see this dashboard.")
        request.scope[USER] = verdict if isinstance(verdict, str) else None
        if request.method in ("GET", "HEAD"):
            return None
        if self._read_only:
            return refuse("This dashboard is read-only.")
        if not _is_same_origin(request):
            return refuse("A change must come from the dashboard's own pages.")
        return None


def refuse(reason: str, status: int = 403) -> Response:
    """The header tells the pages' script that these are the dashboard's words, and not a proxy's."""
    return PlainTextResponse(reason, status, {"Ontick-Refusal": "1"})


def _is_same_origin(request: Request) -> bool:
    """Browsers send Sec-Fetch-Site only over HTTPS and to localhost, and Origin with every POST."""
    site = request.headers.get("sec-fetch-site")
    if site:
        return site == "same-origin"
    origin = request.headers.get("origin", "")
    return bool(origin) and origin.partition("://")[2] == request.headers.get("host")
