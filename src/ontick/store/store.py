"""`Store`: questions and commands about a database of jobs and runs. It has no thread and runs nothing."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from ontick.checks import is_name_text
from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.errors import CronError, UnknownJobError, UnknownRunError, did_you_mean, unknown_job
from ontick.interpreter.threads import host_name
from ontick.model import jobs as job_model
from ontick.model import problems as problem_model
from ontick.model.backfill import ticks_to_run
from ontick.model.matching import Matching
from ontick.model.problems import Fault
from ontick.model.reruns import check_rerun
from ontick.model.runs import WAITING
from ontick.model.spec import Work
from ontick.monitoring.problems import Problem
from ontick.run import Reason, Run, record_of
from ontick.runtime.activity import Activity, ActivityQuery
from ontick.runtime.ledger import (
    Enqueued,
    JobInfo,
    JobQuery,
    ProcessInfo,
    ProgressQuery,
    RunQuery,
    TaskInfo,
    TaskLoad,
)
from ontick.schedule.zones import resolve_zone
from ontick.store import (
    activity,
    configs,
    declarations,
    due,
    endings,
    enqueuing,
    gates,
    history,
    history_search,
    ids,
    job_rows,
    jobs,
    lanes,
    notes,
    problems,
    processes,
    progress,
    queue,
    reruns,
    retention,
    tasks,
)
from ontick.store.access import open_transaction
from ontick.store.change import Change, Local
from ontick.store.db import joining
from ontick.store.db.database import Database, Mode
from ontick.store.db.sql import Transaction, maybe_seconds
from ontick.store.job_rows import JobRow, Listed
from ontick.store.jobs import Definition
from ontick.store.retention import Retention
from ontick.store.schema import migrations
from ontick.store.timing import read_timing

log = logging.getLogger("ontick")

_AT_ONCE = 2000  # This many runs are cancelled or rerun in one transaction, so that ticks get in between.


class Host(Protocol):
    """The process that a store is used from, which may be running a scheduler."""

    def process_id(self) -> str:
        """It is empty unless the process has a lease."""

    def work_of(self, name: str) -> Work | None:
        """That of a job that it declares."""

    def has_listeners(self) -> bool: ...

    def committed(self, change: Change, *, is_logged: bool = True) -> None:
        """The store has changed."""


class Store:
    """The `Ledger` of a database. `faults` are those of this process's config provider."""

    def __init__(
        self,
        database: Database,
        builder: Builder,
        own_retention: Retention,
        faults: Mapping[str, Fault],
        host: Host,
    ) -> None:
        self.database, self.builder, self.retention, self.faults = database, builder, own_retention, faults
        self.revision = 0
        self._host = host
        self._defaults = tasks.Defaults(builder.tasks)
        self._zone = resolve_zone(builder.time_zone)

    @property
    def local(self) -> Local:
        return Local(host_name(), self._defaults, self._host.work_of)

    @contextmanager
    def changing(self, connection: object = None, *, is_logged: bool = True) -> Iterator[Change]:
        """A transaction that wakes the processes, and then tells of the runs that it recorded."""
        with self._transaction("write", connection) as tx:
            change = Change(tx, self.local)
            yield change
            gates.leave_openings(change)
            tx.notify()
        if connection is not None:  # The caller may yet roll it back, so the poller is left to find these.
            change.cancels.clear()
        self.revision += 1
        self._host.committed(change, is_logged=is_logged)

    # Jobs.

    def jobs(self, query: JobQuery) -> list[JobInfo]:
        if not _could_match(query.name, query.search, query.queue):
            return []
        revision, infos = self.revision, []
        with self._transaction("read") as tx:
            for listed in job_rows.find(tx, query, processes.live(tx)):
                name = listed.job.name
                try:
                    infos.append(self._info(tx, listed, revision))
                except CronError as error:
                    if query.name is not None:
                        raise CronError(f"job {name!r} is left as it is: {error}") from None
                    log.error("Job %r is left as it is, and not listed: %s", name, error, extra={"job": name})
        return infos

    def count_jobs(self, query: JobQuery) -> int:
        if not _could_match(query.search, query.queue):
            return 0
        with self._transaction("read") as tx:
            return job_rows.count(tx, query, processes.live(tx))

    def register(self, config: JobConfig, connection: object = None, *, replace: bool = True) -> None:
        self.builder.check(config)
        definition = Definition.of_config(config, self.builder.time_zone)
        with self.changing(connection) as change:
            tx = change.tx
            if config.task is not None:
                self._refuse_unknown_task(tx, config.task)
            saved = jobs.save(change, [definition], strict=True, replace=replace)
            if any(old.config is None and declarations.declarers(tx, old.name) for old in saved.replaced):
                raise CronError(
                    f"job {config.name!r} is declared by a running process, so it cannot be registered"
                )
            if saved.past:
                raise definition.past_error()
            # A process with the default retention, such as a dashboard, does not shorten that of a job that
            # it edits.
            if saved.added or (replace and self.retention != retention.DEFAULT):
                retention.claim(tx, [config.name], self.retention)
            if saved.added and config.run_on_init and config.start:
                job = self._lock(tx, config.name)
                due.add_by_hand(change, [due.request_for(change, job, None, Reason.trigger)])

    def unregister(self, name: str, connection: object = None, *, missing_ok: bool = False) -> None:
        with self.changing(connection) as change:
            if missing_ok and not (_could_match(name) and job_rows.lock(change.tx, [name])):
                return
            job = self._lock(change.tx, name)
            if job.config is None:
                raise CronError(
                    f"job {name!r} is declared in code, so it cannot be unregistered; use remove()"
                )
            jobs.remove(change, job)

    def set_paused(self, name: str, paused: bool) -> None:
        with self.changing() as change:
            tx = change.tx
            is_task = _could_match(name) and tasks.set_paused(tx, name, paused, self.builder.tasks.get(name))
            for job in job_rows.lock(tx, [name]) if is_task else [self._lock(tx, name)]:
                jobs.set_paused(change, job, paused)

    def remove(self, name: str, *, unless_declared: bool = False) -> None:
        with self.changing() as change:
            tx = change.tx
            tx.take_mutex("declarations")
            found = job_rows.lock(tx, [name]) if unless_declared else [self._lock(tx, name)]
            declarations.withdraw(tx, self._host.process_id(), [name])
            for job in found:
                is_in_use = unless_declared and (job.config is not None or declarations.declarers(tx, name))
                if not is_in_use:
                    jobs.remove(change, job)

    def last_date(self, name: str) -> float | None:
        with self._transaction("read") as tx:
            return maybe_seconds(queue.latest_running(tx, name) or history.last_started(tx, name))

    def is_running_elsewhere(self, name: str) -> bool:
        with self._transaction("read") as tx:
            return queue.latest_running(tx, name, other_than=self._host.process_id()) is not None

    # Adding runs.

    def trigger(self, name: str, scheduled: float | None) -> Run:
        with self.changing() as change:
            instants = None if scheduled is None else [scheduled]
            request = due.request_for(change, self._lock(change.tx, name), instants, Reason.trigger)
            admitted = due.add_by_hand(change, [request])
            for id, _ in admitted.queued:
                return self._current(change, id)
            return admitted.skipped[0]

    def run_on_init(self, name: str) -> None:
        """Trigger a job unless it is paused. With `every_host`, the run is for this process alone."""
        with self.changing() as change:
            job = self._lock(change.tx, name)
            if not job.paused:
                request = due.request_for(change, job, None, Reason.trigger)
                due.add_by_hand(change, [request._replace(host=self._host.process_id())])

    def backfill(self, name: str, instants: Sequence[float], *, rerun: bool, dry_run: bool) -> list[float]:
        with self.changing() as change:
            tx = change.tx
            job = self._lock(tx, name)
            # The queue is read first, or a run that ended in between would be in neither.
            covered = [row.scheduled_at for row in queue.of_jobs(tx, [name])]
            if not rerun:
                covered += history.succeeded_ticks(tx, name, job.history_from)
            chosen = ticks_to_run(instants, (at / 1e6 for at in covered), maybe_seconds(job.next_due))
            if chosen and not dry_run:
                due.add_by_hand(change, [due.request_for(change, job, chosen, Reason.backfill)])
            return chosen

    def enqueue(self, runs: Enqueued, connection: object = None) -> Run:
        with self._transaction("write" if runs.replace else "single", connection) as tx:
            self._refuse_unknown_task(tx, runs.task)
            change = Change(tx, self.local)
            found: list[Run] = []
            while not found:  # In autocommit, the run that it merged with may be over before it is read.
                row, is_new = enqueuing.enqueue(change, runs)
                if is_new:
                    found = [
                        progress.just_added(row, progress.Contents(runs.payloads[0], runs.meta), self._zone)
                    ]
                else:
                    found = progress.shown(tx, self._defaults, [row], self._zone)
            gates.leave_openings(change)
        self._host.committed(change)
        return found[0]

    async def aenqueue(self, runs: Enqueued, connection: object = None) -> Run:
        return await self.from_loop(partial(self.enqueue, runs), connection)

    async def from_loop(
        self, action: Callable[[object], joining.Result], connection: object
    ) -> joining.Result:
        """Call `action` with a connection that it can use, or with None, without blocking the event loop."""
        import asyncio

        if connection is None:
            return await asyncio.to_thread(action, None)
        if not self.database.is_prepared and self.database.place.dialect == "postgresql":
            await asyncio.to_thread(migrations.prepare, self.database)
        return await joining.with_async(connection, action)

    def enqueue_many(self, runs: Enqueued, connection: object = None) -> list[str]:
        with self._transaction("write", connection) as tx:
            self._refuse_unknown_task(tx, runs.task)
            change = Change(tx, self.local)
            added = enqueuing.enqueue_many(change, runs)
        self._host.committed(change)
        return list(map(str, added))

    # Steering runs.

    def cancel(self, id: str) -> bool:
        with self.changing() as change:
            number = ids.to_number(id)
            rows = queue.lock(change.tx, [number], waits=True)
            if not (rows or history.attempts(change.tx, number)):
                raise UnknownRunError(id)
            return bool(endings.cancel(change, rows, "now"))

    def cancel_all(self, name: str, matching: Matching | None, note: Callable[[int], object]) -> None:
        with self._transaction("read") as tx:
            chosen = progress.waiting_ids(tx, ProgressQuery(name, matching)) if _could_match(name) else []
        # The last go first, so that none is let through a gate by the cancelling of those before it.
        for batch in history_search.in_batches(chosen[::-1], _AT_ONCE):
            with self.changing(is_logged=False) as change:
                waiting = [row for row in queue.lock(change.tx, batch, waits=True) if row.state in WAITING]
                endings.cancel_waiting(change, waiting)
                if self._host.has_listeners():
                    endings.tell_of(change, waiting)
            note(len(waiting))

    def rerun(self, id: str, *, once: bool) -> Run:
        with self.changing() as change:
            tx, number = change.tx, ids.to_number(id)
            locked = history.lock(tx, [entry.id for entry in history.attempts(tx, number)])
            attempts = self._attempts(tx, id)
            if not attempts:
                raise UnknownRunError(id)
            check_rerun(record_of(attempts[-1]), once=once)
            original = locked[-1] if locked else None
            if original is None or original.attempt != attempts[-1].attempt:
                raise CronError(f"run {id} has only just ended; try again")
            its_job = {} if reruns.is_enqueued(original) else {original.job: self._lock(tx, original.job)}
            return self._current(change, reruns.rerun(change, [original], its_job)[original.number])

    def rerun_all(self, query: RunQuery, note: Callable[[int], object]) -> None:
        with self._transaction("read") as tx:
            chosen = history_search.every(tx, query) if _could_match(query.name) else []
        for batch in history_search.in_batches(chosen, _AT_ONCE):
            with self.changing() as change:
                # Another caller may have rerun some of them meanwhile.
                originals = list(filter(reruns.needs_rerun, history.lock(change.tx, batch)))
                if query.matching is not None:
                    originals = [each for each in originals if query.matching.fits(each.payload, each.meta)]
                names = {each.job for each in originals if not reruns.is_enqueued(each)}
                their_jobs = {job.name: job for job in job_rows.lock(change.tx, names)}
                originals = [each for each in originals if reruns.is_enqueued(each) or each.job in their_jobs]
                reruns.rerun(change, originals, their_jobs)
            note(len(originals))

    # Seeing runs.

    def attempts(self, id: str) -> list[Run]:
        with self._transaction("read") as tx:
            return self._attempts(tx, id)

    def in_progress(self, query: ProgressQuery) -> list[Run]:
        with self._transaction("read") as tx:
            rows = progress.find(tx, query) if _could_match(query.name) else []
            return progress.shown(tx, self._defaults, rows, self._zone)

    def count_in_progress(self, query: ProgressQuery) -> tuple[int, int]:
        with self._transaction("read") as tx:
            return progress.count(tx, query) if _could_match(query.name) else (0, 0)

    def task_loads(self) -> dict[str, TaskLoad]:
        with self._transaction("read") as tx:
            return progress.task_loads(tx)

    def history(self, query: RunQuery) -> list[Run]:
        with self._transaction("read") as tx:
            found = history_search.read(tx, query) if _could_match(query.name) else []
        return [entry.to_run(self._zone) for entry in found]

    def count_history(self, query: RunQuery) -> int:
        with self._transaction("read") as tx:
            return history_search.count(tx, query) if _could_match(query.name) else 0

    def activity(self, query: ActivityQuery) -> dict[str, list[Activity]]:
        with self._transaction("read") as tx:
            return activity.read(tx, query)

    # The fleet.

    def problems(self) -> list[Problem]:
        with self._transaction("read") as tx:
            facts = problems.gather(tx, self._defaults, list(self.faults.values()))
            return problem_model.find(facts, tx.now / 1e6)

    def processes(self) -> list[ProcessInfo]:
        with self._transaction("read") as tx:
            live = processes.live(tx)
            own_tasks = defaultdict(set)
            for need, process in processes.offered_by(tx, [each.id for each in live]):
                own_tasks[process].add(lanes.task_in(need) or "")
        return [_shown(process, own_tasks[process.id] - {""}) for process in live]

    def tasks(self) -> list[TaskInfo]:
        with self._transaction("read") as tx:
            return tasks.described(tx, self.builder.tasks)

    def exchange(self, key: str, change: Callable[[str | None], str | None]) -> None:
        with self._transaction("write") as tx:
            notes.exchange(tx, key, change)

    def _transaction(self, mode: Mode, connection: object = None) -> AbstractContextManager[Transaction]:
        return open_transaction(self.database, mode, connection)

    def _info(self, tx: Transaction, listed: Listed, revision: int) -> JobInfo:
        job = listed.job
        timing = read_timing(job.timing)
        has_ticks = job_model.has_ticks(jobs.record_of(job), tx.now / 1e6)
        return JobInfo(
            name=job.name,
            cron_time=timing.cron_time,
            timeline=timing.timeline,
            policy=self._defaults.policy(tx, job.task, timing.options),
            is_paused=bool(job.paused),
            has_ticks=has_ticks or job_model.is_manual(timing.cron_time),
            has_runs=listed.has_runs,
            is_served=listed.is_served,
            load_config=None if job.config is None else configs.Loader(job.name, job.config, job.timing),
            revision=revision,
        )

    def _lock(self, tx: Transaction, name: str) -> JobRow:
        for job in job_rows.lock(tx, [name]) if _could_match(name) else ():
            return job
        if self._host.work_of(name):
            raise UnknownJobError(f"job {name!r} is not in the store, as it was removed or never started")
        raise unknown_job(name, job_rows.declared_names(tx))

    def _current(self, change: Change, id: int) -> Run:
        """A run that this transaction has added."""
        [run] = progress.shown(change.tx, self._defaults, queue.read(change.tx, [id]), self._zone)
        return run

    def _attempts(self, tx: Transaction, id: str) -> list[Run]:
        # In a write, the queue is read first, or a run that ended in between would be in neither.
        number = ids.to_number(id)
        current = progress.shown(tx, self._defaults, queue.read(tx, [number]), self._zone)
        attempts = {entry.attempt: entry.to_run(self._zone) for entry in history.attempts(tx, number)}
        for run in current:
            if run.outcome is not None or run.attempt not in attempts:
                attempts[run.attempt] = run
        return list(attempts.values())

    def _refuse_unknown_task(self, tx: Transaction, task: str) -> None:
        """A process with no tasks at all, such as a web server beside its workers, is taken at its word."""
        own = self.builder.tasks
        if own and self._defaults.of(tx, task) is None:
            raise CronError(f"no process has a task named {task!r}{did_you_mean(task, own)}")


def _could_match(*names: object) -> bool:
    """A database may refuse to look for what cannot be a name."""
    return all(name is None or (isinstance(name, str) and is_name_text(name)) for name in names)


def _shown(process: processes.Process, task_names: set[str]) -> ProcessInfo:
    profile = process.profile
    return ProcessInfo(
        host=process.host,
        queues=None if profile.queues is None else tuple(profile.queues),
        tasks=tuple(sorted(task_names)),
        started_at=datetime.fromtimestamp(process.since / 1e6, UTC),
        seen_at=datetime.fromtimestamp(process.seen_at / 1e6, UTC),
        running=process.running,
        workers=profile.workers,
    )
