"""`Store`: questions and commands about a database of jobs and runs. It has no thread and runs nothing."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Protocol

from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.errors import CronError, UnknownJobError, UnknownRunError, did_you_mean, unknown_job
from ontick.interpreter.threads import host_name
from ontick.monitoring.problems import Problem
from ontick.run import Reason, Run
from ontick.runtime.activity import Activity, ActivityQuery
from ontick.runtime.backend import Enqueued, JobInfo, JobQuery, ProcessInfo, RunQuery
from ontick.runtime.spec import Work
from ontick.schedule.zones import resolve_zone
from ontick.store import (
    activity,
    configs,
    declarations,
    due,
    history,
    job_rows,
    jobs,
    lanes,
    migrations,
    problems,
    processes,
    progress,
    queue,
    retention,
    tasks,
    turns,
)
from ontick.store.access import open_transaction
from ontick.store.db import joining
from ontick.store.db.database import Database, Mode
from ontick.store.db.sql import News, Transaction, maybe_seconds, micros
from ontick.store.due import Local
from ontick.store.job_rows import JobRow
from ontick.store.jobs import Definition
from ontick.store.queue import NewRun
from ontick.store.retention import Retention
from ontick.store.timing import read_run, read_timing, with_schedule_of, write_options

log = logging.getLogger("ontick")


class Host(Protocol):
    """The process that a store is used from, which may be running a scheduler."""

    def process_id(self) -> str:
        """Empty unless it has a lease."""

    def work_of(self, name: str) -> Work | None:
        """That of a job that it declares."""

    def has_ended(self, id: int) -> bool:
        """Whether it holds this run, and has its final outcome. Callbacks hear of that before the store."""

    def committed(self, news: Sequence[News]) -> None:
        """The store has changed, and recorded these runs."""


class Store:
    """The `Ledger` of a database."""

    def __init__(self, database: Database, builder: Builder, own_retention: Retention, host: Host) -> None:
        self.database, self.retention = database, own_retention
        self.revision = 0
        self._builder, self._host = builder, host
        self._defaults = tasks.Defaults(builder.tasks)
        self._zone = resolve_zone(builder.time_zone)

    @property
    def local(self) -> Local:
        return Local(host_name(), self._defaults, self._host.work_of)

    @contextmanager
    def changing(self, connection: object = None) -> Iterator[Transaction]:
        """A transaction that wakes the processes, and then reports the runs that it recorded."""
        with self._transaction("write", connection) as tx:
            yield tx
            tx.notify()
        self.revision += 1
        self._host.committed(tx.news)

    # Jobs.

    def jobs(self, query: JobQuery) -> list[JobInfo]:
        if not _could_match(query.name, query.search, query.queue):
            return []
        revision, infos = self.revision, []
        with self._transaction("read") as tx:
            for job, has_runs, is_served in job_rows.find(tx, query, processes.live(tx)):
                try:
                    timing = read_timing(job.timing)
                    policy = self._defaults.policy(tx, job.need, timing.options)
                except CronError as error:
                    if query.name is not None:
                        raise CronError(f"job {job.name!r} is left as it is: {error}") from None
                    log.error(
                        "Job %r is left as it is, and not listed: %s",
                        job.name,
                        error,
                        extra={"job": job.name},
                    )
                    continue
                following = jobs.due_on_resume(tx, timing, job.last_due) if job.paused else job.next_due
                state = bool(job.paused), following is not None, has_runs, not is_served
                load = None if job.config is None else configs.Loader(job.name, job.config, job.timing)
                infos.append(
                    JobInfo(job.name, timing.cron_time, timing.timeline, policy, *state, load, revision)
                )
        return infos

    def count_jobs(self) -> int:
        with self._transaction("read") as tx:
            return job_rows.count(tx)

    def register(self, config: JobConfig, connection: object = None) -> None:
        self._builder.check(config)
        definition = Definition.of_config(config, self._builder.time_zone)
        with self.changing(connection) as tx:
            if config.task is not None:
                self._refuse_unknown_task(tx, config.task)
            saved = jobs.save(tx, [definition], self.local, paused=not config.start, strict=True)
            if any(old.config is None and declarations.declarers(tx, old.name) for old in saved.replaced):
                raise CronError(
                    f"job {config.name!r} is declared by a running process, so it cannot be registered"
                )
            if saved.past:
                raise definition.past_error()
            # A process with the default retention, such as a dashboard, does not shorten that of a job that
            # it edits.
            if saved.added or self.retention != retention.DEFAULT:
                retention.claim(tx, [config.name], self.retention)
            if saved.added and config.run_on_init and config.start:
                due.add_by_hand(tx, self._lock(tx, config.name), self.local, None)

    def unregister(self, name: str, connection: object = None) -> None:
        with self.changing(connection) as tx:
            job = self._lock(tx, name)
            if job.config is None:
                raise CronError(
                    f"job {name!r} is declared in code, so it cannot be unregistered; use remove()"
                )
            jobs.remove(tx, job, self.local)

    def set_paused(self, name: str, paused: bool) -> None:
        with self.changing() as tx:
            jobs.set_paused(tx, self._lock(tx, name), paused, self.local)

    def remove(self, name: str, *, unless_declared: bool = False) -> None:
        with self.changing() as tx:
            tx.take_mutex("declarations")
            found = job_rows.lock(tx, [name]) if unless_declared else [self._lock(tx, name)]
            declarations.withdraw(tx, self._host.process_id(), [name])
            for job in found:
                if not (unless_declared and (job.config is not None or declarations.declarers(tx, name))):
                    jobs.remove(tx, job, self.local)

    # Runs.

    def trigger(self, name: str, scheduled: float | None) -> Run:
        with self.changing() as tx:
            instants = None if scheduled is None else [scheduled]
            return due.add_by_hand(tx, self._lock(tx, name), self.local, instants)

    def trigger_unless_paused(self, name: str) -> None:
        with self.changing() as tx:
            if not (job := self._lock(tx, name)).paused:
                due.add_by_hand(tx, job, self.local, None)

    def backfill(self, name: str, instants: Sequence[float], *, rerun: bool, dry_run: bool) -> list[float]:
        with self.changing() as tx:
            job = self._lock(tx, name)
            # The queue is read first, or a run that ended in between would be in neither.
            known = [at for _, at in queue.of_job(tx, name)] + (
                [] if rerun else history.succeeded_ticks(tx, name)
            )
            taken, coming = {round(at / 1e6, 3) for at in known}, (job.next_due or inf) / 1e6 - 1e-5
            chosen = [instant for instant in instants if round(instant, 3) not in taken and instant < coming]
            if chosen and not dry_run:
                due.add_by_hand(tx, job, self.local, chosen, Reason.backfill)
            return chosen

    def enqueue(self, runs: Enqueued, connection: object = None) -> Run:
        with self._transaction("single", connection) as tx:
            run = self._enqueue_one(tx, runs)
        self._host.committed(())
        return run

    async def aenqueue(self, runs: Enqueued, connection: object = None) -> Run:
        import asyncio

        if connection is None:
            return await asyncio.to_thread(self.enqueue, runs)
        if not self.database.is_prepared and self.database.place.dialect == "postgresql":
            await asyncio.to_thread(migrations.prepare, self.database)
        return await joining.with_async(connection, partial(self.enqueue, runs))

    def enqueue_many(self, runs: Enqueued, connection: object = None) -> list[str]:
        with self._transaction("write", connection) as tx:
            added = queue.enqueue(tx, runs, *self._route(tx, runs))
        self._host.committed(())
        return [str(id) for id, _ in added]

    def cancel(self, id: str) -> None:
        with self.changing() as tx:
            number = history.number_of(id)
            if not (number and queue.cancel(tx, [number], host_name())) and not history.attempts(
                tx, id, self._zone
            ):
                raise UnknownRunError(id)

    def rerun(self, id: str) -> Run:
        with self.changing() as tx:
            number = history.number_of(id) or 0
            has_ended = self._host.has_ended(number)  # asked first, as it forgets once that is written
            if not (attempts := self._attempts(tx, id)):
                raise UnknownRunError(id)
            if not ((old := attempts[-1]).is_final or has_ended):
                raise CronError(f"run {id} is still in progress; cancel it first")
            timing, payload = queue.own_copy(tx, number) or history.own_copy(tx, id)
            at = old.scheduled_at.timestamp()
            if old.reason is Reason.enqueue:
                new = self._enqueue_one(
                    tx, Enqueued(old.job, [payload or None], read_run(timing)[1]), originally=at
                )
            else:
                job = self._lock(tx, old.job)
                job = job._replace(timing=with_schedule_of(job.timing, timing))
                new = due.add_by_hand(tx, job, self.local, [at], payload=payload)
            history.note_rerun(tx, id, new.id)
            return new

    def attempts(self, id: str) -> list[Run]:
        with self._transaction("read") as tx:
            return self._attempts(tx, id)

    def in_progress(self, name: str | None, limit: int) -> list[Run]:
        with self._transaction("read") as tx:
            return progress.in_progress(tx, name, limit, self._zone) if _could_match(name) else []

    def count_in_progress(self) -> tuple[int, int]:
        with self._transaction("read") as tx:
            return progress.count_in_progress(tx)

    def history(self, query: RunQuery) -> list[Run]:
        with self._transaction("read") as tx:
            return history.read(tx, query, self._zone) if _could_match(query.name) else []

    def activity(self, query: ActivityQuery) -> dict[str, list[Activity]]:
        with self._transaction("read") as tx:
            return activity.read(tx, query)

    def last_date(self, name: str) -> float | None:
        with self._transaction("read") as tx:
            return maybe_seconds(queue.latest_running(tx, name) or history.last_started(tx, name))

    def is_running_elsewhere(self, name: str) -> bool:
        with self._transaction("read") as tx:
            return queue.latest_running(tx, name, other_than=self._host.process_id()) is not None

    # The fleet.

    def problems(self) -> list[Problem]:
        with self._transaction("read") as tx:
            return problems.find(tx)

    def processes(self) -> list[ProcessInfo]:
        with self._transaction("read") as tx:
            return [_shown(process) for process in processes.live(tx)]

    def task_names(self) -> list[str]:
        with self._transaction("read") as tx:
            return sorted({*tasks.names(tx), *self._builder.tasks})

    def exchange(self, key: str, change: Callable[[str | None], str | None]) -> None:
        with self._transaction("write") as tx:
            tx.run("INSERT INTO {notes} VALUES (:key, NULL) ON CONFLICT DO NOTHING", key=key)
            old = tx.value("SELECT note FROM {notes} WHERE name = :key {for_update}", key=key)
            if (new := change(old)) != old:
                tx.run("UPDATE {notes} SET note = :note WHERE name = :key", key=key, note=new)

    def _transaction(self, mode: Mode, connection: object = None) -> AbstractContextManager[Transaction]:
        return open_transaction(self.database, mode, connection)

    def _lock(self, tx: Transaction, name: str) -> JobRow:
        for job in job_rows.lock(tx, [name]) if _could_match(name) else ():
            return job
        if self._host.work_of(name):
            raise UnknownJobError(f"job {name!r} is not in the store, as it was removed or never started")
        raise unknown_job(name, job_rows.declared_names(tx))

    def _attempts(self, tx: Transaction, id: str) -> list[Run]:
        # In a write, the queue is read first, or a run that ended in between would be in neither.
        current = progress.by_id(tx, history.number_of(id) or 0, self._zone)
        finished = history.attempts(tx, id, self._zone)
        return finished + [run for run in current if not finished or run.attempt > finished[-1].attempt]

    def _refuse_unknown_task(self, tx: Transaction, task: str) -> None:
        """A process with no tasks at all, such as a web server beside its workers, is taken at its word."""
        own = self._builder.tasks
        if own and task not in own and task not in tasks.names(tx):
            raise CronError(f"no process has a task named {task!r}{did_you_mean(task, own)}")

    def _route(self, tx: Transaction, runs: Enqueued) -> tuple[str, str | None, str]:
        """The lane, the turn and the stored options of enqueued runs."""
        self._refuse_unknown_task(tx, runs.task)
        need = lanes.need_of_task(runs.task)
        policy = self._defaults.policy(tx, need, runs.options)
        return (
            lanes.lane_for(policy, need, runs.task),
            turns.turn_of(runs.task, policy, Reason.enqueue),
            write_options(runs.options),
        )

    def _holder_of_key(self, tx: Transaction, runs: Enqueued) -> Run | None:
        for twin in progress.by_key(tx, runs.task, runs.key or "", self._zone):
            if self._host.has_ended(int(twin.id)):
                queue.free_key(tx, int(twin.id))
            elif queue.own_copy(tx, int(twin.id)):  # its end may have been written since it was read
                return twin
        return None

    def _enqueue_one(self, tx: Transaction, runs: Enqueued, originally: float | None = None) -> Run:
        lane, turn, options = self._route(tx, runs)
        while not (added := queue.enqueue(tx, runs, lane, turn, options)):
            if twin := self._holder_of_key(tx, runs):  # or else it has ended, and the next try adds this one
                return twin
        [(id, at)] = added
        scheduled_at = at if originally is None else queue.backdate(tx, id, originally)
        stage = turns.EARLY if turn else turns.READY
        new = NewRun(
            runs.task,
            Reason.enqueue,
            lane,
            stage,
            turn,
            scheduled_at,
            at,
            options,
            None,
            runs.payloads[0],
            None,
            False,
            False,
        )
        is_later = runs.delay > 0 or (runs.at is not None and at == micros(runs.at))
        return progress.waiting_run(id, new, at - is_later, self._zone)


def _could_match(*names: object) -> bool:
    """Names are printable text. A database may refuse to look for anything else."""
    return all(name is None or (isinstance(name, str) and name.isprintable()) for name in names)


def _shown(process: processes.Process) -> ProcessInfo:
    profile = process.profile
    task_names = tuple(sorted(set(filter(None, map(lanes.task_in, profile.needs)))))
    started_at, seen_at = (
        datetime.fromtimestamp(moment / 1e6, UTC) for moment in (process.since, process.seen_at)
    )
    queues = None if profile.queues is None else tuple(profile.queues)
    return ProcessInfo(
        process.host, queues, task_names, started_at, seen_at, process.running, profile.workers
    )
