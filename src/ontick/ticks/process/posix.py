"""A command's process group on Linux and macOS, served by one `poll` loop on the tick's own thread."""

import os
import select
import shlex
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any

_WHOLE_PIPE = 1 << 20  # the most that a pipe holds, so one read empties it
_EXIT_POLL = 0.005


class Process:
    """A running command. `stdout` and `stderr` are given each chunk read, and then empty bytes."""

    ESCAPE = "\\"

    @staticmethod
    def directly(words: list[str]) -> list[str] | str:
        return words

    @staticmethod
    def through_shell(script: str, args: list[str], shell: str | None) -> list[str] | str:
        return [shell or "/bin/sh", "-c", f"{script.rstrip()} {shlex.join(args)}" if args else script]

    @staticmethod
    def variable_name(name: str) -> str:
        return name

    @staticmethod
    def to_own_stderr(give_up: Callable[[], bool]) -> Callable[[bytes], None]:
        """A writer to this process's stderr which, if nobody reads that, waits only until `give_up()`."""
        writable = select.poll()
        writable.register(2, select.POLLOUT)

        def write(data: bytes) -> None:
            left = memoryview(data)
            with suppress(OSError):  # a closed stderr is no fault of the command's
                while left:
                    if writable.poll(0 if (last_try := give_up()) else 100):
                        left = left[os.write(2, left[: select.PIPE_BUF]) :]
                    elif last_try:
                        return

        return write

    def __init__(
        self,
        argv: list[str] | str,
        cwd: str | None,
        env: dict[str, str] | None,
        input: bytes | None,
        stdout: Callable[[bytes], None] | None,
        stderr: Callable[[bytes], None],
        **credentials: Any,
    ) -> None:
        # A session of its own makes the command a group that can be signalled whole, and keeps the
        # terminal's Ctrl-C from reaching it while a scheduler lets it finish.
        self._child = child = Popen(
            argv,
            bufsize=0,
            cwd=cwd,
            env=env,
            stdin=PIPE if input else DEVNULL,
            stdout=PIPE if stdout else None,
            stderr=PIPE,
            start_new_session=True,
            **credentials,
        )
        self._may_signal = True
        self._was_asked = False
        self._poll = select.poll()
        self._outputs: dict[int, tuple[IO[bytes], Callable[[bytes], None]]] = {}
        for pipe, receive in ((child.stdout, stdout), (child.stderr, stderr)):
            if pipe and receive:
                self._outputs[pipe.fileno()] = pipe, receive
                self._poll.register(pipe, select.POLLIN)
        self._input = memoryview(input or b"")
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            self._poll.register(child.stdin, select.POLLOUT)
        self._exit_fd: int | None = None
        with suppress(AttributeError, OSError):  # Linux 5.3 and later can wake `poll` at the exit
            self._exit_fd = os.pidfd_open(child.pid)
            self._poll.register(self._exit_fd, select.POLLIN)

    def exit_code(self) -> int | None:
        return self._child.poll()

    def relay(self, seconds: float) -> None:
        """Wait at most `seconds` for something to happen, and move the input and output that is ready."""
        if self._exit_fd is None and not self._outputs:
            seconds = min(seconds, _EXIT_POLL)
        for fd, _ in self._poll.poll(max(seconds, 0) * 1000):
            if fd in self._outputs:
                self._read(fd)
            elif fd == self._exit_fd:
                self._close_exit_fd()
            else:
                self._write(fd)

    def terminate(self) -> None:
        """Ask the group to end, once. Safe from any thread, and after the command is over."""
        was_asked, self._was_asked = self._was_asked, True
        if not was_asked:
            self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def group_is_alive(self) -> bool:
        if self._child.poll() is None:
            return True
        with suppress(ChildProcessError):  # as PID 1 we inherit the group's orphans, and must reap them
            while os.waitpid(-self._child.pid, os.WNOHANG)[0]:
                pass
        self._may_signal = self._signal(0)  # an empty group's number can be given to another
        return self._may_signal

    def release(self) -> None:
        """Take the last of the command's output, without waiting for what it left in the background."""
        self._may_signal = False
        self._close_input()
        self._close_exit_fd()
        try:
            for _ in ("what is left", "the end of the file"):
                self.relay(0)
        finally:
            if self._outputs:
                self._keep_relaying()

    def _keep_relaying(self) -> None:
        """Serve a background process that holds the pipes: closing them would kill it at its next write."""

        def relay_to_the_end() -> None:
            try:
                while self._outputs:
                    self.relay(3600)
            finally:
                self._close_outputs()

        thread = threading.Thread(
            target=copy_context().run, args=(relay_to_the_end,), name="ontick-output", daemon=True
        )
        try:
            thread.start()
        except RuntimeError:  # early Python 3.12, once the main script has ended
            for _, receive in self._close_outputs():
                receive(b"")

    def _signal(self, number: int) -> bool:
        if self._may_signal:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)
                return True
        return False

    def _read(self, fd: int) -> None:
        pipe, receive = self._outputs[fd]
        data = os.read(fd, _WHOLE_PIPE)
        if not data:
            del self._outputs[fd]
            self._poll.unregister(fd)
            pipe.close()
        receive(data)

    def _write(self, fd: int) -> None:
        try:
            self._input = self._input[os.write(fd, self._input) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a command need not read its input
            self._input = memoryview(b"")
        if not self._input:
            self._close_input()

    def _close_input(self) -> None:
        if (stdin := self._child.stdin) and not stdin.closed:
            self._poll.unregister(stdin)
            stdin.close()

    def _close_exit_fd(self) -> None:
        if self._exit_fd is not None:
            self._poll.unregister(self._exit_fd)
            os.close(self._exit_fd)
            self._exit_fd = None

    def _close_outputs(self) -> list[tuple[IO[bytes], Callable[[bytes], None]]]:
        outputs, self._outputs = list(self._outputs.values()), {}
        for pipe, _ in outputs:
            pipe.close()
        return outputs
