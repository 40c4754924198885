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


def on_exit(is_held: Callable[[], bool], shut_down: Callable[[], None]) -> None:
    """At exit, wait while `is_held()` if the script simply ended. Then call `shut_down()`."""
    script = sys._current_frames().get(threading.main_thread().ident or 0)
    while script and script.f_back:
        script = script.f_back

    def leave(*, last: bool) -> None:
        if _returned(script) and not (sys.flags.interactive or hasattr(sys, "ps1")):
            _wait(is_held, shut_down)
            others = set(threading.enumerate()) - {threading.main_thread()}
            if not last and any(not thread.daemon for thread in others):
                return  # the program goes on in those threads, and so may its jobs
        shut_down()

    atexit.register(leave, last=True)
    with suppress(RuntimeError):  # the first job was started by another thread, after the script had ended
        import concurrent.futures.process
        import concurrent.futures.thread  # noqa: F401

        threading._register_atexit(leave, last=False)  # type: ignore[attr-defined]


def _returned(frame: FrameType | None) -> bool:
    return frame is not None and opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


def _wait(is_held: Callable[[], bool], shut_down: Callable[[], None]) -> None:
    try:
        while is_held():
            time.sleep(0.05)
    except BaseException as error:  # Ctrl-C, or whatever a signal handler raised
        # Python has already chosen exit status 0 and would only print this error, so finish its work here.
        status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        elif not isinstance(error, KeyboardInterrupt):
            sys.excepthook(type(error), error, error.__traceback__)
        try:
            shut_down()
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)
