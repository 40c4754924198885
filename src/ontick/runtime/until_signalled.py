"""Running an engine until the process is told to stop."""

import signal
import threading
from collections.abc import Callable
from math import inf

from ontick.clock import SYSTEM
from ontick.interpreter.signals import deadly_signals, handling
from ontick.interpreter.threads import Bell
from ontick.runtime.engine import Engine
from ontick.runtime.runner import TRAPPED_BEFORE

# A signal does not end a wait on Windows, nor when it goes to a thread that is starting a process.
_LOOK_EVERY = TRAPPED_BEFORE / 2


def run_until_signalled(start: Callable[[], Engine], grace: float) -> None:
    """The first SIGINT, SIGTERM or unhandled SIGHUP begins a shutdown, and a second ends its grace."""
    engine: Engine | None = None
    signals: list[int] = []
    bell = Bell()

    def handle(number: int, _: object) -> None:
        signals.append(number)
        bell.ring()
        if len(signals) > 1 and engine and engine.is_halted:
            engine.begin_shutdown(0)

    with handling({signal.SIGINT, signal.SIGTERM, *deadly_signals()}, handle):
        engine = start()
        engine.runner.signalled_at = -inf
        thread = threading.current_thread()
        if not (thread.daemon or thread is threading.main_thread()):
            engine.hold_process()
        engine.on_halt.append(bell.ring)
        try:
            while not (signals or engine.is_halted):
                bell.wait(_LOOK_EVERY)
        finally:
            if signal.SIGTERM in signals:
                engine.runner.signalled_at = SYSTEM.monotonic()
            if not engine.is_halted:
                engine.begin_shutdown(grace)
            if len(signals) > 1:
                engine.begin_shutdown(0)
            engine.finish_shutdown()
