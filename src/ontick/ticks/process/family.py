"""Ending a child process together with everything that it started."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ontick.clock import SYSTEM
from ontick.ticks.process.watchdog import WATCHDOG

if sys.platform == "win32":
    from ontick.ticks.process.job_object import JobObject

KILL_AFTER = 2.0  # seconds from asking a process to end to making it
GLANCE = 0.1  # the longest wait between looks at whether a run was cancelled
_GIVE_UP_AFTER = 1.0  # seconds more, for a process that cannot be killed
_CLOSE_WATCH = 0.01
_FIRST_WINDOWS_ERROR = 0xC0000000  # from here on an exit code is a crash's, which people look up in hex


class Family:
    """A child and its descendants: its session on POSIX, its job object on Windows.

    Until `release`, they die with this process. `exit_code` gives the child's, or None while it runs.
    """

    def __init__(self, pid: int, exit_code: Callable[[], int | None]) -> None:
        WATCHDOG.add(pid)
        self.was_interrupted = False
        self._pid = pid
        self._exit_code = exit_code
        self._groups = {pid}  # emptied as they end, since an empty group's number can be given to another
        if sys.platform == "win32":
            self._job = JobObject(pid)

    def interrupt(self) -> None:
        """If the child still runs, ask the family to end. Safe from any thread, at any time, and again."""
        if not self.was_interrupted and self._exit_code() is None:
            self.was_interrupted = True
            self._signal(force=False)

    def end(self, pause: Callable[[float], object]) -> None:
        """End the family: politely, then by force. `pause` waits for at most the seconds it is given."""
        try:
            self.interrupt()
            if not self.was_interrupted:  # the child is gone, but may have left others
                self._signal(force=False)
            self._wait(KILL_AFTER, pause)
        finally:  # also after a second Ctrl-C, or a pause that raises
            self._signal(force=True)
            self._wait(_GIVE_UP_AFTER, time.sleep)

    def release(self) -> None:
        """Leave alone whatever is still running."""
        self._groups = set()
        WATCHDOG.remove(self._pid)
        if sys.platform == "win32":
            self._job.release()

    def _wait(self, seconds: float, pause: Callable[[float], object]) -> None:
        deadline = SYSTEM.monotonic() + seconds
        while self._is_alive() and SYSTEM.monotonic() < deadline:
            pause(_CLOSE_WATCH)

    if sys.platform == "win32":

        def _signal(self, *, force: bool) -> None:
            """Windows has no polite request that console programs heed, so the family ends at once."""
            self._job.kill()

        def _is_alive(self) -> bool:
            return self._exit_code() is None or self._job.has_processes()

    else:

        def _signal(self, *, force: bool) -> None:
            number = signal.SIGKILL if force else signal.SIGTERM
            if self._groups:
                self._groups = self._groups | _groups_in_session(self._pid)
            for group in self._groups:
                if not _send(-group, number) and group == self._pid and self._exit_code() is None:
                    _send(self._pid, number)  # an isolated tick that has yet to start its session

        def _is_alive(self) -> bool:
            if self._exit_code() is None:
                return True
            for group in self._groups:
                with suppress(ChildProcessError):  # PID 1 inherits the group's orphans, and must reap them
                    while os.waitpid(-group, os.WNOHANG)[0]:
                        pass
            self._groups = {group for group in self._groups if _send(-group, 0)}
            return bool(self._groups)


def _send(target: int, number: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, number)
        return True
    return False


def _groups_in_session(session: int) -> set[int]:
    """Programs such as `timeout` make a process group of their own. Linux lists them in /proc."""
    groups = set()
    with suppress(OSError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(OSError):
                if os.getsid(pid) == session:
                    groups.add(os.getpgid(pid))
    return groups


def was_terminated(code: int | None) -> bool:
    """Whether a process ended of SIGHUP, SIGINT or SIGTERM. A shell reports one as 128 plus its number."""
    return code in (-1, -2, -15, 128 + 1, 128 + 2, 128 + 15)


def describe_exit(code: int | None) -> str:
    """How a process ended, as the rest of a sentence about it."""
    if code is None:
        return "could not be killed"
    if code >= _FIRST_WINDOWS_ERROR:
        return f"crashed with code 0x{code:X}"
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"
