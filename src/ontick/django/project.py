"""The project's one scheduler, made from its settings."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS

from ontick.checks import namespace_or_default
from ontick.django.command_tick import ManagementCommand
from ontick.django.stale_connections import close_stale_connections
from ontick.errors import CronError, did_you_mean, needs_extra
from ontick.job import CronJob
from ontick.run import Run
from ontick.runtime.options import JobOptions, RunOptions
from ontick.runtime.spec import Schedule
from ontick.scheduler import Payload, Scheduler, When
from ontick.ticks.function import Callback

with needs_extra("django"):
    from ontick.django.database import DjangoDatabase

_KEYS = ["DATABASE", *(name.upper() for name in inspect.signature(Scheduler).parameters if name != "store")]


class DjangoScheduler(Scheduler):
    """A `Scheduler` whose store is one of the project's databases.

    Args:
        database: Its alias in DATABASES.
        **options: As for `Scheduler`.
    """

    def __init__(self, database: str = DEFAULT_DB_ALIAS, **options: Any) -> None:
        self.database = DjangoDatabase(database, namespace_or_default(options.get("namespace")))
        super().__init__(store=self.database, **{"time_zone": settings.TIME_ZONE, **options})
        self.configure(around=[close_stale_connections])

    def add(
        self, cron_time: Schedule, on_tick: Callback, *, replace: bool = False, **options: Unpack[JobOptions]
    ) -> CronJob:
        if isinstance(on_tick, ManagementCommand):
            options.setdefault("name", on_tick.name)
        return super().add(cron_time, on_tick, replace=replace, **options)

    async def aenqueue(
        self,
        task: str | Callable[..., object],
        payload: Payload = None,
        *,
        at: When = None,
        key: str | None = None,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        if connection is not None:
            return await super().aenqueue(task, payload, at=at, key=key, connection=connection, **options)
        # In the async ORM's thread, which has the caller's transaction if there is one.
        return await sync_to_async(partial(self.enqueue, task, payload, at=at, key=key, **options))()

    def start(self) -> None:
        self.database.refuse_unsafe_start()
        super().start()

    def run(self) -> None:
        self.database.refuse_unsafe_start()
        super().run()


@cache
def get_scheduler() -> DjangoScheduler:
    given = getattr(settings, "ONTICK", {})
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"ONTICK must be a dict, not {type(given).__name__}")
    for key in given:
        if key not in _KEYS:
            hint = did_you_mean(str(key), _KEYS)
            if key == "STORE":
                hint = "; name one of DATABASES in 'DATABASE'"
            raise ImproperlyConfigured(f"ONTICK has no key {key!r}{hint}")
    try:
        return DjangoScheduler(**{key.lower(): value for key, value in given.items()})
    except CronError as error:
        raise ImproperlyConfigured(f"ONTICK: {error}") from None
