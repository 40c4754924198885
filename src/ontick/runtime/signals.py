"""Running an engine until the process is told to stop."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from ontick.runtime.engine import Engine
from ontick.runtime.threads import in_forked_child

_replaced: dict[int, Any] = {}  # the handlers that ours stand in for


def run_until_signalled(start: Callable[[], Engine], grace: float) -> None:
    """The first SIGINT or SIGTERM begins a shutdown, and a second ends its grace."""
    engine: Engine | None = None
    signals = 0
    bell: SimpleQueue[None] = SimpleQueue()

    def handle(*_: object) -> None:
        nonlocal signals
        signals += 1
        bell.put(None)
        if signals > 1 and engine and engine.is_halted:
            engine.begin_shutdown(0)

    thread = threading.current_thread()
    is_main = thread is threading.main_thread()
    try:
        for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
            _replaced.setdefault(number, signal.signal(number, handle) or signal.SIG_DFL)
        engine = start()
        engine.is_in_run = not thread.daemon
        engine.on_halt.append(lambda: bell.put(None))
        try:
            while not (signals or engine.is_halted):
                with suppress(Empty):
                    bell.get(timeout=0.5)  # on Windows a signal does not end the wait
        finally:
            if not engine.is_halted:
                engine.begin_shutdown(grace)
            if signals > 1:
                engine.begin_shutdown(0)
            engine.finish_shutdown()
    finally:
        if is_main:
            _restore_handlers()


def _restore_handlers() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


in_forked_child(_restore_handlers)  # or `multiprocessing` could not terminate the children of a tick
