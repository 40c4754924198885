"""Commands on Windows: how they are spelled, and their pipes, which cannot be polled and so get threads."""

import os
import re
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path, PureWindowsPath
from typing import IO

from ontick.errors import CronError
from ontick.ticks.process.output import Receiver

ESCAPE = ""  # a backslash is part of a path
_CREATE_SUSPENDED = 0x4  # until its `Family` has put it in a job object
_CREATE_NEW_PROCESS_GROUP = 0x200  # which keeps the console's Ctrl-C from the command
CREATION_FLAGS = _CREATE_SUSPENDED | _CREATE_NEW_PROCESS_GROUP

_LAST_OUTPUT_WAIT = 0.5
_ERROR_BAD_EXE_FORMAT = 193


def directly(words: list[str]) -> list[str] | str:
    if words[0].lower().rstrip(". ").endswith((".bat", ".cmd")):  # Windows runs these through cmd.exe
        _refuse_cmd_syntax(words[1:])
    return words


def through_shell(script: str, args: list[str], shell: str | None) -> list[str] | str:
    shell = shell or os.environ.get("COMSPEC", "cmd.exe")
    if PureWindowsPath(shell).stem.lower() != "cmd":
        if args:
            raise CronError(f"args cannot be quoted for {shell!r}; pass the values in env")
        return [shell, "-c", script]
    _refuse_cmd_syntax(args)
    line = f"{script} {subprocess.list2cmdline(args)}".strip()
    return f'"{shell}" /d /s /c "{line}"'


def variable_name(name: str) -> str:
    return name.upper()


def why_not_started(error: OSError, cwd: str | None) -> str:
    """Windows's own errors name neither the program nor the directory."""
    if cwd is not None and not Path(cwd).is_dir():
        return f"its working directory {cwd!r} does not exist"
    if isinstance(error, FileNotFoundError):
        return (
            "the program was not found; write a .bat or .cmd file with its extension, "
            "and use shell=True for a command of cmd.exe's own, such as dir or echo"
        )
    if getattr(error, "winerror", None) == _ERROR_BAD_EXE_FORMAT:
        return "it is not a program; give a script as an argument to its interpreter, as in python script.py"
    return error.strerror or str(error)


class Pipes:
    """The counterpart of `posix.Pipes`."""

    def __init__(
        self, child: "subprocess.Popen[bytes]", input: bytes, outputs: Mapping[IO[bytes], Receiver]
    ) -> None:
        self._child = child
        self._one_at_a_time = threading.Lock()
        self._sink_errors: list[Exception] = []
        self._readers = [_start(self._read, pipe, receive) for pipe, receive in outputs.items()]
        if child.stdin:
            _start(_write, child.stdin, input)

    def relay(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(max(seconds, 0))
        if self._sink_errors:
            raise self._sink_errors.pop()

    def release(self) -> None:
        for reader in self._readers:
            reader.join(_LAST_OUTPUT_WAIT)
        self.relay(0)

    def _read(self, pipe: IO[bytes], receive: Receiver) -> None:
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
        left = memoryview(data)
        while left:
            left = left[pipe.write(left) :]


def _start(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=copy_context().run, args=(work, *args), name="ontick-pipe", daemon=True)
    thread.start()
    return thread


def _refuse_cmd_syntax(args: list[str]) -> None:
    for arg in args:
        if found := re.search(r'["%!^&|<>\r\n]', arg):
            raise CronError(f"cmd.exe would act on the {found[0]!r} in an argument; pass the value in env")
