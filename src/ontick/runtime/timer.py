"""One thread that sleeps until the next alarm, and notices when the clock is stepped."""

import logging
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf

from ontick.clock import SYSTEM, Clock
from ontick.interpreter.lock import LOCK
from ontick.interpreter.threads import Bell, spawn
from ontick.model.jobs import CORRECTION

log = logging.getLogger("ontick")

# A sleep does not count time spent suspended, nor end when the clock is stepped, so none is longer.
LONGEST_SLEEP = 0.5


class Alarm:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action

    def cancel(self) -> None:
        self.action = None


class _Alarms:
    """A heap of alarms. Cancelled ones are cleared out whenever it has doubled."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Alarm]] = []
        self._order = count()
        self._clear_at = 64

    def add(self, when: float, alarm: Alarm) -> None:
        if len(self._heap) > self._clear_at:
            self._heap = [item for item in self._heap if item[2].action]
            heapify(self._heap)
            self._clear_at = 2 * len(self._heap) + 64
        heappush(self._heap, (when, next(self._order), alarm))

    def first(self) -> float:
        while self._heap and not self._heap[0][2].action:
            heappop(self._heap)
        return self._heap[0][0] if self._heap else inf

    def take(self, now: float) -> Iterator[Callable[[], object]]:
        while self.first() <= now:
            if action := heappop(self._heap)[2].action:
                yield action


class Timer:
    """Actions run under the lock and must be brief. A virtual clock calls `turn` in place of the thread."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.on_correction: list[Callable[[], object]] = []  # called when the clock was set far back
        self.on_turn: list[Callable[[], object]] = []  # called before the alarms that are due
        self.after_turn: list[Callable[[], object]] = []
        self.last_turn = clock.time()
        self.last_turn_elapsed = clock.monotonic()
        self._dated, self._elapsed = _Alarms(), _Alarms()
        self._bell = Bell()
        self._wakes_at = -inf
        self._has_thread = self.is_closed = False

    def call_at(self, timestamp: float, action: Callable[[], object]) -> Alarm:
        """Act when the clock reads `timestamp`, however it gets there."""
        return self._set(self._dated, timestamp, timestamp - self.clock.time(), action)

    def call_later(self, delay: float, action: Callable[[], object]) -> Alarm:
        """Act after `delay` seconds, whatever is done to the clock meanwhile."""
        when = round(self.clock.monotonic() + delay, 6)  # a virtual clock counts whole microseconds
        return self._set(self._elapsed, when, delay, action)

    def start(self) -> bool:
        """Returns whether the timer has its thread."""
        with LOCK:
            if not self._has_thread and self.clock is SYSTEM:
                self._has_thread = spawn("timer", self._run)
            return self._has_thread

    def close(self) -> None:
        """Let the thread end once no alarm is left."""
        self.is_closed = True
        self._bell.ring()

    def next_alarm(self) -> float:
        """Seconds until there is something to do."""
        with LOCK:
            return min(
                self._dated.first() - self.clock.time(), self._elapsed.first() - self.clock.monotonic()
            )

    def turn(self) -> None:
        """Do what is due."""
        with LOCK:
            now, elapsed = self.clock.time(), self.clock.monotonic()
            step_back = (elapsed - self.last_turn_elapsed) - (now - self.last_turn)
            self.last_turn, self.last_turn_elapsed = now, elapsed
            if step_back > CORRECTION:
                for action in self.on_correction:
                    _act(action)
            for action in self.on_turn:
                _act(action)
            for action in self._dated.take(now):
                _act(action)
            for action in self._elapsed.take(elapsed):
                _act(action)
            for action in self.after_turn:
                _act(action)

    def _set(self, alarms: _Alarms, when: float, delay: float, action: Callable[[], object]) -> Alarm:
        alarm = Alarm(action)
        with LOCK:
            alarms.add(when, alarm)
            if not self._has_thread:
                self.start()
            if self.clock.monotonic() + delay < self._wakes_at:
                self._wakes_at = -inf
                self._bell.ring()
        return alarm

    def _run(self) -> None:
        while True:
            with LOCK:
                self._wakes_at = -inf
                self.turn()
                delay = self.next_alarm()
                if self.is_closed and delay == inf:
                    self._has_thread = False
                    return
                delay = min(max(delay, 0), LONGEST_SLEEP)
                self._wakes_at = self.clock.monotonic() + delay
            self._bell.wait(delay)


def _act(action: Callable[[], object]) -> None:
    try:
        action()
    except Exception:
        log.exception("The timer met an error, and carries on")
