"""The latest finished runs, in bounded memory."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from ontick.runtime.attempt import Attempt

KEPT = 10_000
KEPT_PER_JOB = 1_000
KEPT_ENQUEUED = 100_000


class History:
    """The room is shared evenly between jobs, so that a frequent one does not push out a rare one.

    Enqueued runs have a room of their own, and leave it by age. Changes are made under the lock.
    """

    def __init__(self, keep_for: float) -> None:
        self.failures: dict[str, tuple[float, str]] = {}  # since when each job is failing, and its last error
        self.reruns: dict[int, str] = {}  # by the id of each run that was rerun, that of the new one
        self._keep_for = keep_for
        self._runs: list[Attempt] = []
        self._enqueued: dict[int, list[Attempt]] = {}  # each one's attempts, by id
        self._thin_at = 2 * KEPT_PER_JOB

    def add(self, run: Attempt) -> None:
        """Add a run that began."""
        if run.failure is None:
            if self.failures and run.outcome == "succeeded":
                self.failures.pop(run.work.name, None)
        elif run.retry_in is None:
            since = self.failures.get(run.work.name, (run.finished or 0,))[0]
            self.failures[run.work.name] = since, run.failure.summary
        self._runs.append(run)
        if run.job is None:
            self._enqueued.setdefault(run.id, []).append(run)
        if len(self._runs) > self._thin_at:
            self._thin()

    def add_skipped(self, runs: Sequence[Attempt]) -> None:
        """Add runs that never began."""
        self._runs += runs
        for run in runs:
            if run.job is None:
                self._enqueued.setdefault(run.id, []).append(run)
        if len(self._runs) > self._thin_at:
            self._thin()

    def newest_first(self) -> Iterator[Attempt]:
        return reversed(self._runs)

    def attempts(self, id: int) -> list[Attempt]:
        return list(self._enqueued.get(id) or [run for run in self._runs if run.id == id])

    def _thin(self) -> None:
        runs, oldest = self._runs[::-1], (self._runs[-1].finished or 0) - self._keep_for
        enqueued = (
            [run for run in runs if run.job is None and (run.finished or 0) >= oldest]
            if self._enqueued
            else []
        )
        of_jobs = [run for run in runs if run.job is not None] if self._enqueued else runs
        names = list(map(_name, of_jobs))
        counts = dict.fromkeys(names, 0)
        share, kept = min(KEPT_PER_JOB, KEPT // (len(counts) or 1)) or 1, []
        for run, name in zip(of_jobs, names, strict=True):
            if (count := counts[name]) < share:
                counts[name] = count + 1
                kept.append(run)
                if len(kept) == KEPT:
                    break
        if self._enqueued:
            self._enqueued = {run.id: self._enqueued[run.id] for run in enqueued[:KEPT_ENQUEUED]}
            kept = list(filter({*kept, *enqueued[:KEPT_ENQUEUED]}.__contains__, runs))
        if self.reruns:
            self.reruns = {run.id: self.reruns[run.id] for run in kept if run.id in self.reruns}
        self._runs = kept[::-1]
        self._thin_at = 2 * max(len(kept), KEPT_PER_JOB)


_name = attrgetter("work.name")
