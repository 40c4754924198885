"""The state machine for many processes. Its public methods are the steps of a script.

It checks what it can after each step. At the end it mends every fault, lets the fleet finish, and audits
all of history.
"""

from collections import Counter
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from math import inf

from ontick import JobConfig
from tests.proof.fleet import app
from tests.proof.fleet.fleet import HOSTS, Fleet
from tests.proof.fleet.ledger import RATE, Account
from tests.proof.fleet.process import LEASE, FleetClock, PlannedStoreError
from tests.proof.script import pick
from tests.proof.stage import MINUTE, SECOND, START, Stage, show, to_date, to_length, to_time

ALL = 100_000
CALM_AFTER = 2 * LEASE  # by when the fleet has got over whatever happened to it
LONGEST_WAIT = 20  # seconds, while a process is awake. With none, time passes at no cost.
NOT_QUEUED = ("missed", "overlapped")


def check(script, stores):
    stage = Stage(FleetClock(START))
    with stage.watching_the_log(PlannedStoreError), stage.clock, closing(Machine(stage, stores)) as machine:
        for step in script:
            machine.perform(step)
        machine.wind_up()


@dataclass
class Wishes:
    """What users have asked of the store. A restore takes these back with it."""

    ids: set = field(default_factory=set)  # of the runs that they asked for
    editions: list = field(
        default_factory=list
    )  # each payload of "report", after the time from which it holds
    bookings: dict = field(default_factory=dict)  # each date of "reminder" that stands, with its payload
    pauses: dict = field(default_factory=dict)  # for each name, the beginning and end of each
    merges: dict = field(default_factory=dict)  # when a run last took in one with its key

    def paused_since(self, name):
        began, ended = self.pauses.get(name, [(None, None)])[-1]
        return began if ended == inf else None


