"""The time source: the system's clock, or the virtual one that a test has put in its place."""

import sys
import time
from collections.abc import Callable


class Clock:
    """The system's clock, as timers read it.

    freezegun replaces `time.time` in every module's globals but not on objects, so these attributes
    keep to real time and a frozen test cannot stall running jobs.
    """

    raises_each_failure = False  # With this, `will_raise` is also offered errors that will be retried.

    def __init__(self) -> None:
        freezegun = sys.modules.get("freezegun.api")  # this import may itself happen under frozen time
        self.time: Callable[[], float] = getattr(freezegun, "real_time", time.time)
        self.monotonic: Callable[[], float] = getattr(freezegun, "real_monotonic", time.monotonic)

    def will_raise(self, error: BaseException) -> bool:
        """Offered the error of a job that has no `error_handler`. Only a virtual clock takes it."""
        return False


SYSTEM = Clock()
current = SYSTEM


def now() -> float:
    """Seconds since the epoch for predictions, which follow freezegun and a virtual clock."""
    return time.time() if current is SYSTEM else current.time()
