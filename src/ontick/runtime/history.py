"""The latest finished runs, in bounded memory."""

from itertools import islice
from operator import attrgetter

from ontick.run import Run
from ontick.runtime.lock import LOCK

KEPT = 10_000
KEPT_PER_JOB = 1_000


class History:
    """The room is shared evenly between jobs, so that a frequent one does not push out a rare one."""

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._thin_at = 2 * KEPT_PER_JOB

    def add(self, run: Run) -> None:
        self._runs.append(run)
        if len(self._runs) > self._thin_at:
            with LOCK:
                self._thin()

    def latest(self, name: str | None, limit: int) -> list[Run]:
        """Newest first."""
        return list(islice((run for run in self._runs[::-1] if name in (None, run.job)), limit))

    def _thin(self) -> None:
        runs = self._runs[:]
        counts = dict.fromkeys(map(attrgetter("job"), runs), 0)
        share = min(KEPT_PER_JOB, KEPT // len(counts)) or 1
        kept = []
        for run in reversed(runs):
            if (count := counts[run.job]) < share:
                counts[run.job] = count + 1
                kept.append(run)
                if len(kept) == KEPT:
                    break
        self._runs[: len(runs)] = kept[::-1]  # other threads may have added to the end
        self._thin_at = 2 * max(len(kept), KEPT_PER_JOB)
