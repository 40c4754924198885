"""A scheduler's jobs when it has a store. The database is the truth; this process adds its code."""

import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType
from typing import TypeVar

from sqlalchemy import Engine as SqlEngine

from ontick import clock
from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig
from ontick.errors import CronError, did_you_mean
from ontick.run import Run
from ontick.runtime.around import Around
from ontick.runtime.engine import Engine
from ontick.runtime.entry import Entry
from ontick.runtime.home import past_date_error
from ontick.runtime.job import CronJob
from ontick.runtime.roster import Roster, unknown_job
from ontick.runtime.threads import LOCK, host_name, lock_freed_by_fork
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.schedule.zones import Zone
from ontick.store import due, history, jobs, migrations, processes
from ontick.store.database import Database, Transaction, interrupted
from ontick.store.history import Pruner, Record
from ontick.store.jobs import Definition, Stored
from ontick.store.poller import Poller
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
        store: str | SqlEngine,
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
            for need in (*self._task_needs(self.builder.tasks), *self._code_needs(starting)):
                poller.lease.learn(need)
            poller.join()  # first, so that the time it takes to save the jobs does not make their ticks late
            try:
                self._declare(starting)
            except BaseException:
                poller.leave()
                raise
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
            for need in self._task_needs([name]):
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
                self._save(Definition(entry.name, processes.code_need(entry.name), timing))
            self._timings[entry.name] = timing
            super().add(job, replace=replace, start=start, run_on_init=run_on_init)

    def register(self, config: JobConfig) -> None:
        self.builder.check(config)
        cron_time, policy = config.timing(self.time_zone)
        need = processes.config_need(config)
        text = json.dumps(config.to_dict(), separators=(",", ":"))
        with self._transaction() as (tx, records):
            # A process with no tasks at all, such as a web server beside its workers, is taken at its word.
            tasks = self.builder.tasks
            if config.task and tasks and config.task not in tasks and not processes.witnesses(tx, [need]):
                raise CronError(
                    f"no process has a task named {config.task!r}{did_you_mean(config.task, tasks)}"
                )
            definition = Definition(config.name, need, write_timing(cron_time, policy), text)
            saved = jobs.save(tx, [definition], host_name(), paused=not config.start, strict=True)
            for old in saved.replaced:
                if old.config is None and processes.witnesses(tx, [old.need]):
                    raise CronError(
                        f"job {old.name!r} is declared by a running process, so it cannot be registered"
                    )
            if saved.past:
                raise past_date_error(config.name, cron_time)
            records += saved.records
            if saved.added and config.run_on_init and config.start:
                records += due.trigger(tx, config.name, read_timing(definition.timing), host_name())

    def configs(self) -> list[JobConfig]:
        with self._transaction(write=False) as (tx, _):
            stored = jobs.read(tx)
        return list(_each_readable(read_config, (job for job in stored if job.config is not None)))

    def get(self, name: str) -> CronJob | None:
        found, view = self._read([name])
        return view(found[0]) if found else next(iter(self._unstored([name], found)), None)

    def jobs(self) -> list[CronJob]:
        found, view = self._read(None)
        self._unstored(list(self.declared), found)
        return list((self.declared | {job._entry.name: job for job in _each_readable(view, found)}).values())

    def remove(self, name: str, *, only_registered: bool = False) -> None:
        with self._transaction() as (tx, records):
            if found := jobs.lock(tx, [name]):
                if only_registered and found[0].config is None:
                    raise CronError(
                        f"job {name!r} is declared in code, so it cannot be unregistered; use remove()"
                    )
                records += jobs.remove(tx, found[0], host_name())
            elif name not in self.declared:
                raise unknown_job(name, jobs.some_names(tx))
        if self._timings.pop(name, None):
            super().remove(name)

    def pause(self, name: str, paused: bool) -> None:
        with self._locked(name) as (tx, records, job):
            missed, job = jobs.set_paused(tx, job, paused, host_name())
            records += missed
        with suppress(CronError):
            self._views.job(job)

    def trigger(self, name: str, *, if_paused: bool = True) -> None:
        with self._locked(name) as (tx, records, job):
            if if_paused or not job.paused:
                records += due.trigger(tx, name, read_timing(job.timing), host_name())

    def history(self, name: str | None, limit: int) -> list[Run]:
        with self._transaction(write=False) as (tx, _):
            return history.read(tx, name, limit)

    def start(self, entry: Entry) -> None:
        if self.running and not entry.active and self.is_declared(entry):
            self._save(self._definition(entry.name))
            if entry.engine and entry in self._stopped:  # time for which it was stopped owes no ticks
                with self._locked(entry.name) as (tx, _, job):
                    jobs.forgive(tx, job)
        super().start(entry)

    def reschedule(self, entry: Entry, cron_time: CronTime) -> None:
        if self.is_declared(entry):
            timing = write_timing(cron_time, entry.policy)
            if self.running:
                self._save(Definition(entry.name, processes.code_need(entry.name), timing), strict=True)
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

    def _task_needs(self, tasks: Collection[str]) -> list[str]:
        needs = [processes.task_need(task) for task in tasks]
        if self.builder.allows_commands:
            needs += [processes.COMMANDS, *(processes.task_need(task, with_commands=True) for task in tasks)]
        return needs

    def _code_needs(self, declared: list[CronJob]) -> Iterator[str]:
        return (processes.code_need(job._entry.name) for job in declared if self.serves(job._entry))

    def _definition(self, name: str) -> Definition:
        return Definition(name, processes.code_need(name), self._timings[name])

    def _declare(self, declared: list[CronJob]) -> None:
        definitions = (self._definition(job._entry.name) for job in declared)
        while chunk := list(islice(definitions, _SAVED_AT_ONCE)):
            with self._transaction() as (tx, records):
                saved = jobs.save(tx, chunk, host_name())
                records += saved.records
                _warn_of_takeovers(saved)
                for job in map(self.declared.__getitem__, saved.past):
                    error = past_date_error(job._entry.name, job.cron_time)
                    if job.config is None:
                        raise error
                    log.error("Job %r cannot be loaded: %s", job.name, error)

    def _save(self, definition: Definition, *, strict: bool = False) -> None:
        with self._transaction() as (tx, records):
            saved = jobs.save(tx, [definition], host_name(), strict=strict)
            if saved.past:
                raise past_date_error(definition.name, read_timing(definition.timing).cron_time)
            records += saved.records
            _warn_of_takeovers(saved)

    def _read(self, names: list[str] | None) -> tuple[list[Stored], Callable[[Stored], CronJob]]:
        with self._transaction(write=False) as (tx, _):
            found = jobs.read(tx, names)
            witnesses = processes.witnesses(tx, {job.need for job in found})

        def view(stored: Stored) -> CronJob:
            job = self._views.job(stored)
            here = self.can(stored.need) and self.serves(job._entry)
            job._entry.orphaned = not (here or processes.is_served(witnesses[stored.need], stored.queue))
            return job

        return found, view

    def _unstored(self, names: list[str], found: list[Stored]) -> list[CronJob]:
        """The declared jobs that have no row. Those that another process has removed become inactive."""
        stored = {job.name for job in found}
        missing = [job for name in names if name not in stored and (job := self.declared.get(name))]
        for job in missing:
            self._views.set_active(job._entry, False)
        return missing

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """Keeps `add` and `open` apart, so that every job is saved by one or the other."""
        if self._opening._is_owned():  # type: ignore[attr-defined]
            raise interrupted()
        with self._opening:
            yield

    @contextmanager
    def _locked(self, name: str) -> Iterator[tuple[Transaction, list[Record], Stored]]:
        with self._transaction() as (tx, records):
            found = jobs.lock(tx, [name])
            if not found and name in self._timings and not self.running:  # declared, and not yet saved
                jobs.save(tx, [self._definition(name)], host_name())
                found = jobs.lock(tx, [name])
            if not found and name in self.declared:
                raise CronError(f"job {name!r} is not in the store, as it was removed or never started")
            if not found:
                raise unknown_job(name, jobs.some_names(tx))
            yield tx, records, found[0]

    @contextmanager
    def _transaction(self, *, write: bool = True) -> Iterator[tuple[Transaction, list[Record]]]:
        """A transaction, and a list for the runs that it records, to be reported once it is committed."""
        migrations.prepare(self._database)
        records: list[Record] = []
        with self._database.transaction(write=write) as tx:
            yield tx, records
            stored = jobs.read(tx, {record.job for record in records}) if records else []
        self._views.report(records, {job.name: job for job in stored})
        if write and self._poller:
            self._poller.ring()


def _warn_of_takeovers(saved: jobs.Saved) -> None:
    for old in saved.replaced:
        if old.config is not None:
            message = "Job %r was registered, and is replaced by the one declared in this process"
            log.warning(message, old.name, extra={"job": old.name})


def _each_readable(read: Callable[[Stored], Item], found: Iterable[Stored]) -> Iterator[Item]:
    for job in found:
        try:
            yield read(job)
        except CronError as error:
            log.error("Job %r is left as it is, and not listed: %s", job.name, error, extra={"job": job.name})
