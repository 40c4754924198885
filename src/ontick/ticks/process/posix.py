"""Commands on Linux and macOS: how they are spelled, and their pipes, served on the tick's own thread."""

import errno
import os
import selectors
import shlex
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from contextvars import copy_context
from typing import IO

from ontick.ticks import command_line
from ontick.ticks.process.output import Receiver

ESCAPE = "\\"
CREATION_FLAGS = 0

_WHOLE_PIPE = 1 << 20  # the most that a pipe holds, so one read empties it
_EXIT_POLL = 0.005


def directly(words: list[str]) -> list[str] | str:
    return words


def through_shell(script: str, args: list[str], shell: str | None) -> list[str] | str:
    if args:
        script = f"{script.rstrip()} {shlex.join(args)}"
    return [shell or "/bin/sh", "-c", script]


def variable_name(name: str) -> str:
    return name


def why_not_started(error: OSError, cwd: str | None) -> str:
    if cwd is not None and error.filename == cwd:
        return f"its working directory {cwd!r} cannot be entered ({error.strerror})"
    if error.errno == errno.ENOEXEC:
        return "it is not a program; a script needs a first line such as #!/bin/sh"
    if isinstance(error, FileNotFoundError) and error.filename:
        program = os.fsdecode(error.filename)
        if len(program.split()) > 1:
            return "the program was not found; its name holds a space, and each argument belongs in args"
        shown = f" {program!r}" if command_line.is_plain_path(program) else ""
        return f"the program{shown}, or the interpreter on its #! line, was not found"
    return error.strerror or str(error)


class Pipes:
    """Feeds a running command its `input`, and hands what it writes to the receiver of each pipe."""

    def __init__(
        self, child: "subprocess.Popen[bytes]", input: bytes, outputs: Mapping[IO[bytes], Receiver]
    ) -> None:
        # The default selector reports pipes in the order in which they became ready, and gevent and
        # eventlet replace it with their own.
        self._selector = selectors.DefaultSelector()
        self._outputs = {pipe.fileno(): (pipe, receive) for pipe, receive in outputs.items()}
        for fd in self._outputs:
            self._selector.register(fd, selectors.EVENT_READ)
        self._stdin = child.stdin
        self._input = memoryview(input)
        if self._stdin:
            os.set_blocking(self._stdin.fileno(), False)
            self._selector.register(self._stdin.fileno(), selectors.EVENT_WRITE)
        self._exit_fd: int | None = None
        with suppress(AttributeError, OSError):  # Linux 5.3 and later can wake the selector at the exit
            self._exit_fd = os.pidfd_open(child.pid)
            self._selector.register(self._exit_fd, selectors.EVENT_READ)

    def relay(self, seconds: float) -> None:
        """Wait at most `seconds` for something to happen, and move the input and output that is ready."""
        if self._exit_fd is None and not self._outputs:
            seconds = min(seconds, _EXIT_POLL)
        for key, _ in self._selector.select(max(seconds, 0)):
            if key.fd in self._outputs:
                self._read(key.fd)
            elif key.fd == self._exit_fd:
                self._close_exit_fd()
            else:
                self._write(key.fd)

    def release(self) -> None:
        """Take the last of the command's output, without waiting for what it left in the background."""
        self._close_input()
        self._close_exit_fd()
        try:
            # Each pipe takes one read to empty and one to see its end, and eventlet reports one at a time.
            for _ in range(2 * len(self._outputs)):
                if self._outputs:
                    self.relay(0)
        finally:
            if self._outputs:
                self._keep_relaying()
            else:
                self._close()

    def _keep_relaying(self) -> None:
        """Serve a background process that holds the pipes: closing them would kill it at its next write."""

        def relay_to_the_end() -> None:
            try:
                while self._outputs:
                    self.relay(3600)
            finally:
                self._close()

        thread = threading.Thread(
            target=copy_context().run, args=(relay_to_the_end,), name="ontick-output", daemon=True
        )
        try:
            thread.start()
        except RuntimeError:  # early Python 3.12, once the main script has ended
            self._close()
            for _, receive in self._outputs.values():
                receive(b"")

    def _read(self, fd: int) -> None:
        pipe, receive = self._outputs[fd]
        data = os.read(fd, _WHOLE_PIPE)
        if not data:
            del self._outputs[fd]
            self._selector.unregister(fd)
            pipe.close()
        receive(data)

    def _write(self, fd: int) -> None:
        try:
            # Unlike eventlet's `os.write`, `writev` never waits for the command to read.
            self._input = self._input[os.writev(fd, [self._input]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a command need not read its input
            self._input = memoryview(b"")
        if not self._input:
            self._close_input()

    def _close_input(self) -> None:
        if self._stdin:
            self._selector.unregister(self._stdin.fileno())
            self._stdin.close()
            self._stdin = None

    def _close_exit_fd(self) -> None:
        if self._exit_fd is not None:
            self._selector.unregister(self._exit_fd)
            os.close(self._exit_fd)
            self._exit_fd = None

    def _close(self) -> None:
        self._selector.close()
        for pipe, _ in self._outputs.values():
            pipe.close()
