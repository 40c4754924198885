"""Standing in for signal handlers, and running an engine until the process is told to stop."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ontick.runtime.lock import in_forked_child
from ontick.runtime.threads import Bell

if TYPE_CHECKING:
    from ontick.runtime.engine import Engine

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
    """Those of SIGTERM and SIGHUP that would kill the process outright, and leave its commands running."""
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    return [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]


def run_until_signalled(start: Callable[[], "Engine"], grace: float) -> None:
    """The first SIGINT, SIGTERM or unhandled SIGHUP begins a shutdown, and a second ends its grace."""
    engine: Engine | None = None
    signals = 0
    bell = Bell()

    def handle(*_: object) -> None:
        nonlocal signals
        signals += 1
        bell.ring()
        if signals > 1 and engine and engine.is_halted:
            engine.begin_shutdown(0)

    with handling({signal.SIGINT, signal.SIGTERM, *deadly_signals()}, handle):
        engine = start()
        engine.is_in_run = not threading.current_thread().daemon
        engine.on_halt.append(bell.ring)
        try:
            while not (signals or engine.is_halted):
                bell.wait(0.5)  # on Windows a signal does not end the wait
        finally:
            if not engine.is_halted:
                engine.begin_shutdown(grace)
            if signals > 1:
                engine.begin_shutdown(0)
            engine.finish_shutdown()
