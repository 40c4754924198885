"""Where a command's output goes, and the little of it that is kept."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Sink: TypeAlias = Callable[[str, str], object]

LONGEST_LINE = 16384
TAIL_BYTES = 2048

SINK: ContextVar[Sink | None] = ContextVar("ontick.output_to", default=None)


@contextmanager
def output_to(sink: Sink) -> Iterator[None]:
    """Make the commands run in this block call `sink("stdout" or "stderr", line)` for each line they print.

    A line comes without its ending, and in pieces if it is longer than `LONGEST_LINE` characters.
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
        *lines, rest = (self._unfinished + self._decode(data, not data)).replace("\r\n", "\n").split("\n")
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


class Tail:
    """Passes a stream on, and remembers how it ended."""

    def __init__(self, forward: Callable[[bytes], None]) -> None:
        self._forward = forward
        self._kept = b""

    def __call__(self, data: bytes) -> None:
        self._kept = (self._kept + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self._forward(data)

    def text(self) -> str:
        return self._kept.decode(errors="replace").strip()
