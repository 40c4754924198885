"""The project's one scheduler, made from its settings."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS

from ontick.arguments import Payload, When
from ontick.checks import namespace_or_default
from ontick.config.job_config import JobConfig
from ontick.django.command_tick import ManagementCommand
from ontick.django.stale_connections import close_stale_connections
from ontick.errors import CronError, did_you_mean, needs_extra
from ontick.job import CronJob
from ontick.model.options import JobOptions, RunOptions
from ontick.model.spec import Schedule
from ontick.run import Run
from ontick.scheduler import Scheduler
from ontick.ticks.function import Callback

with needs_extra("django"):
    from ontick.django.database import DjangoDatabase

# Django opens a connection for each thread, and PostgreSQL allows 100 by default.
MOST_THREADS = 40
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
        self._jobs.configure(
            self._jobs.settings._replace(most_threads=MOST_THREADS, around_callbacks=close_stale_connections)
        )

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
        replace: bool = False,
        meta: Payload = None,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        # Without a connection it runs in the async ORM's thread, which has the caller's transaction.
        enqueue = sync_to_async(self.enqueue) if connection is None else super().aenqueue
        return await enqueue(
            task, payload, at=at, key=key, replace=replace, meta=meta, connection=connection, **options
        )

    async def aregister(
        self, config: JobConfig | Mapping[str, Any], *, replace: bool = True, connection: object = None
    ) -> str:
        register = sync_to_async(self.register) if connection is None else super().aregister
        return await register(config, replace=replace, connection=connection)

    async def aunregister(self, name: str, *, missing_ok: bool = False, connection: object = None) -> None:
        unregister = sync_to_async(self.unregister) if connection is None else super().aunregister
        await unregister(name, missing_ok=missing_ok, connection=connection)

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
