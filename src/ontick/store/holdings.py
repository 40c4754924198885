"""The claims that this process holds: how many more it has room for, and what it must write about them."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import groupby
from math import inf
from operator import attrgetter

from ontick.clock import SYSTEM
from ontick.run import Outcome
from ontick.runtime.entry import Attempt
from ontick.runtime.lock import LOCK
from ontick.runtime.overlap import share_of
from ontick.runtime.runner import Runner
from ontick.store.claims import Ending, Waiting, may_rerun
from ontick.store.history import record_of
from ontick.store.sql import micros

MOST_AT_ONCE = 2000
QUICK = 0.005
MOST_URGENT, LEAST_URGENT = -(10**9), 10**9
# A claim that has waited this long for a worker goes back, in case another process has one free.
LONGEST_HOLD = 1.0


class Held:
    """A claim, as the engine sees it."""

    __slots__ = ("_holdings", "claim", "crashes", "is_over", "recorded", "run", "taken_at")

    def __init__(self, holdings: "Holdings", claim: Waiting, run: Attempt, taken_at: float) -> None:
        self._holdings, self.claim, self.run, self.taken_at = holdings, claim, run, taken_at
        self.crashes = claim.crashes
        self.recorded = self.is_over = False

    def note(self, run: Attempt) -> None:
        self._end(run, False)

    def release(self, run: Attempt) -> None:
        self.is_over = True
        self._end(run, True)

    def _end(self, run: Attempt, is_over: bool) -> None:
        claim, outcome, record = self.claim, run.outcome, None
        attempt, crashes, again_in = claim.attempt + 1, claim.crashes, run.retry_in
        if outcome is None:
            attempt, again_in = claim.attempt, 0
        elif outcome in _CUT_SHORT:
            again_in = 0 if may_rerun(run.entry.policy, crashes) else None
            crashes += 1
        if outcome and not self.recorded:
            self.recorded = True
            record = record_of(run, outcome, claim.scheduled_at)
        wait = None if again_in is None else micros(again_in)
        self._holdings.add_ending(self, Ending(claim.id, record, is_over, wait, attempt, crashes))


_CUT_SHORT = (Outcome.abandoned, Outcome.cancelled)


class Holdings:
    """Other threads only add endings and cut runs short. Everything else is the poller's thread."""

    def __init__(self, runner: Runner, ring: Callable[[], object]) -> None:
        self._runner, self._ring = runner, ring
        self._held: dict[int, Held] = {}
        self._inbox: deque[tuple[Held, Ending]] = deque()
        self._unwritten: list[tuple[Held, Ending]] = []

    def add(self, claim: Waiting, run: Attempt, now: float) -> None:
        run.claim = self._held[claim.id] = Held(self, claim, run, now)

    def add_ending(self, held: Held, ending: Ending) -> None:
        self._inbox.append((held, ending))
        self._ring()

    def is_empty(self) -> bool:
        return not self._held

    def has_endings(self) -> bool:
        return bool(self._inbox or self._unwritten)

    def endings(self) -> list[Ending]:
        """What is still to be written, about the claims that are still this process's."""
        self._unwritten += [self._inbox.popleft() for _ in range(len(self._inbox))]
        self._unwritten = [pair for pair in self._unwritten if self._held.get(pair[1].id) is pair[0]]
        return [ending for _, ending in self._unwritten]

    def written(self) -> None:
        for held, ending in self._unwritten:
            if ending.is_over:
                del self._held[ending.id]
                held.run.claim = None
        self._unwritten = []

    def believed(self) -> set[tuple[int, int]]:
        return {(held.claim.id, held.claim.attempt) for held in self._held.values()}

    def keep_only(self, recorded: dict[int, bool]) -> None:
        """Keep the claims that the database says are this process's, and write no outcome that it has."""
        self.give_up([held for claim, held in self._held.items() if claim not in recorded])
        self._held = {claim: held for claim, held in self._held.items() if claim in recorded}
        self._unwritten = [
            (held, ending._replace(record=None) if recorded.get(ending.id) else ending)
            for held, ending in self._unwritten
        ]

    def give_up(self, chosen: Sequence[Held] | None = None) -> None:
        """End the runs of claims that another process may now take; by default, all of them."""
        with LOCK:
            for held in list(self._held.values()) if chosen is None else chosen:
                if not (held.is_over or self._runner.withdraw(held.run)):
                    self._runner.cut_short(held.run, Outcome.abandoned)

    def put_back_stale(self) -> None:
        stale = SYSTEM.monotonic() - LONGEST_HOLD
        for held in list(self._held.values()):
            if held.taken_at < stale and not held.run.has_begun:
                with LOCK:
                    self._runner.withdraw(held.run)

    def room(self) -> "Room":
        runs = [held.run for held in self._held.values() if not (held.is_over or held.run.on_loop)]
        ended = (held.run for held, _ in self._unwritten)
        quick = [run for run in ended if run._started and (run._finished or inf) - run._started < QUICK]
        return Room(runs, quick, self._runner.workers.size)


class Room:
    """How many more runs the workers can take. `size(priority)` is how many workers serve a priority.

    Each run that has just ended quickly makes room for two more, so the batches grow while ticks are short.
    """

    def __init__(
        self, runs: Sequence[Attempt], quick: Sequence[Attempt], size: Callable[[float], int]
    ) -> None:
        self._size = size
        self._quick = Counter(run.entry.policy.priority for run in quick)
        self._taken = Counter(run.entry.policy.priority for run in runs if not run.parked)
        by_job = Counter(run.entry for run in runs if not run.entry.is_coroutine)
        # These have their share of the workers, so more of their runs would only wait here.
        self.crowded = [
            entry.name for entry, count in by_job.items() if count >= share_of(size(entry.policy.priority))
        ]

    def free(self, priority: float) -> int:
        """Less urgent runs need the less reserved workers, so each level must fit with all those above it."""
        if not self._size(priority):
            return 0
        levels = {priority, *(level for level in self._taken if level < priority)}
        taken = self._taken.items()
        spare = min(
            self._size(level) - sum(count for other, count in taken if other >= level) for level in levels
        )
        flowing = sum(count for other, count in self._quick.items() if other >= priority)
        return min(spare + 2 * flowing, MOST_AT_ONCE)

    def least_urgent(self) -> int | None:
        """The highest priority number for which there is room."""
        low, high = MOST_URGENT - 1, LEAST_URGENT
        if self.free(high) > 0:
            return high
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if self.free(middle) > 0 else (low, middle - 1)
        return low if low >= MOST_URGENT else None

    def choose(self, waiting: Sequence[Waiting]) -> list[Waiting]:
        """As many as fit, most urgent first."""
        chosen: list[Waiting] = []
        for priority, group in groupby(waiting, key=attrgetter("priority")):
            fitting = list(group)[: max(self.free(priority), 0)]
            self._taken[priority] += len(fitting)
            chosen += fitting
        return chosen
