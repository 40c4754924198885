"""What ontick's own kinds of tick have in common."""

from collections.abc import Awaitable, Hashable
from typing import TypeGuard


class Tick:
    """A command, SQL or a Celery task. It takes no arguments, and its `str` holds no secret."""

    __slots__ = ()

    wait_for_completion = False

    @property
    def resource(self) -> Hashable | None:
        """What its runs use up, such as a database. Runs with equal resources share one limit."""
        return None

    @property
    def uses_window(self) -> bool:
        """Whether it works on the time since the tick before, so that a skipped tick would leave a hole."""
        return False

    def __call__(self) -> object:
        raise NotImplementedError


class TickTimeoutError(TimeoutError):
    """A tick ran past a timeout of its own, so its run is `timed_out` rather than `failed`."""

    __slots__ = ()


class TickTerminatedError(Exception):
    """A tick's process died of SIGTERM, SIGINT or SIGHUP, which ontick did not send.

    A service manager signals every process of a service at once. So if this process begins to shut down at
    the same moment, the run was cut short and did not fail.
    """

    __slots__ = ()


class TickExitError(Exception):
    """A tick's process failed."""

    __slots__ = ()


def is_exit_of_a_process(error: BaseException) -> bool:
    """Whether a tick failed because its process did, or one that it ran with `subprocess`."""
    if isinstance(error, TickTimeoutError):
        return False
    return isinstance(error, TickExitError) or type(error).__name__ == "CalledProcessError"


def is_awaitable(value: object) -> TypeGuard[Awaitable[object]]:
    return hasattr(type(value), "__await__")
