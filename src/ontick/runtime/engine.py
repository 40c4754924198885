"""An engine is one timer and one worker pool. This starts and stops it, and the jobs on it."""

import atexit
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from functools import cache, partial
from itertools import chain
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from ontick import clock
from ontick.errors import CronError
from ontick.interpreter.call_context import may_block
from ontick.interpreter.lock import LOCK, in_forked_child, notice_fork
from ontick.interpreter.process import on_exit
from ontick.interpreter.threads import NEEDS_SPARES, spawn
from ontick.run import CURRENT
from ontick.runtime.around import Around
from ontick.runtime.attempt import Attempt, Interruption
from ontick.runtime.backend import Backend, Parts
from ontick.runtime.loops import LoopBridges, background_loop, is_turning
from ontick.runtime.member import Member
from ontick.runtime.reporter import CallbackContext, Listener, Reporter
from ontick.runtime.runner import Runner
from ontick.runtime.timer import Timer
from ontick.ticks.foresight import gives_coroutine
from ontick.ticks.function import Call, do_nothing, is_command

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# How long a shutdown waits for cancelled commands, SQL and coroutines to end, and then for callbacks.
LAST_WAIT = 5.0

ENGINES: dict["Engine", None] = {}  # every one that is open


class Settings(NamedTuple):
    """How a scheduler runs its jobs in this process."""

    ceilings: Sequence[float] | None = None
    queues: Collection[str] | None = None
    around: Around | None = None
    listeners: Sequence[Listener] = ()
    # These two are for a framework that gives each thread a database connection.
    most_threads: int | None = None  # as for `Runner` and `Reporter`
    around_callbacks: CallbackContext | None = None  # as for `Reporter`


