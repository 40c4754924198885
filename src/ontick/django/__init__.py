"""ontick as a Django app. Put "ontick.django" in INSTALLED_APPS, and import `scheduler` from here."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ontick.django.command_tick import ManagementCommand
    from ontick.django.stale_connections import close_stale_connections
    from ontick.scheduler import Scheduler

    scheduler: Scheduler

__all__ = ["ManagementCommand", "close_stale_connections", "scheduler"]

_MODULES = {"ManagementCommand": "command_tick", "close_stale_connections": "stale_connections"}


# Names are loaded on first use. The scheduler needs the settings, and gunicorn reads its hooks from this
# package before gevent has patched what Django imports.
def __getattr__(name: str) -> object:
    if name == "scheduler":
        return import_module("ontick.django.project").get_scheduler()
    if name in _MODULES:
        return getattr(import_module(f"ontick.django.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
