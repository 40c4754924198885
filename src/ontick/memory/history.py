"""The latest finished runs, in bounded memory."""

from collections.abc import Container, Iterator
from operator import attrgetter

from ontick.model import failing
from ontick.model.failing import Failing
from ontick.run import Outcome
from ontick.runtime.attempt import Attempt

KEPT = 10_000
KEPT_PER_JOB = 1_000
KEPT_ENQUEUED = 100_000


class History:
    """The room is shared evenly between jobs, so that a frequent one does not push out a rare one.

    Enqueued runs have a room of their own, and leave it by age. Changes are made under the lock.
    """

    def __init__(self, keep_for: float) -> None:
        self.failing: dict[tuple[str, bool], Failing] = {}  # by name, and whether that is a task's
        self.jobs: Container[str] = ()  # Only these can be failing, and not one that is removed as it runs.
        self.reruns: dict[int, str] = {}  # by the id of each run that was rerun, that of the new one
        self._keep_for = keep_for
        self._runs: list[Attempt] = []
        self._enqueued: dict[int, list[Attempt]] = {}  # each one's attempts, by id
        self._thin_at = 2 * KEPT_PER_JOB

    def add(self, run: Attempt) -> None:
        if run.failure is not None:
            self._note_failure(run)
        elif self.failing and run.job is not None and run.outcome is Outcome.succeeded:
            self.failing.pop((run.work.name, False), None)
        self._runs.append(run)
        if run.job is None:
            self._enqueued.setdefault(run.id, []).append(run)
        if len(self._runs) > self._thin_at:
            self._thin()

    def note_rerun(self, old: Attempt, new_id: str) -> None:
        key = old.work.name, old.job is None
        is_first = old.id not in self.reruns
        self.reruns[old.id] = new_id
        if is_first and old.verdict and old.verdict.is_given_up and key in self.failing:
            self.failing[key] = failing.after_reruns(self.failing[key], [old.finished or 0])

    def newest_first(self) -> Iterator[Attempt]:
        return reversed(self._runs)

    def attempts(self, id: int) -> list[Attempt]:
        return list(self._enqueued.get(id) or [run for run in self._runs if run.id == id])

    def _note_failure(self, run: Attempt) -> None:
        if run.job is not None and run.work.name not in self.jobs:
            return
        if run.verdict and run.verdict.is_given_up and run.failure:
            key = run.work.name, run.job is None
            at = run.finished or 0
            spell = Failing(*key, since=at, latest=at, error=run.failure.summary)
            self.failing[key] = failing.join(self.failing.get(key), spell)

    def _thin(self) -> None:
        newest_first = self._runs[::-1]
        if self._enqueued:
            oldest = (newest_first[0].finished or 0) - self._keep_for
            enqueued = [run for run in newest_first if run.job is None and (run.finished or 0) >= oldest]
            del enqueued[KEPT_ENQUEUED:]
            self._enqueued = {run.id: self._enqueued[run.id] for run in enqueued}
            wanted = {*enqueued, *_fair_share([run for run in newest_first if run.job is not None])}
            kept = [run for run in newest_first if run in wanted]
        else:
            kept = _fair_share(newest_first)
        if self.reruns:
            self.reruns = {run.id: self.reruns[run.id] for run in kept if run.id in self.reruns}
        self._runs = kept[::-1]
        self._thin_at = 2 * max(len(kept), KEPT_PER_JOB)


def _fair_share(newest_first: list[Attempt]) -> list[Attempt]:
    """The latest runs of each job, as many of one as of another."""
    names = list(map(attrgetter("work.name"), newest_first))
    counts = dict.fromkeys(names, 0)
    share = min(KEPT_PER_JOB, KEPT // max(len(counts), 1)) or 1
    kept = []
    for run, name in zip(newest_first, names, strict=True):
        if counts[name] < share:
            counts[name] += 1
            kept.append(run)
            if len(kept) == KEPT:
                break
    return kept
