"""The store as the place where a scheduler's registered jobs are kept."""

import logging
from functools import partial
from typing import Self, cast

from ontick.config.job_config import JobConfig
from ontick.config.sync import declared_in_code
from ontick.errors import CronError
from ontick.runtime.engine import Engine
from ontick.runtime.job_set import JobSet
from ontick.runtime.ledger import JobQuery
from ontick.store.store import Store

log = logging.getLogger("ontick")


class StoreRegistry:
    """A `Registry` that is its own `ConfigProvider`. It need not refresh, as each run brings its config."""

    def __init__(self, store: Store, jobs: JobSet) -> None:
        self._store, self._jobs = store, jobs

    @property
    def provider(self) -> Self:
        return self

    def register(self, config: JobConfig, connection: object = None, *, replace: bool = True) -> str:
        self._check_name(config.name)
        self._store.register(config, connection, replace=replace)
        return config.name

    async def aregister(self, config: JobConfig, connection: object, *, replace: bool) -> str:
        return await self._store.from_loop(partial(self.register, config, replace=replace), connection)

    def unregister(self, name: str, connection: object = None, *, missing_ok: bool = False) -> None:
        self._check_name(name)
        self._store.unregister(name, connection, missing_ok=missing_ok)

    async def aunregister(self, name: str, connection: object, *, missing_ok: bool) -> None:
        await self._store.from_loop(partial(self.unregister, name, missing_ok=missing_ok), connection)

    register_cron_job = register
    unregister_cron_job = unregister

    def get_configs(self) -> list[JobConfig]:
        configs = []
        for job in self._store.jobs(JobQuery()):
            try:
                configs += [cast(JobConfig, job.load_config())] if job.load_config else []
            except CronError as error:
                log.error(
                    "Job %r is left as it is, and not listed: %s", job.name, error, extra={"job": job.name}
                )
        return configs

    def has(self, name: str) -> bool:
        return False

    def refresh(self) -> None:
        pass

    def follow(self, engine: Engine) -> None:
        pass

    def _check_name(self, name: str) -> None:
        if name in self._jobs.members:
            raise declared_in_code(name)
