"""How many more runs of each lane this process has room for."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ontick.runtime.concurrency import DEFAULT_LIMIT
from ontick.runtime.runner import Runner
from ontick.store.lanes import SUSPECTS, kind_of, read_lane
from ontick.store.queue import MOST_BYTES

MOST_AT_ONCE = 2500
_MOST_AHEAD = 2 * MOST_AT_ONCE


class Held(NamedTuple):
    """What a claim that has not ended takes up."""

    lane: str
    priority: int
    wants_worker: bool  # A coroutine needs none, and nor does a run that is parked at its limit.
    is_parked: bool


class Capacity:
    """There is room for what can start now, and a lane may have some more claimed ahead.

    Short ticks are only quick in batches. So each kind of lane has an allowance of twice as many as have just
    ended quickly, which `quick` counts. A run claimed on that will soon be gone, and counts against no limit.
    """

    def __init__(self, runner: Runner, held: Mapping[Held, int], size: int, quick: Mapping[str, int]) -> None:
        self._ceilings = runner.ceilings
        self._within_share = runner.within_share
        self._workers = [runner.workers.size(ceiling) for ceiling in runner.ceilings]
        self._taken = [0] * len(self._ceilings)  # This counts runs by the lowest ceiling that admits them.
        self._by_group: Counter[str] = Counter()
        self._size = size
        self._allowance = {
            kind: min(2 * count, _MOST_AHEAD) for kind, count in quick.items() if kind != SUSPECTS
        }
        self._parked = {each.lane for each in held if each.is_parked}
        for each, count in held.items():
            self._count(each.lane, each.priority, count, wants_worker=each.wants_worker)

    def room(self, lane: str, priority: int) -> int:
        """How many more runs of this lane and priority may be claimed."""
        if priority > self._ceilings[-1]:
            return 0
        ahead = self._allowance.get(kind_of(lane), 0) if self._size < MOST_BYTES else 0
        return min(self.room_to_start(lane, priority) + ahead, MOST_AT_ONCE)

    def room_to_start(self, lane: str, priority: int) -> int:
        """How many of them would begin at once."""
        if lane in self._parked:
            return 0
        read, room = read_lane(lane), self.free_workers(priority)
        if read.group:
            limit = read.limit or self._within_share(priority, DEFAULT_LIMIT)
            room = min(room, limit - self._by_group[read.group])
        return min(max(room, 0), MOST_AT_ONCE)

    def free_workers(self, priority: int) -> int:
        """Less urgent runs need the less reserved workers, so each level must fit with all those above it."""
        level = bisect_left(self._ceilings, priority)
        if level == len(self._ceilings):
            return 0
        return min(self._workers[each] - sum(self._taken[each:]) for each in range(level + 1))

    def take(self, lane: str, priority: int, sizes: Iterable[int]) -> int:
        """Make room for runs of these sizes, in order. Returns for how many there was any."""
        room, at_once = self.room(lane, priority), self.room_to_start(lane, priority)
        count = 0
        for size in sizes:
            if count == room or (count >= at_once and self._size >= MOST_BYTES):
                break
            self._size += size
            count += 1
        self._count(lane, priority, count, wants_worker=True)
        return count

    def _count(self, lane: str, priority: int, count: int, *, wants_worker: bool) -> None:
        ahead = min(count, self._allowance.get(kind_of(lane), 0)) if self._size < MOST_BYTES else 0
        if ahead:
            self._allowance[kind_of(lane)] -= ahead
        self._by_group[read_lane(lane).group] += count - ahead
        level = bisect_left(self._ceilings, priority)
        if wants_worker and level < len(self._taken):
            self._taken[level] += count - ahead
