"""What runs in the queue are waiting for, for users and for the search for problems."""

from collections.abc import Sequence

from ontick.model import runs, waits
from ontick.model.problems import Standing
from ontick.model.rates import read_rate
from ontick.model.waits import Wait, Waiter
from ontick.run import Reason
from ontick.store import job_rows, starts
from ontick.store.db.sql import Transaction
from ontick.store.fleet import Fleet
from ontick.store.lanes import read_lane
from ontick.store.queue import Row
from ontick.store.tasks import Defaults, ask_resumed

_READ_ALL_TASKS_FROM = 20


class Surroundings:
    """The processes, pauses and rates that bear on these runs."""

    def __init__(self, tx: Transaction, defaults: Defaults, rows: Sequence[Row]) -> None:
        resumed = ask_resumed(tx, {row.job for row in rows if row.reason == Reason.enqueue})
        self.fleet = Fleet(tx, rows)
        self._tx = tx
        retries = {row.job for row in rows if runs.is_held_by_pause(row.reason, row.attempt)}
        self._paused_jobs = job_rows.paused_among(tx, retries)
        self._resumed_at: dict[str, int] = dict(resumed.rows)
        tasks = {read_lane(row.lane).task or "" for row in rows if row.state == "ready"} - {""}
        if len(tasks) >= _READ_ALL_TASKS_FROM:
            defaults.read_all(tx)
        rates = {task: defaults.policy(tx, task, {}).rate for task in tasks}
        self._rates = {task: rate for task, rate in rates.items() if rate}
        self._usage = starts.usage(tx, {task: read_rate(rate) for task, rate in self._rates.items()})

    def host_of(self, row: Row) -> str | None:
        """The host that is running a run. None if it waits, or if its process has died."""
        process = self.fleet.everyone.get(row.process or "")
        if process is None or not process.is_alive(self._tx.now):
            return None
        return process.host

    def wait_of(self, row: Row) -> Wait | None:
        if row.process is not None:
            return None if self.host_of(row) is not None else waits.DEAD_PROCESS
        task = read_lane(row.lane).task or ""
        is_spent = task in self._usage and not self._usage[task].room
        waiter = plain_waiter(row, self._tx.now)._replace(
            is_job_paused=row.job in self._paused_jobs and runs.is_held_by_pause(row.reason, row.attempt),
            is_task_paused=self.fleet.is_task_paused(row),
            missing_process=self.fleet.missing_process(row),
            spent_rate=self._rates[task] if is_spent else None,
        )
        return waits.wait_of(waiter)

    def standing(self, row: Row) -> Standing:
        wait, since = self.wait_of(row), row.since
        if wait is waits.DEAD_PROCESS and row.process in self.fleet.everyone:
            since = self.fleet.everyone[row.process].expires_at
        elif row.process is not None:
            since = row.claimed_at or since
        elif row.state in ("scheduled", "unrouted"):
            since = max(row.run_at, since)
        usage = self._usage.get(read_lane(row.lane).task or "")
        if usage is not None and row.state == "ready":
            since = max(since, usage.last_start)
        if wait is not None and row.reason == Reason.enqueue:
            since = max(since, self._resumed_at.get(row.job, 0))
        return Standing(
            job=row.job,
            reason=row.reason,
            scheduled=row.scheduled_at / 1e6,
            wait=wait,
            since=since / 1e6,
            host=self.host_of(row) or "",
            postponements=row.postponements,
        )


def plain_waiter(row: Row, now: int) -> Waiter:
    """A waiting run as its row alone shows it."""
    return Waiter(
        state=row.state,
        reason=row.reason,
        attempt=row.attempt,
        tally=row.tally,
        lock=row.lock,
        is_early=row.state in ("scheduled", "unrouted") and row.run_at > now,
        is_job_paused=row.state == "paused",
        is_task_paused=False,
        missing_process=None,
        spent_rate=None,
    )
