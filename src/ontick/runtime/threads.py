"""The runtime's threads: starting them, waking them and seeing how busy they are."""

import _thread
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

# These releases refuse new threads once the main script has ended, so spares are started beforehand.
NEEDS_SPARES = (3, 12) <= sys.version_info < (3, 12, 3)


class OwnThread(threading.Thread):
    pass


def spawn(name: str, target: Callable[[], object]) -> bool:
    """Start a daemon thread. False means that the interpreter or the system allows no more.

    `Thread.start` waits until its thread runs, which takes 10 ms while another is computing. Callers hold
    the lock, so that wait is left to a bare thread.
    """
    thread = OwnThread(target=target, name=f"ontick-{name}", daemon=True)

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


def own_cpu_clock() -> Callable[[], float]:
    """A clock of this thread's processor time that others can read. Failing that, the whole process's."""
    if sys.platform == "linux":
        with suppress(OSError):
            return _thread_clock(threading.get_native_id())
    return time.process_time


@lru_cache(maxsize=1)  # so that gevent's threads, which are all one, share a clock
def _thread_clock(native_id: int) -> Callable[[], float]:
    # The number that `pthread_getcpuclockid` gives. That function is not safe with gevent's thread IDs.
    clock = partial(time.clock_gettime, ~native_id << 3 | 6)
    clock()
    return clock


def host_name() -> str:
    """This process, as a `Run` names it."""
    from platform import node

    return f"{node()}:{os.getpid()}"
