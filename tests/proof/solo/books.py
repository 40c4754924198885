"""The test's own books. They are told of each command and each tick, and work out what must follow.

They are written from the manual, and share no code with ontick's model.
"""

from collections import defaultdict
from math import inf

from tests.proof.solo import gates
from tests.proof.solo.records import Account, Ending, Job
from tests.proof.stage import CHANCE, HOUR, MINUTE, SECOND, show, to_time

STUCK_AFTER = 3 * SECOND  # past a time limit
POSTPONEMENT = 95_700
MOST_WORKERS = 512
MOST_IN_PROGRESS = 100
CORRECTION = 3 * HOUR  # After a longer step back, jobs follow the new time.


class Books:
    def __init__(self, tasks, worker_count):
        self.tasks = tasks  # the options of each
        self.worker_count = worker_count or MOST_WORKERS
        self.now = 0
        self.has_gone_back = False
        self.has_had_a_tie = False
        self.jobs = {}
        self.paused_tasks = set()
        self.accounts = []
        self.open = []
        self.starts = defaultdict(list)  # of each function's runs that have a rate
        self.news = []  # each account and ending that has yet to be looked for in history
        self._by_id = {}

    def running(self):
        return [run for run in self.open if run.is_running]

    def waiting(self, name=None):
        return [run for run in self.open if not run.is_running and name in (None, run.name)]

    def runs_of(self, name):
        return [run for run in self.open if run.name == name]

    def account_of(self, run):
        """A `Run` with a new id must be one that the books expect."""
        if run.id in self._by_id:
            return self._by_id[run.id]
        facts = run.job, run.reason, to_time(run.scheduled_at), run.payload
        for account in self.accounts:
            if (
                account.id is None
                and (account.name, account.reason, account.scheduled, account.payload) == facts
            ):
                return self.bind(account, run.id)
        raise AssertionError(f"nothing called for {run!r} with the payload {run.payload}")

    def bind(self, account, id):
        assert self._by_id.setdefault(id, account) is account, f"{account} has the id of {self._by_id[id]}"
        assert account.id in (None, id), f"{account} has two ids"
        account.id = id
        return account

    # Time.

    def pass_to(self, time):
        """Go through all that comes due up to this time."""
        while self.now < time:
            gates.review_the_waiting(self)
            self._note_turns()
            self.now = min(time, *(moment for moment in self._moments() if moment > self.now), time)
            for run in self.running():
                self._keep_time_limit(run)
            for job in self.jobs.values():
                if job.next_tick == self.now and not job.is_paused:
                    self._hand_out(job, [self.now])

    def jump(self, length):
        """The wall clock steps forward, as after a suspend. Time limits go by elapsed time."""
        gates.review_the_waiting(self)
        self.now += length
        for run in self.running():
            if run.deadline is not None:
                run.deadline += length
        for job in sorted(self.jobs.values(), key=lambda job: job.next_tick or 0):
            self._catch_up(job)

    def set_back(self, length):
        self.now -= length
        self.has_gone_back = True
        for job in self.jobs.values():
            # A paused job is corrected only if its last tick is now that far ahead.
            if length > CORRECTION and not (job.is_paused and job.last_tick <= self.now + CORRECTION):
                job.last_tick = self.now
                if job.next_tick is not None:
                    job.last_tick = -inf
                    job.next_tick = job.definition.timetable.after(self.now)

    def confuses_namesakes(self):
        """A job's runs are told from those of a removed namesake by their times, which a step back spoils."""
        return self.has_gone_back and any(job.made > -inf for job in self.jobs.values())

    def _moments(self):
        for job in self.jobs.values():
            if job.next_tick is not None:
                yield job.next_tick
        for run in self.open:
            if not run.is_running:
                yield run.due
                if run.options.rate:
                    yield from (start + run.options.rate[1] for start in self.starts[run.function])
            elif run.deadline is not None:
                yield from (run.deadline, run.deadline + STUCK_AFTER)

    def _keep_time_limit(self, run):
        if run.deadline is None or run.has_last_word:
            return
        if self.now == run.deadline:
            run.is_asked_to_end = True
            run.timed_out_at = self.now
            if run.failures >= run.options.retries:  # Otherwise how it ends decides whether it is retried.
                self._record(run, "timed_out", is_final=True)
        elif self.now == run.deadline + STUCK_AFTER:
            self._record(run, "timed_out", is_final=True)

    def _note_turns(self):
        leaders = {}
        for run in sorted(self.open, key=lambda run: (not run.is_running, run.attempt == 1, run.number)):
            leaders.setdefault(run.series, run)
        for run in leaders.values():
            run.turn_came = min(run.turn_came, self.now)

    # Jobs.

    def refuses(self, name, definition):
        """A one-off date that is well past, or behind the job's last tick, is a mistake."""
        timetable = definition.timetable
        if timetable.once is None:
            return False
        job = self.jobs.get(name)
        if job and job.definition.timetable == timetable:
            return False
        if job and timetable.time_of(timetable.once) <= job.last_tick:
            return True
        leeway = max(definition.options.threshold or 0, 0 if definition.options.missed == "skip" else MINUTE)
        return timetable.time_of(timetable.once) < self.now - leeway

    def define(self, name, definition, run_on_init=False):
        job = self.jobs.get(name)
        is_same = job is not None and job.definition.timetable == definition.timetable
        was_started = job is None or job.definition.options.start
        had_runs = any(run.name == name for run in self.accounts)
        job = self.jobs.setdefault(name, Job(name, definition, self.now if had_runs else -inf))
        job.definition = definition
        if definition.options.start != was_started:
            job.is_paused = was_started
            is_same = False
        if not is_same:
            job.next_tick = self._first_tick(job)
        if run_on_init:
            self.trigger(name)
        self._catch_up(job)

    def _first_tick(self, job):
        """A one-off date, or a `start_at` that is itself a tick, is a late tick if it has just passed."""
        timetable = job.definition.timetable
        if timetable.once is not None:
            return timetable.after(max(job.last_tick, -100 * HOUR))
        start = timetable.time_of(timetable.start_at)
        has_just_passed = start is not None and max(job.last_tick, self.now - MINUTE) < start <= self.now
        if has_just_passed and start == timetable.after(start - 1):
            return start
        return timetable.after(max(self.now, job.last_tick))

    def pause(self, name):
        if name in self.jobs:
            self.jobs[name].is_paused = True
        else:
            self.paused_tasks.add(name)

    def resume(self, name):
        self.paused_tasks.discard(name)
        job = self.jobs.get(name)
        if not (job and job.is_paused):
            return
        job.is_paused = False
        timetable = job.definition.timetable
        if timetable.once is None and job.definition.options.skips_none and job.last_tick > float("-inf"):
            job.next_tick = timetable.after(job.last_tick)
            self._catch_up(job)
        elif timetable.once is None:
            job.next_tick = timetable.after(max(self.now, job.last_tick))
        elif job.next_tick is not None and job.next_tick <= self.now:
            self._hand_out(job, [job.next_tick], is_resumed=True)

    def remove(self, name):
        del self.jobs[name]
        for run in self.runs_of(name):
            run.may_retry = False
            if not run.is_running:
                self.cancel(run)

    def _catch_up(self, job):
        if job.next_tick is not None and job.next_tick <= self.now and not job.is_paused:
            self._hand_out(job, job.definition.timetable.between(job.next_tick, self.now))

    def _hand_out(self, job, ticks, *, is_resumed=False):
        """Ticks that come due together do not overlap each other. A date that a pause held is not late."""
        options, timetable = job.definition.options, job.definition.timetable
        job.last_tick = ticks[-1]
        job.next_tick = timetable.after(ticks[-1])
        late = [tick for tick in ticks if tick < self.now - (options.threshold or 0) and not is_resumed]
        skipped = {"skip": late, "run_once": late[:-1], "run_all": []}[options.missed]
        if skipped:
            self._close(self.add_run_of(job, "schedule", skipped[0], last_scheduled=skipped[-1]), "missed")
        is_patient = timetable.once is not None
        was_idle = not self._overlaps(job)
        for tick in ticks[len(skipped) :]:
            is_owed = tick in late and options.missed == "run_all"
            overlaps = self._overlaps(job) and not (was_idle or is_owed or is_patient)
            due = self.now if overlaps or is_resumed else self.now + self._jitter(job)
            run = self.add_run_of(job, "schedule", tick, due=due, is_late=tick in late, is_patient=is_patient)
            job.skips = job.skips + 1 if overlaps else 0
            if overlaps:
                self._close(run, "overlapped")

    def _jitter(self, job):
        room = inf if job.next_tick is None else job.next_tick - self.now
        return round(CHANCE * min(job.definition.options.jitter, room))

    def _overlaps(self, job):
        """A backfill's runs do not count, and a tick that meets owed ones takes its turn after them."""
        runs = [run for run in self.runs_of(job.name) if run.reason != "backfill"]
        options = job.definition.options
        if options.skips_none or (options.missed == "run_all" and any(run.is_late for run in runs)):
            return False
        if len(runs) >= MOST_IN_PROGRESS:
            return True
        return bool(runs) and options.wait_for_completion

    def trigger(self, name, scheduled=None):
        job = self.jobs[name]
        overlaps = scheduled is None and self._overlaps(job)
        run = self.add_run_of(job, "trigger", self.now if scheduled is None else scheduled)
        run.is_patient = scheduled is not None
        if overlaps:
            self._close(run, "overlapped")
        return run

    def ticks_to_backfill(self, name, first, last, rerun):
        job = self.jobs[name]
        passed_over = {run.scheduled for run in self.runs_of(name)}
        for run in [] if rerun else self.accounts:
            ending = run.endings[-1] if run.name == name and run.endings else None
            if ending and ending.outcome == "succeeded" and ending.finished >= job.made:
                passed_over.add(run.scheduled)
        ticks = job.definition.timetable.between(first, min(last, self.now))
        return [tick for tick in ticks if tick not in passed_over]

    def add_run_of(self, job, reason, scheduled, **facts):
        definition = job.definition
        if reason != "backfill" and all(run.reason == "backfill" for run in self.runs_of(job.name)):
            job.skips = 0  # The runs that made it skip are over.
        facts = {"due": self.now, "payload": definition.payload, "timetable": definition.timetable} | facts
        return self._add(
            name=job.name,
            reason=reason,
            scheduled=scheduled,
            options=definition.options,
            does=definition.does,
            function=definition.task or job.name,
            **facts,
        )

    # Enqueued runs.

    def waiting_with_key(self, task, key):
        return [run for run in self.waiting(task) if key is not None and run.key == key]

    def enqueue(self, task, due, options, does, **facts):
        facts = {"scheduled": due} | facts
        return self._add(
            name=task, reason="enqueue", due=due, options=options, does=does, function=task, **facts
        )

    def replace(self, run, due, payload, meta):
        run.scheduled = run.due = due
        run.payload = payload
        run.meta = meta
        run.failures = run.postponements = 0
        run.was_replaced = True
        run.in_line_since = run.ready_since = None

    def rerun(self, old):
        """A rerun has the old run's time, window, payload and key, and its job's present options."""
        if old.is_enqueued:
            facts = {"scheduled": old.scheduled, "payload": old.payload, "meta": old.meta, "key": old.key}
            new = self.enqueue(old.name, self.now, old.options, old.does, **facts)
        else:
            job = self.jobs[old.name]
            new = self.add_run_of(job, "trigger", old.scheduled, payload=old.payload, timetable=old.timetable)
        new.original = old
        old.rerun = new
        return new

    def cancel(self, run):
        """A function cannot be killed, so a running run stays in progress after its outcome is known."""
        if run.has_last_word:
            return
        run.timed_out_at = None
        if run.is_running:
            run.is_asked_to_end = True
            self._record(run, "cancelled", is_final=True)
        else:
            self._close(run, "cancelled")

    # Attempts.

    def began(self, run):
        gates.check_beginning(self, run)
        run.started = self.now
        run.in_line_since = run.ready_since = None
        if run.options.time_limit:
            run.deadline = self.now + run.options.time_limit
        if run.options.rate:
            self.starts[run.function].append(self.now)

    def ended(self, run, ending):
        """`ending` is how its function ended. "quit" is to return, having seen `is_cancelled`."""
        assert run.is_running, f"{run} ended at {show(self.now)} without having begun"
        if run.has_last_word:
            self._let_go(run)
        elif run.is_asked_to_end:
            self._fail(run, "timed_out", may_retry=ending not in ("return", "give_up"))
        elif ending == "return":
            self._close(run, "succeeded")
        elif ending.startswith("postpone"):
            self._postpone(run)
        else:
            self._fail(run, "failed", may_retry=ending != "give_up")

    def _fail(self, run, outcome, *, may_retry):
        run.failures += 1
        run.postponements = 0
        if may_retry and run.may_retry and run.failures <= run.options.retries:
            self._try_again(run, outcome, min(run.options.retry_delay * 2 ** (run.failures - 1), HOUR))
        else:
            self._close(run, outcome)

    def _postpone(self, run):
        run.postponements += 1
        self._try_again(run, "postponed", POSTPONEMENT)
        if not run.may_retry:
            self._close(run, "cancelled")

    def _try_again(self, run, outcome, wait):
        self._record(run, outcome, is_final=False)
        run.attempt += 1
        run.due = self.now + wait
        run.started = run.deadline = run.timed_out_at = None
        run.is_by_hand = run.is_asked_to_end = False

    def _add(self, **facts):
        run = Account(number=len(self.accounts) + 1, made=self.now, **facts)
        self.accounts.append(run)
        self.open.append(run)
        return run

    def _close(self, run, outcome):
        self._record(run, outcome, is_final=True)
        self._let_go(run)

    def _let_go(self, run):
        run.is_open = False
        run.left = self.now
        run.started = None
        self.open.remove(run)

    def _record(self, run, outcome, *, is_final):
        ending = Ending(run.attempt, outcome, is_final, run.started, run.timed_out_at or self.now)
        run.endings.append(ending)
        self.news.append((run, ending))
        job = self.jobs.get(run.name)
        if job and outcome == "succeeded":
            job.failing_since = None
        elif job and run.is_given_up:
            job.failing_since = min(ending.finished, job.failing_since or ending.finished)
