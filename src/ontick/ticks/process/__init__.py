"""One run of a command: start it, relay its output, and see that it ends.

Whatever differs between systems is in `Process`, of which `posix` and `windows` each have one.
"""

import errno
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ontick.clock import SYSTEM
from ontick.durations import to_text
from ontick.run import current_run, on_cancel
from ontick.ticks.base import TickTimeoutError
from ontick.ticks.process.account import look_up
from ontick.ticks.process.output import SINK, Lines, Tail

if sys.platform == "win32":
    from ontick.ticks.process.windows import Process
else:
    from ontick.ticks.process.posix import Process

__all__ = ["CommandError", "CommandResult", "CommandTimeoutError", "Process", "run"]

KILL_AFTER = 2.0  # seconds from asking a command to end to making it
_GIVE_UP_AFTER = 1.0  # seconds more, for a process that cannot be killed
_GLANCE = 0.1  # the longest wait between looks at whether the run was cancelled
_CLOSE_WATCH = 0.01


class CommandResult(NamedTuple):
    """How a successful command ended. `stderr` is the tail of what it wrote there."""

    exit_code: int
    stderr: str


class CommandError(Exception):
    """A command failed. `exit_code` is minus the signal that killed it, or None if it never started."""

    def __init__(self, message: str, exit_code: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.stderr = stderr

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.stderr}" if self.stderr else str(self.args[0])


class CommandTimeoutError(CommandError, TickTimeoutError):
    """A command was ended because it ran for longer than its `timeout`."""


def run(
    label: str,
    argv: list[str] | str,
    *,
    cwd: str | None,
    env: dict[str, str | None],
    input: bytes | None,
    timeout: float | None,
    user: str | None,
) -> CommandResult:
    """Run a command on this thread until it exits, times out or is cancelled."""
    this_run = current_run()
    deadline = SYSTEM.monotonic() + (timeout or math.inf)

    def is_cancelled() -> bool:
        return this_run is not None and this_run.is_cancelled

    def must_end() -> bool:
        return is_cancelled() or SYSTEM.monotonic() >= deadline

    if is_cancelled():
        raise CommandError(f"{label} was cancelled before it started")
    sink = SINK.get()
    stdout = None if sink is None else Lines("stdout", sink)
    stderr = Tail(Process.to_own_stderr(must_end) if sink is None else Lines("stderr", sink))
    process: Process | None = None

    # The hook only asks, and this thread does the waiting, so any number of commands end side by side.
    # A shutdown waits for as long as this block lasts, so it spans the whole life of the group.
    with on_cancel(lambda: process.terminate() if process else None):
        try:
            home, inherited, credentials = look_up(user) if user else (None, os.environ, {})
            cwd = cwd or home
            variables = {name: value for name, value in {**inherited, **env}.items() if value is not None}
            process = Process(argv, cwd, variables, input, stdout, stderr, **credentials)
        except OSError as error:
            raise CommandError(f"{label} could not be started: {_why_not_started(error, cwd)}") from error
        cut_short = True
        try:
            while process.exit_code() is None and not must_end():
                process.relay(min(_GLANCE, deadline - SYSTEM.monotonic()))
            cut_short = process.exit_code() is None or is_cancelled()
        finally:
            try:
                if cut_short:
                    _end(process)
            finally:
                process.release()

    code, tail = process.exit_code(), stderr.text()
    if cut_short and timeout and not is_cancelled():
        message = f"{label} timed out after {to_text(timeout)} and {_ending(code)}"
        raise CommandTimeoutError(message, code, tail)
    if cut_short:
        raise CommandError(f"{label} was cancelled and {_ending(code)}", code, tail)
    if code != 0:
        raise CommandError(f"{label} {_ending(code)}", code, tail)
    return CommandResult(0, tail)


def _end(process: Process) -> None:
    """End the command and all that it started: politely, then by force."""
    try:
        process.terminate()
        _await_group(process, KILL_AFTER, process.relay)
    finally:  # also after a second Ctrl-C, or a sink that raises
        process.kill()
        _await_group(process, _GIVE_UP_AFTER, time.sleep)


def _await_group(process: Process, seconds: float, pause: Callable[[float], object]) -> None:
    deadline = SYSTEM.monotonic() + seconds
    while process.group_is_alive() and SYSTEM.monotonic() < deadline:
        pause(_CLOSE_WATCH)


def _why_not_started(error: OSError, cwd: str | None) -> str:
    if cwd is not None and error.filename == cwd:
        return f"its working directory {cwd!r} cannot be entered ({error.strerror})"
    if error.errno == errno.ENOEXEC:
        return "it is not a program; a script needs a first line such as #!/bin/sh"
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"the program {error.filename!r}, or the interpreter on its #! line, was not found"
    return error.strerror or str(error)


def _ending(code: int | None) -> str:
    if code is None:
        return "could not be killed"
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"
