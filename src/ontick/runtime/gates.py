"""Limits on how many runs may hold something at once, and the runs that wait at them."""

from collections.abc import Hashable, Iterator
from heapq import heappop, heappush
from itertools import count

from ontick.runtime.attempt import Attempt, Phase


class Gates:
    """A gate exists while it is held. Runs wait at it in the given phase, by rank and then in order."""

    __slots__ = ("_order", "_phase", "_waiting", "held")

    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self.held: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, list[tuple[int, int, int, Attempt]]] = {}
        self._order = count()

    def enter(self, gate: Hashable, limit: int, attempt: Attempt, rank: int) -> bool:
        """Take a place, or else wait for one."""
        held = self.held.get(gate, 0)
        if held < limit:
            self.held[gate] = held + 1
            return True
        attempt.move(self._phase)
        heappush(self._waiting.setdefault(gate, []), (rank, next(self._order), limit, attempt))
        return False

    def leave(self, gate: Hashable) -> Attempt | None:
        """Give up a place. If a run was waiting for it, that now has it, and is in line again."""
        held = self.held[gate]
        if (waiting := self._waiting.get(gate)) is not None:
            while waiting and waiting[0][3].phase != self._phase:  # it was cancelled as it waited
                heappop(waiting)
            if not waiting:
                del self._waiting[gate]
            elif held <= waiting[0][2]:
                attempt = heappop(waiting)[3]
                attempt.move("in line")
                return attempt
        if held == 1:
            del self.held[gate]
        else:
            self.held[gate] = held - 1
        return None

    def waiting(self) -> Iterator[Attempt]:
        entries = (entry for waiting in self._waiting.values() for entry in waiting)
        return (entry[3] for entry in entries if entry[3].phase == self._phase)
