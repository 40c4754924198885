"""Making a runnable job from a `JobConfig`."""

import inspect
import json
import pkgutil
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import FunctionType
from typing import Any

from ontick.config.job_config import JobConfig, Plain, import_path
from ontick.errors import CronError, did_you_mean, summarise
from ontick.runtime.job import CronJob
from ontick.schedule.zones import Zone
from ontick.ticks.function import Callback, is_coroutine_function, refuse_generator


class Builder:
    """Knows a scheduler's tasks, and whether it may run commands that it did not write."""

    def __init__(self, time_zone: Zone | None, allow_stored_commands: bool) -> None:
        self.tasks: dict[str, Callable[..., object]] = {}
        self.allows_commands = allow_stored_commands
        self._time_zone = time_zone

    def check(self, config: JobConfig) -> None:
        """Check a config on its way to the store. This process need not have its task."""
        self._check_trust(config)
        if config.task is not None and config.task in self.tasks:
            self._tick(config)

    def build(self, config: JobConfig, *, trusted: bool) -> CronJob:
        if not trusted:
            self._check_trust(config)
        options = config.options()
        if config.time_zone is None and config.utc_offset is None:
            options["time_zone"] = self._time_zone
        for key in ("on_complete", "error_handler"):
            if (callback := getattr(config, key)) is not None:
                options[key] = _load(callback)
        job = CronJob(on_tick=self._tick(config), **options)
        job._config = config
        return job

    def _check_trust(self, config: JobConfig) -> None:
        if config.needs_trust and not self.allows_commands:
            raise CronError(
                f"job {config.name!r} has a stored command, SQL or import path, "
                "which runs only under Scheduler(allow_stored_commands=True)"
            )

    def _tick(self, config: JobConfig) -> Callback:
        if config.on_tick is not None:
            tick = getattr(config, "_command", None) or _load(config.on_tick)
            # Given the job as its context, a function whose payload was forgotten would seem to work.
            if callable(tick) and import_path(config.on_tick) and (config.payload or config.context is None):
                return _with_payload(tick, config.payload, config.tick)
            return tick
        task = config.task or ""
        if task not in self.tasks:
            raise CronError(
                f"no task named {task!r} is registered with @scheduler.task{did_you_mean(task, self.tasks)}"
            )
        return _with_payload(self.tasks[task], config.payload, f"task {task!r}")


def _load(tick: Plain) -> Callback:
    path = import_path(tick)
    if path is None:
        return tick
    try:
        function: object = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:
        raise CronError(f"{path} cannot be imported: {summarise(error)}") from error
    if not callable(function):
        raise CronError(f"{path} is a {type(function).__name__}, not a function")
    return function


_signature = lru_cache(maxsize=1024)(inspect.signature)  # many jobs share one task


def _with_payload(
    function: Callable[..., object], payload: Mapping[str, Any] | None, what: str
) -> Callable[[], object]:
    refuse_generator(function, what)
    try:
        (_signature if isinstance(function, FunctionType) else inspect.signature)(function).bind(
            **payload or {}
        )
    except TypeError as error:
        raise CronError(f"the payload does not fit {what}: {error}") from None
    except ValueError:  # some built-ins have no signature
        pass
    text = json.dumps(payload or {})  # each run gets its own copy, as it may change what it is given

    def call() -> Any:
        return function(**json.loads(text))

    async def wait() -> object:
        return await call()

    return wait if is_coroutine_function(function) else call
