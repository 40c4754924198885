"""Celery tasks as ticks: ontick decides when, and Celery's workers do the work."""

import json
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from ontick.durations import Duration, to_seconds
from ontick.errors import CronError, needs_extra
from ontick.masking import MASK, mask
from ontick.run import current_run
from ontick.ticks.base import Tick

if TYPE_CHECKING:
    from celery import Celery, Task

_ID_NAMESPACE = uuid.UUID("5d0b5f0e-6c1b-4f6e-9a55-0c7f1b8e3a42")
_SET_HERE = ("task_id", "connection", "producer", "retry", "retry_policy")
# By kind of broker, as others refuse options that they do not know.
_TIMEOUT_OPTIONS = {
    "redis": ("socket_connect_timeout", "socket_timeout"),
    "amqp": ("read_timeout", "write_timeout"),
}


class CeleryTask(Tick):
    """A tick that sends a task to Celery. Calling it sends one message and returns the task's id.

        scheduler.add("0 6 * * *", CeleryTask(build_report, ["day"], queue="slow"), name="daily-report")

    Args:
        task: A task, or the name of one.
        args: The task's positional arguments.
        kwargs: The task's keyword arguments.
        app: The Celery app, for a task given by name.
        broker_timeout: The longest wait for a Redis or AMQP broker to connect, and then for each reply.
        **options: Passed to `apply_async`, such as `queue` or `expires`.
    """

    __slots__ = ("_app", "_args", "_broker_timeout", "_content", "_kwargs", "_options", "_task")

    def __init__(
        self,
        task: "Task[Any, Any] | str",
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        *,
        app: "Celery | None" = None,
        broker_timeout: Duration = "5s",
        **options: Any,
    ) -> None:
        with needs_extra("celery"):  # not at the top, so that `from ontick import *` needs no extra
            from celery import Celery, Task

        if not isinstance(task, Task | str) or not task:
            raise CronError(f"task must be a Celery task or the name of one, not {type(task).__name__}")
        if isinstance(task, str) and not isinstance(app, Celery):
            raise CronError(f"a task given by name needs its Celery app: CeleryTask({task!r}, app=app)")
        if not isinstance(task, str) and app is not None:
            raise CronError("app goes with a task's name; a task object brings its own")
        if not isinstance(args, list | tuple):
            raise CronError(f"args must be a list or a tuple, not {type(args).__name__}")
        if not isinstance(kwargs, Mapping | None):
            raise CronError(f"kwargs must be a mapping, not {type(kwargs).__name__}")
        for name in _SET_HERE:
            if name in options:
                raise CronError(
                    f"CeleryTask sets {name} itself; to repeat a failed send, give the job retries"
                )
        self._task = task
        self._app = app
        self._args = tuple(args)
        self._kwargs = dict(kwargs or {})
        self._options = options
        self._broker_timeout = to_seconds(broker_timeout, "broker_timeout")
        try:
            self._content = json.dumps([self._args, self._kwargs], sort_keys=True, default=str)
        except (TypeError, ValueError) as error:
            raise CronError(f"the task's arguments cannot be written as JSON: {error}") from None

    def id_for(self, job: str, scheduled_at: datetime) -> str:
        """The id under which any host sends this task for a tick.

        Args:
            job: The job's name.
            scheduled_at: The instant for which the tick is scheduled.
        """
        instant = scheduled_at.astimezone(UTC).isoformat()
        # The task and its arguments count too, as one tick may send several and jobs need not have names.
        return str(uuid.uuid5(_ID_NAMESPACE, json.dumps([job, instant, str(self), self._content])))

    def __call__(self) -> str:
        """Send the task. Raises `ConnectionError` if the broker does not take it."""
        from kombu.exceptions import OperationalError

        run = current_run()
        task_id = self.id_for(run.job, run.scheduled_at) if run else str(uuid.uuid4())
        app: Any
        if isinstance(self._task, str):
            app = self._app
            task = app.tasks.get(self._task)  # None for a task that only the workers have
        else:
            app = self._task.app
            task = self._task
        send = partial(app.send_task, self._task) if task is None else task.apply_async
        send = partial(send, self._args, self._kwargs, task_id=task_id, **self._options)
        if task is not None and app.conf.task_always_eager:
            send()
            return task_id
        with self._connection(app) as connection:
            try:
                # Connecting first fails at once, where the result backend would retry for a long time.
                connection.ensure_connection(max_retries=len(connection.alt[1:]), interval_start=0)
                send(connection=connection, retry=False)
            except (OperationalError, *connection.connection_errors, *connection.channel_errors) as error:
                reason = str(error) or type(error).__name__
                connection.collect()  # drops the socket with no goodbye, which would wait all over again
            else:
                return task_id
            if connection.password:
                reason = mask(reason.replace(connection.password, MASK), [connection.password])
        # Raised out here so that it has no link to the driver's error, whose frames hold the password.
        raise ConnectionError(f"{self} could not be sent to the Celery broker: {reason}")

    def _connection(self, app: Any) -> Any:
        """A connection for one send. The app's pooled ones would wait for ever on a silent broker."""
        with suppress(ValueError):  # its message can quote part of the password
            connection = app.connection_for_write(connect_timeout=self._broker_timeout)
            names = _TIMEOUT_OPTIONS.get(connection.get_transport_cls().driver_type)
            if names:
                limits = dict.fromkeys(names, self._broker_timeout) | {"max_retries": 0}
                connection.transport_options = connection.transport_options | limits
            return connection
        raise CronError("the Celery broker's URL cannot be read; percent-encode any / ? or # in its password")

    def __str__(self) -> str:
        return self._task if isinstance(self._task, str) else self._task.name

    def __repr__(self) -> str:
        return f"<CeleryTask {self}>"
