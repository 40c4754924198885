"""Where a job runs. Bare jobs share one home; a `Scheduler` has its own."""

from concurrent.futures import Future

from ontick import clock
from ontick.errors import CronError
from ontick.runtime.callers import running_loop
from ontick.runtime.engine import Engine
from ontick.runtime.entry import Entry
from ontick.runtime.lock import LOCK
from ontick.runtime.policy import Policy
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.schedule.zones import Zone

LEEWAY = 60_000  # milliseconds: more than a web request or a wait for the store takes


class Home:
    time_zone: Zone | None = None

    def __init__(self) -> None:
        self._engines: dict[clock.Clock, Engine] = {}

    def engine(self) -> Engine:
        """The engine for what starts now."""
        with LOCK:
            engine = self._engines.get(clock.current)
            if engine is None or engine.is_halted:
                self._engines = {key: other for key, other in self._engines.items() if not other.is_halted}
                engine = self._engines[clock.current] = self._new_engine()
            return engine

    def start(self, entry: Entry) -> None:
        with LOCK:
            if not entry.active:
                self.refuse_past(entry, entry.cron_time, entry.timeline)
                entry.loop = running_loop()
                self.engine().start(entry)

    def stop(self, entry: Entry) -> tuple[Engine, Future[None]]:
        engine = self._engine_of(entry)
        return engine, engine.stop(entry)

    def reschedule(self, entry: Entry, cron_time: CronTime) -> None:
        timeline = timeline_of(cron_time, entry.policy.start_at)
        with LOCK, entry.changing():
            engine = entry.engine if entry.active and not entry.paused else None
            if engine:
                self.refuse_past(entry, cron_time, timeline)
                engine.timetable.remove(entry)
            entry.cron_time, entry.timeline = cron_time, timeline
            if engine:
                engine.start(entry)

    def fire(self, entry: Entry) -> None:
        with LOCK:
            engine = self._engine_of(entry)
            engine.open()
            engine.adopt(entry)
            if not entry.active:
                entry.loop = running_loop()
        engine.runner.fire(entry, here=True)
        engine.reporter.flush()

    def refuse_past(self, entry: Entry, cron_time: CronTime, timeline: Timeline) -> None:
        if cron_time.real_date and is_past(timeline, entry.policy.threshold, clock.current.time()):
            raise past_date_error(entry.name, cron_time)

    def _engine_of(self, entry: Entry) -> Engine:
        engine = entry.engine
        is_busy_there = engine and (entry.active or entry.runs) and not engine.closed.done()
        return engine if engine and is_busy_there else self.engine()

    def _new_engine(self) -> Engine:
        return Engine(holds_process=True)


def is_past(one_off: Timeline, threshold: float, now: float) -> bool:
    return one_off.after(max(now - threshold / 1000 - 1e-6, 0)) is None


def comes_too_late(one_off: Timeline, policy: Policy, now: float) -> bool:
    """Whether a scheduler refuses a date. One that passed on its way there is a late tick, if those run."""
    return is_past(one_off, max(policy.threshold, 0 if policy.missed == "skip" else LEEWAY), now)


def past_date_error(name: str, cron_time: CronTime) -> CronError:
    return CronError(f"job {name!r} is set for {cron_time}, which is in the past, so it will never run")


DEFAULT_HOME = Home()
