"""How many runs of one function may be under way in this process, and the runs that are parked for that."""

from collections.abc import Hashable, Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from ontick.runtime.attempt import Attempt

DEFAULT_LIMIT = 20


class _Parked(NamedTuple):
    priority: int
    order: int
    limit: int
    attempt: Attempt


class Concurrency:
    """Counts the attempts of each group. Every method is called under the lock."""

    __slots__ = ("_order", "_parked", "_under_way")

    def __init__(self) -> None:
        self._under_way: dict[Hashable, int] = {}
        self._parked: dict[Hashable, list[_Parked]] = {}
        self._order = count()

    def enter(self, group: Hashable, limit: int, attempt: Attempt) -> bool:
        """Count an attempt against its group's limit. False means that it is parked until there is room."""
        under_way = self._under_way.get(group, 0)
        if under_way < limit:
            self._under_way[group] = under_way + 1
            attempt.group = group
            return True
        attempt.move("parked")
        entry = _Parked(attempt.work.policy.priority, next(self._order), limit, attempt)
        heappush(self._parked.setdefault(group, []), entry)
        return False

    def leave(self, attempt: Attempt) -> Attempt | None:
        """Stop counting an attempt. If one was parked, that takes its place, and is in line again."""
        group, attempt.group = attempt.group, None
        under_way = self._under_way[group]
        if group in self._parked:
            follower = self._unpark(group, under_way)
            if follower is not None:
                return follower
        if under_way == 1:
            del self._under_way[group]
        else:
            self._under_way[group] = under_way - 1
        return None

    def parked(self) -> Iterator[Attempt]:
        for entries in self._parked.values():
            yield from (entry.attempt for entry in entries if entry.attempt.phase == "parked")

    def _unpark(self, group: Hashable, under_way: int) -> Attempt | None:
        entries = self._parked[group]
        while entries and entries[0].attempt.phase != "parked":  # It was withdrawn as it waited.
            heappop(entries)
        if not entries:
            del self._parked[group]
            return None
        if under_way > entries[0].limit:
            return None
        follower = heappop(entries).attempt
        follower.move("in line")
        follower.group = group
        return follower
