"""How many runs of one function may be under way in this process, and the runs that are parked for that."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from ontick.runtime.attempt import Attempt

DEFAULT_LIMIT = 20


class _Parked(NamedTuple):
    priority: int
    run_at: float
    id: int
    order: int
    limit: int
    attempt: Attempt


class Concurrency:
    """Counts the attempts of each group. Every method is called under the lock.

    Args:
        shared_threads: If threads are scarce, how many there are. A group with no `concurrency` of its own
            then takes at most half of those that the other groups leave, so no backlog holds up the rest.
    """

    __slots__ = ("_on_threads", "_order", "_parked", "_shared_threads", "_under_way")

    def __init__(self, shared_threads: int | None = None) -> None:
        self._under_way: dict[Hashable, int] = {}
        self._parked: dict[Hashable, list[_Parked]] = {}
        self._order = count()
        self._shared_threads = shared_threads
        self._on_threads: set[Attempt] = set()  # This is kept only if threads are scarce.

    def park(self, group: Hashable, limit: int, attempt: Attempt) -> None:
        """Keep an attempt that was not admitted until its group has room."""
        attempt.move("parked")
        entry = _Parked(
            attempt.work.policy.priority, attempt.run_at, attempt.id, next(self._order), limit, attempt
        )
        heappush(self._parked.setdefault(group, []), entry)

    def leave(self, attempt: Attempt) -> Sequence[Attempt]:
        """Stop counting an attempt. Returns the parked ones that now have room, and are in line again."""
        group, attempt.group = attempt.group, None
        if self._shared_threads:
            self._on_threads.discard(attempt)
        under_way = self._under_way.pop(group) - 1
        if under_way:
            self._under_way[group] = under_way
        if group in self._parked:
            return self._unpark(group)
        return ()

    def should_give_way(self, attempt: Attempt) -> bool:
        """Whether a run that belongs ahead of this one was parked while this one waited for a worker."""
        entries = self._parked.get(attempt.group)
        if not entries:
            return False
        first = entries[0]
        own_order = attempt.work.policy.priority, attempt.run_at, attempt.id
        return (first.priority, first.run_at, first.id) < own_order

    def crowded_groups(self) -> Collection[Hashable]:
        """The groups in which runs are parked."""
        return self._parked

    def parked(self) -> Iterator[Attempt]:
        for entries in self._parked.values():
            yield from (entry.attempt for entry in entries if entry.attempt.phase == "parked")

    def admit(self, group: Hashable, limit: int, attempt: Attempt) -> bool:
        """Count an attempt, if its group has room for it."""
        under_way = self._under_way.get(group, 0)
        if under_way >= limit:
            return False
        if self._shared_threads and not attempt.work.is_coroutine:
            left_by_others = self._shared_threads - (len(self._on_threads) - under_way)
            share = max(left_by_others // 2, 1)
            if under_way >= share and not attempt.work.policy.concurrency:
                return False
            self._on_threads.add(attempt)
        self._under_way[group] = under_way + 1
        attempt.group = group
        return True

    def _unpark(self, group: Hashable) -> list[Attempt]:
        entries = self._parked[group]
        followers: list[Attempt] = []
        while entries:
            first = entries[0]
            if first.attempt.phase == "parked":  # Otherwise it was withdrawn as it waited.
                if not self.admit(group, first.limit, first.attempt):
                    return followers
                first.attempt.move("in line")
                followers.append(first.attempt)
            heappop(entries)
        del self._parked[group]
        return followers
