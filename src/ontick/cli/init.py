"""The duties of process 1 in a container."""

import os
import signal
import sys

from ontick.cli.output import as_shell_reports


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
        number = signal.sigwait(watched)
        if number != signal.SIGCHLD:
            os.kill(child, number)
        _reap(child)


def _reap(child: int) -> None:
    """Collect every process that has ended. If `child` is among them, exit as it did."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return
        if pid == child:
            os._exit(as_shell_reports(os.waitstatus_to_exitcode(status)))
