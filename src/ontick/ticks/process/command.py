"""One run of a command. How it is spelled and piped on each system is in `posix` and `windows`."""

import math
import os
import subprocess  # not its `Popen`, which gevent may replace after this import
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from ontick.clock import SYSTEM
from ontick.durations import to_text
from ontick.masking import mask
from ontick.run import Run, current_run, on_cancel
from ontick.ticks.base import TickExitError, TickTerminatedError, TickTimeoutError
from ontick.ticks.process import output
from ontick.ticks.process.account import look_up
from ontick.ticks.process.family import GLANCE, Family, describe_exit, was_terminated
from ontick.ticks.process.tail import Tail
from ontick.ticks.process.watchdog import WATCHDOG

if sys.platform == "win32":
    from ontick.ticks.process import windows as system
else:
    from ontick.ticks.process import posix as system

__all__ = ["Command", "CommandError", "CommandResult", "CommandTimeoutError", "run", "system"]


class Command(NamedTuple):
    """A `ShellCommand`'s arguments, checked. `label` is all of it that may be shown."""

    label: str
    argv: list[str] | str
    cwd: str | None
    env: Mapping[str, str | None]
    input: bytes
    timeout: float | None
    user: str | None


class CommandResult(NamedTuple):
    """How a successful command ended.

    Attributes:
        exit_code: Always 0, as any other raises `CommandError`.
        stderr: The last 2,048 characters that it wrote to that stream, masked.
    """

    exit_code: int
    stderr: str


class CommandError(TickExitError):
    """A command failed.

    Args:
        message: How it ended, with the last lines that it wrote.
        exit_code: Its exit code, minus the signal that killed it, or None if it never started.
        stderr: The end of what it wrote to that stream.
    """

    def __init__(self, message: str, exit_code: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.stderr = stderr


class CommandTimeoutError(CommandError, TickTimeoutError):
    """A command was ended because it ran for longer than its `timeout`. It has `CommandError`'s fields."""


class CommandTerminatedError(CommandError, TickTerminatedError):
    """A command died of a signal to stop that came from outside ontick."""


def run(command: Command) -> CommandResult:
    """Run a command on this thread until it exits, times out or is cancelled."""
    this_run = current_run()
    deadline = SYSTEM.monotonic() + (command.timeout or math.inf)

    def is_cancelled() -> bool:
        return this_run is not None and this_run.is_cancelled

    def must_end() -> bool:
        return is_cancelled() or SYSTEM.monotonic() >= deadline

    if is_cancelled():
        raise CommandError(f"{command.label} was cancelled before it started")
    stdout = Tail(output.receiver("stdout", must_end))
    stderr = Tail(output.receiver("stderr", must_end))
    family: Family | None = None

    # The hook only asks, and this thread does the waiting, so any number of commands end side by side.
    # A shutdown waits for as long as this block lasts, so it spans the whole life of the family.
    with on_cancel(lambda: family.interrupt() if family else None):
        with WATCHDOG.expecting() as mark:
            child = _start(command, _variables_of(this_run) | mark if this_run else {})
            family = Family(child.pid, child.poll)
        pipes = None
        has_exited = False
        try:
            outputs = {pipe: tail for pipe, tail in ((child.stdout, stdout), (child.stderr, stderr)) if pipe}
            pipes = system.Pipes(child, command.input, outputs)
            while child.poll() is None and not must_end():
                pipes.relay(min(GLANCE, deadline - SYSTEM.monotonic()))
            has_exited = child.poll() is not None
        finally:
            try:
                if family.was_interrupted or not has_exited:
                    family.end(pipes.relay if pipes else time.sleep)
            finally:
                family.release()
                if pipes:
                    pipes.release()

    code = child.poll()
    if code == 0 and not family.was_interrupted:
        return CommandResult(0, stderr.text())
    kind = CommandError
    how = describe_exit(code)
    if family.was_interrupted and command.timeout and not is_cancelled():
        kind = CommandTimeoutError
        how = f"timed out after {to_text(command.timeout)} and {how}"
    elif family.was_interrupted:
        how = f"was cancelled and {how}"
    elif was_terminated(code):
        kind = CommandTerminatedError
    last_words = stderr.last_words() + stdout.last_words()
    if last_words:
        how += ": " + "\n".join(last_words)
    raise kind(f"{command.label} {how}", code, stderr.text())


def _start(command: Command, run_variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    cwd = command.cwd
    try:
        WATCHDOG.start()
        inherited: Mapping[str, str] = os.environ
        credentials = {}
        if command.user:
            account = look_up(command.user)
            inherited = account.environment
            credentials = account.credentials
            if cwd is None:
                cwd = account.directory
        env = None
        if run_variables or command.env or command.user:
            variables = {**inherited, **run_variables, **command.env}
            env = {name: value for name, value in variables.items() if value is not None}
        # A session of its own lets the command be signalled with all that it starts, and keeps the
        # terminal's Ctrl-C from reaching it while a scheduler lets it finish.
        return subprocess.Popen(
            command.argv,
            bufsize=0,
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE if command.input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            creationflags=system.CREATION_FLAGS,
            **credentials,
        )
    except OSError as error:
        reason = system.why_not_started(error, cwd)
    # Raised out here so that it has no link to the OSError, whose file name may be a whole command line.
    raise CommandError(mask(f"{command.label} could not be started: {reason}"))


def _variables_of(run: Run) -> dict[str, str]:
    previous = run.previous_scheduled_at
    return {
        "ONTICK_JOB": run.job,
        "ONTICK_RUN_ID": run.id,
        "ONTICK_ATTEMPT": str(run.attempt),
        "ONTICK_SCHEDULED_AT": run.scheduled_at.isoformat(),
        "ONTICK_SCHEDULED_DATE": run.scheduled_at.date().isoformat(),
        "ONTICK_PREVIOUS_SCHEDULED_AT": previous.isoformat() if previous else "",
    }
