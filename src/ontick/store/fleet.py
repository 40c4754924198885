"""Whether some live process would take a run, and if not, what it would need to be."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

from ontick.store import lanes, processes, tasks
from ontick.store.db.sql import Transaction
from ontick.store.lanes import DECLARED, read_lane
from ontick.store.processes import Process


class Routed(Protocol):
    @property
    def job(self) -> str: ...

    @property
    def lane(self) -> str: ...

    @property
    def priority(self) -> int: ...


class Fleet:
    """What the live processes can do for these runs. It is read in one round trip, when it is first used."""

    def __init__(self, tx: Transaction, runs: Sequence[Routed]) -> None:
        self._tx = tx
        if not runs:
            return
        needs = {read_lane(run.lane).need for run in runs} - {DECLARED}
        declared = {run.job for run in runs if read_lane(run.lane).need == DECLARED}
        able = """
            SELECT need, process FROM {offers} WHERE need {in needs:text}
            UNION ALL SELECT 'job:' || job, process FROM {declarations} WHERE job {in declared:text}
        """
        self._able = tx.ask(able, needs=needs, declared=declared)
        self._processes = processes.ask_every(tx)
        self._paused_tasks = tasks.ask_paused(tx)

    @cached_property
    def everyone(self) -> dict[str, Process]:
        """The processes by id, also those whose lease has run out."""
        return {process.id: process for process in processes.from_rows(self._processes.rows)}

    def would_take(self, run: Routed) -> bool:
        return not self.is_task_paused(run) and self.missing_process(run) is None

    def is_task_paused(self, run: Routed) -> bool:
        return read_lane(run.lane).is_enqueued and run.job in self._paused

    def missing_process(self, run: Routed) -> str | None:
        """In words, the process that a run needs, if none such is alive."""
        lane = read_lane(run.lane)
        able = self.able_to_take(run)
        if any(process.profile.takes(run.priority) for process in able):
            return None
        if lane.host:
            return f"a process on its host, {lane.host}"
        return lanes.explain(lane.need, lane.queue, run.priority if able else None)

    def able_to_take(self, run: Routed) -> list[Process]:
        """The live processes that have a run's code and run its queue, and are on its host if it has one."""
        lane = read_lane(run.lane)
        need = lanes.need_of_code(run.job) if lane.need == DECLARED else lane.need
        return [
            process
            for process in self._by_need[need]
            if (not lane.queue or process.profile.runs(lane.queue)) and process.is_on(lane.host)
        ]

    def has_left(self, run: Routed) -> bool:
        """Whether a run is for one host, and that host is gone."""
        return bool(read_lane(run.lane).host) and not self.able_to_take(run)

    @cached_property
    def _by_need(self) -> defaultdict[str, list[Process]]:
        found = defaultdict(list)
        for need, id in self._able.rows:
            process = self.everyone.get(id)
            if process is not None and process.is_alive(self._tx.now):
                found[need].append(process)
        return found

    @cached_property
    def _paused(self) -> set[str]:
        return {name for (name,) in self._paused_tasks.rows}
