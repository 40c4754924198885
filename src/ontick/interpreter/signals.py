"""Standing in for signal handlers."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ontick.interpreter.lock import in_forked_child

_REQUESTS_TO_STOP = ("SIGTERM", "SIGHUP", "SIGBREAK")  # the last is Windows's Ctrl-Break
_replaced: dict[int, Any] = {}  # the signal handlers that ours stand in for


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Handle these signals during the block, if this is the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        for number in numbers:
            _replaced.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)
        yield
    finally:
        _restore_handlers()


def _restore_handlers() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


in_forked_child(_restore_handlers)  # or `multiprocessing` could not terminate the children of a tick


def deadly_signals() -> list[int]:
    """The requests to stop that have no handler, and so would kill the process outright."""
    numbers = [number for number in signal.Signals if number.name in _REQUESTS_TO_STOP]
    return [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
