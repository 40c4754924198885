"""The jobs that a scheduler declares, and their life from its start to its shutdown."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING

from ontick import clock
from ontick.errors import CronError, UnknownJobError, unknown_job
from ontick.interpreter.call_context import interrupted, refuse_trio, running_loop
from ontick.interpreter.lock import LOCK, is_mid_change, lock_freed_by_fork, notice_fork
from ontick.model.jobs import is_manual
from ontick.model.spec import JobSpec, Work
from ontick.runtime.backend import Backend
from ontick.runtime.engine import Engine, Settings
from ontick.runtime.member import Member
from ontick.ticks.function import Call
from ontick.ticks.isolation.guard import refuse_in_isolated_process

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class JobSet:
    """The jobs that one scheduler declares, by name, and the engine that runs them while it is started."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend, self.settings = backend, settings
        self._members: dict[str, Member] = {}
        self.members = MappingProxyType(self._members)
        self.started: Engine | None = None  # the engine that it was last started with
        self._engine: Engine | None = None  # that, or a later one for jobs that are fired or stopped by hand
        self._numbers = count(2)
        self._stopped: set[Member] = set()  # by their own `stop()`, so they stay so when the scheduler starts
        self._run_on_init: set[Member] = set()
        self._removed: dict[str, Member] = {}  # while their last ticks run, which a namesake must not overlap
        self._mutex = lock_freed_by_fork()

    @property
    def running(self) -> Engine | None:
        """The engine, while the scheduler is started."""
        return self.started if self.started and not self.started.is_halted else None

    def open(self, prepare: Callable[[Engine], object]) -> Engine:
        """Start the scheduler."""
        notice_fork()
        refuse_in_isolated_process()
        refuse_trio()
        with self._changing():
            if self.running:
                return self.running
            engine = self._current_engine()
            engine.open()
            try:
                self._backend.join(
                    [member for member in self._members.values() if member not in self._stopped]
                )
            except BaseException:
                self.drop_idle_engine()
                raise
            with LOCK:
                self.started = engine
                engine.reporter.loop = running_loop()
                prepare(engine)
                # A job's `stop()` skips the mutex, so it may have been called during `join`.
                for member in self._stopped:
                    if not member.state.runs:
                        self._backend.withdraw(member)
                firings = [self._launch(member) for member in list(self._members.values())]
                self._backend.begin()
            for fire in filter(None, firings):
                fire()
            return engine

    def configure(self, settings: Settings) -> None:
        with self._changing():
            if self.running:
                raise CronError(
                    "the scheduler is already running; it must be configured before it is started"
                )
            self.settings = settings
            self.drop_idle_engine()
            for member in self._members.values():
                self._refuse_unreachable(member.spec.work)

    def drop_idle_engine(self) -> None:
        if self._engine and self._engine is not self.started:
            self._engine.shut_down(0)

    def free_name(self, label: str) -> str:
        """The name for a job that was given none."""
        if label not in self._members:
            return label
        return next(name for number in self._numbers if (name := f"{label}-{number}") not in self._members)

    def unknown(self, name: str) -> UnknownJobError:
        """The error for a name that no job has, with a suggestion from those declared in code."""
        return unknown_job(name, [each for each, member in self._members.items() if not member.spec.config])

    def check(self, spec: JobSpec) -> None:
        """Refuse a job that could never run."""
        self._backend.check(spec, self._members.get(spec.work.name))
        self._refuse_unreachable(spec.work)

    def refuse_unserved(self, work: Work) -> None:
        """Refuse a run that only this process could take, if it would not."""
        if not self._serves(work):
            raise CronError(
                f"{work.name!r} is in queue {work.policy.queue!r}, which this scheduler does not run"
            )
        self._refuse_unreachable(work)

    def add(self, member: Member, *, replace: bool, start: bool, run_on_init: bool) -> None:
        name = member.name
        with self._changing():
            self.check(member.spec)
            old = self._members.get(name)
            if old and not replace:
                raise CronError(f"there is already a job named {name!r}; pass replace=True to replace it")
            if self.running and start:
                self._backend.save(member, member.spec)
            with LOCK:
                since = self._leave_timetable(old) if old else None
                if old:
                    self._let_go(old)
                    member.succeed(old)
                    if self._engine:
                        self._engine.retire(old)
                elif removed := self._removed.pop(name, None):
                    member.take_runs_of(removed)
                self._members[name] = member
                if not start:
                    self._stopped.add(member)
                    if old:
                        self._backend.withdraw(old)
                if run_on_init:
                    self._run_on_init.add(member)
                fire = self._launch(member, since)
        if fire:
            fire()

    def remove(self, name: str, from_ledger: Call) -> None:
        """Have the ledger forget a job, then stop it without waiting for a running tick."""
        with self._mutex:  # `_changing` would refuse a signal handler.
            try:
                from_ledger()
            except UnknownJobError:  # it may never have been saved, or another process may have removed it
                if name not in self._members:
                    raise
            with LOCK:
                if member := self._members.pop(name, None):
                    self._let_go(member)
                    self._backend.detach(member)
                    self._backend.withdraw(member)
                    self._removed[name] = member
                    member.state.when_over(member.state.runs[:], partial(self._forget_removed, member))
        if member:
            self._current_engine().stop(member)

    def is_stopped(self, member: Member) -> bool:
        """Whether it was added with `start=False`, or its own `stop()` was called."""
        return member in self._stopped

    def is_started(self, member: Member) -> bool:
        """Whether a job is being run here now. One on `@never` is, although it is on no timetable."""
        if member.is_active:
            return True
        is_wanted = self.running is not None and self._has(member) and self.runs_here(member)
        return is_wanted and is_manual(member.spec.cron_time)

    def runs_here(self, member: Member) -> bool:
        """Whether this scheduler runs a job while it is started."""
        return member not in self._stopped and self._serves(member.spec.work)

    def keep(self, name: str) -> None:
        """Make a declared job known to the ledger, if it or its scheduler has not been started."""
        member = self._members.get(name)
        if member and (not self.running or member in self._stopped):
            self._backend.keep(member)

    def start(self, member: Member) -> None:
        with self._changing():
            if not self._has(member):
                raise CronError(
                    f"job {member.name!r} was removed from its scheduler, or replaced; add it again"
                )
            if not member.is_active:
                self._backend.check(member.spec, None)
            if self.running:
                self._backend.save(member, member.spec, was_stopped=member in self._stopped)
            with LOCK:
                self._stopped.discard(member)
                fire = self._launch(member)
        if fire:
            fire()

    def stop(self, member: Member) -> tuple[Engine, Future[None]]:
        with LOCK:
            if self._has(member):
                self._stopped.add(member)
            engine = self._current_engine()
            self._backend.detach(member)
        return engine, engine.stop(member)

    def redefine(self, member: Member, spec: JobSpec) -> None:
        """Give a job a new definition. One that had run out of ticks was never stopped, so it runs again."""
        with self._changing():
            is_live = self._has(member) and member not in self._stopped
            if is_live:
                self._backend.check(spec, member)
                if self.running:
                    self._backend.save(member, spec)
            with LOCK:
                since = self._leave_timetable(member)
                member.define(spec)
                member.deactivate()
                fire = self._launch(member, since) if self._has(member) else None
        if fire:
            fire()

    def fire(self, member: Member) -> None:
        notice_fork()
        with LOCK:
            engine = self._current_engine()
            run = engine.fire(member, self.loop(), here=True)
        run()
        engine.reporter.flush()

    def loop(self) -> "AbstractEventLoop | None":
        """The loop for a job that starts now: the one the scheduler was started in, else the caller's."""
        loop = self.running.reporter.loop if self.running else None
        return loop if loop and not loop.is_closed() else running_loop()

    def _has(self, member: Member) -> bool:
        return self._members.get(member.name) is member

    def _serves(self, work: Work) -> bool:
        return self.settings.queues is None or work.policy.queue in self.settings.queues

    def _refuse_unreachable(self, work: Work) -> None:
        ceilings = self.settings.ceilings
        if ceilings and self._serves(work) and work.policy.priority > max(ceilings):
            raise CronError(
                f"no worker would take job {work.name!r}: its priority is {work.policy.priority}, and "
                f"worker_priorities reserves them all for {max(ceilings):g} or below"
            )

    def _current_engine(self) -> Engine:
        with LOCK:
            engine = self._engine
            if engine is not None:
                is_usable = not engine.is_halted and engine.clock is clock.current
                if engine is self.running or is_usable:
                    return engine
                engine.begin_shutdown(0)
            self._engine = Engine(self._backend, self.settings)
            return self._engine

    def _leave_timetable(self, member: Member) -> float | None:
        """Returns the time from which what follows must count, so that a tick due in between is not lost."""
        since = self.running.clock.time() if self.running and member.is_active else None
        self._backend.detach(member)
        return since

    def _launch(self, member: Member, since: float | None = None) -> Call | None:
        """Start a job if it should run here. The caller calls the result, outside the lock."""
        engine = self.running
        if not (engine and self.runs_here(member)):
            return None
        if not member.is_active:
            engine.start(member, self.loop(), since)
        if member not in self._run_on_init:
            return None
        self._run_on_init.remove(member)
        return engine.fire(member, self.loop(), here=False)

    def _forget_removed(self, member: Member) -> None:
        if self._removed.get(member.name) is member:
            del self._removed[member.name]

    def _let_go(self, member: Member) -> None:
        self._stopped.discard(member)
        self._run_on_init.discard(member)

    def _changing(self) -> AbstractContextManager[object]:
        """Keeps the start and the changes to jobs apart, so that a store hears of each, in order."""
        if is_mid_change():
            raise interrupted()
        return self._mutex
