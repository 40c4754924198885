"""Reading `worker_count`, `worker_priorities` and `queues`."""

from collections.abc import Iterable
from math import inf
from typing import Literal, TypeAlias

from ontick.checks import identifier, whole_number
from ontick.errors import CronError

WorkerPriority: TypeAlias = int | Literal["any"] | None

MOST = 10_000


def worker_ceilings(count: int | None, priorities: Iterable[WorkerPriority] | None) -> list[float] | None:
    """For each worker, the highest priority number that it takes. None leaves the pool to size itself."""
    if count is None and priorities is None:
        return None
    if isinstance(priorities, str) or not isinstance(priorities, Iterable | None):
        raise CronError(f"worker_priorities must be a list such as [10, 30, None], not {priorities!r}")
    ceilings = [
        inf
        if priority in (None, "any")
        else whole_number(priority, "a worker's priority, unless None or 'any',")
        for priority in priorities or ()
    ]
    if count is not None:
        if whole_number(count, "worker_count", 1) > MOST:
            raise CronError(f"worker_count must be at most {MOST:,}, not {count:,}")
        ceilings = (ceilings + [inf] * count)[:count]
    if not ceilings:
        raise CronError("worker_priorities is empty, so no job could run")
    return ceilings


def queue_names(queues: Iterable[str]) -> frozenset[str]:
    if isinstance(queues, str) or not isinstance(queues, Iterable):
        raise CronError(f"queues must be a list of names, not {queues!r}")
    return frozenset(identifier(queue, "a queue") for queue in queues)
