"""A web dashboard of a scheduler's jobs and runs, to mount in an ASGI or a WSGI application."""

from ontick.errors import needs_extra

with needs_extra("dashboard"):
    from ontick.dashboard.app import create_app, create_wsgi_app

__all__ = ["create_app", "create_wsgi_app"]
