"""The runs in memory as users see them, and the facts from which the model finds their problems."""

from collections.abc import Iterator

from ontick.memory.queue import MemoryQueue
from ontick.memory.run import MemoryRun
from ontick.model import waits
from ontick.model.problems import (
    BEHIND_FOR,
    POSTPONEMENTS,
    SKIPS,
    UNSERVED_FOR,
    HeldUp,
    Skipping,
    Standing,
)
from ontick.model.runs import WAITING
from ontick.model.waits import Wait, Waiter
from ontick.monitoring.problems import MOST_OF_A_KIND
from ontick.run import Outcome, Run
from ontick.runtime.attempt import Attempt


class Views:
    """Call it under the lock."""

    def __init__(self, queue: MemoryQueue) -> None:
        self._queue = queue

    def finished(self, attempt: Attempt) -> Run:
        """An attempt as history has it."""
        history = self._queue.history
        rerun_id = history.reruns.get(attempt.id) if history else None
        if rerun_id is None:
            return attempt.snapshot()
        return Run(attempt.record()._replace(rerun_id=rerun_id))

    def current(self, attempt: Attempt) -> Run:
        """An attempt as it is now, whether or not it is in progress."""
        run = self._queue.runs.get(attempt.id)
        if run is not attempt or run is None:
            return self.finished(attempt)
        record = run.record()._replace(position=position_of(run))
        if run.state == "lingering":
            rerun_id = self.finished(run).rerun_id
            return Run(record._replace(rerun_id=rerun_id).lingering())
        wait = self.wait_of(run)
        if wait is None:
            return Run(record)
        starts = run.run_at if wait.lack == "time" else None
        return Run(record._replace(waits_for=wait.words, starts=starts))

    def wait_of(self, run: MemoryRun) -> Wait | None:
        if run.state not in WAITING:
            return None
        queue, policy = self._queue, run.work.policy
        is_started = queue.started_at is not None or run.occasion.is_fired
        limit = queue.rates.get(run.work.task or "")
        waiter = Waiter(
            state=run.state,
            reason=run.occasion.reason,
            attempt=run.number,
            tally=run.tally,
            lock=policy.lock,
            is_early=run.state == "scheduled" and run.run_at > queue.now(),
            is_job_paused=run.state == "paused",
            is_task_paused=run.job is None and run.work.name in queue.paused_tasks,
            missing_process=None if is_started else "its scheduler to start",
            spent_rate=policy.rate if limit and limit.is_spent(queue.now()) else None,
        )
        return waits.wait_of(waiter)

    def standing(self, run: MemoryRun) -> Standing:
        since = run.started or run.since
        if run.state == "scheduled":
            since = run.run_at
        limit = self._queue.rates.get(run.work.task or "")
        if limit is not None and run.state == "ready":
            since = max(since, limit.last_start)
        if run.job is None and run.state in WAITING:
            since = max(since, self._queue.resumed_at.get(run.work.name, 0))
        return Standing(
            job=run.work.name,
            reason=run.occasion.reason,
            scheduled=run.occasion.scheduled,
            wait=self.wait_of(run),
            since=since,
            host=self._queue.host,
            timed_out_at=run.finished if run.outcome is Outcome.timed_out else None,
            postponements=run.tally.postponements,
        )

    def suspect_runs(self, now: float) -> list[Standing]:
        """Those that linger, keep postponing, or have waited long. The longest wait stands for its like."""
        oldest: dict[tuple[str, str], MemoryRun] = {}
        others = []
        for run in self._queue.runs.values():
            since = run.run_at if run.state == "scheduled" else run.since
            if run.state == "lingering" or (run.job and run.tally.postponements >= POSTPONEMENTS):
                others.append(run)
            if run.state in WAITING and since < now - UNSERVED_FOR:
                like = run.work.name, run.state
                if like not in oldest or run.since < oldest[like].since:
                    oldest[like] = run
        suspects = list(oldest.values())[:MOST_OF_A_KIND] + others[:MOST_OF_A_KIND]
        return [self.standing(run) for run in suspects]

    def skipping(self) -> list[Skipping]:
        jobs = {run.job for run in self._queue.runs.values() if run.job and run.job.skips >= SKIPS}
        return [Skipping(job.skips, list(map(self.standing, self._queue.of_job(job)))) for job in jobs]

    def held_up(self) -> Iterator[HeldUp]:
        for series, leader in self._queue.series.holders.items():
            waiter = self._queue.series.first_at(series)
            if waiter is not None and leader.leads_since is not None:
                yield HeldUp(self.standing(waiter), self.standing(leader), leader.leads_since)
        for lock, holder in self._queue.locks.holders.items():
            waiter = self._queue.locks.first_at(lock)
            if waiter is not None and holder.started is not None:
                yield HeldUp(self.standing(waiter), self.standing(holder), holder.started)
            elif waiter is not None and holder.since < self._queue.now() - BEHIND_FOR:
                other = self._queue.locks.first_of_another(lock, holder.work.name)
                if other is not None:
                    yield HeldUp(self.standing(other), self.standing(holder), holder.since)


def position_of(run: MemoryRun) -> float:
    """Runs in progress are listed by when they began, or else by when they may."""
    return run.started or run.run_at
