"""Where a call comes from: the places in which it must not wait, or must not act at once."""

import _signal  # type: ignore[import-not-found]  # `signal.getsignal` is 20 times as slow
import logging
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from types import FrameType
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from ontick.errors import CronError
from ontick.interpreter.lock import LOCK, in_forked_child, is_mid_change
from ontick.interpreter.threads import OwnThread, spawn
from ontick.run import current_run
from ontick.ticks.function import code_of

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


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
    """Look for a call that was handed the very frame below it, as only a signal handler is.

    Before Python 3.13, reading a frame's variables keeps them alive until it returns. So only those frames
    are read that belong to a handler that is set, or that take a `frame`, as one that has unset itself does.
    """
    handlers = {code_of(handler) for handler in map(_signal.getsignal, range(1, signal.NSIG))}
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_back:
        code = frame.f_code
        if code in handlers or any("frame" in name for name in code.co_varnames[: code.co_argcount]):
            values = list(frame.f_locals.values())
            values += [part for value in values if type(value) is tuple for part in value]  # `*args`
            if any(value is frame.f_back for value in values):
                return True
        frame = frame.f_back
    return False


def refuse_trio() -> None:
    """Refuse a call from a trio task, as coroutine ticks would be run on an asyncio loop."""
    lowlevel = sys.modules.get("trio.lowlevel")
    with suppress(RuntimeError):  # this is no trio task
        if lowlevel and lowlevel.current_task() and not running_loop():
            raise CronError("ontick runs coroutines on asyncio, so it cannot be started under trio")


def interrupted() -> CronError:
    """For a call that would wait for locks that its own thread holds."""
    return CronError("a signal handler cannot make this call while its thread is inside ontick; use a thread")


_postponed: list[Callable[[], object]] = []
in_forked_child(_postponed.clear)


def signal_safe(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For the public calls that a signal handler or a finalizer may make.

    Those can interrupt their own thread half-way through a change under the lock. The call is then left to
    another thread, which makes it as soon as that change is complete, and it returns None.
    """

    @wraps(method)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if is_mid_change():
            _postponed.append(partial(method, *args, **kwargs))
            if len(_postponed) > 1 or spawn("postponed", _make_postponed_calls):
                return cast(Result, None)
            _postponed.clear()
        return method(*args, **kwargs)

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
