"""Where a call comes from: the places in which it must not wait, or must not act at once."""

import logging
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType
from typing import TYPE_CHECKING, ParamSpec

from ontick.run import current_run
from ontick.runtime.lock import LOCK, in_forked_child, is_mid_change
from ontick.runtime.threads import OwnThread, spawn

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Arguments = ParamSpec("Arguments")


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
    return not isinstance(thread, OwnThread)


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
