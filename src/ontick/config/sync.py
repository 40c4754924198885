"""Keeping a scheduler's jobs in step with its config provider."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from ontick import clock
from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.config.providers import ConfigProvider, MemoryConfigProvider
from ontick.errors import CronError, unknown_job
from ontick.interpreter.lock import lock_freed_by_fork
from ontick.masking import mask
from ontick.model.jobs import LEEWAY, is_past
from ontick.model.problems import Fault
from ontick.model.spec import JobSpec
from ontick.runtime.engine import Engine
from ontick.runtime.job_set import JobSet
from ontick.runtime.ledger import Ledger
from ontick.runtime.member import Member

log = logging.getLogger("ontick")

POLL_EVERY = 2.0
KEPT_FINISHED = 1000  # one-offs that have run, in a scheduler with neither a store nor a provider


class ProviderSync:
    """The provider's configs become declared jobs. With no provider, they are kept in memory.

    It keeps `faults` up to date with whatever cannot be read or loaded.
    """

    def __init__(
        self,
        provider: ConfigProvider | None,
        jobs: JobSet,
        ledger: Ledger,
        builder: Builder,
        faults: dict[str, Fault],
    ) -> None:
        if not isinstance(provider, ConfigProvider | None):
            raise CronError("a config_provider needs register_cron_job, unregister_cron_job and get_configs")
        self.provider = MemoryConfigProvider() if provider is None else provider
        self._changes_outside = provider is not None
        self._trusted = bool(getattr(self.provider, "is_trusted", False))
        self._jobs = jobs
        self._ledger = ledger
        self._builder = builder
        self._lock = lock_freed_by_fork()  # It keeps a poll that began before a `register` from undoing it.
        self._loaded: dict[str, JobConfig | Mapping[str, Any]] = {}  # by name, as the provider gave them
        self._faults = faults
        self._forget_at = 2 * KEPT_FINISHED

    def register(self, config: JobConfig, connection: object = None, *, replace: bool = True) -> str:
        _refuse_connection(connection)
        with self._lock:
            self._check_name(config.name)
            if not replace and self._provides(config.name):
                return config.name
            spec = self._builder.build(config, trusted=self._trusted)
            if self._loaded.get(config.name) != config:
                self._jobs.check(spec)
            name = self.provider.register_cron_job(config) or config.name
            if name == config.name:
                self._load(config, spec=spec)
            else:
                self._load(config.replace(name=name))
            if not self._changes_outside and len(self._loaded) > self._forget_at:
                self._forget_finished()
            return name

    async def aregister(self, config: JobConfig, connection: object, *, replace: bool) -> str:
        import asyncio

        return await asyncio.to_thread(self.register, config, connection, replace=replace)

    def unregister(self, name: str, connection: object = None, *, missing_ok: bool = False) -> None:
        _refuse_connection(connection)
        with self._lock:
            if not self.has(name):
                self.refresh()
            self._check_name(name)
            if self._provides(name):
                self.provider.unregister_cron_job(name)
                self._drop(name, unless_declared=False)
            elif not missing_ok:
                raise unknown_job(name, ())

    async def aunregister(self, name: str, connection: object, *, missing_ok: bool) -> None:
        import asyncio

        await asyncio.to_thread(self.unregister, name, connection, missing_ok=missing_ok)

    def has(self, name: str) -> bool:
        return name in self._loaded

    def follow(self, engine: Engine) -> None:
        """Refresh for as long as the engine runs."""
        alarm: Any = None

        def poll() -> None:
            if engine.is_halted:
                return
            if self._changes_outside:
                self.refresh()
            else:
                self._forget_finished()
            set_alarm()

        def set_alarm() -> None:
            nonlocal alarm
            wait = POLL_EVERY if self._changes_outside else LEEWAY
            alarm = engine.timer.call_later(wait, lambda: engine.reporter.in_background(poll))

        engine.on_advance.append(self.refresh)
        if not engine.is_virtual:
            set_alarm()
            engine.on_halt.append(lambda: alarm.cancel())

    def refresh(self) -> None:
        """Read the provider. Whatever cannot be read or loaded is logged once, and changes nothing."""
        if not self._changes_outside:
            return
        with self._lock:
            try:
                given = list(self.provider.get_configs())
            except (Exception, SystemExit) as error:
                self._note_failure(error)
            else:
                self._note_faults(self._apply(given))

    def _note_failure(self, error: BaseException) -> None:
        """The provider itself has failed. Its traceback is logged, unless it is ours or has a secret."""
        source = str(getattr(self.provider, "path", type(self.provider).__name__))
        reason = mask(str(error))
        shows_traceback = not isinstance(error, CronError) and reason == str(error)
        message = f"The jobs stay as they are, as their provider failed: {reason}"
        self._note_faults({source: message}, error if shows_traceback else None)

    def _note_faults(self, messages: Mapping[str, str], cause: BaseException | None = None) -> None:
        for source in self._faults.keys() - messages.keys():
            del self._faults[source]
        for source, message in messages.items():
            known = self._faults.get(source)
            if known is None or known.message != message:
                log.error("%s", message, exc_info=cause)
                self._faults[source] = Fault(source, known.since if known else clock.current.time(), message)

    def _apply(self, given: list[JobConfig | Mapping[str, Any]]) -> dict[str, str]:
        """Make the jobs those that are given. Returns what is wrong, by the name of the job."""
        messages = {}
        names = set()
        for each in given:
            name = _name_of(each)
            try:
                if name is None:
                    each = JobConfig.from_dict(each)  # type: ignore[arg-type]
                    name = each.name
                if name in names:
                    raise CronError("another config has the same name")
                self._load(each, name)
            except Exception as error:
                messages[name or ""] = mask(f"Job {name or 'with no name'!r} cannot be loaded: {error}")
            names.add(name)
        for name in self._loaded.keys() - names:
            try:
                self._drop(name, unless_declared=True)
            except (CronError, OSError) as error:  # The store is away, and the next poll tries again.
                messages[name] = f"Job {name!r} cannot be removed yet: {error}"
        return messages

    def _provides(self, name: str) -> bool:
        if self.has(name):
            return True
        return self._changes_outside and any(_name_of(each) == name for each in self.provider.get_configs())

    def _load(
        self, given: JobConfig | Mapping[str, Any], name: str | None = None, spec: JobSpec | None = None
    ) -> None:
        name = name or _name_of(given) or ""
        loaded = self._loaded.get(name)
        if loaded is given or loaded == given:
            return
        self._check_name(name)
        config = given if isinstance(given, JobConfig) else JobConfig.from_dict(given)
        current = self._jobs.members.get(name)
        if current is None or current.spec.config != config:
            member = Member(spec or self._builder.build(config, trusted=self._trusted))
            # A job with `start=False` is paused by its options, so that it can be seen and triggered.
            self._jobs.add(member, replace=True, start=True, run_on_init=config.run_on_init and not current)
        self._loaded[name] = config if given is config else deepcopy(given)

    def _drop(self, name: str, *, unless_declared: bool) -> None:
        if name in self._loaded and name in self._jobs.members:
            self._jobs.remove(name, partial(self._ledger.remove, name, unless_declared=unless_declared))
        self._loaded.pop(name, None)

    def _forget_finished(self) -> None:
        """Drop the older one-offs that have run. Their dates are too far past to be registered again."""
        with self._lock:
            if len(self._loaded) > KEPT_FINISHED:
                now = clock.current.time()
                members = self._jobs.members
                finished = [
                    name for name in self._loaded if name in members and _is_spent(members[name], now)
                ]
                for name in finished[:-KEPT_FINISHED]:
                    self.provider.unregister_cron_job(name)
                    self._drop(name, unless_declared=False)
            self._forget_at = 2 * max(len(self._loaded), KEPT_FINISHED)

    def _check_name(self, name: str) -> None:
        if name in self._jobs.members and name not in self._loaded:
            raise declared_in_code(name)


def declared_in_code(name: str) -> CronError:
    return CronError(f"job {name!r} is declared in code, so it cannot be registered or unregistered")


def _is_spent(member: Member, now: float) -> bool:
    """Whether a job is a one-off that has run, and whose date would now be refused as past."""
    has_finished = member.state.last_run and not (member.is_active or member.state.runs)
    if not (has_finished and member.spec.cron_time.real_date):
        return False
    leeway = max(LEEWAY, member.spec.work.policy.threshold / 1000)
    return is_past(member.spec.timeline, leeway, now)


def _refuse_connection(connection: object) -> None:
    if connection is not None:
        raise CronError(
            "connection= needs a scheduler that keeps its jobs in a store, with no config_provider"
        )


def _name_of(config: object) -> str | None:
    name = config.get("name") if isinstance(config, Mapping) else getattr(config, "name", None)
    return name if isinstance(name, str) and name else None
