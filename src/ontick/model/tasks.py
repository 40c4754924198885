"""A scheduler's tasks: functions that can be named in data, with their default options."""

from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple

from ontick.checks import task_name
from ontick.errors import CronError, did_you_mean
from ontick.json_data import json_text
from ontick.model.options import ErrorHandler, RunOptions, TaskOptions, read_options
from ontick.model.policy import Options, check_options, to_policy
from ontick.model.spec import Work, check_isolation, group_of
from ontick.schedule import Timeline
from ontick.ticks.function import check_takes, is_coroutine_function, label, refuse_generator, signature_of

if TYPE_CHECKING:
    from inspect import Signature

_MOST_SHAPES = 1000


class Task(NamedTuple):
    name: str
    function: Callable[..., object]
    options: Options
    error_handler: ErrorHandler | None

    def work(self, name: str, options: Options, zone: tzinfo, timeline: Timeline | None = None) -> Work:
        """What a run of it does, for the job called `name`. `options` go over the task's own."""
        return Work(
            name=name,
            policy=to_policy({**self.options, **options}),
            zone=zone,
            timeline=timeline,
            call=self.function,
            is_coroutine=is_coroutine_function(self.function),
            group=group_of(self.function),
            error_handler=self.error_handler,
            task=self.name,
        )


class Tasks(Mapping[str, Task]):
    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}
        self._fitting: set[tuple[str, ...]] = set()  # a task's name, then the keys of a payload that fits it

    def __getitem__(self, name: str) -> Task:
        return self._tasks[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tasks

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._tasks))

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, name: str, function: Callable[..., object], given: Mapping[str, object]) -> None:
        task_name(name, "a task's name")
        if not callable(function):
            raise CronError(f"task {name!r} must be a function, not {type(function).__name__}")
        refuse_generator(function, f"task {name!r}")
        options = read_options(given, TaskOptions.__annotations__)
        if (handler := options.get("error_handler")) is not None:
            check_takes(handler, "error_handler", "exception")
        task = Task(name, function, check_options(options), handler)
        check_isolation(function, to_policy(task.options))
        if self._tasks.get(name, task).function is not function:
            raise CronError(f"there is already a task named {name!r}")
        self._tasks[name] = task

    def known(self, name: str) -> Task:
        if name not in self._tasks:
            raise CronError(
                f"no task named {name!r} is registered with @scheduler.task{did_you_mean(name, self)}"
            )
        return self._tasks[name]

    def name_of(self, task: object) -> str:
        """For a task that is given by its name or as its function."""
        if not callable(task):
            return task_name(task, "task")
        for each in list(self._tasks.values()):
            if each.function == task:
                return each.name
        raise CronError(f"{label(task)} is not a task of this scheduler; decorate it with @scheduler.task")

    def run_options(self, name: str, given: Mapping[str, object]) -> Options:
        """Check the options of one enqueued run."""
        if misplaced := given.keys() & {"error_handler", "ping_url", "rate"}:
            raise CronError(f"{min(misplaced)} cannot be stored with a run; give it to @scheduler.task")
        options = check_options(read_options(given, RunOptions.__annotations__))
        if name in self._tasks:
            check_isolation(self._tasks[name].function, to_policy(options))
        return options

    def payload_text(self, name: str, payload: Any) -> str | None:
        """A payload as JSON. It is checked against the task, if this process has that."""
        if type(payload) is not dict:
            if not isinstance(payload, Mapping | None):
                raise CronError(
                    f"payload must be a mapping of keyword arguments, not {type(payload).__name__}"
                )
            payload = dict(payload or {})
        text = json_text(payload, "payload") if payload else None
        if (shape := (name, *payload)) not in self._fitting and name in self._tasks:
            check_payload(self._tasks[name].function, payload, f"task {name!r}")
            if len(self._fitting) < _MOST_SHAPES:
                self._fitting.add(shape)
        return text


def check_payload(function: Callable[..., object], payload: Mapping[str, Any], what: str) -> None:
    check_fit(signature_of(function), payload, what)


def check_fit(signature: "Signature | None", payload: Mapping[str, Any], what: str) -> None:
    if signature is None:  # Some built-ins have none.
        return
    try:
        signature.bind(**payload)
    except TypeError as error:
        raise CronError(f"the payload does not fit {what}: {error}") from None
