"""Waiting on sockets, and the poller's sleep, which other threads and PostgreSQL's notifications can end."""

import selectors
import socket
from contextlib import suppress


def _selector() -> selectors.BaseSelector:
    """`poll` is the cheapest to set up. It is looked for each time, as gevent and eventlet may replace it."""
    return getattr(selectors, "PollSelector", selectors.SelectSelector)()


def becomes_ready(descriptor: int, events: int, seconds: float) -> bool:
    """Whether a socket is ready for any of these `selectors` events within this time."""
    with _selector() as selector:
        selector.register(descriptor, events)
        return bool(selector.select(seconds))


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

    def sleep(self, seconds: float, also: int | None) -> None:
        """Wait until it is rung, or the socket `also` becomes readable."""
        self._is_asleep = True
        if seconds > 0 and not self._is_rung:
            with _selector() as selector:
                own = selector.register(self._reader, selectors.EVENT_READ)
                if also is not None:
                    selector.register(also, selectors.EVENT_READ)
                if any(key.fd == own.fd for key, _ in selector.select(seconds)):
                    self._reader.recv(1024)
        self._is_asleep = self._is_rung = False

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
