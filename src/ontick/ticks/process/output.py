"""Where a child's output goes: to the run's `output`, and to a sink or this process's own streams."""

import codecs
import os
import select
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import FileIO
from typing import TypeAlias

from ontick.masking import mask
from ontick.run import current_control, output_writer

Sink: TypeAlias = Callable[[str, str], object]
Receiver: TypeAlias = Callable[[bytes], None]  # is given each chunk of a stream, and then empty bytes

LONGEST_LINE = 16384

SINK: ContextVar[Sink | None] = ContextVar("ontick.output_to", default=None)


@contextmanager
def output_to(sink: Sink) -> Iterator[None]:
    """Make the commands run in this block call `sink("stdout" or "stderr", line)` for each line they print.

    Args:
        sink: Takes the place of this process's stdout and stderr. A line comes masked and without its
            ending, and in pieces if it is longer than `LONGEST_LINE` characters.
    """
    token = SINK.set(sink)
    try:
        yield
    finally:
        SINK.reset(token)


class Lines:
    """Cuts one stream's bytes into lines for a sink. Empty bytes end the stream."""

    def __init__(self, stream: str, sink: Sink) -> None:
        self._stream = stream
        self._sink = sink
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._unfinished = ""

    def __call__(self, data: bytes) -> None:
        text = self._unfinished + self._decode(data, not data)
        *lines, rest = text.replace("\r\n", "\n").split("\n")
        for line in lines:
            self._sink(self._stream, self._shorten(line) if len(line) > LONGEST_LINE else line)
        # A final CR may be half of a line ending, so it does not count towards the length.
        body = rest.removesuffix("\r")
        self._unfinished = self._shorten(body) + rest[len(body) :]
        if self._unfinished and not data:
            self._sink(self._stream, self._unfinished)

    def _shorten(self, line: str) -> str:
        """Hand over all but the last piece of a long line, and return that piece."""
        last = max(len(line) - 1, 0) // LONGEST_LINE * LONGEST_LINE
        for start in range(0, last, LONGEST_LINE):
            self._sink(self._stream, line[start : start + LONGEST_LINE])
        return line[last:]


class _Masking:
    """Passes a stream on with its secrets masked, and every other byte as it was.

    A secret can arrive in two chunks, so the last line is held back until it ends.
    """

    def __init__(self, forward: Receiver) -> None:
        self._forward = forward
        self._secrets = current_secrets()
        self._held = b""

    def __call__(self, data: bytes) -> None:
        unsent = self._held + data
        end = len(unsent)
        if data:
            end = max(unsent.rfind(b"\n"), unsent.rfind(b"\r")) + 1
        ready = self._masked(unsent[:end])
        self._held = unsent[end:]
        if len(self._held) > 2 * LONGEST_LINE:
            # Its end may be the start of a secret, so that stays, to be masked again with what follows.
            masked = self._masked(self._held)
            ready += masked[:-LONGEST_LINE]
            self._held = masked[-LONGEST_LINE:]
        if ready:
            self._forward(ready)
        if not data:
            self._forward(b"")

    def _masked(self, data: bytes) -> bytes:
        return mask(data.decode(errors="surrogateescape"), self._secrets).encode(errors="surrogateescape")


def current_secrets() -> Collection[str]:
    """The values under the secret-named keys of the current run's payload and `meta`."""
    control = current_control()
    return control.secrets if control else ()


def receiver(stream: str, give_up: Callable[[], bool]) -> Receiver:
    """What takes a child's "stdout" or "stderr". If nobody reads ours, it waits only until `give_up()`."""
    sink = SINK.get()
    keep = output_writer()
    pass_on = _Masking(_to_own_stream(stream, give_up) if sink is None else Lines(stream, sink))
    if keep is None:
        return pass_on
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def receive(data: bytes) -> None:
        if text := decode(data, not data):
            keep(text)
        pass_on(data)

    return receive


def _to_own_stream(stream: str, give_up: Callable[[], bool]) -> Receiver:
    fd = 1 if stream == "stdout" else 2

    def write(data: bytes) -> None:
        if not data:
            return
        left = memoryview(data)
        with suppress(OSError), FileIO(fd, "w", closefd=False) as own:  # a closed stream fails no command
            # A file is always ready. Windows and eventlet have no `poll`, so there a write may block.
            if not hasattr(select, "poll") or stat.S_ISREG(os.fstat(fd).st_mode):
                while left:
                    left = left[own.write(left) or 0 :]
                return
            writable = select.poll()
            writable.register(fd, select.POLLOUT)
            while left:
                if writable.poll(0):
                    left = left[own.write(left[: select.PIPE_BUF]) or 0 :]
                elif give_up():
                    return
                else:
                    writable.poll(100)

    return write
