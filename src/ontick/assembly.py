"""Putting a scheduler's parts together, in memory or on a store."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.config.providers import ConfigProvider
from ontick.config.sync import ProviderSync
from ontick.memory.backend import MemoryBackend
from ontick.memory.history import History
from ontick.memory.ledger import MemoryLedger
from ontick.model.problems import Fault
from ontick.runtime.engine import Engine, Settings
from ontick.runtime.job_set import JobSet
from ontick.runtime.ledger import Ledger
from ontick.schedule.zones import resolve_zone

if TYPE_CHECKING:
    from ontick.store.db.database import Database, Source


class Registry(Protocol):
    """Where registered jobs are kept: a provider, or the store."""

    @property
    def provider(self) -> ConfigProvider: ...

    def register(self, config: JobConfig, connection: object = None, *, replace: bool = True) -> str: ...

    async def aregister(self, config: JobConfig, connection: object, *, replace: bool) -> str: ...

    def unregister(self, name: str, connection: object = None, *, missing_ok: bool = False) -> None: ...

    async def aunregister(self, name: str, connection: object, *, missing_ok: bool) -> None: ...

    def has(self, name: str) -> bool:
        """Whether a job that is declared here came from the provider."""

    def refresh(self) -> None: ...

    def follow(self, engine: Engine) -> None: ...


class Keeping(NamedTuple):
    """Where and for how long a scheduler keeps its runs."""

    store: "Source | Database | None"
    namespace: str | None
    lease: float | None
    keep_runs: int
    keep_for: float
    keep_output: bool


class Assembly:
    """A scheduler's `jobs`, `ledger` and `registry`. It is the `Owner` that its `CronJob`s know."""

    def __init__(
        self, builder: Builder, settings: Settings, keeping: Keeping, provider: ConfigProvider | None
    ) -> None:
        self.time_zone, self.has_store = builder.time_zone, keeping.store is not None
        self.ledger: Ledger
        self.registry: Registry
        faults: dict[str, Fault] = {}  # The provider's sync writes these, and the ledger reports them.
        if keeping.store is None:
            history = History(keeping.keep_for)
            memory = MemoryBackend(history, keeps_output=keeping.keep_output)
            self.jobs = JobSet(memory, settings)
            history.jobs = self.jobs.members
            self.ledger = MemoryLedger(
                memory, history, self.jobs, builder.tasks, resolve_zone(self.time_zone), faults
            )
            self.learn_task: Callable[[str], None] = memory.learn_task
        else:
            from ontick.store.backend import StoreBackend
            from ontick.store.registry import StoreRegistry
            from ontick.store.retention import Retention

            retention = Retention(keeping.keep_runs, round(keeping.keep_for * 1e6))
            backend = StoreBackend(
                keeping.store,
                keeping.namespace,
                builder,
                retention,
                keeping.lease,
                faults,
                keeps_output=keeping.keep_output,
            )
            self.jobs = JobSet(backend, settings)
            self.ledger, self.learn_task = backend.store, backend.learn_task
            self.registry = StoreRegistry(backend.store, self.jobs)
        if keeping.store is None or provider is not None:
            self.registry = ProviderSync(provider, self.jobs, self.ledger, builder, faults)

    def register(self, config: JobConfig) -> str:
        return self.registry.register(config)
