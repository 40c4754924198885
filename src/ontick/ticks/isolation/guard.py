"""Keeping an isolated tick's process from scheduling jobs, as it imports the modules that declare them."""

import sys

from ontick.errors import CronError

PROCESS_NAME = "ontick-isolated"
STARTS_ON_IMPORT = (
    "an isolated function's process imports its module and the main script, and one of them starts jobs "
    'when imported; start them under `if __name__ == "__main__":`, or in a function'
)


def in_isolated_process() -> bool:
    """True from before the process imports the main script."""
    multiprocessing = sys.modules.get("multiprocessing.process")
    return multiprocessing is not None and multiprocessing.current_process().name == PROCESS_NAME


def refuse_in_isolated_process() -> None:
    """For whatever starts jobs, each of which would otherwise run in two processes."""
    if in_isolated_process():
        raise CronError(STARTS_ON_IMPORT)
