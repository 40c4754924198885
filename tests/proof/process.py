"""A scheduler that does nothing until it is told to. All use of ontick's private names is in this file."""

from contextlib import contextmanager
from threading import Event, Thread

from ontick import Scheduler, clock, current_run
from ontick.runtime.engine import ENGINES
from ontick.store import StoreError
from ontick.store.db.database import Database

LEASE, RENEWAL = 8, 2  # seconds


class Time(clock.Clock):
    """The one clock of the processes and their database. Unlike a `VirtualClock`, it runs nothing."""

    START = 1_893_456_000  # a whole minute

    def __init__(self):
        self.micros = self.START * 10**6
        self.time = self.monotonic = lambda: self.micros / 1e6

    def pass_by(self, seconds):
        self.micros += round(seconds * 1e6)


class PlannedError(StoreError):
    """A failure of the store that the test has arranged."""


class FaultyDatabase(Database):
    """`fault` is "down", or what becomes of the next commit: "rolled back" or "unanswered".

    `interruption` is a number of statements, and what to call after that many, in the open transaction.
    """

    fault = interruption = None
    is_interrupting = False  # it runs within another's transaction, so a wait for a lock would never end

    @contextmanager
    def transaction(self, mode="write", *args):
        if self.fault == "down":
            raise PlannedError("down")
        fault = None
        try:
            with super().transaction("write" if mode == "single" else mode, *args) as tx:
                if self.is_interrupting:
                    tx.run("SET LOCAL lock_timeout = 1")
                self._count_statements(tx)
                yield tx
                if mode != "read":
                    fault, self.fault = self.fault, None
                if fault == "rolled back":
                    raise PlannedError(fault)
        except StoreError as error:
            if "lock timeout" in str(error):
                raise PlannedError("locked") from None
            raise
        if fault:
            raise PlannedError(fault)

    def _count_statements(self, tx):
        run = tx.ask

        def run_and_count(statement, **parameters):
            query = run(statement, **parameters)
            assert query.rows is not None  # which sends it
            if self.interruption:
                left, action = self.interruption
                self.interruption = (left - 1, action) if left else None
                if not left:
                    action()
            return query

        tx.ask = run_and_count


class Tick:
    """One call of a job's function. It has a thread, which waits in the function to be told how to end."""

    def __init__(self, process, run, payload, thread):
        self.process, self.run, self.payload = process, run, payload
        self.ending = None
        self._thread, self._may_end = thread, Event()

    def end(self, ending):
        """Have it "return", "raise" or "die"; or "heed", which is to return, but early if it is cancelled."""
        self.ending = ending
        self._may_end.set()
        self._thread.join()
        if ending != "die":
            self.process.flush()

    def wait(self):
        self._may_end.wait()
        if self.ending == "heed":
            self.ending = "quit" if self.run.is_cancelled else "return"
        if self.ending == "raise":
            raise RuntimeError("as planned")


class Process:
    """`state` is "new", "live", "stopping", "stopped" or "dead"."""

    def __init__(self, url, time, on_handler):
        self.database = FaultyDatabase(url, None, clock=lambda: time.micros)
        self.scheduler = Scheduler(store=self.database, time_zone="UTC", lease=f"{LEASE}s")
        self.state, self.id, self.has_left = "new", None, False
        self._on_handler = on_handler
        self._begun = self._thread = self._engine = self._poller = self._error = None
        self._has_paused = Event()

    def function(self, **payload):
        tick = self._begun = Tick(self, current_run(), payload, self._thread)
        self._has_paused.set()
        tick.wait()

    def handler(self, error):
        self._on_handler(self, current_run())

    def start(self):
        self.scheduler.start()
        engine = self._engine = self.scheduler._jobs.started
        poller = self._poller = engine.backend.poller
        poller._alarm.cancel()
        poller._step_in = lambda delay: None
        engine.runner.real_timer = engine.timer  # no time limit is kept in real time,
        engine._wait = lambda *_: engine.reporter.flush()  # and no shutdown waits in it
        self.state, self.id = "live", poller.lease.id

    def ring_alarms(self):
        self._engine.timer.turn()
        self.flush()

    def flush(self):
        self._engine.reporter.flush()

    def poll(self):
        """One step of its poller. Returns the pause that it asks for, or None if the store failed."""
        poller = self._poller
        poller.round.expect_work()
        pause = poller._try(lambda: self._watch(poller.round.step))
        self._raise_if_unplanned()
        self.flush()
        return pause

    def begin_one(self):
        """Let a worker begin the next run that has been claimed. Returns its `Tick`, or None."""

        def serve():
            try:
                while self._begun is None and self._engine.runner.workers.serve_one():
                    if self._thread is not thread or was_left.is_set():
                        return
            except BaseException as error:
                self._error = error
            finally:
                self._has_paused.set()

        self._raise_if_unplanned()
        if not any(self._engine.runner.workers.waiting()):
            return None
        was_left, self._begun = Event(), None
        thread = self._thread = Thread(target=serve, daemon=True)
        self._has_paused.clear()
        thread.start()
        self._has_paused.wait()
        was_left.set()
        return self._begun

    def begin_shutdown(self):
        self._engine.begin_shutdown(0)
        self.state = "stopping"

    def finish_shutdown(self):
        """Its grace is over. `has_left` says whether it could tell the store."""
        leave = self._poller.round.leave
        self._poller.round.leave = lambda: self._watch(leave)
        self._engine.finish_shutdown()
        self._raise_if_unplanned()
        self.state, self.has_left = "stopped", self._poller.round.has_left

    def kill(self):
        if self.state == "dead":
            return
        self.state, self.database.fault = "dead", "down"
        if self._engine:
            self._engine.forget()
            ENGINES.pop(self._engine, None)
            self._poller._finish()
        self.database.close()

    def _watch(self, action):
        """The poller lives through any error, which would hide a bug from the test."""
        try:
            return action()
        except Exception as error:
            self._error = None if isinstance(error, PlannedError) else error
            raise

    def _raise_if_unplanned(self):
        if self._error:
            raise self._error
