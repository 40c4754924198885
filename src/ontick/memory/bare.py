"""The jobs that belong to no scheduler. Those on one clock share an engine."""

from concurrent.futures import Future

from ontick import clock
from ontick.interpreter.call_context import refuse_trio, running_loop
from ontick.interpreter.lock import LOCK, notice_fork
from ontick.memory.backend import MemoryBackend
from ontick.model.jobs import is_past, past_date_error
from ontick.model.spec import JobSpec
from ontick.runtime.engine import Engine
from ontick.runtime.member import Member
from ontick.ticks.isolation.guard import refuse_in_isolated_process


class BareJobs:
    def __init__(self) -> None:
        self._engines: dict[clock.Clock, Engine] = {}

    def start(self, member: Member) -> None:
        notice_fork()
        refuse_in_isolated_process()
        if member.spec.work.is_coroutine:
            refuse_trio()
        with LOCK:
            if not member.is_active:
                _refuse_past(member.spec)
                self._current_engine().start(member, running_loop())

    def stop(self, member: Member) -> tuple[Engine, Future[None]]:
        """An engine that is shutting down still has the job's runs, and a new one would outlive the exit."""
        with LOCK:
            engine = next((each for each in self._engines.values() if member in each.members), None)
            engine = engine or self._current_engine()
        return engine, engine.stop(member)

    def redefine(self, member: Member, spec: JobSpec) -> None:
        with LOCK:
            if member.is_active:
                _refuse_past(spec)
                engine = self._engine_of(member)
                since = engine.clock.time()  # so that a tick that comes due during the change is not lost
                engine.backend.detach(member)
                member.define(spec)
                engine.start(member, member.state.loop, since)
            else:
                member.define(spec)

    def fire(self, member: Member) -> None:
        with LOCK:
            engine = self._engine_of(member)
            run = engine.fire(member, running_loop(), here=True)
        run()
        engine.reporter.flush()

    def _engine_of(self, member: Member) -> Engine:
        with LOCK:
            busy = (each for each in self._engines.values() if member in each.members and not each.is_halted)
            return next(busy, None) or self._current_engine()

    def _current_engine(self) -> Engine:
        engine = self._engines.get(clock.current)
        if engine is None or engine.is_halted:
            self._engines = {key: other for key, other in self._engines.items() if not other.is_halted}
            engine = self._engines[clock.current] = Engine(MemoryBackend())
            engine.backend.begin()
        return engine


def _refuse_past(spec: JobSpec) -> None:
    threshold = spec.work.policy.threshold / 1000
    if spec.cron_time.real_date and is_past(spec.timeline, threshold, clock.current.time()):
        raise past_date_error(spec.work.name, spec.cron_time)


BARE_JOBS = BareJobs()
