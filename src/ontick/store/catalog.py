"""The store as a scheduler's config provider."""

from ontick.config.builder import Builder
from ontick.config.catalog import Catalog
from ontick.config.job_config import JobConfig
from ontick.store.roster import StoredRoster


class StoredCatalog(Catalog):
    """There is nothing to keep in step: a process reads a job's config when it claims one of its ticks."""

    def __init__(self, roster: StoredRoster, builder: Builder) -> None:
        super().__init__(None, roster, builder)
        self.provider = self
        self._store = roster

    def register(self, config: JobConfig) -> str:
        self._check_name(config.name)
        self._store.register(config)
        return config.name

    def unregister(self, name: str) -> None:
        self._check_name(name)
        self._store.remove(name, only_registered=True)

    def register_cron_job(self, config: JobConfig) -> str:
        return self.register(config)

    def unregister_cron_job(self, name: str) -> None:
        self.unregister(name)

    def get_configs(self) -> list[JobConfig]:
        return self._store.configs()
