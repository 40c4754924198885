"""A backend for `django.tasks`, whose tasks the project's scheduler runs. It needs Django 6."""

from __future__ import annotations  # Task and TaskResult are generic only to a type checker

import inspect
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from traceback import format_exception
from typing import Any, TypeAlias

from asgiref.sync import sync_to_async
from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from ontick import clock
from ontick.django.project import get_scheduler
from ontick.django.task_results import amend, for_django, result_of
from ontick.durations import Duration
from ontick.errors import CronError, RetryLater, did_you_mean
from ontick.json_data import LARGEST_JSON
from ontick.model import policy
from ontick.run import Run, current_run

__all__ = ["Backend"]

log = logging.getLogger("ontick")

_Call: TypeAlias = dict[str, Any]

_OPTIONS = ("retries", "retry_delay", "time_limit", "concurrency", "lock")
# A task that is defined while Django starts is known to every worker, and has its own name in the store.
# Any other goes under this one, and the worker imports it.
_ANY_TASK = "django.tasks"
_named: set[str] = set()


@dataclass(frozen=True, slots=True, kw_only=True)
class OntickTask(Task):  # type: ignore[type-arg]
    """From Django 6.1, `@task` passes these on. None takes the backend's OPTIONS, or ontick's default."""

    retries: int | None = None
    retry_delay: Duration | None = None
    time_limit: Duration | None = None
    concurrency: int | None = None
    lock: str | None = None
    rate: str | None = None


