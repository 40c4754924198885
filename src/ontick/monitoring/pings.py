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
    url: str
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
        self._in_background = in_background
        self._call_later = call_later
        self._warn = warn
        self._lock = Lock()  # The three callbacks take the runtime's lock, so none is called under this one.
        # A URL that has a line is ready, resting before a retry, or with a sender.
        self._lines: dict[str, deque[_Ping]] = {}
        self._ready: deque[str] = deque()
        self._resting: set[str] = set()
        self._waiting = 0
        self._senders = 0
        self._is_closing = False

    def ping(self, url: str, run: Run) -> None:
        """Called under the runtime's lock as each attempt begins and ends, so it must not wait."""
        if not _is_worth_a_ping(run):
            return
        with self._lock:
            if url not in self._lines:
                self._lines[url] = deque()
                self._ready.append(url)
            line = self._lines[url]
            line.append(_Ping(url, run))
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

    def _add_sender(self) -> None:
        with self._lock:
            if not self._ready or self._senders == MOST_SENDERS:
                return
            self._senders += 1
        self._in_background(self._serve)

    def _serve(self) -> None:
        # This import is slow, so it is made here and not under the runtime's lock.
        from ontick.monitoring.healthchecks import PingError, send

        for ping in iter(self._take, None):
            try:
                send(ping.url, ping.run)
            except PingError as error:
                retries = 1 if self._is_closing else len(RETRY_AFTER)
                if error.is_temporary and ping.failures < retries:
                    self._retry(ping, error.pause)
                    continue
                self._warn(ping.run.job, "ping", f"could not reach its ping_url: {error}")
            with self._lock:
                self._ready.append(ping.url)

    def _take(self) -> _Ping | None:
        """The next ping to send. None tells the sender to end."""
        with self._lock:
            while self._ready:
                url = self._ready.popleft()
                if self._lines[url]:
                    self._waiting -= 1
                    return self._lines[url].popleft()
                del self._lines[url]
            self._senders -= 1
            return None

    def _retry(self, ping: _Ping, pause: float | None) -> None:
        """Put a ping back at the head of its line, and rest its URL. `pause` is what the server asked for."""
        with self._lock:
            self._lines[ping.url].appendleft(ping._replace(failures=ping.failures + 1))
            self._waiting += 1
            if self._is_closing:
                self._ready.append(ping.url)
                return
            self._resting.add(ping.url)
        if pause is None:
            self._call_later(RETRY_AFTER[ping.failures], partial(self._wake, ping.url))
        else:
            self._warn(ping.run.job, "ping limit", "pings more often than its monitor allows")
            self._call_later(pause, partial(self._wake_with_latest, ping.url))

    def _wake(self, url: str) -> None:
        with self._lock:
            if url not in self._resting:
                return
            self._resting.remove(url)
            self._ready.append(url)
        self._add_sender()

    def _wake_with_latest(self, url: str) -> None:
        """Drop what came before the latest ending. Sending it all would meet the limit again."""
        with self._lock:
            line = self._lines.get(url, deque())
            endings = [index for index, ping in enumerate(line) if ping.run.outcome is not None]
            for _ in range(max(endings, default=0)):
                line.popleft()
                self._waiting -= 1
        self._wake(url)


def _is_worth_a_ping(run: Run) -> bool:
    """Each start is told, and the final ending of a tick that has started. A retry's wait is neither."""
    if run.outcome in (None, Outcome.succeeded):
        return True
    has_started = run.started_at is not None or run.attempt > 1
    return run.is_final and has_started
