"""From ontick's runs to the results of `django.tasks`."""

from __future__ import annotations  # Task and TaskResult are generic only to a type checker

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.module_loading import import_string

from ontick.errors import CronError
from ontick.run import Outcome, Run, State

_NO_ERROR = (None, Outcome.succeeded, Outcome.postponed)


def _find_task(path: str) -> Task[..., Any]:
    """Nothing but a task is taken, so that a row in the store cannot call any function it likes."""
    task = import_string(path)
    if not isinstance(task, Task):
        raise CronError(f"{path} is not a Django task; @task must be the outermost decorator")
    return task


def result_of(
    attempts: Sequence[Run], call: Mapping[str, Any], task: Task[..., Any] | None = None
) -> TaskResult[..., Any]:
    """Django's view of a run, from its attempts and their payload, which is `call`."""
    last = attempts[-1]
    begun = [run for run in attempts if run.started_at]
    result = TaskResult(
        task=task or _task_as_enqueued(call),
        id=last.id,
        status=_status_of(last),
        enqueued_at=for_django(datetime.fromtimestamp(call["enqueued_at"], UTC)),
        started_at=for_django(begun[0].started_at) if begun else None,
        last_attempted_at=for_django(begun[-1].started_at) if begun else None,
        finished_at=for_django(last.finished_at) if last.is_final else None,
        args=call["args"],
        kwargs=call["kwargs"],
        backend=call["backend"],
        errors=[_error_of(run) for run in attempts if run.outcome not in _NO_ERROR],
        worker_ids=[run.host for run in begun],
    )
    amend(result, _return_value=last.result)
    return result


def _status_of(run: Run) -> TaskResultStatus:
    if run.outcome is Outcome.succeeded:
        return TaskResultStatus.SUCCESSFUL
    if run.is_final:
        return TaskResultStatus.FAILED
    if run.state is State.running:
        return TaskResultStatus.RUNNING
    return TaskResultStatus.READY


def amend(result: TaskResult[..., Any], **fields: object) -> None:
    """A result is frozen, and this is how Django's own backends fill one in."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def for_django(moment: datetime | None) -> datetime | None:
    """As `timezone.now()` would give it."""
    if moment is None:
        return None
    if settings.USE_TZ:
        return moment.astimezone(UTC)
    return timezone.make_naive(moment, timezone.get_default_timezone())


def _task_as_enqueued(call: Mapping[str, Any]) -> Task[..., Any]:
    return _find_task(call["task"]).using(
        priority=call["priority"],
        queue_name=call["queue_name"],
        run_after=call["run_after"] and datetime.fromisoformat(call["run_after"]),
        backend=call["backend"],
    )


def _error_of(run: Run) -> TaskError:
    """History has an error's class by its bare name. The traceback has its module, if it is no built-in."""
    if run.error is None:
        return TaskError(
            exception_class_path="ontick.store.RecordedError", traceback=f"The run was {run.outcome}."
        )
    text = run.traceback or str(run.error)
    name = str(run.error).partition(":")[0]
    # An error's own line begins with its path, which in an exception group comes after a bar.
    paths = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)*{re.escape(name)})(?::|$)", text, re.MULTILINE)
    path = paths[-1] if paths else name
    return TaskError(exception_class_path=path if "." in path else f"builtins.{path}", traceback=text)
