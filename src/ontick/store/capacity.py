"""How many more runs of each lane this process has room for."""

from collections import Counter
from collections.abc import Callable, Mapping

from ontick.store import lanes
from ontick.store.lanes import Lane

MOST_AT_ONCE = 2500
_MOST_AHEAD = 2 * MOST_AT_ONCE


class Capacity:
    """Room for what can start now, and for twice what has just ended quickly: short ticks come in batches.

    `held` counts the runs of each lane that have not ended, and `on_workers` those that have or want a
    worker. `parked` are the lanes with runs that wait here for their limit. `size(priority)` is how many
    workers serve a priority.
    """

    def __init__(
        self,
        held: Mapping[str, int],
        on_workers: Mapping[str, int],
        parked: set[str],
        quick: Mapping[str, int],
        size: Callable[[float], int],
    ) -> None:
        self._parked, self._quick, self._size = parked, quick, size
        self._by_group: Counter[str] = Counter()
        self._by_priority: Counter[int] = Counter()
        for lane, count in held.items():
            self._by_group[lanes.read_lane(lane).group] += count
            self._by_priority[lanes.read_lane(lane).priority] += on_workers.get(lane, 0)

    def room(self, text: str) -> int:
        lane = lanes.read_lane(text)
        if not self._size(lane.priority):
            return 0
        ahead = 0 if lane.group == lanes.SUSPECTS else min(2 * self._quick.get(text, 0), _MOST_AHEAD)
        if text in self._parked and not ahead:
            return 0
        within_limit = lane.limit - self._by_group[lane.group] if lane.group else MOST_AT_ONCE
        return max(min(min(within_limit, self._free_workers(lane)) + ahead, MOST_AT_ONCE), 0)

    def take(self, text: str, count: int) -> None:
        lane = lanes.read_lane(text)
        self._by_group[lane.group] += count
        self._by_priority[lane.priority] += count

    def _free_workers(self, lane: Lane) -> int:
        """Less urgent runs need the less reserved workers, so each level must fit with all those above it.

        Quick runs of other lanes that are claimed ahead will soon be gone, and do not count.
        """
        taken = self._by_priority.copy()
        for text, count in self._quick.items():
            if (other := lanes.read_lane(text)) != lane:
                taken[other.priority] -= min(2 * count, taken[other.priority])
        levels = {lane.priority, *(level for level in taken if level < lane.priority)}
        return min(
            self._size(level) - sum(count for other, count in taken.items() if other >= level)
            for level in levels
        )