class Engine:
    """Lasts from start to shutdown. One with no `settings` runs bare jobs, and keeps the process alive."""

    def __init__(self, backend: Backend, settings: Settings | None = None) -> None:
        self._is_bare = settings is None
        settings = settings or Settings()
        self.clock = clock.current
        self.timer = Timer(self.clock)
        self.bridges = LoopBridges()
        self.reporter = Reporter(
            self.timer, self.bridges, settings.listeners, settings.around_callbacks, settings.most_threads
        )
        self.runner = Runner(
            self.timer,
            self.bridges,
            self.reporter,
            settings.ceilings,
            settings.around,
            limits_groups=not self._is_bare,
            most_threads=settings.most_threads,
        )
        self.backend = backend
        self.members: dict[Member, None] = {}  # the jobs that are active, or have runs in progress
        self.on_advance: list[Call] = []  # a virtual clock calls these before it moves, in place of polling
        self.on_halt: list[Call] = []  # called under the lock when a shutdown begins
        self.is_halted = False
        self.closed: Future[None] = _promise()
        self._pools = (self.runner.workers, self.runner.cancelling, *self.reporter.pools)
        self._close_backend: Call = do_nothing
        self._is_in_run = False
        self._completing: dict[Future[None], Member] = {}
        self._in_on_complete: list[int] = []  # the threads that are calling one
        self._deadline = inf
        self._finishing = threading.Lock()
        self.timer.on_turn.append(self.stop_jobs_of_closed_loops)
        backend.bind(
            Parts(self.timer, self.runner, self.reporter, settings.queues, self.retire, self.on_advance)
        )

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
        if self.is_virtual:
            return
        if self._is_bare:
            _hold_the_process()
        else:
            _shut_down_at_exit()
        if NEEDS_SPARES:
            background_loop()
            for pool in self._pools:
                pool.start()

    def hold_process(self) -> None:
        """A thread of the program's own is waiting in `Scheduler.run()`, and may outlive the main script."""
        self._is_in_run = True
        _hold_the_process()

    def start(self, member: Member, loop: "AbstractEventLoop | None", since: float | None = None) -> None:
        """Make a job active here. Call it under the lock."""
        self.open()
        member.activate(self.clock)
        member.state.run_on(loop)
        self.members[member] = None
        if loop and gives_coroutine(member.spec.work.call):
            member.state.awaits = True
        if loop and member.awaits:
            self.bridges.to(loop)
        self.backend.attach(member, since)

    def fire(self, member: Member, loop: "AbstractEventLoop | None", *, here: bool) -> Call:
        """Run a job now, outside its schedule. Call it under the lock, and its result outside."""
        self.open()
        if not member.is_active:
            member.state.run_on(loop)
        run = self.backend.fire(member, here=here)
        if not member.is_active:
            self.members[member] = None
            self.retire(member)
        return run

    def retire(self, member: Member) -> None:
        """The job has no more ticks to come. Call it under the lock."""
        member.deactivate()

        def let_go() -> None:
            if member.is_active:
                return
            if runs := member.state.unfinished():
                member.state.when_over(runs, let_go)
            else:
                self.members.pop(member, None)

        let_go()

    def stop(self, member: Member) -> Future[None]:
        """Stop a job. The future is done when `on_complete` has been."""
        with LOCK:
            self._halt(member)
            runs = member.state.unfinished()
            waits = runs and (member.spec.work.policy.wait_for_completion or CURRENT.get() in runs)
            done, complete = self._completion(member)
            later = waits or (is_command(member.spec.on_complete) and not may_block())
            if later:
                member.state.when_over(runs if waits else [], partial(self.reporter.in_background, complete))
        if not later:
            complete()
        self.reporter.flush()
        return done

    def wait_for(self, member: Member, done: Future[None]) -> None:
        """Wait for what `stop` returned, unless it depends on a loop that nobody is running."""
        while not done.done() and not wait([done], 0.05).done:
            self.reporter.flush()
            if _has_idle_loop(member) and all(run.task or not run.is_going for run in member.state.runs[:]):
                return

    def shut_down(self, grace: float) -> bool:
        """Shut down, waiting where that is safe. Returns whether `closed` is sure to follow."""
        self.begin_shutdown(grace)
        self.reporter.flush()
        is_at_rest = not (self.runner.running or self.reporter.has_untold_endings or self.bridges.count())
        may_wait = may_block() or (self.is_virtual and is_at_rest)
        is_in_on_complete = threading.get_ident() in self._in_on_complete  # A shutdown waits for that.
        if may_wait and not is_in_on_complete:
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
            self.runner.halt()
            for action in self.on_halt:
                action()
            active = [member for member in self.members if member.is_active]
            for member in active:
                self.backend.detach(member)
            self._close_backend = self.backend.halt()
            for member in active:
                member.deactivate()
                if on_complete and member.spec.on_complete:
                    # A function that an earlier shutdown left behind is in no runner, and is not waited for.
                    runs = [run for run in member.state.runs if run in self.runner.running]
                    runs += member.state.telling
                    _, complete = self._completion(member)
                    member.state.when_over(runs, partial(self.reporter.in_background, complete))

    def finish_shutdown(self) -> None:
        """Let running ticks end, cut short those that outlast the grace, and close."""
        if self.closed.done() or not self._finishing.acquire(blocking=False):
            self.closed.result()
            return
        try:
            self._wait(inf, lambda: self._has_finished() or clock.SYSTEM.monotonic() >= self._deadline)
        finally:  # also on Ctrl-C
            try:
                runs = [run for run in self.interrupt_runs() if _can_end(run)]
                # A thread may be watching `is_cancelled`, or be about to start a command.
                self._wait(0.25, lambda: not any(run.is_going for run in runs))
                self._wait(LAST_WAIT, lambda: not any(map(_is_being_ended, runs)))
                with LOCK:
                    for run in list(self.runner.running):
                        self.runner.cut_short(run, run.interruption or Interruption("shutdown"))
                self._close_backend()
                for action in self.reporter.on_close:
                    action()
                self._wait(LAST_WAIT, self._has_told_all)
            finally:
                self._close()

    def interrupt_runs(self) -> list[Attempt]:
        with LOCK:
            runs = list(self.runner.running)
            for run in runs:
                self.runner.interrupt(run, Interruption("shutdown"))
            return runs

    def holds_process(self) -> bool:
        """Whether there is work to stay alive for. Coroutines whose loop is not running are not."""
        if not self._is_bare:
            return self._is_in_run
        with LOCK:
            jobs = (member for member in self.members if not (member.awaits and _has_idle_loop(member)))
            ending = (member for member in self._completing.values() if not _has_idle_loop(member))
            return any(not member.spec.unref for member in chain(jobs, ending))

    def stop_jobs_of_closed_loops(self) -> None:
        """Call it under the lock."""
        if closed := self.bridges.sweep():
            if self.reporter.loop in closed:
                self.reporter.loop = None
            for member in list(self.members):
                if member.is_active and member.awaits and member.state.loop in closed:
                    why = "has stopped, as the event loop that it was started in has closed"
                    self.reporter.warn(member.name, "loop", why)
                    self._halt(member)
            self.runner.take_back_undelivered()

    def forget(self) -> None:
        """In a forked child: the threads are gone, and the runs belong to the parent."""
        for part in (self.runner, *self.reporter.pools):
            part.forget()
        for member in self.members:
            member.deactivate()
            member.state.forget()
        self.members, self.is_halted = {}, True
        self.closed = Future()
        self.closed.set_result(None)

    def _halt(self, member: Member) -> None:
        self.backend.detach(member)
        self.backend.withdraw(member)
        self.retire(member)

    def _completion(self, member: Member) -> tuple[Future[None], Call]:
        """A future, and the call that runs `on_complete`, once for each start, and then resolves it."""
        done = _promise()
        callback = member.spec.on_complete if member.take_on_complete() else None
        self._completing[done] = member

        def resolve() -> None:
            with LOCK:
                del self._completing[done]
            done.set_result(None)

        def complete(callback: Call) -> None:
            self._in_on_complete.append(threading.get_ident())
            try:
                self.reporter.call(member.name, "on_complete", callback, None, member.state.loop, resolve)
            finally:
                self._in_on_complete.remove(threading.get_ident())

        return done, resolve if callback is None else partial(complete, callback)

    def _has_finished(self) -> bool:
        with LOCK:
            completing = any(not _has_idle_loop(member) for member in self._completing.values())
            is_running = any(map(_can_end, self.runner.running))
            return not (completing or is_running or self.reporter.has_untold_endings)

    def _has_told_all(self) -> bool:
        with LOCK:  # Under it, no news can pass from a place not yet looked at to one that has been.
            if self.reporter.has_untold_endings or not all(pool.is_idle() for pool in self.reporter.pools):
                return False
            tasks = self.bridges.tasks()
            return not any(is_turning(task.bridge.loop) and not task.is_cancelled for task in tasks)

    def _wait(self, timeout: float, condition: Callable[[], bool]) -> None:
        deadline, pause = clock.SYSTEM.monotonic() + timeout, 0.0002
        self.reporter.flush()
        while not condition() and (left := deadline - clock.SYSTEM.monotonic()) > 0:
            # While Python exits it starts no threads, so this one does the chores that none has taken.
            chores = (self.runner.cancelling, *self.reporter.pools)
            if not any(pool.is_unserved() and pool.serve_one() for pool in chores):
                pause = min(2 * pause, 0.02)
                time.sleep(min(pause, left))

    def _close(self) -> None:
        with LOCK:
            for part in (*self._pools, self.timer, self.runner.real_timer):
                part.close()
            self.members = {}
            ENGINES.pop(self, None)
            self.closed.set_result(None)


