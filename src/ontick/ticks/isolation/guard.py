"""Where isolation does not apply: its own process schedules no jobs, and some tests can have no process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ontick.errors import CronError

PROCESS_NAME = "ontick-isolated"
STARTS_ON_IMPORT = (
    "an isolated function's process imports its module and the main script, and one of them starts jobs "
    'when imported; start them under `if __name__ == "__main__":`, or in a function'
)

_suspensions = 0


@contextmanager
def isolation_suspended() -> Iterator[None]:
    """Have isolated ticks run in this process, for a test whose transaction another could not share."""
    global _suspensions
    _suspensions += 1
    try:
        yield
    finally:
        _suspensions -= 1


def is_suspended() -> bool:
    return _suspensions > 0


def in_isolated_process() -> bool:
    """True from before the process imports the main script."""
    multiprocessing = sys.modules.get("multiprocessing.process")
    return multiprocessing is not None and multiprocessing.current_process().name == PROCESS_NAME


def refuse_in_isolated_process() -> None:
    """For whatever starts jobs, each of which would otherwise run in two processes."""
    if in_isolated_process():
        raise CronError(STARTS_ON_IMPORT)
