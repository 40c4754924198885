"""A command's process tree on Windows, where pipes cannot be polled and so each gets a thread."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from pathlib import PureWindowsPath
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired, call, list2cmdline
from typing import IO, Any

from ontick.errors import CronError

_CREATE_NEW_PROCESS_GROUP = 0x200  # keeps the console's Ctrl-C from reaching the command
_LAST_OUTPUT_WAIT = 0.5


class Process:
    """The counterpart of `posix.Process`."""

    ESCAPE = ""  # a backslash is part of a path

    @staticmethod
    def directly(words: list[str]) -> list[str] | str:
        if words[0].lower().rstrip(". ").endswith((".bat", ".cmd")):  # Windows runs these through cmd.exe
            _refuse_cmd_syntax(words[1:])
        return words

    @staticmethod
    def through_shell(script: str, args: list[str], shell: str | None) -> list[str] | str:
        shell = shell or os.environ.get("COMSPEC", "cmd.exe")
        if PureWindowsPath(shell).stem.lower() != "cmd":
            if args:
                raise CronError(f"args cannot be quoted for {shell!r}; pass the values in env")
            return [shell, "-c", script]
        _refuse_cmd_syntax(args)
        line = f"{script} {list2cmdline(args)}".strip()
        return f'"{shell}" /d /s /c "{line}"'

    @staticmethod
    def variable_name(name: str) -> str:
        return name.upper()

    @staticmethod
    def to_own_stderr(give_up: Callable[[], bool]) -> Callable[[bytes], None]:
        """A writer to this process's stderr. It blocks only a pipe's own thread, so need not give up."""

        def write(data: bytes) -> None:
            with suppress(OSError), open(2, "wb", closefd=False) as stderr:
                stderr.write(data)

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
        self._child = child = Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=PIPE if input else DEVNULL,
            stdout=PIPE if stdout else None,
            stderr=PIPE,
            creationflags=_CREATE_NEW_PROCESS_GROUP,
            **credentials,
        )
        self._one_at_a_time = threading.Lock()
        self._sink_errors: list[Exception] = []
        self._readers = [
            _start(self._read, pipe, receive)
            for pipe, receive in ((child.stdout, stdout), (child.stderr, stderr))
            if pipe and receive
        ]
        if child.stdin:
            _start(_write, child.stdin, input)

    def exit_code(self) -> int | None:
        return self._child.poll()

    def relay(self, seconds: float) -> None:
        with suppress(TimeoutExpired):
            self._child.wait(max(seconds, 0))
        if self._sink_errors:
            raise self._sink_errors.pop()

    def terminate(self) -> None:
        """Windows has no polite request that console programs heed, so this ends the tree at once."""
        if self._child.poll() is None:
            with suppress(OSError):
                call(["taskkill", "/T", "/F", "/PID", str(self._child.pid)], stdout=DEVNULL, stderr=DEVNULL)

    def kill(self) -> None:
        self._child.kill()

    def group_is_alive(self) -> bool:
        return self._child.poll() is None

    def release(self) -> None:
        for reader in self._readers:
            reader.join(_LAST_OUTPUT_WAIT)
        self.relay(0)

    def _read(self, pipe: IO[bytes], receive: Callable[[bytes], None]) -> None:
        with pipe:
            try:
                data = None
                while data != b"":
                    data = os.read(pipe.fileno(), 65536)
                    with self._one_at_a_time:
                        receive(data)
            except Exception as error:
                self._sink_errors.append(error)


def _write(pipe: IO[bytes], data: bytes) -> None:
    with suppress(OSError), pipe:  # a command need not read its input
        pipe.write(data)


def _start(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=copy_context().run, args=(work, *args), name="ontick-pipe", daemon=True)
    thread.start()
    return thread


def _refuse_cmd_syntax(args: list[str]) -> None:
    for arg in args:
        if found := re.search(r'["%!^&|<>\r\n]', arg):
            raise CronError(f"cmd.exe would act on the {found[0]!r} in an argument; pass the value in env")
