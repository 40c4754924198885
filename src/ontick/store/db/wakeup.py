"""Waiting on sockets, and the poller's sleep, which other threads and PostgreSQL's notifications can end."""

import select
import socket
from collections.abc import Sequence
from contextlib import suppress


def ready(sockets: Sequence[int], seconds: float, *, or_writable: bool = False) -> list[int]:
    """Those that have something to read within this time.

    `select` fails on a socket with a high number, but Windows and eventlet have no `poll`. The `selectors`
    module would choose for us, at several times the cost of the wait itself.
    """
    if not hasattr(select, "poll"):
        readable, writable, _ = select.select(sockets, sockets if or_writable else [], [], seconds)
        return [*readable, *writable]
    events = select.POLLIN
    if or_writable:
        events |= select.POLLOUT
    poll = select.poll()
    for each in sockets:
        poll.register(each, events)
    return [each for each, _ in poll.poll(seconds * 1000)]


class Wakeup:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._is_rung = self._is_asleep = False

    def ring(self) -> None:
        """End the sleep, or the next one. It costs a system call only if there is a sleep to end."""
        if not self._is_rung:
            self._is_rung = True
            if self._is_asleep:
                with suppress(OSError):
                    self._writer.send(b"!")

    def sleep(self, seconds: float, also: int | None, rest: float = 0.0) -> None:
        """Wait until it is rung, or the socket `also` is readable. That counts only after `rest` seconds."""
        self._is_asleep = True
        self._wait(min(rest, seconds), None)
        self._wait(seconds - rest, also)
        self._is_asleep = self._is_rung = False

    def _wait(self, seconds: float, also: int | None) -> None:
        if seconds > 0 and not self._is_rung:
            own = self._reader.fileno()
            sockets = [own] if also is None else [own, also]
            if own in ready(sockets, seconds):
                self._reader.recv(1024)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
