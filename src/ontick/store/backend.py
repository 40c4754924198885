"""The store as a scheduler's backend: it declares this process's jobs, and has a poller once started."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby

from ontick.config.builder import Builder
from ontick.errors import CronError
from ontick.interpreter.lock import LOCK
from ontick.run import Run
from ontick.runtime import logs
from ontick.runtime.backend import Health, Parts
from ontick.runtime.member import Member
from ontick.runtime.memory import MemoryBackend
from ontick.runtime.spec import JobSpec, Work
from ontick.store import declarations, job_rows, jobs, migrations, processes, queue, retention
from ontick.store.db.database import Database, Source
from ontick.store.db.sql import News, chunks
from ontick.store.declarations import Declaration
from ontick.store.jobs import Definition
from ontick.store.lease import ENDLESS
from ontick.store.poller import Poller
from ontick.store.retention import Retention
from ontick.store.store import Store
from ontick.store.timing import read_timing, write_policy
from ontick.store.works import Works
from ontick.ticks.function import Call, do_nothing

log = logging.getLogger("ontick")

SHORTEST_LEASE = 1.0
_SAVED_AT_ONCE = 10_000


class StoreBackend:
    def __init__(
        self,
        source: Source | Database,
        namespace: str | None,
        builder: Builder,
        own_retention: Retention,
        lease: float,
        *,
        keeps_output: bool,
    ) -> None:
        if lease < SHORTEST_LEASE:
            raise CronError(f"lease must be at least {SHORTEST_LEASE:g}s")
        database = source if isinstance(source, Database) else Database(source, namespace)
        self.store = Store(database, builder, own_retention, self)
        self.poller: Poller | None = None  # the latest
        self._builder, self._lease, self._keeps_output = builder, lease, keeps_output
        self._works = Works(builder)
        self._declared: dict[str, Member] = {}
        self._by_hand = MemoryBackend(keeps_output=keeps_output)  # for `fire_on_tick`, which makes no claim
        self._parts: Parts | None = None
        self._is_started = False
        database.on_commit_seen.append(self._ring)

    def bind(self, parts: Parts) -> None:
        self._parts, self._is_started = parts, False
        self._by_hand.bind(parts)
        self._by_hand.begin()

    def join(self, members: Sequence[Member]) -> None:
        assert self._parts is not None
        migrations.prepare(self.store.database)
        self._works, self._declared = Works(self._builder), {member.name: member for member in members}
        poller = Poller(
            self.store,
            self._builder,
            self._parts,
            self._works,
            ENDLESS if self.store.database.is_private() else self._lease,
            self._report,
            keeps_output=self._keeps_output,
        )
        try:
            # The lease comes first, or the time that it takes to save the jobs would make their ticks late.
            for chunk in [(), *chunks(members, _SAVED_AT_ONCE)]:
                self._declare_at_start(poller, chunk)
        except BaseException:
            if poller.lease.renewed_at:
                poller.close()
            raise
        self.poller = poller

    def begin(self) -> None:
        assert self.poller is not None
        self._is_started = True
        self.poller.start()

    def check(self, spec: JobSpec, old: Member | None) -> None:
        """Whether a date is refused depends on what the store knows, so saving the job decides."""

    def save(self, member: Member, spec: JobSpec, *, was_stopped: bool = False) -> None:
        assert self.poller is not None
        name, lease, is_change = spec.work.name, self.poller.lease, spec is not member.spec
        if is_change or not member.is_active:
            self._works.begin_saving(name)
        try:
            with self.store.changing() as tx:
                declared = [
                    Declaration(
                        name,
                        write_policy(spec.cron_time, spec.work.policy),
                        max(tx.now, lease.declared_at(name) + 1),
                    )
                ]
                was_unwatched = was_stopped and not set(declarations.declarers(tx, name)) - {lease.id}
                for past in declarations.declare(tx, lease.id, declared, self.store.local, strict=is_change):
                    raise past.past_error()
                retention.claim(tx, [name], self.store.retention, processes.live(tx))
                if was_unwatched:  # time for which it was stopped owes no ticks
                    jobs.forgive(tx, job_rows.lock(tx, [name])[0])
                waiting = [id for id, *_ in queue.of_job(tx, name)]
        except BaseException:
            self._works.end_saving(name)
            raise
        self._works.keep_for_runs(name, waiting)
        self._declared[name] = member
        lease.note_declared(declared)

    def keep(self, member: Member) -> None:
        spec = member.spec
        with self.store.changing() as tx:
            if not job_rows.read(tx, [member.name]):
                definition = Definition.of_code(member.name, write_policy(spec.cron_time, spec.work.policy))
                for past in jobs.save(tx, [definition], self.store.local).past:
                    raise past.past_error()
                retention.claim(tx, [member.name], self.store.retention)

    def attach(self, member: Member, since: float | None = None) -> None:
        self._works.attach(member)
        self._ring()

    def detach(self, member: Member) -> None:
        self._works.detach(member)

    def withdraw(self, member: Member) -> None:
        if self.poller and self._declared.get(member.name) is member:
            del self._declared[member.name]
            self.poller.lease.drop(member.name)
            self.poller.held.put_back(member.state.runs[:])
            self._ring()
        self._by_hand.withdraw(member)

    def fire(self, member: Member, *, here: bool) -> Call:
        if here:
            return self._by_hand.fire(member, here=True)
        assert self._parts is not None
        return partial(
            self._parts.reporter.in_background, partial(self.store.trigger_unless_paused, member.name)
        )

    def learn_task(self, name: str) -> None:
        self._ring()

    def halt(self, members: Sequence[Member]) -> Call:
        self._by_hand.halt(members)
        if not (self._is_started and self.poller):
            return do_nothing
        self._is_started = False
        self.poller.halt()
        return self.poller.close

    def health(self) -> Health:
        return self.poller.health() if self.poller else Health()

    # What the store asks of its host.

    def process_id(self) -> str:
        return self.poller.lease.id if self.poller else ""

    def work_of(self, name: str) -> Work | None:
        return member.spec.work if (member := self._declared.get(name)) else None

    def has_ended(self, id: int) -> bool:
        return self.poller is not None and self.poller.held.has_ended(id)

    def committed(self, news: Sequence[News]) -> None:
        self._report(news)
        self._ring()

    def _ring(self) -> None:
        if self._is_started and self.poller:
            self.poller.ring()

    def _report(self, news: Sequence[News]) -> None:
        """Log the runs that were recorded without being run here, and tell the listeners."""
        for _, alike in groupby(sorted(news, key=_kind), key=_kind):
            timings = dict(alike)
            runs = list(timings)
            if self._parts and not self._parts.timer.is_closed and self.poller:
                with LOCK:
                    self._parts.reporter.skipped(runs, partial(_schedule_of, timings))
            else:
                for run in runs[: logs.MOST_JOBS]:
                    logs.write(
                        logs.level_of(run),
                        logs.Trouble(run.job, logs.describe(run, schedule=_schedule_of(timings, run)), run),
                    )

    def _declare_at_start(self, poller: Poller, members: Sequence[Member]) -> None:
        timings: dict[object, str] = {}
        with self.store.changing() as tx:
            poller.round.join(tx)
            declared = []
            for member in members:
                cron_time, policy = member.spec.cron_time, member.spec.work.policy
                key = id(cron_time), id(policy)
                timing = timings.get(key) or timings.setdefault(key, write_policy(cron_time, policy))
                declared.append(Declaration(member.name, timing, tx.now))
            if declared:
                refused = declarations.declare(tx, poller.lease.id, declared, self.store.local)
                for past in refused:
                    if self._declared[past.name].spec.config is None:
                        raise past.past_error()
                    # One faulty config from a provider must not keep the others from running.
                    log.error("Job %r cannot be loaded: %s", past.name, past.past_error())
                names = [each.job for each in declared]
                retention.claim(tx, names, self.store.retention, processes.live(tx))
        poller.round.joined()
        poller.lease.note_declared(declared)


def _kind(news: News) -> tuple[str, int]:
    return str(news.run.outcome), logs.level_of(news.run)


def _schedule_of(timings: Mapping[Run, str | None], run: Run) -> object:
    timing = timings[run]
    return read_timing(timing).cron_time.source if timing and run.outcome == "missed" else None
