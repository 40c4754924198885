"""Series and locks in memory. Each is held by one run at a time, and others wait for it in order."""

from collections.abc import Hashable
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from ontick.memory.run import MemoryRun
from ontick.model.runs import RunState, order_at_gate


class _Entry(NamedTuple):
    order: tuple[bool, float, int]
    serial: int  # It keeps two entries of one run from being compared any further.
    run: MemoryRun


class Gates:
    """The gates of one kind, at which runs wait in `state`. Every method is called under the lock."""

    def __init__(self, state: RunState) -> None:
        self.holders: dict[Hashable, MemoryRun] = {}
        self.opened: list[Hashable] = []  # At these, a run may be able to go on.
        self._state = state
        self._waiting: dict[Hashable, list[_Entry]] = {}
        self._serials = count()

    def take_if_free(self, gate: Hashable, run: MemoryRun) -> bool:
        """Give a run a gate that nobody holds or waits for."""
        if gate in self.holders or gate in self._waiting:
            return False
        self.holders[gate] = run
        return True

    def wait(self, gate: Hashable, run: MemoryRun) -> None:
        entry = _Entry(_order_of(run), next(self._serials), run)
        heappush(self._waiting.setdefault(gate, []), entry)
        self.opened.append(gate)

    def release(self, gate: Hashable) -> None:
        del self.holders[gate]
        if gate in self._waiting:
            self.opened.append(gate)

    def first_at(self, gate: Hashable) -> MemoryRun | None:
        """The run that is next. The entries of those that have stopped waiting are dropped on the way."""
        entries = self._waiting.get(gate, [])
        while entries:
            order, _, run = entries[0]
            if run.state == self._state and order == _order_of(run):
                return run
            heappop(entries)
        self._waiting.pop(gate, None)
        return None

    def first_of_another(self, gate: Hashable, name: str) -> MemoryRun | None:
        """The first run at a gate that is not of this job or task. It reads the whole line."""
        waiting = (entry.run for entry in self._waiting.get(gate, ()))
        others = [run for run in waiting if run.state == self._state and run.work.name != name]
        return min(others, key=_order_of, default=None)

    def let_next_through(self, gate: Hashable) -> MemoryRun | None:
        """Give a gate that is free to the run that is next."""
        run = self.first_at(gate)
        if run is None or gate in self.holders:
            return None
        self.holders[gate] = run
        return run


def _order_of(run: MemoryRun) -> tuple[bool, float, int]:
    return order_at_gate(run.occasion.reason, run.run_at, run.id)
