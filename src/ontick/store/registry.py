"""The store as the place where a scheduler's registered jobs are kept."""

import logging
from typing import Self, cast

from ontick.config.job_config import JobConfig
from ontick.config.sync import declared_in_code
from ontick.errors import CronError
from ontick.runtime.backend import JobQuery
from ontick.runtime.engine import Engine
from ontick.runtime.job_set import JobSet
from ontick.store.store import Store

log = logging.getLogger("ontick")


class StoreRegistry:
    """A `Registry` that is its own `ConfigProvider`. It need not refresh, as each run brings its config."""

    def __init__(self, store: Store, jobs: JobSet) -> None:
        self._store, self._jobs = store, jobs

    @property
    def provider(self) -> Self:
        return self

    def register(self, config: JobConfig, connection: object = None) -> str:
        self._check_name(config.name)
        self._store.register(config, connection)
        return config.name

    def unregister(self, name: str, connection: object = None) -> None:
        self._check_name(name)
        self._store.unregister(name, connection)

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
