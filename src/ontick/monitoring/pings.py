"""A job's `ping_url`: which pings are sent, and the line in which they wait."""

from collections import deque
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import NamedTuple

from ontick.run import Outcome, Run
from ontick.ticks.function import Call

MOST_SENDERS = 32
MOST_FOR_A_URL = 100  # beyond this the oldest is dropped, as the latest says how the job is now
MOST_WAITING = 100_000
RETRY_AFTER = (1.0, 5.0)


class _Ping(NamedTuple):
    signal: str
    run: Run
    failures: int = 0


class Pinger:
    """Each URL's pings are sent one at a time and in order, and URLs take turns.

    Args:
        in_background: Makes a call on another thread.
        call_later: Makes a brief call after so many seconds.
        warn: Logs a job's name, a topic and what happened, without flooding.
    """

    def __init__(
        self,
        in_background: Callable[[Call], None],
        call_later: Callable[[float, Call], object],
        warn: Callable[[str, str, str], None],
    ) -> None:
        self._in_background, self._call_later, self._warn = in_background, call_later, warn
        self._lock = Lock()  # the three callbacks take the runtime's lock, so none is called under this one
        # A URL that has a line is ready, resting before a retry, or with a sender.
        self._lines: dict[str, deque[_Ping]] = {}
        self._ready: deque[str] = deque()
        self._resting: set[str] = set()
        self._waiting = self._senders = 0
        self._is_closing = False

    def ping(self, url: str, run: Run) -> None:
        """Called under the runtime's lock as each attempt begins and ends, so it must not wait."""
        if (signal := _signal_for(run)) is None:
            return
        with self._lock:
            if url not in self._lines:
                self._ready.append(url)
            line = self._lines.setdefault(url, deque())
            line.append(_Ping(signal, run))
            is_full = len(line) > MOST_FOR_A_URL or self._waiting >= MOST_WAITING
            if is_full:
                line.popleft()
            else:
                self._waiting += 1
        if is_full:
            self._warn(run.job, "ping dropped", "drops a ping, as too many are waiting to be sent")
        self._add_sender()

    def flush(self) -> None:
        """For a shutdown: from now on a ping that fails is retried only once, and at once."""
        with self._lock:
            self._is_closing = True
            resting = list(self._resting)
        for url in resting:
            self._wake(url)

    def _wake(self, url: str) -> None:
        with self._lock:
            if url not in self._resting:
                return
            self._resting.remove(url)
            self._ready.append(url)
        self._add_sender()

    def _add_sender(self) -> None:
        with self._lock:
            if not self._ready or self._senders == MOST_SENDERS:
                return
            self._senders += 1
        self._in_background(self._serve)

    def _serve(self) -> None:
        while taken := self._take():
            url, ping = taken
            self._give_back(url, None if self._send(url, ping) else ping)

    def _take(self) -> tuple[str, _Ping] | None:
        with self._lock:
            while self._ready:
                if line := self._lines[url := self._ready.popleft()]:
                    self._waiting -= 1
                    return url, line.popleft()
                del self._lines[url]
            self._senders -= 1
            return None

    def _send(self, url: str, ping: _Ping) -> bool:
        """False means that it should be tried again."""
        from ontick.monitoring.healthchecks import PingError, send  # slow, so not under the runtime's lock

        try:
            send(url, ping.signal, ping.run)
        except PingError as error:
            if error.may_pass and ping.failures < (1 if self._is_closing else len(RETRY_AFTER)):
                return False
            self._warn(ping.run.job, "ping", f"could not reach its ping_url: {error}")
        return True

    def _give_back(self, url: str, failed: _Ping | None) -> None:
        with self._lock:
            if failed:
                self._lines[url].appendleft(failed._replace(failures=failed.failures + 1))
                self._waiting += 1
            if not failed or self._is_closing:
                self._ready.append(url)
                return
            self._resting.add(url)
        self._call_later(RETRY_AFTER[failed.failures], partial(self._wake, url))


def _signal_for(run: Run) -> str | None:
    """None for an attempt that will be followed by another, and for a run that someone cancelled."""
    if run.outcome is None:
        return "/start"
    if run.outcome is Outcome.succeeded:
        return ""
    return "/fail" if run.is_final and (run.error is not None or run.outcome != Outcome.cancelled) else None
