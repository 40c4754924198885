"""Keeping the process alive after the main script's last line, but not after `sys.exit()` or an error.

A non-daemon thread cannot do it: Python shuts `concurrent.futures` down before it joins such threads, and
joins them even on `sys.exit()`. So ours are daemons, and the wait is a `threading` exit function. Those run
last in, first out, and ours goes in after that of `concurrent.futures`, which therefore still works.
"""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from opcode import opname
from types import FrameType

from ontick.interpreter.lock import in_forked_child
from ontick.interpreter.signals import deadly_signals, handling
from ontick.interpreter.threads import stack_of


def on_exit(is_held: Callable[[], bool], shut_down: Callable[[], None]) -> None:
    """At exit, wait while `is_held()` if the script simply ended. Then call `shut_down()`."""
    script: FrameType | None = None

    def find_script() -> None:
        nonlocal script
        script = stack_of(threading.main_thread().ident or 0)
        while script and script.f_back:
            script = script.f_back

    def leave(*, last: bool) -> None:
        nonlocal script
        may_hold = _returned(script) and not (sys.flags.interactive or hasattr(sys, "ps1"))
        if may_hold and _hold(is_held, shut_down):
            others = set(threading.enumerate()) - {threading.main_thread()}
            if not last and any(not thread.daemon for thread in others):
                return  # the program goes on in those threads, and so may its jobs
        script = None  # its variables may hold files that have yet to be closed
        shut_down()

    find_script()
    in_forked_child(find_script)
    atexit.register(leave, last=True)
    with suppress(RuntimeError):  # the first job was started by another thread, after the script had ended
        import concurrent.futures.process
        import concurrent.futures.thread  # noqa: F401

        threading._register_atexit(leave, last=False)  # type: ignore[attr-defined]


def _returned(frame: FrameType | None) -> bool:
    return frame is not None and opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


def _hold(is_held: Callable[[], bool], shut_down: Callable[[], None]) -> bool:
    """Wait. A signal that would have killed the process still does, once its ticks have been cancelled."""
    caught: list[int] = []
    with handling(deadly_signals(), lambda number, _: caught.append(number)):
        ended = _wait(lambda: not caught and is_held())
    if caught:
        try:
            shut_down()
            signal.raise_signal(caught[0])
        finally:
            os._exit(128 + caught[0])  # a container's first process cannot be killed by its own signal
    return ended


def _wait(is_held: Callable[[], bool]) -> bool:
    """False means that Ctrl-C, or whatever a signal handler raised, has ended the wait."""
    try:
        while is_held():
            time.sleep(0.05)
        return True
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except SystemExit as error:
        if isinstance(error.code, int | None):
            status = error.code or 0
        else:
            print(error.code, file=sys.stderr)
            status = 1
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    if status:
        vars(sys)["_ontick_exit_status"] = _ExitStatus(status)
    return False


class _ExitStatus:
    """Python chose exit status 0 when the script ended, and only `os._exit` can change that.

    Kept in `sys`, the last module to be torn down, this calls it once exit functions have run and the
    program's files are closed.
    """

    def __init__(self, status: int) -> None:
        self._status = status
        # The modules will have been torn down by the time that these are needed.
        self._exit = os._exit
        self._streams = (sys.stdout, sys.stderr)

    def __del__(self) -> None:
        try:
            for stream in self._streams:
                stream.flush()
        finally:
            self._exit(self._status)
