"""What an isolated tick's process does, and the messages that it sends to its parent."""

import faulthandler
import io
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.spawn import import_main_path
from types import AsyncGeneratorType, GeneratorType
from typing import Any, NamedTuple, TextIO, TypeAlias

from ontick.errors import CronError, summarise
from ontick.run import CURRENT
from ontick.ticks.base import is_awaitable
from ontick.ticks.process.output import output_to

_PLAIN = (str, int, float, bool, type(None))


class Work(NamedTuple):
    """What the parent sends. The call and the run stay pickled until their modules can be imported."""

    call: bytes
    run: bytes
    main_script: str | None
    log_levels: dict[str, int]
    django_databases: dict[str, str] | None


class Ready(NamedTuple):
    """The process has imported the main script, and waits for its `Work`."""


class Printed(NamedTuple):
    stream: str
    data: bytes


class Logged(NamedTuple):
    """The attributes of a log record."""

    fields: dict[str, Any]


class Ended(NamedTuple):
    """The call's result, or with a `traceback` its error. `text` stands in if `pickled` cannot be loaded."""

    pickled: bytes
    text: str
    traceback: str | None
    leaves_threads: bool  # the process cannot end until they have


Send: TypeAlias = Callable[[Ready | Printed | Logged | Ended], bool]


def main(from_parent: Connection, to_parent: Connection, stacks: Connection) -> None:
    """Do one `Work`. If the process crashes or is told to end, its stack is written to `stacks`."""
    if sys.platform == "win32":
        import ctypes

        # Ignore the console's Ctrl-C, at which a scheduler lets its ticks finish. Children inherit this.
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)
    else:
        os.setsid()
        for connection in (from_parent, to_parent, stacks):
            os.set_inheritable(connection.fileno(), False)
        stack_fd = os.dup(stacks.fileno())
        faulthandler.enable(stack_fd, all_threads=False)
        faulthandler.register(signal.SIGTERM, stack_fd, all_threads=False, chain=True)
    multiprocessing.current_process().daemon = False  # so that the function can have processes of its own
    send = _sender(to_parent)
    try:
        send(Ready())
        work = from_parent.recv()
    except EOFError:  # the parent has died
        return
    sys.stdout = _text_stream("stdout", 1, send)
    sys.stderr = _text_stream("stderr", 2, send)
    try:
        call = _load(work)
        _forward_logging(work.log_levels, send)
        with output_to(lambda stream, line: print(line, file=getattr(sys, stream))):
            result = _finish(call())
    except BaseException as error:
        trace = "".join(traceback.format_exception(error)).rstrip()
        send(Ended(_pickled(error), summarise(error), trace, _has_other_threads()))
    else:
        send(Ended(_pickled(result), object.__repr__(result), None, _has_other_threads()))


def _load(work: Work) -> Any:
    if work.main_script and not hasattr(sys.modules["__main__"], "__file__"):
        import_main_path(work.main_script)
    if work.django_databases is not None:
        import django
        from django.conf import settings

        for alias, name in work.django_databases.items():  # a test runner changes them
            settings.DATABASES[alias]["NAME"] = name
        django.setup()
    call = pickle.loads(work.call)
    CURRENT.set(pickle.loads(work.run))
    return call


def _finish(result: object) -> object:
    if is_awaitable(result):
        import asyncio

        async def wait(awaitable: Awaitable[object]) -> object:
            return await awaitable

        result = asyncio.run(wait(result))
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise CronError("the function returned a generator, so none of that code ran")
    return result


def _has_other_threads() -> bool:
    return any(
        not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()
    )


def _pickled(value: object) -> bytes:
    with suppress(Exception):
        return pickle.dumps(value)
    return b""


def _sender(connection: Connection) -> Send:
    """What sends a message from any thread. In a process that the function forks, it returns False."""
    lock = threading.RLock()
    pid = os.getpid()

    def send(message: object) -> bool:
        if os.getpid() != pid:
            return False
        with lock, suppress(OSError):  # a parent that has gone is about to end this process
            connection.send(message)
        return True

    return send


class _Stream(io.RawIOBase):
    """Sends what is written to the parent. A program that is given it writes to the real stream."""

    def __init__(self, name: str, fd: int, send: Send) -> None:
        self.name = name
        self._fd = fd
        self._send = send

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def write(self, data: Any) -> int:
        if data and not self._send(Printed(self.name, bytes(data))):
            return os.write(self._fd, data)
        return len(data)


def _text_stream(name: str, fd: int, send: Send) -> TextIO:
    stream = _Stream(name, fd, send)
    return io.TextIOWrapper(stream, "utf-8", "backslashreplace", newline="\n", write_through=True)


def _forward_logging(levels: dict[str, int], send: Send) -> None:
    """Send log records to the parent's handlers, and remove any copies of those that imports have made."""
    for name, level in levels.items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.handlers.clear()
        logger.propagate = True
    logging.root.addHandler(_LogForwarder(send))


class _LogForwarder(logging.Handler):
    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)  # which also sets the record's `message` and `exc_text`
            fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            fields = {key: value if type(value) in _PLAIN else str(value) for key, value in fields.items()}
            if not self._send(Logged(fields)):
                print(text, file=sys.stderr)
        except Exception:
            self.handleError(record)