def shut_down_now(engines: Sequence[Engine]) -> None:
    """Cancel everything, with no grace and no `on_complete`."""
    for engine in engines:
        engine.begin_shutdown(0, on_complete=False)
        engine.interrupt_runs()
    for engine in engines:
        engine.finish_shutdown()


def _can_end(run: Attempt) -> bool:
    return (task := run.task) is None or is_turning(task.bridge.loop)


def _is_being_ended(run: Attempt) -> bool:
    """SQL that was told to end must still roll back and close, which Python's exit would break into."""
    return run.task is not None or (run.is_going and run.get_control().was_hooked)


def _has_idle_loop(member: Member) -> bool:
    return (loop := member.state.loop) is not None and not (loop.is_running() or loop.is_closed())


def _promise() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that a cancelled `await` cannot cancel it
    return future


def _real_engines() -> list[Engine]:
    notice_fork()
    return [engine for engine in list(ENGINES) if not engine.is_virtual]


@cache
def _hold_the_process() -> None:
    on_exit(
        lambda: any(each.holds_process() for each in _real_engines()), lambda: shut_down_now(_real_engines())
    )


@cache
def _shut_down_at_exit() -> None:
    def shut_down() -> None:
        is_left_to_the_hold = _hold_the_process.cache_info().currsize > 0
        if not is_left_to_the_hold:
            shut_down_now(_real_engines())

    atexit.register(shut_down)


def _forget_engines() -> None:
    CURRENT.set(None)  # a process that a tick forks is not itself in a tick
    for engine in ENGINES:
        engine.forget()
    ENGINES.clear()


in_forked_child(_forget_engines)