class Machine:
    def __init__(self, stage, stores):
        self.stage, self.stores = stage, stores
        self.wishes = Wishes()
        self.fleet = self.ledger = self.admin = None
        self._numbers = count()
        self._backup = None

    def perform(self, step):
        if self.fleet:
            self.fleet.advance(101)
        getattr(self, step.name)(**step.arguments)
        self.fleet.advance(0)
        self._check_what_shows()

    def close(self):
        if self.fleet:
            self.fleet.close()

    # Setting out, time and work.

    def launch(self, versions=(2,), jobs=(), does="hold"):
        """`does` is how the ticks of jobs end."""
        self.jobs, self.does = jobs, does
        self.fleet = Fleet(self.stage, self.stores.new(), jobs, self._on_tick)
        self.ledger, self.admin = self.fleet.ledger, self.fleet.admin.scheduler
        for version in versions:
            self.fleet.start(version)
        self.edit_report()

    def wait(self, seconds=0):
        if self.fleet.awake():
            seconds = min(seconds, LONGEST_WAIT)
        self.fleet.advance(seconds * SECOND)

    def end(self, run=0, how="return"):
        if call := pick(self.fleet.running(), run):
            self.stage.send(call.greenlet, how)

    def end_all(self, how="return"):
        for call in self.fleet.running():
            if call.ending is None and not call.process.is_asleep:
                self.stage.send(call.greenlet, how)

    # What happens to processes.

    def start(self, version=2, queues=None):
        if len(self.fleet.serving()) < len(HOSTS) - 1:
            self.fleet.start(version, queues)

    def redeclare(self, which=0, version=2):
        if process := pick([each for each in self.fleet.sound() if not each.database.is_armed], which):
            self.fleet.declare(process, version)

    def kill(self, which=0):
        if process := pick([each for each in self.fleet.processes if each.state != "dead"], which):
            self.fleet.kill(process)

    def begin_shutdown(self, which=0):
        if process := pick(self.fleet.awake(), which):
            self.fleet.note_mishap(process, "shutdown")
            process.begin_shutdown()

    def shut_down(self, which=0):
        if process := pick(self.fleet.awake(), which):
            self.fleet.shut_down(process)

    def freeze(self, which=0):
        if process := pick(self.fleet.awake(), which):
            self.fleet.freeze(process)

    def cut_off(self, which=0):
        if process := pick(self.fleet.awake(), which):
            self.fleet.cut_off(process)

    def mend(self):
        self.fleet.mend()

    def spoil_commit(self, which=0, fault=None, then=None):
        """A process's next commit is "rolled back" or "unanswered", and it may `then` "freeze" or "die"."""
        fleet = self.fleet
        if not (process := pick(fleet.awake(), which)):
            return

        def go_down():
            if then == "die":
                fleet.kill(process)
            else:
                fleet.freeze(process)
            fleet.stop_here(process)

        process.database.commit_fault = fault
        process.database.after_commit = then and go_down

    def race(self, which=0, statements=0, rival="wait", **arguments):
        """Take a step between two statements of a process's transaction. SQLite would allow no write."""
        fleet = self.fleet
        if not (process := pick(fleet.awake(), which)) or self.stores.name == "sqlite":
            return

        def interrupt():
            others = [each.database for each in (*fleet.processes, fleet.admin) if each is not process]
            if any(database.is_impatient for database in [*others, process.database]):
                return
            fleet.freeze(process)
            for database in others:
                database.is_impatient = True
            with self.stage.watched(), suppress(PlannedStoreError):
                getattr(self, rival)(**arguments)
                self.stage.advance()
            for database in others:
                database.is_impatient = False
            process.wake()

        process.database.interruption = statements, interrupt

    def redeploy(self, version=2, crashes=False, times=1):
        """Replace every process in the middle of its ticks."""
        fleet = self.fleet
        for _ in range(times):
            old = fleet.serving()
            if len(old) == len(HOSTS):
                return
            fleet.start(version)
            for process in old:
                if not (crashes or process.is_asleep):
                    fleet.shut_down(process)
                fleet.kill(process)
            fleet.advance(LEASE * 3 // 2 if crashes else 100)

    def back_up(self):
        self.stores.back_up()
        ended = {(run.id, run.attempt) for run in self.admin.history(limit=ALL)}
        self._backup = deepcopy(self.wishes), ended

    def restore(self):
        if self._backup is None:
            return
        self.stores.restore()
        wishes, ended = self._backup
        self.wishes = deepcopy(wishes)
        self.ledger.restored_at = self.stage.now
        self.ledger.handled.clear()
        for process in self.fleet.processes:
            self.fleet.note_mishap(process, "restore")
            self.fleet.disturb(process)
            process.database.has_lost_connection = True
        for account in self.ledger.accounts.values():
            for call in account.calls:
                call.is_forgotten |= (call.id, call.attempt) not in ended

    # What users do.

    def edit_report(self):
        if "report" not in self.jobs:
            return
        payload = {"edition": next(self._numbers)}
        cron_time = app.every(app.PERIODS["report"])
        self.admin.register(
            JobConfig(cron_time, name="report", task="work", payload=payload, missed="run_all")
        )
        self.wishes.editions.append((self.stage.now if self.wishes.editions else -inf, payload))

    def book_reminder(self, seconds=5):
        now, payload = self.stage.now, {"booking": next(self._numbers)}
        at = now + seconds * SECOND
        self.admin.register(JobConfig(to_date(at), name="reminder", task="work", payload=payload))
        standing = {when: each for when, each in self.wishes.bookings.items() if when <= now}
        self.wishes.bookings = standing | {at: payload}

    def pause_or_resume(self, name="work"):
        if name not in (*self.jobs, "work", "rated"):
            return
        pauses = self.wishes.pauses
        if (since := self.wishes.paused_since(name)) is None:
            self.admin.pause(name)
            pauses[name] = [*pauses.get(name, ()), (self.stage.now, inf)]
        else:
            self.admin.resume(name)
            pauses[name][-1] = since, self.stage.now

    def enqueue(self, task="work", does="hold", count=1, seconds=0, lock=None, key=None, queue=None):
        options = {name: value for name, value in (("lock", lock), ("queue", queue)) if value}
        for _ in range(count):
            payload = {"order": next(self._numbers)}
            run = self.admin.enqueue(task, payload, at=to_length(seconds * SECOND), key=key, **options)
            series = key and (task, key)
            self._enter(run, Account(task, lock or app.LOCKS.get(task), series, payload, does))

    def trigger(self, name="report"):
        if name in self.jobs and name != "rotate":
            self._enter(self.admin.trigger(name), self._account_of_tick(name, inf))

    def backfill(self, name="report", rerun=False):
        if name not in self.jobs or name == "rotate":
            return
        now = self.stage.now
        known = {run.id for run in self.admin.in_progress(name, ALL)}
        chosen = self.admin.backfill(name, to_date(now - 15 * SECOND), to_date(now), rerun=rerun)
        added = [run for run in self.admin.in_progress(name, ALL) if run.id not in known]
        assert sorted(run.scheduled_at for run in added if run.reason == "backfill") == chosen
        for run in added:
            if run.reason == "backfill":
                self._enter(run, self._account_of_tick(name, inf))

    def rerun(self, run=0):
        in_progress = {each.id for each in self.admin.in_progress(limit=ALL)}
        ended = [
            each
            for each in self.admin.history(limit=20)
            if each.is_final and each.id in self.ledger.accounts.keys() - in_progress and each.job != "rotate"
        ]
        if old := pick(ended, run):
            was = self.ledger.accounts[old.id]
            self._enter(
                self.admin.rerun(old.id), Account(was.name, was.lock, was.series, was.payload, was.does)
            )

    def cancel(self, run=0):
        if chosen := pick(self.admin.in_progress(limit=ALL), run):
            self.admin.cancel(chosen.id)
            self.ledger.cancelled.setdefault(chosen.id, self.stage.now)

    def _enter(self, run, account):
        """A run that was asked for has a new id, unless a waiting one with its key has taken it in."""
        if known := self.ledger.accounts.get(run.id):
            is_twin = account.series and known.series == account.series and run.reason == "enqueue"
            assert is_twin, f"{run!r} has the id of an earlier run"
            assert run.id in self.wishes.ids, f"{run!r} has an id from before the restore"
            self.wishes.merges[run.id] = self.stage.now
        else:
            self.ledger.accounts[run.id] = account
            self.wishes.ids.add(run.id)

    # Checks along the way.

    def _account_of_tick(self, name, at, host=None):
        payload = None
        if name == "report":
            payload = [each for since, each in self.wishes.editions if since < at][-1]
        elif name == "reminder":
            assert at in self.wishes.bookings, f"no reminder is booked for {show(at)}"
            payload = self.wishes.bookings[at]
        return Account(name, app.LOCKS.get(name), (name, host), payload, self.does)

    def _on_tick(self, process, run, payload):
        at = to_time(run.scheduled_at)
        if run.id not in self.ledger.accounts:
            assert run.reason == "schedule", f"nobody asked for {run!r}"
            host = process.host if run.job == "rotate" else None
            self.ledger.accounts[run.id] = self._account_of_tick(run.job, at, host)
        account = self.ledger.accounts[run.id]
        assert (run.job, payload) == (account.name, account.payload or {}), f"{run!r} was given {payload}"
        assert at <= self.stage.now or run.original_id, f"{run!r} began early"
        if run.job == "rotate":
            assert account.series == ("rotate", process.host), f"{run!r} has moved to {process.host}"
        since = self.wishes.paused_since(run.job)
        if since is not None and since < self.stage.now and process in self.fleet.sound():
            assert run.reason != "enqueue", f"{run!r} began during a pause"
            assert run.attempt == 1, f"{run!r} was retried during a pause"
        return account

    def _check_what_shows(self):
        """Once the fleet is calm, it shows what is so, and nothing waits without a reason."""
        fleet, now = self.fleet, self.stage.now
        if now < fleet.disturbed_at + CALM_AFTER or any(each.state == "stopping" for each in fleet.processes):
            return
        runs = self.admin.in_progress(limit=ALL)
        going = {call.id for call in self.ledger.running()}
        for run in runs:
            assert run.state != "running" or run.id in going, f"{run!r} shows as running, and is not"
        problems = self.admin.problems()
        self._check_crashing("crashing" in {problem.kind for problem in problems})
        told = {problem.job for problem in problems if problem.kind != "failing"}
        for run in runs:
            if run.state == "waiting":
                self._check_wait(run, runs, told)
        if not fleet.serving():
            for name in set(self.jobs) - {"rotate"}:
                period = app.PERIODS[name] * SECOND
                edited_at = self.wishes.editions[-1][0] if name == "report" else -inf
                since = max(fleet.disturbed_at, edited_at)
                is_overdue = now > since + period + 10 * MINUTE and name not in self.wishes.pauses
                assert name in told or not is_overdue, f"no process runs {name}, and nothing says so"

    def _check_crashing(self, is_told):
        """Three processes that die one after another are a problem, and two are not."""
        fleet = self.fleet
        since = max(self.stage.now - 14 * MINUTE, self.ledger.restored_at)
        in_a_row, last_death = 0, -inf
        for started, died in fleet.deaths:
            if started >= last_death and started > since:
                in_a_row, last_death = in_a_row + 1, died
        assert is_told or in_a_row < 3, f"{in_a_row} processes died in a row, and no problem says so"
        assert not is_told or sum(map(len, self.ledger.mishaps.values())) >= 3, "nothing is crashing"

    def _check_wait(self, run, runs, told):
        fleet, now, waits_for = self.fleet, self.stage.now, run.waits_for
        story = f"{run!r} waits for {waits_for}"
        account = self.ledger.accounts.get(run.id)
        if run.starts_at:
            assert to_time(run.starts_at) > now - LEASE or not fleet.serving(), story
        elif "resumed" in waits_for:
            assert self.wishes.paused_since(run.job) is not None, story
        elif run.job == "rotate" and "process" in waits_for:
            assert account is None or account.series[1] not in [each.host for each in fleet.serving()], story
        elif "process" in waits_for:
            can_run_all = any(each.queues is None and each.has_every_task for each in fleet.serving())
            assert not can_run_all, story
            is_old = now > max(fleet.disturbed_at + LEASE, self._latest_time(run)) + 10 * MINUTE
            assert run.job in told or not is_old, f"{story}, and no problem says so"
        elif "earlier run" in waits_for:
            assert any(other.job == run.job and other.id != run.id for other in runs), story
        elif "lock" in waits_for:
            lock = waits_for.split("'")[1]
            assert account is None or account.lock in (None, lock), story
            assert any(self._may_hold(other, lock) for other in runs), f"{story}, which nothing holds"
        elif "rate" in waits_for:
            starts = [
                call for each in self.ledger.accounts.values() if each.name == "rated" for call in each.calls
            ]
            assert sum(call.began > now - RATE[1] for call in starts) >= RATE[0], story
        else:
            suspects = [call for call in fleet.running() if call.attempt > 2]
            assert run.attempt > 2, f"{story}, though there are plenty"
            assert suspects, f"{story}, though there are plenty"

    def _may_hold(self, run, lock):
        account = self.ledger.accounts.get(run.id)
        has_lock = run.job == "moving" or lock == (account.lock if account else app.LOCKS.get(run.job))
        return has_lock and (
            run.state == "running" or any(word in run.waits_for for word in ("rate", "worker"))
        )

    def _latest_time(self, run):
        """The latest time from which a run may have been waiting."""
        resumed = [ended for _, ended in self.wishes.pauses.get(run.job, ())]
        if run.reason == "enqueue" and run.attempt == 1 and not resumed and not run.original_id:
            return to_time(run.scheduled_at)
        return self.stage.now

    # The reckoning.

    def wind_up(self):
        fleet = self.fleet
        fleet.is_winding_up = True
        self.mend()
        for process in fleet.serving():
            if process.state == "stopping":
                fleet.shut_down(process)
        if not any(each.queues is None and each.has_every_task for each in fleet.serving()):
            fleet.start(2)
        for name in self.wishes.pauses:
            if self.wishes.paused_since(name) is not None:
                self.pause_or_resume(name)
        self.end_all()
        fleet.advance(CALM_AFTER)
        for _ in range(100):
            if not self.admin.in_progress():
                break
            fleet.advance(1700)
        calm_since = self.stage.now
        fleet.advance(12 * SECOND)
        self._check_what_shows()
        left = [(run, run.waits_for) for run in self.admin.in_progress()]
        assert not left, f"these would wait for ever: {left}"
        assert all(process.scheduler.status().healthy for process in fleet.serving())
        assert len(self.admin.processes()) == len(fleet.serving()), f"alive are {self.admin.processes()}"
        kinds = {problem.kind for problem in self.admin.problems()} - {"failing", "crashing"}
        disagree = "shifting" in self.jobs and len({each.version for each in fleet.serving()}) > 1
        assert kinds == ({"conflict"} if disagree else set()), f"the problems are {self.admin.problems()}"

        history = self.admin.history(limit=ALL)[::-1]
        self._excuse_hosts_that_left(history)
        self.ledger.audit(history, self.wishes.ids)
        self._audit_merges()
        ticks = [run for run in history if run.is_final and run.reason == "schedule"]
        self._audit_ticks(ticks)
        self._audit_calm([run for run in ticks if to_time(run.scheduled_at) > calm_since], calm_since)

    def _excuse_hosts_that_left(self, history):
        """A host that has left owes nothing, so its runs may be cancelled and its handler not told."""
        has_any_left = any(self.ledger.mishaps.values())
        for run in history:
            if run.job == "rotate" and run.outcome == "cancelled" and has_any_left:
                self.ledger.cancelled.setdefault(run.id, 0)
            is_given_up = run.job == "rotate" and run.outcome == "abandoned" and run.is_final
            if is_given_up and not self._has_host_stayed(run):
                self.ledger.handled.setdefault(run.id, 1)

    def _has_host_stayed(self, run):
        """Whether one process has served the host of an `every_host` run ever since it ended."""
        if run.id not in self.ledger.accounts:
            return False
        _, host = self.ledger.accounts[run.id].series
        since = to_time(run.finished_at)
        return any(
            each.host == host and each.started_at <= since and not self.ledger.mishaps_of(each, since, inf)
            for each in self.fleet.serving()
        )

    def _audit_merges(self):
        """A key merges only with work that is still to be done."""
        for id, merged_at in self.wishes.merges.items():
            calls = self.ledger.accounts[id].calls
            is_done_later = any(call.began >= merged_at for call in calls)
            is_excused = id in self.ledger.cancelled or self.admin.get_run(id).outcome == "abandoned"
            assert is_done_later or is_excused, (
                f"run {id} took in another at {show(merged_at)}, and did not run"
            )

    def _audit_ticks(self, runs):
        """Every due tick is accounted for exactly once."""
        now = self.stage.now
        for name in set(self.jobs) - {"rotate"}:
            period = app.PERIODS[name] * SECOND
            pauses = self.wishes.pauses.get(name, ())
            ticks = range(period, now + 1, period)
            due = [at for at in ticks if not any(began < at <= ended for began, ended in pauses)]
            ended = sorted(at for run in runs if run.job == name for at in ticks if _covers(run, at))
            assert ended == due, f"{name} has {list(map(show, ended))} of {list(map(show, due))}"
        shared = Counter((run.job, run.scheduled_at) for run in runs if run.job != "rotate")
        assert set(shared.values()) <= {1}, f"a tick was handed out twice: {shared.most_common(1)}"
        reminders = {to_time(run.scheduled_at): run for run in runs if run.job == "reminder"}
        booked = {at: payload for at, payload in self.wishes.bookings.items() if at <= now}
        assert {at: run.payload for at, run in reminders.items()} == booked, f"the reminders are {reminders}"
        assert not {run.outcome for run in reminders.values()} & set(NOT_QUEUED)
        on_hosts = Counter(
            (self.ledger.accounts[run.id].series, run.scheduled_at)
            for run in runs
            if run.job == "rotate" and run.id in self.ledger.accounts
        )
        assert set(on_hosts.values()) <= {1}, f"a host ran a tick twice: {on_hosts.most_common(1)}"

    def _audit_calm(self, runs, since):
        """In the calm, every tick has run: by the newest process's schedule, and on each host."""
        assert {str(run.outcome) for run in runs} <= {"succeeded"}, f"in the calm there were {runs}"
        serving = self.fleet.serving()
        if "shifting" in self.jobs:
            period = app.SHIFTING[max(serving, key=lambda each: each.declared_at).version] * SECOND
            due = [at for at in range(0, self.stage.now + 1, period) if at > since]
            ran = [to_time(run.scheduled_at) for run in runs if run.job == "shifting"]
            assert ran == due, "the newest process's schedule is not in force"
        if "rotate" in self.jobs:
            hosts = sorted(self.ledger.accounts[run.id].series[1] for run in runs if run.job == "rotate")
            assert hosts == sorted(each.host for each in serving), f"rotate ran on {hosts}"


def _covers(run, at):
    return to_time(run.scheduled_at) <= at <= to_time(run.last_scheduled_at)
