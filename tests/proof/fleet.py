"""Processes on one store, with what can happen to them. Each action is entered in the ledger."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ontick.runtime.rules import SUSPECT_AFTER

from tests.proof.ledger import RETRIES, Ledger
from tests.proof.process import LEASE, RENEWAL, PlannedError, Process

# How often each version of the app has the job "shifting" tick, in seconds. All tick at `SHARED`.
PERIODS, SHARED = (4, 6, 12), 12
FRAGILE_PERIOD = 10
TIME_LIMIT = 5
_KNOWN_TO_CRASH = "SELECT job FROM {failures} WHERE error LIKE '% times'"


class Fleet:
    """`expected(run)` gives the turns that a run takes, and its payload."""

    def __init__(self, url, time, expected):
        self.ledger = Ledger()
        self.processes = []
        self.frozen, self.paused = set(), set()  # processes, and jobs
        self.period, self.declared_at = {}, {}
        self.holders = {}  # for each run in the queue, the id of the process that has it
        self._url, self._time, self._expected = url, time, expected
        self._in_touch_at, self._lapsed = {}, set()
        self._recorded, self._attempts, self._calls = set(), {}, []
        self._observer = self._new()
        self.admin = self._new()  # it is never started

    def awake(self):
        return [each for each in self.serving() if each not in self.frozen]

    def serving(self):
        return [each for each in self.processes if each.state in ("live", "stopping")]

    def running(self):
        return [hold.tick for hold in self.ledger.running() if hold.process not in self.frozen]

    def start(self, period):
        process = self._new()
        self.declare(process, period)
        _add(process, "fragile", FRAGILE_PERIOD, on_crash="skip", lock="shared", missed="skip")
        process.start()
        self.processes.append(process)
        self._in_touch_at[process] = self._time.time()
        self.observe()

    def declare(self, process, period):
        self._time.pass_by(0.001)  # so that one declaration is the newest
        _add(process, "shifting", period)
        self.period[process], self.declared_at[process] = period, self._time.time()

    def pass_time(self, seconds):
        self._time.pass_by(seconds)
        for process in self.serving():
            is_silent = self._time.time() - self._in_touch_at[process] > 0.9 * LEASE - RENEWAL
            if is_silent and process not in self._lapsed:
                self._lapsed.add(process)
                self.ledger.excuse(process, "lapse")
        for process in self.awake():
            process.ring_alarms()
        self._enter_calls()

    def poll(self, process, *, is_racing=False):
        """Returns whether it wants to go on at once."""
        pause = process.poll()
        self.observe()
        if pause is not None and pause > 0 and not is_racing:  # a race may lock what it has to write
            self._in_touch_at[process] = self._time.time()
            self._lapsed.discard(process)
            self.ledger.in_touch(process, {id for id, holder in self.holders.items() if holder == process.id})
        return pause is not None and pause <= 0

    def race(self, process, statements, action):
        """Poll, and act after so many statements. An action that meets a lock fails."""
        others = [each.database for each in (*self.serving(), self.admin) if each is not process]
        acts = []
        for database in others:
            database.is_interrupting = database.place.dialect == "postgresql"
        with ThreadPoolExecutor(1) as thread:

            def act():
                acts.append(thread.submit(action))
                acts[0].exception()

            process.database.interruption = statements, act
            self.poll(process, is_racing=True)
        process.database.interruption = None
        for database in others:
            database.is_interrupting = False
        for each in acts:
            with suppress(PlannedError):
                each.result()

    def catch_up(self, process):
        for _ in range(50):
            if not self.poll(process):
                return
        raise AssertionError("the poller never rests")

    def begin(self, process):
        if tick := process.begin_one():
            run = tick.run
            at = run.scheduled_at.timestamp()
            if (run.job, run.reason) == ("shifting", "schedule") and at > self.declared_at[process]:
                assert at % self.period[process] == 0, f"run {run.id} is not on its process's schedule"
            self.ledger.accounts[run.id].may_rerun = run.job != "fragile"
            self.ledger.began(tick, *self._expected(run))
        return tick

    def end(self, tick, ending):
        tick.end(ending)
        if tick.process.state == "stopped":  # with no poller, it goes to the store itself
            self.observe()
            if tick.ending == "return" and tick.process.database.fault != "down":
                hold = self.ledger.latest_hold(tick.run.id, tick.process)
                hold.is_reported = self.ledger.accounts[tick.run.id].may_rerun and tick.process.has_left
        self._enter_calls()

    def work(self, ending=None):
        """Every process that is awake does what it can at this moment. Ticks end only if told how."""
        for _ in range(200):
            for process in self.awake():
                self.catch_up(process)
            begun = [tick for process in self.awake() for tick in iter(lambda: self.begin(process), None)]  # noqa: B023
            ended = self.running() if ending else []
            for tick in ended:
                self.end(tick, ending)
            if not (begun or ended):
                return
        raise AssertionError("the work never ends")

    def run(self, seconds, ending=None):
        self.work(ending)
        for _ in range(seconds // RENEWAL):
            self.pass_time(RENEWAL)
            self.work(ending)

    def shut_down(self, process):
        process.begin_shutdown()
        process.finish_shutdown()
        self.observe()
        if process.has_left:
            self.ledger.in_touch(process, ())
            self._check_schedule_in_force()
        self.ledger.excuse(process, "shutdown" if process.has_left else "kill")

    def kill(self, process):
        if process.state != "stopped":
            self.ledger.excuse(process, "kill")
            # Once a job is known to crash, its neighbours may go uncharged.
            is_charged = process not in self._lapsed and not self.query(_KNOWN_TO_CRASH)
            for id, holder in self.holders.items():
                self.ledger.accounts[id].kills += holder == process.id and is_charged
        process.kill()
        self.frozen.discard(process)
        for hold in self.ledger.running():
            if hold.process is process:
                hold.tick.end("die")

    def observe(self):
        """Read who holds what, which the ticks cannot tell."""
        rows = self.query("SELECT id, process, attempt, recorded, job FROM {queue} ORDER BY id")
        before, self.holders = self.holders, {str(id): holder for id, holder, *_ in rows}
        by_id = {process.id: process for process in self.processes}
        for id, holder, attempt, recorded, job in rows:
            if recorded and id not in self._recorded:
                self._recorded.add(id)
                self.ledger.given_up(str(id))
            if holder and (holder, attempt) != (before.get(str(id)), self._attempts.get(id)):
                self.ledger.claimed(str(id), by_id[holder], is_held_back=job in self.paused and not recorded)
        alive = {process.id for process in self.serving()}
        suspects = [
            holder
            for id, holder, _, recorded, _ in rows
            if holder in alive and not recorded and self.ledger.accounts[str(id)].kills >= SUSPECT_AFTER
        ]
        assert len(suspects) == len(set(suspects)), "one crash would be charged to two suspects"
        self._attempts = {id: attempt for id, _, attempt, *_ in rows}
        self._enter_calls()

    def query(self, statement):
        with self._observer.database.transaction("read") as tx:
            return tx.all(statement)

    def close(self):
        for process in [*self.processes, self.admin, self._observer]:
            process.kill()
        for hold in self.ledger.running():
            hold.tick.end("die")

    def _new(self):
        process = Process(self._url, self._time, lambda *call: self._calls.append(call))
        options = {"retries": RETRIES, "error_handler": process.handler}
        process.scheduler.task("work", **options)(lambda **payload: process.function(**payload))
        process.scheduler.task("timed", time_limit=f"{TIME_LIMIT}s", **options)(
            lambda **payload: process.function(**payload)
        )
        return process

    def _check_schedule_in_force(self):
        ids = {id for (id,) in self.query("SELECT process FROM {declarations}")}
        if declarers := [process for process in self.processes if process.id in ids]:
            period = self.period[max(declarers, key=self.declared_at.get)]
            in_force = self.admin.scheduler.get("shifting").cron_time.source
            assert in_force == f"*/{period} * * * * *", "the newest process's schedule is not in force"

    def _enter_calls(self):
        while self._calls:
            self.ledger.handled(*self._calls.pop(0))


def _add(process, name, period, **options):
    options |= {"retries": RETRIES, "error_handler": process.handler}
    process.scheduler.add(f"*/{period} * * * * *", process.function, name=name, replace=True, **options)