class Backend(BaseTaskBackend):
    """Keeps Django's tasks in ontick's store. `manage.py ontick run` runs them, beside the jobs.

    Example:
        TASKS = {"default": {"BACKEND": "ontick.django.tasks.Backend", "OPTIONS": {"retries": 2}}}

    Args:
        alias: Its key in TASKS.
        params: Its entry there. OPTIONS may have `retries`, `retry_delay`, `time_limit`, `concurrency` and
            `lock`, as `CronJob` explains them.
    """

    task_class = OntickTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            for name in self.options:
                if name not in _OPTIONS:
                    raise CronError(f"unknown option {name!r}{did_you_mean(name, _OPTIONS)}")
            policy.check_options(self.options)
        except CronError as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]['OPTIONS']: {error}") from None
        get_scheduler().task(_ANY_TASK)(_execute_any)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        if apps.is_installed("ontick.django"):
            return []
        return [
            checks.Error('ontick\'s task backend needs "ontick.django" in INSTALLED_APPS.', id="ontick.E001")
        ]

    def validate_task(self, task: Task[..., Any]) -> None:
        super().validate_task(task)
        rate = getattr(task, "rate", None)
        try:
            policy.check_options(self._options_of(task))
            if not apps.ready and task.module_path not in _named:
                get_scheduler().task(task.module_path, rate=rate)(_executor_for(task))
                _named.add(task.module_path)
        except CronError as error:
            raise InvalidTask(str(error)) from None
        if rate is not None and task.module_path not in _named:
            raise InvalidTask(
                "a task with a rate must be imported while Django starts, as from an app's tasks.py"
            )

    def enqueue(
        self, task: Task[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> TaskResult[Any, Any]:
        self.validate_task(task)
        call = _call_of(task, args, kwargs, self.alias)
        name = task.module_path if task.module_path in _named else _ANY_TASK
        run = get_scheduler().enqueue(name, call, at=_due_at(task), **self._options_of(task))
        result = result_of([run], call, task)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        attempts = get_scheduler().attempts(str(result_id))
        call = _enqueued_call(attempts[-1]) if attempts else None
        if call is None or attempts[-1].job not in (call["task"], _ANY_TASK):
            raise TaskResultDoesNotExist(result_id)
        return result_of(attempts, call)

    def _options_of(self, task: Task[..., Any]) -> dict[str, Any]:
        own = {name: getattr(task, name) for name in _OPTIONS if getattr(task, name, None) is not None}
        priority = policy.DEFAULT.priority - int(task.priority)  # Django runs higher ones first
        return {**self.options, **own, "queue": task.queue_name, "priority": priority}


def _due_at(task: Task[..., Any]) -> datetime | None:
    """Without USE_TZ, Django's times are naive and in its TIME_ZONE, which need not be the scheduler's."""
    if task.run_after is None or timezone.is_aware(task.run_after):
        return task.run_after
    return timezone.make_aware(task.run_after, timezone.get_default_timezone())


def _call_of(task: Task[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], alias: str) -> _Call:
    """The payload of a run that the backend enqueues."""
    return {
        "task": task.module_path,
        "args": _as_json(args),
        "kwargs": _as_json(kwargs),
        "backend": alias,
        "priority": task.priority,
        "queue_name": task.queue_name,
        "run_after": task.run_after and task.run_after.isoformat(),
        "enqueued_at": clock.now(),
    }


def _enqueued_call(run: Run) -> _Call | None:
    """A job's payload is never taken for one, as it names what to import and the dashboard can write it."""
    payload = run.payload or {}
    if run.reason == "enqueue" and {"task", "enqueued_at"} <= payload.keys():
        return payload
    return None


def _executor_for(task: Task[..., Any]) -> Callable[..., object]:
    """A task's tick. A payload that is not the backend's, such as a job's, is its keyword arguments."""

    def execute(**payload: Any) -> object:
        run = current_run()
        assert run is not None
        call = _enqueued_call(run) or _call_of(task, (), payload, task.backend)
        return _execute(run, call | {"task": task.module_path})

    # Its runs count against the limit of the task's own function.
    vars(execute).update(__signature__=inspect.signature(execute), __wrapped__=task.func)
    return execute


def _execute_any(**payload: Any) -> object:
    run = current_run()
    call = _enqueued_call(run) if run else None
    if run is None or call is None:
        raise CronError(f"{_ANY_TASK!r} runs only what Django's backend enqueues; name the task itself")
    return _execute(run, call)


def _execute(run: Run, call: _Call) -> object:
    """For an async task it returns a coroutine, which the scheduler awaits on its loop."""
    earlier = get_scheduler().attempts(run.id) if run.attempt > 1 else []
    result = result_of([*(each for each in earlier if each.attempt < run.attempt), run], call)
    task = result.task
    context = [TaskContext(task_result=result)] if task.takes_context else []
    function = partial(task.func, *context, *result.args, **result.kwargs)
    task_started.send(type(task.get_backend()), task_result=result)
    if inspect.iscoroutinefunction(task.func):
        return _await(result, function)
    try:
        value = _as_return_value(function())
    except BaseException as error:
        _finish(result, None, error)  # in the `except` block, where Django's log finds the traceback
        raise
    _finish(result, value, None)
    return value


async def _await(result: TaskResult[..., Any], function: Callable[[], Any]) -> object:
    try:
        value = _as_return_value(await function())
    except BaseException as error:
        await sync_to_async(_finish)(result, None, error)
        raise
    await sync_to_async(_finish)(result, value, None)
    return value


def _finish(result: TaskResult[..., Any], value: object, error: BaseException | None) -> None:
    if isinstance(error, RetryLater):  # The task has neither finished nor failed, and is READY again.
        return
    if error is not None:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        result.errors.append(TaskError(exception_class_path=path, traceback="".join(format_exception(error))))
    amend(
        result,
        status=TaskResultStatus.SUCCESSFUL if error is None else TaskResultStatus.FAILED,
        finished_at=for_django(datetime.fromtimestamp(clock.now(), UTC)),
        _return_value=value,
    )
    # A receiver's error must not fail work that is done, or have it done again. Django logs that error,
    # but in doing so raises another if the receiver is an object or a partial, which has no name.
    try:
        task_finished.send_robust(type(result.task.get_backend()), task_result=result)
    except Exception:
        log.exception("A receiver of task_finished met an error")


def _as_json(value: object) -> Any:
    return json.loads(json.dumps(normalize_json(value)))


def _as_return_value(value: object) -> Any:
    """History would keep only the start of a larger one, and the result would pass that off as the value."""
    text = json.dumps(normalize_json(value))
    if len(text) > LARGEST_JSON:
        raise CronError(f"the task's return value is larger than {LARGEST_JSON:,} characters as JSON")
    return json.loads(text)
