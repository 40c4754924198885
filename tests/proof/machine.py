"""The state machine: what can happen to an app on a store, and what must be true when it has settled."""

import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from math import inf

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from ontick import clock
from tests.proof.fleet import FRAGILE_PERIOD, PERIODS, SHARED, Fleet
from tests.proof.process import LEASE, Time

MOST_PROCESSES = 3
REPORT_PERIOD = 6
JOBS = ("report", "reminder", "shifting", "fragile")
NOT_QUEUED = ("missed", "overlapped")

any_one = st.integers(0, 5)
periods = st.sampled_from(PERIODS)
endings = st.sampled_from(["return", "raise", "heed"])
lost_commits = st.sampled_from(["rolled back", "unanswered"])


def pick(items, number):
    """A list of one of the items, or of none."""
    return [items[number % len(items)]] if items else []


def date(timestamp):
    return datetime.fromtimestamp(timestamp, UTC)


class StoreMachine(RuleBasedStateMachine):
    """The app has four jobs and two tasks.

    "shifting" is declared, with a schedule that differs between versions. "fragile" is declared with a lock
    and `on_crash="skip"`. "report" is registered, makes up missed ticks, and has its payload edited.
    "reminder" is a registered one-off that is booked again and again. The task "timed" has a time limit.
    """

    def __init__(self, url):
        super().__init__()
        self.time = clock.current = Time()
        self.is_postgres = url.startswith("postgresql")
        self.fleet = Fleet(url, self.time, self.expected)
        self.accounts, self.admin = self.fleet.ledger.accounts, self.fleet.admin.scheduler
        self.numbers = count()
        self.calm_since = inf
        self.editions = []  # each payload of "report", with the time after which it holds
        self.bookings = {}  # each date of "reminder" that was not called off, with its payload
        self.asked = {}  # the turns and the payload of each run that was asked for by hand
        self.pauses = {job: [] for job in JOBS}

    def expected(self, run):
        if run.id in self.asked:
            return self.asked[run.id]
        return self.of_job(run.job, run.scheduled_at.timestamp())

    def of_job(self, job, at):
        if job == "report":
            return {job}, [payload for since, payload in self.editions if since < at][-1]
        return {"shared" if job == "fragile" else job}, self.bookings[at] if job == "reminder" else {}

    def is_paused(self, job):
        return job in self.fleet.paused

    @initialize(versions=st.lists(periods, min_size=1, max_size=MOST_PROCESSES))
    def launch(self, versions):
        for period in versions:
            self.fleet.start(period)
        self.edit_report()

    # Time, and work.

    @rule(seconds=st.sampled_from([0, 2, 4, 6, 12]), ending=st.none() | endings)
    def run(self, seconds, ending):
        self.fleet.run(seconds, ending)

    @rule(seconds=st.sampled_from([0.1, 1, 3, LEASE + 1, 30]))
    def stall(self, seconds):
        self.fleet.pass_time(seconds)

    @rule(which=any_one, fault=st.none() | lost_commits)
    def poll(self, which, fault):
        for process in pick(self.fleet.awake(), which):
            process.database.fault = process.database.fault or fault
            self.fleet.poll(process)

    @rule(which=any_one, seconds=st.sampled_from([0, 3, LEASE + 1]), fault=lost_commits)
    def die_in_a_commit(self, which, seconds, fault):
        self.stall(seconds)
        for process in pick(self.fleet.awake(), which):
            self.poll(which, fault)
            self.fleet.kill(process)

    @rule(which=any_one)
    def begin_a_tick(self, which):
        for process in pick(self.fleet.awake(), which):
            self.fleet.begin(process)

    @rule(which=any_one, ending=endings, fault=st.none() | lost_commits)
    def end_a_tick(self, which, ending, fault):
        for tick in pick(self.fleet.running(), which):
            self.fleet.end(tick, ending)
            if fault and tick.process in self.fleet.awake():
                self.poll(self.fleet.awake().index(tick.process), fault)

    @rule(
        which=any_one,
        seconds=st.sampled_from([0, 2, 6]),
        statements=st.integers(0, 24),
        rival=st.sampled_from(["poll", "edit", "pause", "cancel", "trigger", "book", "end"]),
        number=any_one,
    )
    def race(self, which, seconds, statements, rival, number):
        """Something happens between two statements of a poller's transaction. On SQLite, no write can."""
        fleet = self.fleet
        fleet.pass_time(seconds)
        if not fleet.awake():
            return
        [process] = pick(fleet.awake(), which)
        others = [each for each in fleet.awake() if each is not process]
        ticks = [tick for tick in fleet.running() if tick.process is process]
        actions = {
            "end": lambda: [fleet.end(tick, "return") for tick in ticks],
            "poll": lambda: [fleet.poll(other, is_racing=True) for other in pick(others, number)],
            "edit": self.edit_report,
            "pause": lambda: self.pause_or_resume(JOBS[number % len(JOBS)]),
            "cancel": lambda: self.cancel(number, is_racing=True),
            "trigger": lambda: self.trigger("report"),
            "book": lambda: self.book_reminder(1),
        }
        fleet.race(process, statements, actions[rival if self.is_postgres else "end"])

    # What happens to processes.

    @rule(period=periods)
    def start(self, period):
        if len(self.fleet.serving()) < MOST_PROCESSES:
            self.fleet.start(period)

    @rule(which=any_one, period=periods)
    def redefine(self, which, period):
        for process in pick(self.fleet.awake(), which):
            if process.state == "live" and not process.database.fault:
                self.fleet.declare(process, period)

    @rule(which=any_one)
    def kill(self, which):
        for process in pick([each for each in self.fleet.processes if each.state != "dead"], which):
            self.fleet.kill(process)

    @rule(which=any_one)
    def begin_shutdown(self, which):
        for process in pick(self.fleet.awake(), which):
            process.begin_shutdown()

    @rule(which=any_one, fault=st.none() | lost_commits)
    def finish_shutdown(self, which, fault):
        for process in pick(self.fleet.awake(), which):
            process.database.fault = process.database.fault or fault
            self.fleet.shut_down(process)

    @rule(
        which=any_one, how=st.sampled_from(["freeze", "cut off"]), seconds=st.sampled_from([0, 4, 2 * LEASE])
    )
    def lose_touch(self, which, how, seconds):
        for process in pick(self.fleet.awake(), which):
            if how == "freeze":
                self.fleet.frozen.add(process)
            else:
                process.database.fault = "down"
            self.fleet.run(seconds)

    @rule()
    def mend(self):
        self.fleet.frozen.clear()
        for process in self.fleet.serving():
            process.database.fault = None
        self.fleet.pass_time(0)

    @rule(versions=st.lists(periods, min_size=1, max_size=5), crashes=st.booleans())
    def redeploy(self, versions, crashes):
        """Replace every process, perhaps several times over, in the middle of its ticks."""
        for period in versions:
            self.fleet.work()
            old = self.fleet.awake()
            self.fleet.start(period)
            for process in old:
                if not crashes:
                    self.fleet.shut_down(process)
                self.fleet.kill(process)
            self.fleet.run(LEASE + 2 if crashes else 0)

    # What users do.

    @rule()
    def edit_report(self):
        payload = {"edition": next(self.numbers)}
        config = {"name": "report", "task": "work", "payload": payload, "missed": "run_all"}
        self.admin.register({"cron_time": f"*/{REPORT_PERIOD} * * * * *", **config})
        self.editions.append((self.time.time() if self.editions else -inf, payload))

    @rule(seconds=st.sampled_from([1, 5, 600]))
    def book_reminder(self, seconds):
        now, payload = self.time.time(), {"booking": next(self.numbers)}
        at = int(now) + seconds
        self.admin.register({"cron_time": date(at), "name": "reminder", "task": "work", "payload": payload})
        last = self.pauses["reminder"][-1][0] if self.is_paused("reminder") else now
        self.bookings = {when: each for when, each in self.bookings.items() if when <= last} | {at: payload}

    @rule(job=st.sampled_from(JOBS))
    def pause_or_resume(self, job):
        if job == "reminder" and not self.bookings:
            return
        if self.is_paused(job):
            self.admin.resume(job)
            self.fleet.paused.remove(job)
            self.pauses[job][-1][1] = self.time.time()
        else:
            self.admin.pause(job)
            self.fleet.paused.add(job)
            self.pauses[job].append([self.time.time(), inf])

    @rule(
        task=st.sampled_from(["work", "timed"]),
        lock=st.sampled_from([None, "shared", "other"]),
        delay=st.sampled_from([0, 3]),
        how_many=st.integers(1, 3),
    )
    def enqueue(self, task, lock, delay, how_many):
        for _ in range(how_many):
            payload = {"order": next(self.numbers)}
            run = self.admin.enqueue(task, payload, at=timedelta(seconds=delay), lock=lock)
            self.ask(run.id, {lock} - {None}, payload)

    @rule(job=st.sampled_from(["report", "shifting", "fragile"]))
    def trigger(self, job):
        self.ask(self.admin.trigger(job).id, *self.of_job(job, inf))

    @rule(job=st.sampled_from(["report", "shifting", "fragile"]), rerun=st.booleans())
    def backfill(self, job, rerun):
        now, known = self.time.time(), {run.id for run in self.admin.in_progress(job, 1000)}
        chosen = self.admin.backfill(job, date(now - 15), date(now), rerun=rerun)
        added = [run for run in self.admin.in_progress(job, 1000) if run.id not in known]
        assert sorted(run.scheduled_at for run in added) == chosen
        for run in added:
            self.ask(run.id, *self.of_job(job, inf))

    @rule(which=any_one)
    def rerun(self, which):
        ended = [
            run for run in self.admin.history(limit=20) if run.is_final and run.outcome not in NOT_QUEUED
        ]
        for run in pick(ended, which):
            self.ask(self.admin.rerun(run.id).id, *self.expected(run))

    @rule(which=any_one)
    def cancel(self, which, is_racing=False):
        self.fleet.observe()
        for id in pick(list(self.fleet.holders), which):
            self.admin.cancel(id)
            holders = [each for each in self.fleet.processes if self.fleet.ledger.is_held_by(id, each)]
            account = self.accounts[id]
            account.cancelled = account.cancelled or ("claimed" if holders or is_racing else "waiting")

    def ask(self, id, turns, payload):
        self.asked[id] = turns, payload
        self.accounts[id].payload = payload

    # The reckoning.

    def teardown(self):
        try:
            if self.editions and sys.exception() is None:
                self.settle()
                self.audit()
        finally:
            self.close()

    def close(self):
        self.fleet.close()
        clock.current = clock.SYSTEM

    def settle(self):
        """End the faults, and let the processes that are left finish everything."""
        fleet = self.fleet
        self.mend()
        for process in fleet.serving():
            if process.state == "stopping":
                fleet.shut_down(process)
        if not fleet.serving():
            fleet.start(PERIODS[0])
        for job in filter(self.is_paused, JOBS):
            self.pause_or_resume(job)
        fleet.run(2 * LEASE + 2, "return")
        self.calm_since = self.time.time()
        fleet.run(SHARED, "return")
        assert self.admin.in_progress() == []
        assert all(process.scheduler.status().healthy for process in fleet.serving())

    def audit(self):
        now, history = self.time.time(), self.admin.history(limit=100_000)[::-1]
        for run in history:
            # The store calls off a tick that only a process which has left would have run.
            if (run.job, run.outcome) == ("shifting", "cancelled") and run.scheduled_at.timestamp() % SHARED:
                self.accounts[run.id].cancelled = "claimed"
            if run.job == "fragile":
                self.accounts[run.id].may_rerun = False
        self.fleet.ledger.audit(history)

        last_words = [run for run in history if run.is_final and run.reason == "schedule"]
        for job, period in (("report", REPORT_PERIOD), ("fragile", FRAGILE_PERIOD), ("shifting", SHARED)):
            ticks = range(Time.START + period, int(now) + 1, period)
            due = [at for at in ticks if not any(begin < at <= end for begin, end in self.pauses[job])]
            ended = [at for run in last_words if run.job == job for at in ticks if covers(run, at)]
            assert sorted(ended) == due, f"the ticks of {job}"
        assert set(Counter((run.job, run.scheduled_at) for run in last_words).values()) == {1}

        reminders = [run for run in last_words if run.job == "reminder"]
        assert {run.scheduled_at.timestamp(): run.payload for run in reminders} == {
            at: payload for at, payload in self.bookings.items() if at <= now
        }
        assert not {run.outcome for run in reminders} & set(NOT_QUEUED)

        period = self.fleet.period[max(self.fleet.serving(), key=self.fleet.declared_at.get)]
        calm = [run for run in last_words if run.scheduled_at.timestamp() > self.calm_since]
        assert {str(run.outcome) for run in calm} == {"succeeded"}
        assert [run.scheduled_at.timestamp() for run in calm if run.job == "shifting"] == [
            at for at in range(int(self.calm_since) + 1, int(now) + 1) if at % period == 0
        ], "the newest process's schedule is not in force"


def covers(run, at):
    return run.scheduled_at.timestamp() <= at <= run.last_scheduled_at.timestamp()
