"""The dashboard behind Django's login: `path("ontick/", include("ontick.django.urls"))`."""

import asyncio
from contextlib import suppress
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync
from django.apps import apps
from django.conf import global_settings, settings
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, re_path, reverse
from django.views.decorators.csrf import csrf_exempt

from ontick.dashboard import create_app
from ontick.django.project import get_scheduler

_USER = "ontick.django.user"


@csrf_exempt  # the dashboard itself refuses a change that comes from another site
@non_atomic_requests(using=get_scheduler().database.alias)
def dashboard(request: HttpRequest, page: str = "") -> HttpResponse:
    """It takes the permission `ontick.view_job` to look, and `ontick.change_job` to act."""
    user: Any = request.user
    if not user.is_authenticated:
        return redirect_to_login(request.get_full_path(), _login_url())
    may_change = user.has_perm("ontick.change_job")
    if not (may_change or user.has_perm("ontick.view_job")):
        raise PermissionDenied("This takes the permission ontick.view_job.")
    scope = _scope(request, page) | {_USER: user.get_username() or True}
    with get_scheduler().database.lending():
        return async_to_sync(_call)(_application(read_only=not may_change), scope, request.body)


# The view finds the login page itself, where LoginRequiredMiddleware would know only LOGIN_URL.
dashboard.login_required = False  # type: ignore[attr-defined]

app_name = "ontick"
urlpatterns = [re_path(r"^$", dashboard, name="dashboard"), re_path(r"^(?P<page>.+)$", dashboard)]


@cache
def _application(*, read_only: bool) -> Any:
    return create_app(get_scheduler(), authorize=lambda request: request.scope[_USER], read_only=read_only)


def _login_url() -> str | None:
    """The admin's, in a project that has no login page of its own."""
    if global_settings.LOGIN_URL == settings.LOGIN_URL and apps.is_installed("django.contrib.admin"):
        for name in ("login", "admin:login"):
            with suppress(NoReverseMatch):
                return reverse(name)
    return None


def _scope(request: HttpRequest, page: str) -> dict[str, Any]:
    """The request in ASGI's form, for an application that is mounted at the dashboard's prefix."""
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": request.get_host()}
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(page).removesuffix("/"),
        "query_string": request.GET.urlencode().encode(),
        "headers": [
            (name.encode("latin-1"), str(value).encode("latin-1")) for name, value in headers.items()
        ],
    }


async def _call(application: Any, scope: dict[str, Any], body: bytes) -> HttpResponse:
    """What the application raises comes through, so Django reports it as it does any view's error."""
    response = HttpResponse()
    del response["Content-Type"]
    received = asyncio.Queue[dict[str, Any]]()
    received.put_nowait({"type": "http.request", "body": body})

    async def send(message: dict[str, Any]) -> None:
        response.status_code = message.get("status", response.status_code)
        for name, value in message.get("headers", ()):
            if name == b"set-cookie":
                response.cookies.load(value.decode("latin-1"))
            else:
                response[name] = value
        response.write(message.get("body", b""))

    await application(scope, received.get, send)
    return response
