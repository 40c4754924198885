"""The runtime's one lock, its threads, and the places in which it must not make a caller wait."""

import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

from ontick.run import current_run

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# Guards every timetable, alarm and pool. No user code runs under it, and a tick that meets no other run of
# its job never takes it. It is re-entrant because a signal handler may interrupt the thread that holds it.
LOCK = threading.RLock()

# These releases refuse new threads once the main script has ended, so spares are started beforehand.
NEEDS_SPARES = (3, 12) <= sys.version_info < (3, 12, 3)


class _OwnThread(threading.Thread):
    pass


def spawn(name: str, target: Callable[[], object]) -> bool:
    """Start a daemon thread. False means that the interpreter or the system allows no more."""
    try:
        _OwnThread(target=target, name=f"ontick-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True


def running_loop() -> "AbstractEventLoop | None":
    # Looked up this way so that a program without asyncio never imports it.
    get_running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return get_running_loop() if get_running_loop else None


def may_block() -> bool:
    """False in a tick, a listener, an event loop or a signal handler, where waiting could deadlock."""
    thread = threading.current_thread()
    if isinstance(thread, _OwnThread) or current_run() or running_loop():
        return False
    return thread is not threading.main_thread() or not _in_signal_handler()


def _in_signal_handler() -> bool:
    """Look for a call that was handed the very frame below it, as only a signal handler is."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_back:
        code = frame.f_code
        starred = bool(code.co_flags & 0x04)  # CO_VARARGS
        if code.co_argcount >= 2 or starred:
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
            values = list(map(frame.f_locals.get, names))
            if starred and isinstance(rest := values[-1], tuple):
                values += rest
            if any(value is frame.f_back for value in values) and any(
                isinstance(value, int) and 0 < value < signal.NSIG for value in values
            ):
                return True
        frame = frame.f_back
    return False
