"""The runtime's one lock, its threads, and the places in which it must not make a caller wait."""

import _thread
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial, wraps
from types import FrameType
from typing import TYPE_CHECKING, Any, ParamSpec
from weakref import WeakSet

from ontick.run import current_run

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Arguments = ParamSpec("Arguments")

# Guards every timetable, alarm and pool. No user code runs under it, and a tick that meets no other run of
# its job never takes it.
LOCK = threading.RLock()

# These releases refuse new threads once the main script has ended, so spares are started beforehand.
NEEDS_SPARES = (3, 12) <= sys.version_info < (3, 12, 3)


class _OwnThread(threading.Thread):
    pass


def spawn(name: str, target: Callable[[], object]) -> bool:
    """Start a daemon thread. False means that the interpreter or the system allows no more.

    `Thread.start` waits until its thread runs, which takes 10 ms while another is computing. Callers hold
    the lock, so that wait is left to a bare thread.
    """
    thread = _OwnThread(target=target, name=f"ontick-{name}", daemon=True)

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


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


# A fork waits for the lock, so that the child inherits no half-made change.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release)
    in_forked_child(LOCK._at_fork_reinit)  # type: ignore[attr-defined]

_OTHER_LOCKS: "WeakSet[threading.RLock]" = WeakSet()
in_forked_child(lambda: [lock._at_fork_reinit() for lock in _OTHER_LOCKS])  # type: ignore[attr-defined]


def lock_freed_by_fork() -> "threading.RLock":
    """A lock that is held during I/O, so a fork does not wait for it, and the child finds it free."""
    lock = threading.RLock()
    _OTHER_LOCKS.add(lock)
    return lock


class _Transacting(threading.local):
    now = False


TRANSACTING = _Transacting()  # whether this thread is in a transaction of a store


def is_mid_change() -> bool:
    """True for a signal handler or a finalizer that has interrupted a change made by its own thread."""
    return LOCK._is_owned() or TRANSACTING.now  # type: ignore[attr-defined]


_postponed: list[Callable[[], None]] = []
in_forked_child(_postponed.clear)


def signal_safe(method: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For the public calls that a signal handler or a finalizer may make.

    Those can interrupt their own thread half-way through a change under the lock. The call is then left to
    another thread, which makes it as soon as that change is complete.
    """

    @wraps(method)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if is_mid_change():
            _postponed.append(partial(method, *args, **kwargs))
            if len(_postponed) > 1 or spawn("postponed", _make_postponed_calls):
                return
            _postponed.clear()
        method(*args, **kwargs)

    return call


def _make_postponed_calls() -> None:
    with LOCK:
        calls = list(_postponed)
        _postponed.clear()
    for call in calls:
        try:
            call()
        except Exception:
            logging.getLogger("ontick").exception("A call from a signal handler failed")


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


def host_name() -> str:
    """This process, as a `Run` names it."""
    from platform import node

    return f"{node()}:{os.getpid()}"


def running_loop() -> "AbstractEventLoop | None":
    # Looked up this way so that a program without asyncio never imports it.
    get_running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return get_running_loop() if get_running_loop else None


def may_block() -> bool:
    """False in a tick, a listener, an event loop or a signal handler, where waiting could deadlock."""
    thread = threading.current_thread()
    if current_run() or running_loop():
        return False
    if thread is threading.main_thread():  # after a fork, that may be one that was ours
        return not _in_signal_handler()
    return not isinstance(thread, _OwnThread)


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
