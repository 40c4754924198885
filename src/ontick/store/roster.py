"""A scheduler's jobs when it has a store. The database is the truth; this process adds its code."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType
from typing import TypeVar

from ontick import clock
from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.errors import CronError, did_you_mean
from ontick.run import Run
from ontick.runtime.around import Around
from ontick.runtime.engine import Engine
from ontick.runtime.entry import Entry
from ontick.runtime.job import CronJob
from ontick.runtime.lock import LOCK, lock_freed_by_fork
from ontick.runtime.roster import Roster, unknown_job
from ontick.runtime.threads import host_name
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.schedule.zones import Zone
from ontick.store import due, history, jobs, migrations, needs, processes, saving
from ontick.store.database import Database, Transaction, interrupted
from ontick.store.engines import Source
from ontick.store.jobs import Stored
from ontick.store.poller import Poller
from ontick.store.pruner import Pruner
from ontick.store.saving import Definition
from ontick.store.stored_job import read_config
from ontick.store.timing import read_timing, write_timing
from ontick.store.views import Views, adopt_timing

log = logging.getLogger("ontick")
Item = TypeVar("Item")

SHORTEST_LEASE = 1.0
_SAVED_AT_ONCE = 5000


class StoredRoster(Roster):
    def __init__(
        self,
        time_zone: Zone | None,
        ceilings: Sequence[float] | None,
        queues: Collection[str] | None,
        around: Around | None,
        store: Source,
        builder: Builder,
        lease: float,
        keep_runs: int,
        keep_for: float,
    ) -> None:
        super().__init__(time_zone, ceilings, queues, around)
        if lease < SHORTEST_LEASE:
            raise CronError(f"lease must be at least {SHORTEST_LEASE:g}s")
        self.builder = builder
        self._database = Database(store)
        self._lease, self._pruner = lease, Pruner(keep_runs, keep_for)
        self._views = Views(self)
        self._poller: Poller | None = None
        self._timings: dict[str, str] = {}  # as this process declared them; its jobs follow the stored ones
        self._opening = lock_freed_by_fork()

    def open(self, prepare: Callable[[Engine], object]) -> Engine:
        with self._in_turn():
            if self.running:
                return self.running
            if clock.current is not clock.SYSTEM:
                raise CronError("a store keeps to its database's clock; leave it out to use a VirtualClock")
            migrations.prepare(self._database)
            engine = self.engine()
            engine.open()
            poller = Poller(self._database, engine, self._lease, self.queues, self._pruner, self._views)
            for name, job in self.declared.items():  # reading a job may have given it what was stored before
                adopt_timing(job._entry, self._timings[name])
            starting = [job for job in self.declared.values() if job._entry not in self._stopped]
            for need in needs.met_by(self.builder.tasks, self.builder.allows_commands):
                poller.learn(need)
            for job in starting:
                if self.serves(job._entry):
                    poller.add(job._entry)
            poller.rounds.join()  # first, or the time it takes to save the jobs would make their ticks late
            try:
                self._save_all([job._entry.name for job in starting])
            except BaseException:
                poller.rounds.leave()
                raise
            with LOCK:
                for entry in self._stopped:  # a job's `stop()` does not wait its turn
                    poller.remove(entry)
                self._poller = engine.timetable = poller
                engine.on_close.append(poller.close)
                super().open(prepare)
            poller.start()
            return engine

    def name_for(self, on_tick: object, label: str, replace: bool) -> str:
        if not (isinstance(on_tick, FunctionType | MethodType) and label.isidentifier()):
            raise CronError(
                "with a store, a job needs a name that stays the same across restarts: pass name="
            )
        return label

    def learn_task(self, name: str) -> None:
        if self._poller:
            for need in needs.met_by([name], self.builder.allows_commands):
                self._poller.learn(need)

    def can(self, need: str) -> bool:
        """Whether this process is running, and takes the ticks of such jobs."""
        return bool(self._poller and self.running and self._poller.lease.can(need))

    def store_contact(self) -> tuple[float | None, bool]:
        return (
            (self._poller.lease.last_contact, self._poller.is_in_touch()) if self._poller else (None, False)
        )

    def refuse_past(self, entry: Entry, cron_time: CronTime, timeline: Timeline) -> None:
        """Whether a date is refused depends on what the store knows, so saving the job decides."""

    def add(self, job: CronJob, *, replace: bool, start: bool, run_on_init: bool) -> None:
        entry = job._entry
        timing = write_timing(entry.cron_time, entry.policy)
        with self._in_turn():
            self.check_new(entry, replace)
            if self.running and start:
                self._save(entry.name, timing)
            self._timings[entry.name] = timing
            super().add(job, replace=replace, start=start, run_on_init=run_on_init)

    def register(self, config: JobConfig) -> None:
        self.builder.check(config)
        definition, tasks = Definition.of_config(config, self.time_zone), self.builder.tasks
        with self._transaction() as tx:
            # A process with no tasks at all, such as a web server beside its workers, is taken at its word.
            task = config.task
            if task and tasks and task not in tasks and not processes.witnesses(tx, [definition.need]):
                raise CronError(f"no process has a task named {task!r}{did_you_mean(task, tasks)}")
            saving.register(tx, config, definition, host_name())

    def configs(self) -> list[JobConfig]:
        with self._transaction(write=False) as tx:
            stored = jobs.read(tx)
        return list(_each_readable(read_config, (job for job in stored if job.config is not None)))

    def get(self, name: str) -> CronJob | None:
        found, view = self._read([name])
        if found:
            return view(found[0])
        declared = self.declared.get(name)
        return declared and self._views.unstored(declared)

    def jobs(self) -> list[CronJob]:
        found, view = self._read(None)
        listed, stored = dict(self.declared), {job.name for job in found}
        for name in listed.keys() - stored:
            self._views.unstored(listed[name])
        return list((listed | {job._entry.name: job for job in _each_readable(view, found)}).values())

    def remove(self, name: str, *, only_registered: bool = False) -> None:
        with self._opening:  # not `_in_turn`, which would refuse a signal handler
            with self._transaction() as tx:
                if found := jobs.lock(tx, [name]):
                    if only_registered and found[0].config is None:
                        raise CronError(
                            f"job {name!r} is declared in code, so it cannot be unregistered; use remove()"
                        )
                    jobs.remove(tx, found[0], host_name())
                elif name not in self.declared:
                    raise unknown_job(name, jobs.declared_names(tx))
            entry = self._undeclare(name) if self._timings.pop(name, None) else None
        if entry:
            self.stop(entry)

    def pause(self, name: str, paused: bool) -> None:
        with self._locked(name) as (tx, job):
            job = jobs.set_paused(tx, job, paused, host_name())
        with suppress(CronError):
            self._views.job(job)

    def trigger(self, name: str, *, if_paused: bool = True) -> None:
        with self._locked(name) as (tx, job):
            if if_paused or not job.paused:
                due.trigger(tx, name, read_timing(job.timing), host_name())

    def history(self, name: str | None, limit: int) -> list[Run]:
        with self._transaction(write=False) as tx:
            return history.read(tx, name, limit)

    def start(self, entry: Entry) -> None:
        with self._in_turn():
            if self.running and not entry.active and self.is_declared(entry):
                self._save(entry.name, self._timings[entry.name])
                if entry.engine and entry in self._stopped:  # time for which it was stopped owes no ticks
                    with self._locked(entry.name) as (tx, job):
                        jobs.forgive(tx, job)
            super().start(entry)

    def reschedule(self, entry: Entry, cron_time: CronTime) -> None:
        with self._in_turn():
            if self.is_declared(entry):
                timing = write_timing(cron_time, entry.policy)
                if self.running:
                    self._save(entry.name, timing, strict=True)
                self._timings[entry.name] = timing
            with LOCK:
                entry.cron_time, entry.timeline = cron_time, timeline_of(cron_time, entry.policy.start_at)

    def _new_engine(self) -> Engine:
        return Engine(self._ceilings, self._around, None, self.listeners)

    def _launch(self, entry: Entry) -> None:
        super()._launch(entry)
        if entry.active and entry.paused and self._poller:  # it may be triggered, or resumed from elsewhere
            self._poller.add(entry)

    def _fire_on_init(self, engine: Engine, entry: Entry) -> None:
        engine.reporter.aside(partial(self.trigger, entry.name, if_paused=False))

    def _save(self, name: str, timing: str, *, strict: bool = False) -> None:
        with self._transaction() as tx:
            for past in saving.declare(tx, [Definition.of_code(name, timing)], host_name(), strict=strict):
                raise past.past_error()

    def _save_all(self, names: list[str]) -> None:
        for first in range(0, len(names), _SAVED_AT_ONCE):
            chunk = [
                Definition.of_code(name, self._timings[name])
                for name in names[first : first + _SAVED_AT_ONCE]
            ]
            with self._transaction() as tx:
                for past in saving.declare(tx, chunk, host_name()):
                    if self.declared[past.name].config is None:
                        raise past.past_error()
                    # One faulty config from a provider must not keep the others from running.
                    log.error("Job %r cannot be loaded: %s", past.name, past.past_error())

    def _read(self, names: list[str] | None) -> tuple[list[Stored], Callable[[Stored], CronJob]]:
        """The rows, and what makes a job of one."""
        with self._transaction(write=False) as tx:
            found = jobs.read(tx, names)
            witnesses = processes.witnesses(tx, {job.need for job in found})
        return found, lambda job: self._views.listed(job, witnesses[job.need])

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """Keeps `open` and the changes to declared jobs apart, so that the store hears of each, in order."""
        if self._opening._is_owned():  # type: ignore[attr-defined]
            raise interrupted()
        with self._opening:
            yield

    @contextmanager
    def _locked(self, name: str) -> Iterator[tuple[Transaction, Stored]]:
        with self._transaction() as tx:
            found = jobs.lock(tx, [name])
            if not found and name in self._timings and not self.running:  # declared, and not yet saved
                saving.declare(tx, [Definition.of_code(name, self._timings[name])], host_name())
                found = jobs.lock(tx, [name])
            if not found and name in self.declared:
                raise CronError(f"job {name!r} is not in the store, as it was removed or never started")
            if not found:
                raise unknown_job(name, jobs.declared_names(tx))
            yield tx, found[0]

    @contextmanager
    def _transaction(self, *, write: bool = True) -> Iterator[Transaction]:
        """A transaction in the caller's thread. Once it is committed, its news is reported."""
        migrations.prepare(self._database)
        with self._database.transaction(write=write) as tx:
            yield tx
            stored = jobs.by_name(tx, {record.job for record in tx.news})
        self._views.report(tx.news, stored)
        if write and self._poller:
            self._poller.ring()


def _each_readable(read: Callable[[Stored], Item], found: Iterable[Stored]) -> Iterator[Item]:
    for job in found:
        try:
            yield read(job)
        except CronError as error:
            log.error("Job %r is left as it is, and not listed: %s", job.name, error, extra={"job": job.name})
