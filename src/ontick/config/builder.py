"""Making a runnable job from a `JobConfig`."""

import pkgutil
from collections.abc import Callable

from ontick.config.job_config import JobConfig, Plain, checked_timing, parsed_command, read_tick
from ontick.errors import CronError, summarise
from ontick.json_data import json_text
from ontick.model.policy import to_policy
from ontick.model.spec import JobSpec, Work, check_isolation, group_of
from ontick.model.tasks import Tasks, check_payload
from ontick.schedule.zones import Zone
from ontick.ticks.base import Tick
from ontick.ticks.function import (
    Call,
    bind,
    check_takes,
    is_coroutine_function,
    refuse_generator,
)
from ontick.ticks.steps import Step, Steps


class Builder:
    """Knows a scheduler's tasks, and whether it may run commands that it did not write.

    `job_named` gives the `CronJob` that an `on_complete` gets as its context.
    """

    def __init__(
        self,
        time_zone: Zone | None,
        allow_stored_commands: bool,
        job_named: Callable[[str], object] = lambda name: None,
    ) -> None:
        self.tasks = Tasks()
        self.allows_commands = allow_stored_commands
        self.time_zone = time_zone
        self._job_named = job_named

    def check(self, config: JobConfig) -> None:
        """Check a config on its way to the store. This process need not have its task."""
        self._check_trust(config)
        if config.task is not None and config.task in self.tasks:
            self.tasks.payload_text(config.task, config.payload)
            policy = to_policy(checked_timing(config, None).options)
            check_isolation(self.tasks[config.task].function, policy)

    def build(self, config: JobConfig, *, trusted: bool) -> JobSpec:
        """Import what the config names. One that is not `trusted` may name code only if that is allowed."""
        if not trusted:
            self._check_trust(config)
        cron_time, timeline, options = checked_timing(config, self.time_zone)
        on_complete = None if config.on_complete is None else self._on_complete(config, config.on_complete)
        if config.on_tick is None:
            task = self.tasks.known(config.task or "")
            work = task.work(config.name, options, timeline.zone, timeline)
            payload = self.tasks.payload_text(task.name, config.payload)
            if payload:
                work = work._replace(payload=payload)
        else:
            tick = parsed_command(config) or _load(config.on_tick, "on_tick")
            call, payload = _bind(config, tick, on_complete)
            work = Work(
                name=config.name,
                policy=to_policy(options),
                zone=timeline.zone,
                timeline=timeline,
                call=call,
                is_coroutine=is_coroutine_function(tick),
                group=group_of(tick),
                payload=payload,
            )
        if config.error_handler is not None:
            handler = _load(config.error_handler, "error_handler")
            check_takes(handler, "error_handler", "exception")
            work = work._replace(error_handler=handler)
        if config.isolate:
            check_isolation(work.call, work.policy)
        return JobSpec(work, cron_time, timeline, on_complete, config.unref_timeout, config)

    def _check_trust(self, config: JobConfig) -> None:
        if config.needs_trust and not self.allows_commands:
            raise CronError(
                f"job {config.name!r} has a stored command, SQL, import path or ${{NAME}}, "
                "which runs only under Scheduler(allow_stored_commands=True)"
            )

    def _on_complete(self, config: JobConfig, plain: Plain) -> Call:
        callback = _load(plain, "on_complete")
        bound = bind(callback, "on_complete", config.context, None)
        if bound is callback or config.context is not None:
            return bound
        return lambda: bind(callback, "on_complete", self._job_named(config.name), None)()


def _bind(
    config: JobConfig, tick: Callable[..., object], on_complete: Call | None
) -> tuple[Call, str | None]:
    """What to call, and the payload to call it with."""
    if isinstance(tick, Tick):
        return tick, None
    if config.context is not None and not config.payload:
        return bind(tick, "on_tick", config.context, on_complete), None
    # A function is not given the job as its context, or one whose payload was forgotten would seem to work.
    functions = tick.functions if isinstance(tick, Steps) else [Step(config.tick, tick)]
    for name, function in functions:
        refuse_generator(function, name)
        check_payload(function, config.payload or {}, name)
    if not config.payload:
        return tick, None
    return tick, json_text(config.payload, "payload")


def _load(tick: Plain, role: str) -> Callable[..., object]:
    return read_tick(tick, role, _import)


def _import(path: str) -> Callable[..., object]:
    try:
        function: object = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:
        raise CronError(f"{path} cannot be imported: {summarise(error)}") from error
    if not callable(function):
        raise CronError(f"{path} is a {type(function).__name__}, not a function")
    return function
