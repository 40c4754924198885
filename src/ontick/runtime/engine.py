"""An engine is one timer and one worker pool. This is its life, and that of the jobs on it."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import cache, partial
from itertools import chain
from math import inf
from threading import Lock, get_ident

from ontick import clock
from ontick.errors import CronError
from ontick.run import Outcome, current_run
from ontick.runtime.around import Around
from ontick.runtime.callers import may_block
from ontick.runtime.entry import Attempt, Entry, Timetable
from ontick.runtime.history import History
from ontick.runtime.lock import LOCK, in_forked_child
from ontick.runtime.loops import Lanes, background_loop, is_turning
from ontick.runtime.overlap import holding_workers
from ontick.runtime.process import on_exit
from ontick.runtime.reporter import Listener, Reporter
from ontick.runtime.runner import Runner
from ontick.runtime.threads import NEEDS_SPARES, host_name, spawn
from ontick.runtime.timer import Timer
from ontick.runtime.timetable import MemoryTimetable
from ontick.ticks.function import Call, is_command

MOST_WORKERS = 512
# How long a shutdown waits for cancelled commands, SQL and coroutines to end, and then for callbacks.
LAST_WAIT = 5.0

ENGINES: dict["Engine", None] = {}  # every one that is open


class Engine:
    def __init__(
        self,
        ceilings: Sequence[float] | None = None,
        around: Around | None = None,
        history: History | None = None,
        listeners: Sequence[Listener] = (),
        *,
        holds_process: bool = False,
    ) -> None:
        self.clock = clock.current
        self.timer = Timer(self.clock)
        self.lanes = Lanes()
        self.reporter = Reporter(self.timer, self.lanes, history, listeners)
        self.runner = Runner(self.timer, self.lanes, self.reporter, ceilings or [inf] * MOST_WORKERS, around)
        self.timetable: Timetable = MemoryTimetable(self.timer, self.runner)
        self.timer.on_turn = self._stop_jobs_of_closed_loops
        self.refresh: Call = lambda: None  # a virtual clock calls it, in place of polling
        self.on_halt: list[Call] = []  # called under the lock when a shutdown begins
        self.on_close: list[Call] = []  # called when its ticks have ended; may wait
        self.is_halted = False
        self.closed: Future[None] = _promise()
        self.is_in_run = False  # `Scheduler.run()` is waiting for it, in a thread that holds the process
        self._holds_process = holds_process
        self._completing: dict[Future[None], Entry] = {}
        self._in_on_complete: list[int] = []  # the threads that are calling one
        self._deadline = inf
        self._finishing = Lock()

    @property
    def is_virtual(self) -> bool:
        return self.clock is not clock.SYSTEM

    def open(self) -> None:
        """Start the timer, and the threads that could not be started later."""
        if self in ENGINES:
            return
        if not (self.is_virtual or self.timer.start()):
            raise CronError("no job can start, as Python can start no more threads")
        ENGINES[self] = None
        self.runner.host = host_name()
        if self.is_virtual:
            return
        _watch_the_process()
        if NEEDS_SPARES:
            background_loop()
            for pool in (*self.runner.pools, *self.reporter.pools):
                pool.start()

    def adopt(self, entry: Entry) -> None:
        """Make this the job's engine. What the job remembers of another clock's time means nothing here."""
        if entry.engine and entry.engine.clock is not self.clock:
            entry.last_due, entry.repeats = -inf, None
        entry.engine = self

    def attach(self, entry: Entry) -> None:
        """Make a job active here. Call it under the lock."""
        self.adopt(entry)
        entry.active = entry.owes_on_complete = True
        self.runner.entries[entry] = None
        if entry.awaits and entry.loop:
            self.lanes[entry.loop]  # from now on it is watched for closing

    def start(self, entry: Entry) -> None:
        with LOCK:
            self.open()
            self.attach(entry)
            if not entry.paused:
                self.timetable.add(entry)

    def stop(self, entry: Entry) -> Future[None]:
        """Stop a job. The future is done when `on_complete` has been."""
        with LOCK:
            self.halt(entry)
            waits = entry.policy.wait_for_completion or current_run() in entry.runs
            runs = entry.runs[:] if waits else []  # a copy, as runs leave the list without the lock
            done, complete = self._completion(entry)
            later = runs or (is_command(entry.on_complete) and not may_block())
            if later:
                self.runner.when_over(entry, runs, partial(self.reporter.aside, complete))
        if not later:
            complete()
        self.reporter.flush()
        return done

    def wait_for(self, entry: Entry, done: Future[None]) -> None:
        """Wait for what `stop` returned, unless it depends on a loop that nobody is running."""
        while not done.done() and not wait([done], 0.05).done:
            self.reporter.flush()
            if _has_idle_loop(entry) and not holding_workers(entry.runs[:]):
                return

    def halt(self, entry: Entry) -> None:
        """Let nothing more of a job begin. Call it under the lock."""
        (entry.engine or self).timetable.remove(entry)
        for run in entry.runs[:]:
            run.may_retry = run.claim is not None  # another process can take a store's retry
        for run in entry.runs[:]:
            self.runner.withdraw(run)
        self.runner.retire(entry)

    def shut_down(self, grace: float) -> bool:
        """Shut down, waiting where that is safe. Returns whether `closed` is sure to follow."""
        self.begin_shutdown(grace)
        self.reporter.flush()
        may_wait = may_block() or (
            self.is_virtual and not (self.runner.in_progress() or self.lanes.errands())
        )
        if may_wait and get_ident() not in self._in_on_complete:  # a shutdown waits for `on_complete`
            self.finish_shutdown()
            return True
        return not self.is_virtual and spawn("shutdown", self.finish_shutdown)

    def begin_shutdown(self, grace: float, *, on_complete: bool = True) -> None:
        """Start nothing new. Calling it again can only shorten the grace."""
        with LOCK:
            self._deadline = min(self._deadline, clock.SYSTEM.monotonic() + grace)
            if self.is_halted:
                return
            self.is_halted = True
            for action in self.on_halt:
                action()
            for entry in list(self.runner.entries):
                was_active = entry.active
                self.halt(entry)
                if on_complete and was_active and entry.on_complete:
                    runs = [run for run in entry.runs[:] if run.runner is self.runner]
                    _, complete = self._completion(entry)
                    self.runner.when_over(entry, runs, partial(self.reporter.aside, complete))

    def finish_shutdown(self) -> None:
        """Let running ticks end, cancel those that outlast the grace, and close."""
        if self.closed.done() or not self._finishing.acquire(blocking=False):
            self.closed.result()
            return
        try:
            self._wait(inf, lambda: self._has_finished() or clock.SYSTEM.monotonic() >= self._deadline)
        finally:  # also on Ctrl-C
            try:
                runs = [run for run in self.cancel_runs() if _can_end(run)]
                # A thread may be watching `is_cancelled`, or be about to start a command.
                self._wait(0.25, lambda: not any(run in run.entry.runs for run in runs))
                self._wait(LAST_WAIT, lambda: not any(run._hooks for run in runs))
                for action in self.on_close:
                    action()
                self.reporter.log.flush()
                self._wait(LAST_WAIT, self._has_told_all)
            finally:
                self._close()

    def cancel_runs(self) -> list[Attempt]:
        with LOCK:
            runs = self.runner.in_progress()
            for run in runs:
                self.runner.cut_short(run, Outcome.abandoned if run.claim else Outcome.cancelled)
            return runs

    def holds_process(self) -> bool:
        """Whether there is work to stay alive for. Coroutines whose loop is not running are not."""
        if not self._holds_process:
            return self.is_in_run
        with LOCK:
            jobs = (entry for entry in self.runner.entries if not (entry.awaits and _has_idle_loop(entry)))
            ending = (entry for entry in self._completing.values() if not _has_idle_loop(entry))
            return any(not entry.unref for entry in chain(jobs, ending))

    def forget(self) -> None:
        """In a forked child: the threads are gone, and the runs belong to the parent."""
        for part in (self.runner, *self.runner.pools, *self.reporter.pools):
            part.forget()
        self.is_halted = True
        self.closed = Future()
        self.closed.set_result(None)

    def _completion(self, entry: Entry) -> tuple[Future[None], Call]:
        """A future, and the call that runs `on_complete`, once for each start, and then settles it."""
        done = _promise()
        callback = entry.on_complete if entry.owes_on_complete else None
        entry.owes_on_complete = False
        self._completing[done] = entry

        def settle() -> None:
            with LOCK:
                del self._completing[done]
            done.set_result(None)

        def complete(callback: Call) -> None:
            self._in_on_complete.append(get_ident())
            try:
                self.reporter.call(entry, "on_complete", callback, None, settle)
            finally:
                self._in_on_complete.remove(get_ident())

        return done, settle if callback is None else partial(complete, callback)

    def _stop_jobs_of_closed_loops(self) -> None:
        if self.lanes and (closed := self.lanes.sweep()):
            for entry in list(self.runner.entries):
                if entry.active and entry.awaits and entry.loop in closed:
                    self.reporter.warn(
                        entry, "loop", "has stopped, as the event loop that it was started in has closed"
                    )
                    self.halt(entry)

    def _has_finished(self) -> bool:
        with LOCK:
            completing = any(not _has_idle_loop(entry) for entry in self._completing.values())
            return not (completing or any(map(_can_end, self.runner.in_progress())))

    def _has_told_all(self) -> bool:
        waiting = any(is_turning(each.lane.loop) and not each.cancelled for each in self.lanes.errands())
        return not waiting and all(pool.is_idle() for pool in self.reporter.pools)

    def _wait(self, timeout: float, condition: Callable[[], bool]) -> None:
        deadline, pause = clock.SYSTEM.monotonic() + timeout, 0.0002
        self.reporter.flush()
        while not condition() and (left := deadline - clock.SYSTEM.monotonic()) > 0:
            time.sleep(min(pause := min(2 * pause, 0.02), left))
            self.reporter.flush()

    def _close(self) -> None:
        with LOCK:
            for part in (*self.runner.pools, *self.reporter.pools, self.timer, self.runner.real_timer):
                part.close()
            ENGINES.pop(self, None)
            self.closed.set_result(None)


def shut_down_now(engines: Sequence[Engine]) -> None:
    """Cancel everything, with no grace and no `on_complete`."""
    for engine in engines:
        engine.begin_shutdown(0, on_complete=False)
        engine.cancel_runs()
    for engine in engines:
        engine.finish_shutdown()


def _can_end(run: Attempt) -> bool:
    return not run.on_loop or is_turning(run.entry.loop)


def _has_idle_loop(entry: Entry) -> bool:
    return entry.loop is not None and not (entry.loop.is_running() or entry.loop.is_closed())


def _promise() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that a cancelled `await` cannot cancel it
    return future


@cache
def _watch_the_process() -> None:
    def real() -> list[Engine]:
        return [engine for engine in list(ENGINES) if not engine.is_virtual]

    on_exit(lambda: any(engine.holds_process() for engine in real()), lambda: shut_down_now(real()))


def _forget_engines() -> None:
    for engine in ENGINES:
        engine.forget()
    ENGINES.clear()


in_forked_child(_forget_engines)
