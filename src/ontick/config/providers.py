"""Where a scheduler keeps the jobs that are registered with it."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from ontick.config.job_config import JobConfig


@runtime_checkable
class ConfigProvider(Protocol):
    """Any object with these three methods. A running scheduler calls `get_configs` every two seconds.

    Commands, SQL and import paths from a provider run only under `allow_stored_commands=True`, unless it
    has an attribute `is_trusted` that is true.
    """

    def register_cron_job(self, config: JobConfig) -> str:
        """Save a config in place of any with its name, and return that name.

        Args:
            config: The job.
        """

    def unregister_cron_job(self, name: str) -> None:
        """Delete a config.

        Args:
            name: The job.
        """

    def get_configs(self) -> Iterable[JobConfig | Mapping[str, Any]]:
        """Every config. Return mappings to have a faulty one reported while the others run."""


class MemoryConfigProvider:
    """A `ConfigProvider` that keeps configs for as long as the process lives.

    Args:
        configs: The jobs that it starts with.
    """

    is_trusted = True

    def __init__(self, configs: Iterable[JobConfig] = ()) -> None:
        self._configs = {config.name: config for config in configs}

    def register_cron_job(self, config: JobConfig) -> str:
        """Save a config in place of any with its name, and return that name.

        Args:
            config: The job.
        """
        self._configs[config.name] = config
        return config.name

    def unregister_cron_job(self, name: str) -> None:
        """Delete a config, if there is one.

        Args:
            name: The job.
        """
        self._configs.pop(name, None)

    def get_configs(self) -> list[JobConfig]:
        """Every config."""
        return list(self._configs.values())
