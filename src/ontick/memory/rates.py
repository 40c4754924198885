"""Holding a task's ready runs to its `rate`, in memory."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush

from ontick.memory.run import MemoryRun
from ontick.model.rates import Rate
from ontick.runtime.timer import Alarm, Timer


class RateLimit:
    """Passes runs on to `let_start` as the rate allows. Every method is called under the lock."""

    def __init__(self, rate: Rate, let_start: Callable[[MemoryRun], object]) -> None:
        self.last_start = 0.0
        self._rate, self._let_start = rate, let_start
        self._line: list[tuple[int, float, int]] = []  # It is in order of priority, time and id.
        self._waiting: dict[tuple[int, float, int], MemoryRun] = {}
        self._allowed: set[MemoryRun] = set()  # These count as starts, although they have yet to begin.
        self._starts: deque[float] = deque()
        self._alarm: Alarm | None = None

    def add(self, run: MemoryRun) -> None:
        self._waiting[_order_of(run)] = run
        heappush(self._line, _order_of(run))

    def withdraw(self, run: MemoryRun) -> None:
        self._waiting.pop(_order_of(run), None)
        self._allowed.discard(run)

    def note_start(self, run: MemoryRun, now: float) -> None:
        self._allowed.discard(run)
        self._starts.append(now)
        self.last_start = now

    def holds_back(self, run: MemoryRun) -> bool:
        return _order_of(run) in self._waiting

    def pass_on(self, timer: Timer, now: float, again: Callable[[], object]) -> None:
        """Let as many start as may. If others are left, have `again` called when the next one may."""
        while self._starts and not now - self._rate.span + 5e-7 < self._starts[0] <= now:
            self._starts.popleft()  # It has left the span, or the clock was set back past it.
        while self._line and self._rate.room(len(self._starts) + len(self._allowed)):
            run = self._waiting.pop(heappop(self._line), None)
            if run is not None:
                self._allowed.add(run)
                self._let_start(run)
        if self._alarm:
            self._alarm.cancel()
        if self._waiting and self._starts:
            self._alarm = timer.call_later(self._starts[0] + self._rate.span - now, again)


def _order_of(run: MemoryRun) -> tuple[int, float, int]:
    return run.work.policy.priority, run.run_at, run.id
