"""A scheduler's jobs, by name, and the engine that runs them while it is started."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from itertools import count
from typing import TYPE_CHECKING

from ontick import clock
from ontick.errors import CronError, did_you_mean
from ontick.run import Run
from ontick.runtime.around import Around
from ontick.runtime.callers import running_loop
from ontick.runtime.engine import Engine
from ontick.runtime.entry import Entry
from ontick.runtime.history import History
from ontick.runtime.home import Home, comes_too_late, past_date_error
from ontick.runtime.job import CronJob
from ontick.runtime.lock import LOCK
from ontick.runtime.reporter import Listener
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.schedule.zones import Zone

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Roster(Home):
    """Keeps everything in memory. A store's roster extends it."""

    def __init__(
        self,
        time_zone: Zone | None,
        ceilings: Sequence[float] | None,
        queues: Collection[str] | None,
        around: Around | None,
    ) -> None:
        super().__init__()
        self.time_zone, self.queues = time_zone, queues
        self.declared: dict[str, CronJob] = {}
        self.listeners: list[Listener] = []
        self.last_engine: Engine | None = None
        self._ceilings, self._around = ceilings, around
        self._history = History()
        self._numbers = count(2)
        self._loop: AbstractEventLoop | None = None
        self._stopped: set[Entry] = set()  # by their own `stop()`, so they stay so when the scheduler starts
        self._run_on_init: set[Entry] = set()

    @property
    def running(self) -> Engine | None:
        """The engine, while the scheduler is started."""
        engine = self.last_engine
        return engine if engine and not engine.is_halted else None

    def open(self, prepare: Callable[[Engine], object]) -> Engine:
        """Start the scheduler."""
        with LOCK:
            if self.running:
                return self.running
            engine = self.last_engine = self.engine()
            self._loop = running_loop()
            engine.open()
            prepare(engine)
            for job in list(self.declared.values()):
                self._launch(job._entry)
            return engine

    def name_for(self, on_tick: object, label: str, replace: bool) -> str:
        """The name for a job that was given none."""
        if replace or label not in self.declared:
            return label
        return next(name for number in self._numbers if (name := f"{label}-{number}") not in self.declared)

    def learn_task(self, name: str) -> None:
        """Hear that this process can now run a task."""

    def store_contact(self) -> tuple[float | None, bool]:
        """When the store last answered, and whether that is recent enough."""
        return None, True

    def add(self, job: CronJob, *, replace: bool, start: bool, run_on_init: bool) -> None:
        entry = job._entry
        with LOCK:
            self.check_new(entry, replace)
            old = self.declared.get(entry.name)
            with old._entry.changing() if old else nullcontext():
                self.adopt(job, old)
                self.declared[entry.name], entry = job, job._entry
                self._let_go(entry)
                if not start:
                    self._stopped.add(entry)
                if run_on_init:
                    self._run_on_init.add(entry)
                self._launch(entry)

    def adopt(self, job: CronJob, old: CronJob | None) -> None:
        """A job that replaces another takes over its pause and its runs, so it cannot overlap them."""
        job._home, job._name = self, job._entry.name
        if old:
            kept = old._entry
            if kept.active and kept.engine:
                kept.engine.timetable.remove(kept)
                kept.engine.runner.retire(kept)
            kept.swap_definitions(job._entry)
            old._entry, job._entry = job._entry, kept

    def check_new(self, entry: Entry, replace: bool) -> None:
        self.check(entry)
        if entry.name in self.declared and not replace:
            raise CronError(f"there is already a job named {entry.name!r}; pass replace=True to replace it")

    def is_declared(self, entry: Entry) -> bool:
        """False for a job that was removed or replaced."""
        job = self.declared.get(entry.name)
        return job is not None and job._entry is entry

    def check(self, entry: Entry) -> None:
        """Refuse a job that could never run."""
        self.refuse_past(entry, entry.cron_time, entry.timeline)
        if self.serves(entry) and self._ceilings and entry.policy.priority > max(self._ceilings):
            raise CronError(
                f"no worker would take job {entry.name!r}: its priority is {entry.policy.priority}, and "
                f"worker_priorities reserves them all for {max(self._ceilings):g} or below"
            )

    def refuse_past(self, entry: Entry, cron_time: CronTime, timeline: Timeline) -> None:
        if cron_time.real_date:
            old = self.declared.get(entry.name)
            # A new date that is no later than the job's last tick would never fire.
            is_behind = old and old._entry.timeline != timeline and not timeline.after(old._entry.last_due)
            if is_behind or comes_too_late(timeline, entry.policy, clock.current.time()):
                raise past_date_error(entry.name, cron_time)

    def serves(self, entry: Entry) -> bool:
        return self.queues is None or entry.policy.queue in self.queues

    def get(self, name: str) -> CronJob | None:
        return self.declared.get(name)

    def jobs(self) -> list[CronJob]:
        return list(self.declared.values())

    def remove(self, name: str) -> None:
        self.stop(self._undeclare(name))

    def pause(self, name: str, paused: bool) -> None:
        with LOCK:
            entry = self._known(name)._entry
            if entry.paused != paused and entry.active and (engine := self.running):
                if paused:
                    engine.timetable.remove(entry)
                else:
                    if entry.cron_time.real_date:  # a pause owes no ticks
                        entry.last_due = engine.clock.time()
                    engine.timetable.add(entry)
            entry.paused = paused

    def trigger(self, name: str) -> None:
        with LOCK:
            entry = self._known(name)._entry
            engine = self.running
            if engine is None:
                raise CronError(f"job {name!r} cannot be triggered, as its scheduler is not running")
            if not self.serves(entry):
                raise CronError(
                    f"job {name!r} is in queue {entry.policy.queue!r}, which this scheduler does not run"
                )
            engine.adopt(entry)
            entry.loop = entry.loop if entry.active else self.loop()
            engine.runner.fire(entry, here=False)

    def history(self, name: str | None, limit: int) -> list[Run]:
        runs = self._history.latest(name, limit)
        job = self.declared.get(name) if name and not runs and limit else None
        return [job.last_run] if job and job.last_run else runs

    def start(self, entry: Entry) -> None:
        with LOCK:
            if not self.is_declared(entry):
                raise CronError(
                    f"job {entry.name!r} was removed from its scheduler, or replaced; add it again"
                )
            if not entry.active:
                self.refuse_past(entry, entry.cron_time, entry.timeline)
                self._stopped.discard(entry)
                self._launch(entry)

    def stop(self, entry: Entry) -> tuple[Engine, Future[None]]:
        with LOCK:
            if self.is_declared(entry):
                self._stopped.add(entry)
        return super().stop(entry)

    def reschedule(self, entry: Entry, cron_time: CronTime) -> None:
        """A job that had run out of ticks was never stopped, so it follows its new schedule."""
        with LOCK:
            revives = not entry.active and self.is_declared(entry) and entry not in self._stopped
            if revives:
                self.refuse_past(entry, cron_time, timeline_of(cron_time))
            super().reschedule(entry, cron_time)
            if revives:
                self._launch(entry)

    def loop(self) -> "AbstractEventLoop | None":
        """The loop for a job that starts now: the one the scheduler was started in, else the caller's."""
        return self._loop if self._loop and not self._loop.is_closed() else running_loop()

    def engine(self) -> Engine:
        return self.running or super().engine()

    def _new_engine(self) -> Engine:
        return Engine(self._ceilings, self._around, self._history, self.listeners)

    def _launch(self, entry: Entry) -> None:
        if (engine := self.running) and self.serves(entry) and entry not in self._stopped:
            entry.loop = self.loop()
            engine.start(entry)
            if entry in self._run_on_init:
                self._run_on_init.remove(entry)
                if not entry.paused:
                    self._fire_on_init(engine, entry)

    def _fire_on_init(self, engine: Engine, entry: Entry) -> None:
        engine.runner.fire(entry, here=False)

    def _undeclare(self, name: str) -> Entry:
        with LOCK:
            entry = self._known(name)._entry
            del self.declared[name]
            self._let_go(entry)
            return entry

    def _let_go(self, entry: Entry) -> None:
        self._stopped.discard(entry)
        self._run_on_init.discard(entry)

    def _known(self, name: str) -> CronJob:
        if name not in self.declared:
            # The names of registered jobs are data, which may be another tenant's, so they are not suggested.
            raise unknown_job(name, [each for each, job in self.declared.items() if job.config is None])
        return self.declared[name]


def unknown_job(name: str, names: Collection[str]) -> CronError:
    hint = did_you_mean(name, names) if isinstance(name, str) and len(names) <= 1000 else ""
    return CronError(f"there is no job named {name!r}{hint}")
