"""The poller's sleep, which other threads and PostgreSQL's notifications can end."""

import selectors
import socket
from contextlib import suppress


def readable(sockets: list[int], seconds: float) -> list[int]:
    """Those that have something to read within this time. `poll` is the cheapest selector to set up."""
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        for each in sockets:
            selector.register(each, selectors.EVENT_READ)
        return [key.fd for key, _ in selector.select(seconds)]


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
            own = self._reader.fileno()
            if own in readable([own, also] if also else [own], seconds):
                self._reader.recv(1024)
        self._is_asleep = self._is_rung = False

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
