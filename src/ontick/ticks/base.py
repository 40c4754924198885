"""What ontick's own kinds of tick have in common."""

from collections.abc import Hashable


class Tick:
    """A command, SQL or a Celery task. It takes no arguments, and its `str` holds no secret."""

    __slots__ = ()

    wait_for_completion = False

    @property
    def resource(self) -> Hashable | None:
        """What its runs use up, such as a database. Runs with equal resources share one limit."""
        return None


class TickTimeoutError(TimeoutError):
    """A tick ran past a timeout of its own, so its run is `timed_out` rather than `failed`."""

    __slots__ = ()
