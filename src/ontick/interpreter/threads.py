"""The runtime's threads: starting them, waking them and seeing where they are."""

import _thread
import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from ontick.clock import SYSTEM
from ontick.interpreter.lock import LOCK, has_ghost_threads

# These releases refuse new threads once the main script has ended, so spares are started beforehand.
NEEDS_SPARES = (3, 12) <= sys.version_info < (3, 12, 3)
_WAIT_AT_EXIT = 0.25  # seconds, for all the threads together


class OwnThread(threading.Thread):
    """A thread that ontick has started. `may_block` tells it from the user's by this class."""

    outlives_shutdown = False


def spawn(name: str, target: Callable[[], object], *, outlives_shutdown: bool = False) -> bool:
    """Start a daemon thread. False means that the interpreter or the system allows no more.

    `Thread.start` waits until its thread runs, which takes 10 ms while another is computing. Callers hold
    the lock, so that wait is left to a bare thread.
    """
    thread = OwnThread(target=target, name=f"ontick-{name}", daemon=True)
    thread.outlives_shutdown = outlives_shutdown

    def start() -> None:
        try:
            thread.start()
        except RuntimeError:  # this one was the last allowed
            target()

    try:
        _thread.start_new_thread(start, ())
    except RuntimeError:
        return False
    return True


@atexit.register  # It is registered before the shutdowns at exit, and so is called after them.
def _let_threads_end() -> None:
    """A thread that Python's exit cuts off holds on to the program's open files, which go unflushed."""
    deadline = SYSTEM.monotonic() + _WAIT_AT_EXIT
    for thread in threading.enumerate():
        if isinstance(thread, OwnThread) and not thread.outlives_shutdown:
            with suppress(RuntimeError):  # it is only just starting, or it is this one, after a fork
                thread.join(max(deadline - SYSTEM.monotonic(), 0))


class Bell:
    """Wakes one waiting thread, or ends its next wait at once. A signal handler may ring it.

    Not a `SimpleQueue`: before Python 3.13, its `get` waits for ever if the timeout passes as it begins.
    """

    __slots__ = ("_silent",)

    def __init__(self) -> None:
        self._silent = threading.Lock()
        self._silent.acquire()

    def ring(self) -> None:
        with suppress(RuntimeError):  # it is already ringing
            self._silent.release()

    def wait(self, timeout: float) -> bool:
        """Returns whether it rang."""
        return self._silent.acquire(timeout=timeout)


def stack_of(thread: int) -> FrameType | None:
    """The frame that a thread is executing, if that can be known."""
    if has_ghost_threads():
        return None
    # Before Python 3.11.12, a garbage collection during this call can deadlock the whole interpreter.
    with LOCK:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames().get(thread)
        finally:
            if was_collecting:
                gc.enable()


def host_name() -> str:
    """This process, as a `Run` names it."""
    from platform import node

    return f"{node()}:{os.getpid()}"
