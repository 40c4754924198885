"""The dashboard on a port of its own, behind a token."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from threading import Thread

import uvicorn
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ontick.dashboard.app import create_app
from ontick.dashboard.gate import refuse
from ontick.dashboard.links import link
from ontick.masking import remember
from ontick.scheduler import Scheduler

TOKEN_VARIABLE = "ONTICK_DASHBOARD_TOKEN"


class TokenLogin:
    """Middleware that trades `?token=` for a cookie, and refuses a request that has neither."""

    def __init__(self, app: ASGIApp, token: str, cookie: str) -> None:
        self._app, self._cookie, self._proof = app, cookie, _digest(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._interception(Request(scope)) or self._app
        await answer(scope, receive, send)

    def _interception(self, request: Request) -> Response | None:
        query = dict(request.query_params)
        if secrets.compare_digest(_digest(query.pop("token", "")), self._proof):
            response = RedirectResponse(link(f"./{request.url.path.rpartition('/')[2]}", **query), 303)
            is_https = request.url.scheme == "https"
            response.set_cookie(self._cookie, self._proof, httponly=True, samesite="lax", secure=is_https)
            return response
        if secrets.compare_digest(request.cookies.get(self._cookie, "").encode(), self._proof.encode()):
            return None
        return refuse("Open the link that ontick printed when it started, with its ?token=.")


class Server:
    """It takes its port as it is made, so that one in use is an error before anything else starts."""

    def __init__(self, scheduler: Scheduler, host: str, port: int, *, read_only: bool = False) -> None:
        is_ipv6 = ":" in host
        try:
            self._socket = socket.create_server(
                (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
            )
        except OSError as error:
            raise OSError(f"the dashboard cannot listen on {host}, port {port}: {error.strerror}") from None
        port = self._socket.getsockname()[1]
        fixed = os.environ.get(TOKEN_VARIABLE, "").strip()
        if fixed:
            remember(fixed, TOKEN_VARIABLE)
        token = fixed or secrets.token_urlsafe(24)
        # A token that outlives the process is not printed, as output is often kept in a log.
        printed = f"${TOKEN_VARIABLE}" if fixed else token
        shown_host = f"[{host}]" if is_ipv6 else host
        self.link = f"http://{shown_host}:{port}/?token={printed}"
        app = create_app(scheduler, authorize=lambda request: True, read_only=read_only)
        # A browser shares a host's cookies among its ports, so the cookie's name has the port.
        login = TokenLogin(app, token, f"ontick-{port}")
        self._server = uvicorn.Server(
            uvicorn.Config(
                login,
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="warning",
                access_log=False,
                timeout_graceful_shutdown=2,
            )
        )

    def run(self) -> None:
        """Serve; in the main thread, until SIGINT or SIGTERM."""
        self._server.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = Thread(target=self.run, name="ontick-dashboard", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            thread.join(3)


def _digest(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()
