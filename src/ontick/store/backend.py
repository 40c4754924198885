"""The store as a scheduler's backend: it declares this process's jobs, and has a poller once started."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from weakref import WeakSet

from ontick.clock import SYSTEM
from ontick.config.builder import Builder
from ontick.errors import CronError
from ontick.interpreter.call_context import may_block
from ontick.interpreter.lock import LOCK, in_forked_child
from ontick.model.problems import Fault
from ontick.model.spec import JobSpec, Work
from ontick.run import Run
from ontick.runtime import logs
from ontick.runtime.backend import Health, Parts
from ontick.runtime.logs import JobLog, Trouble
from ontick.runtime.member import Member
from ontick.runtime.timer import Timer
from ontick.schedule import data_version
from ontick.store import declarations, job_rows, jobs, notes, processes, queue, retention
from ontick.store.change import Change, News
from ontick.store.db.database import Database, Source
from ontick.store.db.sql import Transaction, chunks
from ontick.store.declarations import Declaration
from ontick.store.jobs import Definition
from ontick.store.retention import Retention
from ontick.store.schema import migrations
from ontick.store.store import Store
from ontick.store.timing import read_timing, write_spec
from ontick.store.worker import firing
from ontick.store.worker.lease import ENDLESS
from ontick.store.worker.poller import Poller
from ontick.store.worker.sleep import ring_virtual_pollers
from ontick.store.worker.works import Works
from ontick.ticks.function import Call

log = logging.getLogger("ontick")

DEFAULT_LEASE = 30.0
SHORTEST_LEASE = 1.0
_SAVED_AT_ONCE = 10_000
_DATA_VERSION = "zones and holidays"  # This note says with which data the jobs' next ticks were found.


class StoreBackend:
    """A `Backend`, and the `Host` of its `Store`."""

    def __init__(
        self,
        source: Source | Database,
        namespace: str | None,
        builder: Builder,
        own_retention: Retention,
        lease: float | None,
        faults: Mapping[str, Fault],
        *,
        keeps_output: bool,
    ) -> None:
        if lease is not None and lease < SHORTEST_LEASE:
            raise CronError(f"lease must be at least {SHORTEST_LEASE:g}s")
        database = source if isinstance(source, Database) else Database(source, namespace)
        database.on_commit_seen.append(self._ring)
        self.store = Store(database, builder, own_retention, faults, self)
        self.poller: Poller | None = None  # This is the latest that the scheduler was started with.
        self._visitors: list[Poller] = []
        self._lease, self._keeps_output = lease, keeps_output
        self._works = Works(builder)
        self._declared: dict[str, Member] = {}
        self._parts: Parts | None = None
        self._unstarted_log: JobLog | None = None
        _BACKENDS.add(self)

    def after_fork(self) -> None:
        """In a forked child, the leases and their claims are the parent's."""
        self.poller, self._visitors = None, []

    # As a `Backend`.

    def bind(self, parts: Parts) -> None:
        self._parts = parts

    def join(self, members: Sequence[Member]) -> None:
        self._works = Works(self.store.builder)
        self._declared = {member.name: member for member in members}
        poller = self._new_poller(self._bound)
        try:
            # The lease comes first, or the time that it takes to save the jobs would make their ticks late.
            with self.store.changing() as change:
                renewal = poller.join(change)
                _follow_new_data(change.tx)
            poller.joined(renewal)
            for batch in chunks(members, _SAVED_AT_ONCE):
                self._declare_at_start(poller, batch)
        except BaseException:
            if poller.lease.known.renewed_at:
                poller.close()
            raise
        self.poller = poller

    def begin(self) -> None:
        assert self.poller is not None
        self.poller.start()

    def check(self, spec: JobSpec, old: Member | None) -> None:
        """Whether a date is refused depends on what the store knows, so saving the job decides."""

    def save(self, member: Member, spec: JobSpec, *, was_stopped: bool = False) -> None:
        assert self.poller is not None
        name, lease = spec.work.name, self.poller.lease
        if spec is not member.spec or not member.is_active:
            self._works.begin_saving(name)
        try:
            with self.store.changing() as change:
                tx = change.tx
                declaration = Declaration(name, write_spec(spec), max(tx.now, lease.declared_at(name) + 1))
                was_unwatched = was_stopped and not set(declarations.declarers(tx, name)) - {lease.id}
                for past in declarations.declare(change, lease.id, [declaration], strict=True):
                    raise past.past_error()
                retention.claim(tx, [name], self.store.retention, processes.live(tx))
                if was_unwatched:  # It owes no ticks for the time that it was stopped.
                    jobs.forgive(tx, job_rows.lock(tx, [name])[0])
                in_progress = queue.of_jobs(tx, [name])
        except BaseException:
            self._works.end_saving(name)
            raise
        self._works.keep_for_runs(name, [row.id for row in in_progress])
        self._declared[name] = member
        lease.note_declared([declaration])
        if any(row.state == "unserved" for row in in_progress):
            self.poller.rounds.ask_for_upkeep()

    def keep(self, member: Member) -> None:
        with self.store.changing() as change:
            saved = jobs.save(
                change, [Definition.of_code(member.name, write_spec(member.spec))], replace=False
            )
            for past in saved.past:
                raise past.past_error()
            if saved.added:
                retention.claim(change.tx, [member.name], self.store.retention)

    def attach(self, member: Member, since: float | None = None) -> None:
        self._works.attach(member)
        self._ring()

    def detach(self, member: Member) -> None:
        self._works.detach(member)

    def withdraw(self, member: Member) -> None:
        if self.poller and self._declared.get(member.name) is member:
            del self._declared[member.name]
            self.poller.lease.drop(member.name)
            self.poller.claims.put_back(member.state.runs[:])
            self._ring()

    def fire(self, member: Member, *, here: bool) -> Call:
        if here:
            return partial(self._fire_here, member)
        return partial(self._bound.reporter.in_background, partial(self.store.run_on_init, member.name))

    def learn_task(self, name: str) -> None:
        self._ring()

    def halt(self) -> Call:
        pollers = [*self._visitors, *filter(None, [self._working_poller()])]
        self._visitors = []
        for poller in pollers:
            poller.halt()

        def close() -> None:
            for poller in pollers:
                poller.close()

        return close

    def health(self) -> Health:
        return self.poller.health() if self.poller else Health()

    # As the `Host` of its store.

    def process_id(self) -> str:
        return self.poller.lease.id if self.poller else ""

    def work_of(self, name: str) -> Work | None:
        member = self._declared.get(name)
        return member.spec.work if member else None

    def has_listeners(self) -> bool:
        return self._is_open() and bool(self._bound.reporter.listeners)

    def committed(self, change: Change, *, is_logged: bool = True) -> None:
        if change.cancels:
            for poller in filter(None, [self.poller, *self._visitors]):
                poller.claims.cancel(change.cancels)
        if is_logged:
            self._report(change)
        elif self.has_listeners():
            with LOCK:
                self._bound.reporter.cancelled_together([each.run for each in change.news])
        self._ring()
        ring_virtual_pollers()

    @property
    def _bound(self) -> Parts:
        assert self._parts is not None
        return self._parts

    def _is_open(self) -> bool:
        """Whether it has an engine through which to tell of runs."""
        has_poller = self.poller is not None or bool(self._visitors)
        return has_poller and self._parts is not None and not self._parts.timer.is_closed

    def _working_poller(self) -> Poller | None:
        if self.poller is not None and self.poller.state in ("recovering", "working"):
            return self.poller
        return None

    def _ring(self) -> None:
        if self.poller is not None and self.poller.state in ("recovering", "working", "draining"):
            self.poller.ring()

    def _new_poller(self, parts: Parts) -> Poller:
        migrations.prepare(self.store.database)
        # On a virtual clock no process can die unnoticed, unless a test sets a lease to act that out.
        lease = self._lease or (ENDLESS if self.store.database.is_private() else DEFAULT_LEASE)
        return Poller(self.store, parts, self._works, lease, self._report, keeps_output=self._keeps_output)

    def _declare_at_start(self, poller: Poller, members: Sequence[Member]) -> None:
        timings: dict[object, str] = {}  # Most jobs share their schedule and options with others.
        with self.store.changing() as change:
            tx, renewal = change.tx, poller.join(change)
            declared = []
            for member in members:
                spec = member.spec
                key = id(spec.cron_time), id(spec.timeline), id(spec.work.policy)
                if key not in timings:
                    timings[key] = write_spec(spec)
                declared.append(Declaration(member.name, timings[key], tx.now))
            refused = declarations.declare(change, poller.lease.id, declared)
            for past in refused:
                if self._declared[past.name].spec.config is None:
                    raise past.past_error()
                # One faulty config from a provider must not keep the others from running.
                log.error("Job %r cannot be loaded: %s", past.name, past.past_error())
            retention.claim(tx, [each.job for each in declared], self.store.retention, processes.live(tx))
        poller.joined(renewal)
        poller.lease.note_declared(declared)

    def _fire_here(self, member: Member) -> None:
        poller = self._working_poller()
        if poller is not None:
            firing.claim_here(self.store, poller, member)()
            return
        visitor = self._new_poller(self._bound._replace(queues=()))
        with self.store.changing() as change:
            renewal = visitor.join(change)
        visitor.joined(renewal)
        with LOCK:
            self._visitors = [*(each for each in self._visitors if each.state != "left"), visitor]
        try:
            call = firing.claim_here(self.store, visitor, member)
        finally:
            visitor.start(is_visit=True)
        call()
        if may_block() and all(run.phase == "over" for run in list(visitor.claims.held.values())):
            visitor.close()

    def _report(self, change: Change) -> None:
        """Log the runs that were recorded without being run here, and tell the listeners."""
        for (outcome, level), alike in groupby(sorted(change.news, key=_kind), key=_kind):
            timings = dict(alike)
            runs = list(timings)
            if self._is_open():
                with LOCK:
                    self._bound.reporter.skipped(runs, partial(_schedule_of, timings))
            else:
                for write in self._own_log().about(outcome, level, runs, partial(_trouble, timings)):
                    write()

    def _own_log(self) -> JobLog:
        """A process that is not started, such as a web server, must not flood its log either."""
        if self._unstarted_log is None:
            timer = Timer(SYSTEM)
            timer.close()  # So its thread lives only while a count is waiting to be logged.
            self._unstarted_log = JobLog(timer, logs.on_new_thread)
        return self._unstarted_log


def _in_child() -> None:
    for backend in _BACKENDS:
        backend.after_fork()


_BACKENDS: WeakSet[StoreBackend] = WeakSet()
in_forked_child(_in_child)


def _follow_new_data(tx: Transaction) -> None:
    version = data_version()
    if notes.read(tx, _DATA_VERSION) != version:
        notes.exchange(tx, _DATA_VERSION, lambda old: version)
        jobs.follow_new_data(tx)


def _kind(news: News) -> tuple[str, int]:
    return str(news.run.outcome), logs.level_of(news.run)


def _trouble(timings: Mapping[Run, str | None], run: Run) -> Trouble:
    return Trouble(run.job, logs.describe(run, schedule=_schedule_of(timings, run)), run)


def _schedule_of(timings: Mapping[Run, str | None], run: Run) -> object:
    timing = timings[run]
    if timing is None or run.outcome != "missed":
        return None
    return read_timing(timing).cron_time.source
