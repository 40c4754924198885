"""A waiting line, most urgent first, and the threads that serve it."""

import logging
import time
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import Context
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from operator import attrgetter
from typing import Generic, TypeAlias, TypeVar

from ontick.clock import SYSTEM
from ontick.interpreter.lock import LOCK
from ontick.interpreter.threads import NEEDS_SPARES, Bell, spawn
from ontick.runtime.timer import Timer

log = logging.getLogger("ontick")
Item = TypeVar("Item")
Place: TypeAlias = tuple[float, ...]

WATCH_EVERY = 0.002
BUSY_WATCH_EVERY = 0.025  # each thread that computes makes the timer wait longer for the interpreter
# Items a second at which more workers would only get in each other's way.
BRISK, BRISK_WHEN_BUSY = 20_000, 1000
MOST_AT_A_LOOK = 64  # workers added at once, as the timer does nothing else while it starts them
IDLE_LIFE = 60.0


class _Worker:
    __slots__ = ("bell", "ceiling", "is_surplus")

    def __init__(self, ceiling: float) -> None:
        self.ceiling = ceiling
        self.bell = Bell()
        self.is_surplus = False  # it is to rest after its item, though others wait


class Pool(Generic[Item]):
    """Calls `handle` with each item that is submitted, on as few threads as keep the line moving.

    `ceilings` has an entry for each possible worker: the highest priority number that it takes.

    Threads that compete for the interpreter only slow each other down, so one worker serves the line until
    it stalls. Then more are roused, twice as many at each look, and they rest again once it moves briskly.
    On a virtual clock there are no threads, and the clock calls `serve_as_a_worker`.
    """

    def __init__(self, name: str, handle: Callable[[Item], object], ceilings: Sequence[float], timer: Timer):
        self._name, self._handle, self._timer = name, handle, timer
        self._ceilings = sorted(ceilings)
        self._batches: list[tuple[int, Place, int, deque[Item]]] = []
        self._order = count()
        self._unstarted = list(self._ceilings)
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._roused: set[_Worker] = set()  # the busy ones that have yet to reach the line
        self._handled = 0
        self._watching = self._closed = False
        self._spares = 8 if NEEDS_SPARES else 1

    def size(self, priority: float) -> int:
        """How many workers may take an item of this priority."""
        return len(self._ceilings) - bisect_left(self._ceilings, priority)

    def start(self) -> None:
        """Start the threads that must exist before the main script ends."""
        with LOCK:
            for _ in range(min(self._spares - len(self._busy) - len(self._idle), len(self._unstarted))):
                self._start_worker(-1)

    def submit(self, items: Iterable[Item], priority: int = 0, place: Place = ()) -> None:
        """Put items in line. Within a priority, the lowest `place` goes first, and then the oldest."""
        batch = deque(items)
        with LOCK:
            alone = self._next_priority() is None and len(batch) == 1
            heappush(self._batches, (priority, place, next(self._order), batch))
            # With no worker left to rouse, it is watched so that some can rest if the line moves again.
            if not self._watching and (self._rouse() or self._busy) and not alone:
                self._watch(1, WATCH_EVERY)

    def serve_one(self, ceiling: float = inf) -> bool:
        """Handle the most urgent item at or below the ceiling, if there is one."""
        if not self._batches:
            return False
        try:
            priority, _, _, batch = self._batches[0]
            if priority > ceiling:
                return False
            item = batch.popleft()
        except IndexError:
            with LOCK:
                return self._next_priority() is not None
        Context().run(self._handle, item)  # so that no item sees the context variables of the one before
        self._handled += 1  # a lost update does no harm: only a change is looked for
        return True

    def serve_as_a_worker(self) -> bool:
        """Like `serve_one`, if a worker is free. An item keeps its worker while it moves a virtual clock."""
        with LOCK:
            priority = self._next_priority()
            if priority is None or not self._unstarted or priority > self._unstarted[-1]:
                return False
            ceiling = self._unstarted.pop(bisect_left(self._unstarted, priority))
        try:
            return self.serve_one(ceiling)
        finally:
            insort(self._unstarted, ceiling)

    def exceeds(self, limit: int) -> bool:
        """Whether more items than this wait. Call it under the lock."""
        return len(self._batches) > limit or sum(len(batch) for *_, batch in self._batches) > limit

    def waiting(self) -> Iterator[Item]:
        return (item for *_, batch in self._batches[:] for item in batch.copy())

    def is_unserved(self) -> bool:
        """Whether items wait with no thread, as when Python is exiting and starts no more."""
        with LOCK:
            return not self._busy and self._next_priority() is not None

    def is_idle(self) -> bool:
        with LOCK:
            return not self._busy and self._next_priority() is None

    def close(self) -> None:
        """Let each thread end as soon as it is idle."""
        with LOCK:
            self._closed = True
            while self._idle:
                self._wake(-1)

    def forget(self) -> None:
        """In a forked child: if the thread that forked is one of these, let it end and do nothing more."""
        self._batches, self._busy, self._closed = [], set(), True

    def _next_priority(self) -> int | None:
        while self._batches and not self._batches[0][3]:
            heappop(self._batches)
        return self._batches[0][0] if self._batches else None

    def _rouse(self) -> bool:
        """Put one more worker on the line: the most reserved that may serve it, so the rest stay free."""
        priority = self._next_priority()
        if priority is None:
            return False
        idle = bisect_left(self._idle, priority, key=_ceiling)
        unstarted = bisect_left(self._unstarted, priority)
        fits_best = unstarted < len(self._unstarted) and (
            idle == len(self._idle) or self._unstarted[unstarted] < self._idle[idle].ceiling
        )
        if fits_best and self._start_worker(unstarted):
            return True
        return idle < len(self._idle) and self._wake(idle)

    def _wake(self, index: int) -> bool:
        worker = self._idle.pop(index)
        self._busy.add(worker)
        self._roused.add(worker)
        worker.bell.ring()
        return True

    def _start_worker(self, index: int) -> bool:
        if self._timer.clock is not SYSTEM:
            return False
        worker = _Worker(self._unstarted[index])
        self._roused.add(worker)
        if not spawn(self._name, partial(self._work, worker)):
            self._roused.remove(worker)
            return False
        del self._unstarted[index]
        self._busy.add(worker)
        return True

    def _watch(self, step: int, wait: float) -> None:
        self._watching = True
        before = None if self._roused else (self._handled, time.process_time(), SYSTEM.monotonic())
        self._timer.call_later(wait, partial(self._look, step, wait, before))

    def _look(self, step: int, waited: float, before: tuple[int, float, float] | None) -> None:
        """Add `step` workers if the line is held up by ticks that block."""
        self._watching = False
        if self._next_priority() is None:
            return
        if before is None:  # the workers that were roused last have not had their chance
            self._watch(step, waited)
            return
        handled, elapsed = self._handled - before[0], SYSTEM.monotonic() - before[2]
        # A look that comes late had to wait for the interpreter, or for a processor that others are using.
        is_computing = time.process_time() - before[1] > elapsed / 2 or elapsed > waited + 2 * WATCH_EVERY
        wait = BUSY_WATCH_EVERY if is_computing else WATCH_EVERY
        if waited < wait or handled > (BRISK_WHEN_BUSY if is_computing else BRISK) * elapsed:
            if is_computing and waited >= wait:
                self._thin_out()
            self._watch(1, wait)
        # While the process computes, workers are added slowly, unless nothing at all is ending.
        elif sum(self._rouse() for _ in range(1 if is_computing and handled else step)):
            self._watch(min(2 * step, MOST_AT_A_LOOK), wait)

    def _thin_out(self) -> None:
        """Rest half of the workers, or those that a stall roused would keep queueing for the interpreter."""
        for worker in sorted(self._busy, key=_ceiling)[: len(self._busy) // 2]:
            worker.is_surplus = True

    def _work(self, worker: _Worker) -> None:
        serve_one, ceiling = self.serve_one, worker.ceiling
        while True:
            self._roused.discard(worker)
            try:
                while not worker.is_surplus and serve_one(ceiling):
                    pass
            except BaseException:
                log.exception("A worker met an error, and carries on")
            if not self._rest(worker):
                return

    def _rest(self, worker: _Worker) -> bool:
        """Wait until there is work. False means that the thread should end."""
        with LOCK:
            priority = self._next_priority()
            is_surplus, worker.is_surplus = worker.is_surplus and self._watching, False
            if priority is not None and priority <= worker.ceiling and not is_surplus:
                return True
            self._busy.discard(worker)
            if self._closed:
                insort(self._unstarted, worker.ceiling)
                return False
            # In front of its equals, so that the same few threads get the work and the others retire.
            self._idle.insert(bisect_left(self._idle, worker.ceiling, key=_ceiling), worker)
        while not worker.bell.wait(IDLE_LIFE):
            with LOCK:
                if worker in self._idle and len(self._idle) > self._spares:
                    self._idle.remove(worker)
                    insort(self._unstarted, worker.ceiling)
                    return False
        return True


_ceiling = attrgetter("ceiling")
