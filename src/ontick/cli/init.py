"""The duties of process 1 in a container."""

import os
import signal
import sys


def serve_as_init() -> None:
    """As process 1, fork. This returns in the child; the parent passes signals on and buries orphans.

    A single process cannot do both: in collecting any orphan it would also take the exit codes of the
    commands that ticks are waiting for. Call it before any thread is started.
    """
    if sys.platform == "win32" or os.getpid() != 1:
        return
    watched = {signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    child = os.fork()
    if not child:
        os.setsid()  # or a terminal's Ctrl-C would come twice, and the second cancels running ticks
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while True:
        if (number := signal.sigwait(watched)) != signal.SIGCHLD:
            os.kill(child, number)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
