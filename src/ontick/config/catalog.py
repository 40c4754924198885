"""Keeping a scheduler's jobs in step with its config provider."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.config.providers import ConfigProvider, MemoryConfigProvider
from ontick.errors import CronError
from ontick.runtime.engine import Engine
from ontick.runtime.lock import lock_freed_by_fork
from ontick.runtime.roster import Roster, unknown_job

log = logging.getLogger("ontick")

POLL_EVERY = 2.0


class Catalog:
    def __init__(self, provider: ConfigProvider | None, roster: Roster, builder: Builder) -> None:
        if not isinstance(provider, ConfigProvider | None):
            raise CronError("a config_provider needs register_cron_job, unregister_cron_job and get_configs")
        self.provider = MemoryConfigProvider() if provider is None else provider
        self._changes_outside = provider is not None
        self._trusted = bool(getattr(self.provider, "is_trusted", False))
        self._roster, self._builder = roster, builder
        self._lock = lock_freed_by_fork()  # so that a poll that began before a `register` cannot undo it
        self._loaded: dict[str, JobConfig | Mapping[str, Any]] = {}  # by name, as the provider gave them
        self._problems: set[str] = set()

    def register(self, config: JobConfig) -> str:
        with self._lock:
            self._check_name(config.name)
            job = self._builder.build(config, trusted=self._trusted)
            if self._loaded.get(config.name) != config:
                self._roster.check(job._entry)
            name = self.provider.register_cron_job(config) or config.name
            self._load(config if name == config.name else config.replace(name=name))
            return name

    def unregister(self, name: str) -> None:
        with self._lock:
            if not self.has(name):
                self.refresh()
            self._check_name(name)
            if not self.has(name) and not any(_name_of(each) == name for each in self.provider.get_configs()):
                raise unknown_job(name, ())
            self.provider.unregister_cron_job(name)
            self._drop(name)

    def has(self, name: str) -> bool:
        return name in self._loaded

    def follow(self, engine: Engine) -> None:
        """Refresh for as long as the engine runs."""

        def poll() -> None:
            if not engine.is_halted:
                self.refresh()
                plan()

        def plan() -> None:
            alarm[:] = [engine.timer.call_later(POLL_EVERY, lambda: engine.reporter.aside(poll))]

        alarm: list[Any] = []
        engine.refresh = self.refresh
        if self._changes_outside and not engine.is_virtual:
            plan()
            engine.on_halt.append(lambda: alarm[0].cancel())

    def refresh(self) -> None:
        """Read the provider. Whatever cannot be read or loaded is logged once, and changes nothing."""
        if not self._changes_outside:
            return
        with self._lock:
            problems: dict[str, BaseException | None] = {}
            try:
                given = list(self.provider.get_configs())
            except (Exception, SystemExit) as error:
                problem = f"The jobs stay as they are, as their provider failed: {error}"
                problems[problem] = None if isinstance(error, CronError) else error
            else:
                problems = dict.fromkeys(self._apply(given))
            for problem in problems.keys() - self._problems:
                log.error("%s", problem, exc_info=problems[problem])
            self._problems = set(problems)

    def _apply(self, given: list[JobConfig | Mapping[str, Any]]) -> list[str]:
        problems, names = [], set()
        for each in given:
            name = _name_of(each)
            try:
                if name is None:
                    name = (each := JobConfig.from_dict(each)).name  # type: ignore[arg-type]
                if name in names:
                    raise CronError("another config has the same name")
                self._load(each, name)
            except Exception as error:
                problems.append(f"Job {name or 'with no name'!r} cannot be loaded: {error}")
            names.add(name)
        for name in self._loaded.keys() - names:
            try:
                self._drop(name)
            except (CronError, OSError) as error:  # a store that is away; the next poll tries again
                problems.append(f"Job {name!r} cannot be removed yet: {error}")
        return problems

    def _load(self, given: JobConfig | Mapping[str, Any], name: str | None = None) -> None:
        name = name or _name_of(given) or ""
        loaded = self._loaded.get(name)
        if loaded is given or loaded == given:
            return
        self._check_name(name)
        config = given if isinstance(given, JobConfig) else JobConfig.from_dict(given)
        current = self._roster.declared.get(name)
        if current is None or current.config != config:
            job = self._builder.build(config, trusted=self._trusted)
            self._roster.add(
                job, replace=True, start=config.start, run_on_init=config.run_on_init and not current
            )
        self._loaded[name] = config if given is config else deepcopy(given)

    def _drop(self, name: str) -> None:
        if name in self._loaded and name in self._roster.declared:
            self._roster.remove(name)
        self._loaded.pop(name, None)

    def _check_name(self, name: str) -> None:
        if name in self._roster.declared and name not in self._loaded:
            raise CronError(f"job {name!r} is declared in code, so it cannot be registered or unregistered")


def _name_of(config: object) -> str | None:
    name = config.get("name") if isinstance(config, Mapping) else getattr(config, "name", None)
    return name if isinstance(name, str) and name else None
