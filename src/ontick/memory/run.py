"""A run in progress, as memory keeps it."""

from collections.abc import Hashable

from ontick.model.runs import RunState
from ontick.runtime.attempt import Attempt


class MemoryRun(Attempt):
    """An attempt, with what a store would keep in its row. `MemoryQueue.add` fills that in.

    Attributes:
        state: As in `model/runs.py`.
        since: When it entered that state.
        series: The runs of one series go one at a time. It is a job's `JobState`, or a name for a key.
        leads_since: When it came to lead its series; None if it does not.
    """

    __slots__ = ("leads_since", "series", "since", "state")

    state: RunState
    since: float
    series: Hashable | None
    leads_since: float | None
