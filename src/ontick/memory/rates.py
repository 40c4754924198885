"""Holding a task's ready runs to its `rate`, in memory."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush

from ontick.memory.run import MemoryRun
from ontick.model.rates import Rate
from ontick.runtime.timer import Alarm, Timer


class RateLimit:
    """Passes runs on to `let_start` as the rate allows. Every method is called under the lock.

    One that is kept from beginning is passed to `call_back` if a more urgent one comes, and waits again.
    """

    def __init__(
        self, rate: Rate, let_start: Callable[[MemoryRun], object], call_back: Callable[[MemoryRun], object]
    ) -> None:
        self.last_start = 0.0
        self._rate, self._let_start, self._call_back = rate, let_start, call_back
        self._line: list[tuple[int, float, int]] = []  # It is in order of priority, time and id.
        self._waiting: dict[tuple[int, float, int], MemoryRun] = {}
        # These count as starts, although they have yet to begin. Each has the time when it was let through.
        self._allowed: dict[MemoryRun, float] = {}
        self._furthest: tuple[float, ...] = ()  # None of those is later in the order than this.
        self._starts: deque[float] = deque()
        self._alarms: list[Alarm] = []

    def add(self, run: MemoryRun, now: float) -> None:
        self._put_in_line(run)
        if self._allowed and _order_of(run) < self._furthest:
            last = max(self._allowed, key=_order_of)
            self._furthest = _order_of(last)
            if _order_of(run) < self._furthest and self._allowed[last] < now:
                del self._allowed[last]
                self._call_back(last)
                self._put_in_line(last)

    def withdraw(self, run: MemoryRun) -> None:
        self._waiting.pop(_order_of(run), None)
        self._allowed.pop(run, None)

    def note_start(self, run: MemoryRun, now: float) -> None:
        self._allowed.pop(run, None)
        self._starts.append(now)
        self.last_start = now

    def is_spent(self, now: float) -> bool:
        """Whether the rate allows no start now. Runs that it has let through may still wait for a worker."""
        self._forget_old_starts(now)
        return not self._rate.room(len(self._starts))

    def pass_on(self, timer: Timer, now: float, again: Callable[[], object]) -> None:
        """Let as many start as may. If others are left, have `again` called when the next one may."""
        self._forget_old_starts(now)
        while self._line and self._rate.room(len(self._starts) + len(self._allowed)):
            run = self._waiting.pop(heappop(self._line), None)
            if run is not None:
                self._allowed[run] = now
                self._furthest = max(self._furthest, _order_of(run))
                self._let_start(run)
        while self._alarms:
            self._alarms.pop().cancel()
        if self._waiting and self._starts:
            # The first alarm rings after a suspend, and the second after the clock was set back.
            frees_at = self._starts[0] + self._rate.span
            self._alarms = [timer.call_at(frees_at, again), timer.call_later(frees_at - now, again)]

    def _put_in_line(self, run: MemoryRun) -> None:
        self._waiting[_order_of(run)] = run
        heappush(self._line, _order_of(run))

    def _forget_old_starts(self, now: float) -> None:
        while self._starts and not now - self._rate.span + 5e-7 < self._starts[0] <= now:
            self._starts.popleft()  # It has left the span, or the clock was set back past it.


def _order_of(run: MemoryRun) -> tuple[int, float, int]:
    return run.work.policy.priority, run.run_at, run.id
