"""An app with one scheduler. Its public methods are the steps of a script, and each is entered in the books.

It has the jobs "report", "backup" and "digest", and the tasks "mail", "sync" and "ping", the last of which is
a coroutine. In a script, the lengths of time among the options are milliseconds, and a job's dates
are minutes from the start. Any step takes `by="tick"`, `by="handler"` or `by="listener"`, which makes the
call from there if a tick is being held.
"""

import asyncio
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import fields
from functools import partial, wraps
from math import inf

from greenlet import getcurrent

from ontick import CronError, JobConfig, Scheduler, ShellCommand, current_run
from ontick.memory.history import KEPT_PER_JOB
from tests.proof.script import pick
from tests.proof.solo import audit, gates, queries
from tests.proof.solo.books import MOST_WORKERS, POSTPONEMENT, Books
from tests.proof.solo.records import GIVEN_UP, TICK_SECOND, Definition, Options, Timetable
from tests.proof.stage import MINUTE, SECOND, to_date, to_length, to_time
from tests.proof.stores import connect

TASKS = ("mail", "sync", "ping")
ALL = 100_000
# A store lets a tick be five seconds late, and memory a quarter of one, so no step comes just after a tick.
_QUIET_SECONDS = range(min(TICK_SECOND.values()), max(TICK_SECOND.values()) + 7)
_OPTIONS = {field.name for field in fields(Options)}


class Refused(Exception):
    """The scheduler has refused a call, as the books said that it would."""


class ThinnedHistoryError(Exception):
    """Memory thins a history that is this long, so the books can follow the script no further."""


class App:
    def __init__(self, stage, store):
        self.stage = stage
        self.store = store
        self.scheduler = self.books = None
        self._steps = 0
        self._held = {}  # the greenlet of each tick that is being held
        self._orders = {}  # what is to be done in a run's handler or listener
        self._entered = set()  # the attempts that `around` has been entered for
        self._calls = []
        self._handled = Counter()
        self._heard = Counter()
        self._in_history = set()
        self._looked_at = 0
        self._is_winding_up = False

    def perform(self, step):
        """Returns all that can be seen after the step, in a form that is the same on every backend."""
        self._steps += 1
        arguments = dict(step.arguments)
        by = arguments.pop("by", None)
        replies = []

        def act():
            try:
                replies.append(getattr(self, step.name)(**arguments))
            except Refused as refusal:
                replies.append(str(refusal))

        if self.books:
            self._go_on()
        if by and self._held:
            self._act_from(by, act)
        if not replies:
            act()
        self.stage.advance()
        return {"reply": replies[0], **self._look()}

    def wind_up(self):
        """Once all is served, nothing is left waiting. Returns what can be seen then."""
        self._is_winding_up = True
        for name in [*self.books.jobs, *self.books.paused_tasks]:
            self._go_on()
            self.resume(name)
            self.stage.advance()
        while self._held:
            self._go_on()
            self.end()
            self.stage.advance()
        # Each job is put on `@never`, as a pause would hold back its retries.
        for name, job in list(self.books.jobs.items()):
            if job.next_tick is not None and job.definition.task:
                self.register(name, job.definition.task)
            elif job.next_tick is not None:
                self.add(name)
        for _ in range(50):
            if not self.books.open:
                break
            self.wait(minutes=30)
        seen = self._look()
        assert not self.books.open, f"{list(map(str, self.books.open))} would wait for ever"
        assert len(self.scheduler.history(limit=ALL)) == len(self._in_history), "history has changed"
        return seen

    def close(self):
        self._is_winding_up = True
        for held in list(self._held.values()):
            self.stage.send(held, "return")

    # Setting out, and time.

    def launch(self, worker_count=None, queues=None, **tasks):
        """`tasks` gives the options of each."""
        self.books = Books({name: Options(**tasks.get(name, {})) for name in TASKS}, worker_count)
        self.scheduler = Scheduler(
            store=self.store, time_zone="UTC", worker_count=worker_count, queues=queues, around=[self._around]
        )

        # A limit on concurrency is a function's, so each job and task has a function of its own.
        def mail(**payload):
            return self._tick(payload)

        def sync(**payload):
            return self._tick(payload)

        async def ping(**payload):
            return self._tick(payload, can_hold=False)

        for function in (mail, sync, ping):
            options = _for_ontick(tasks.get(function.__name__, {}))
            self.scheduler.task(function, error_handler=self._handler, **options)
        self.scheduler.add_listener(self._listener)
        self.scheduler.start()

    def wait(self, minutes=0, seconds=0):
        self.stage.advance(minutes * MINUTE + seconds * SECOND)
        self.books.pass_to(self.stage.now)

    def jump(self, minutes=1):
        self.books.jump(minutes * MINUTE)
        self.stage.start(lambda: self.stage.clock.jump(minutes=minutes))

    def set_back(self, minutes=1):
        """The books follow the ticks of jobs through this, and not a run's own times."""
        books = self.books
        if (
            books.open
            or books.has_gone_back
            or any(run.is_enqueued for run in books.accounts)
            or books.starts
        ):
            return
        if any(job.is_paused and job.next_tick is None for job in books.jobs.values()):
            return  # Nothing says whether a finished job would have ticks again by the new time.
        books.set_back(minutes * MINUTE)
        self._looked_at = books.now
        self.stage.start(lambda: self.stage.clock.jump(minutes=-minutes))

    def restart(self):
        """Memory and a store are meant to differ over the runs that a shutdown ends, so there are none."""
        runs = self.books.open
        if self.books.has_gone_back or any(run.is_running or not run.is_patient for run in runs):
            return
        if any(run.options.lock and run.options.rate for run in runs):
            return  # Nothing says whether a run keeps its lock through a stop, while it waits for its rate.
        self.scheduler.stop()
        self.scheduler.start()

    # Ticks that are being held.

    def end(self, run=0, how="return"):
        if account := pick(sorted(self._held, key=_number), run):
            self.stage.send(self._held[account], how)
        return _number(account)

    def overrun(self, run=0, how="return"):
        """End a tick just after its time limit."""
        limited = [each for each in self._held if each.deadline and each.deadline > self.books.now]
        if account := pick(sorted(limited, key=_number), run):
            self.stage.advance(self._moment_after(account.deadline) - self.stage.now)
            self.stage.send(self._held[account], how)
        return _number(account)

    # Jobs.

    def add(self, name="report", does="return", steps=False, run_on_init=False, **given):
        def report(is_opening=False):
            return None if is_opening else self._tick(None)

        def backup(is_opening=False):
            return None if is_opening else self._tick(None)

        def digest(is_opening=False):
            return None if is_opening else self._tick(None)

        tick = {"report": report, "backup": backup, "digest": digest}[name]
        defaults = Options()
        if given.get("uses_window"):
            tick = [partial(tick, is_opening=True), ShellCommand("true $ONTICK_PREVIOUS_SCHEDULED_AT"), tick]
            defaults = Options(missed="run_all")
        elif steps:
            tick = [partial(tick, is_opening=True), tick]
        definition = _define(name, given, defaults, does)
        job = self.books.jobs.get(name)
        # Memory refuses to declare the name of a registered job, while a store lets the code replace it.
        if self._is_unspecified(name, definition) or (job and job.definition.task):
            return
        # Nothing says whether the run at the start goes before a tick that is due at once.
        run_on_init = run_on_init and not job and not given.keys() & {"once", "start_at"}
        self._ask(
            self.scheduler.add,
            _cron_time(definition.timetable),
            tick,
            name=name,
            replace=True,
            run_on_init=run_on_init,
            error_handler=self._handler,
            **_job_options(definition.timetable, given),
            is_refused=self.books.refuses(name, definition),
        )
        self.books.define(name, definition, run_on_init)

    def register(self, name="digest", task="mail", does="return", replace=True, tenant=None, **given):
        register = self._call("register", given.pop("via", None))
        # In memory, a run that its rate has let through keeps that start while it is over its share of the
        # workers. In a store it does not.
        if self.books.tasks[task].rate and self.books.worker_count < MOST_WORKERS:
            given.pop("wait_for_completion", None)
        payload = self._payload(tenant)
        definition = _define(name, given, self.books.tasks[task], does, task, payload)
        options = _job_options(definition.timetable, given)
        config = JobConfig(_cron_time(definition.timetable), name=name, task=task, payload=payload, **options)
        job = self.books.jobs.get(name)
        if job and not replace:
            if job.definition.task and not self.books.refuses(name, definition):
                register(config, replace=False)
            return
        if self._is_unspecified(name, definition):
            return
        is_refused = bool(job and not job.definition.task) or self.books.refuses(name, definition)
        self._ask(register, config, replace=replace, is_refused=is_refused)
        self.books.define(name, definition)

    def set_time(self, name="report", every=None, once=None):
        if not (job := self.books.jobs.get(name)):
            return
        old = job.definition
        timetable = Timetable(TICK_SECOND[name], every, once, old.timetable.start_at, old.timetable.end_at)
        definition = Definition(timetable, old.options, old.does, old.task, old.payload)
        if self._is_unspecified(name, definition):
            return
        is_refused = self.books.refuses(name, definition)
        self._ask(self.scheduler.get(name).set_time, _cron_time(timetable), is_refused=is_refused)
        self.books.define(name, definition)

    def remove(self, name="report"):
        self._ask(self.scheduler.remove, name, is_refused=name not in self.books.jobs)
        self.books.remove(name)

    def unregister(self, name="digest", missing_ok=False, via=None):
        unregister = self._call("unregister", via)
        job = self.books.jobs.get(name)
        if job and not job.definition.task:
            self._ask(unregister, name, is_refused=True)
        self._ask(unregister, name, missing_ok=missing_ok, is_refused=not (job or missing_ok))
        if job:
            self.books.remove(name)

    def pause(self, name="report"):
        job = self.books.jobs.get(name)
        if job and job.next_tick is None and (self.books.has_gone_back or job.definition.options.skips_none):
            return  # Nothing says whether a finished job has ticks again, by a new time or to catch up.
        self._ask(self.scheduler.pause, name, is_refused=name not in (*self.books.jobs, *TASKS))
        self.books.pause(name)

    def resume(self, name="report"):
        self._ask(self.scheduler.resume, name, is_refused=name not in (*self.books.jobs, *TASKS))
        self.books.resume(name)

    def trigger(self, name="report", minutes_ago=None):
        scheduled = None if minutes_ago is None else self.books.now - minutes_ago * MINUTE
        run = self._ask(
            self.scheduler.trigger, name, to_date(scheduled), is_refused=name not in self.books.jobs
        )
        return self._enter(self.books.trigger(name, scheduled), run)

    def fire_on_tick(self, name="report"):
        job = self.books.jobs.get(name)
        if not job:
            return
        # A store triggers a registered job instead, which then counts against the limits.
        options = job.definition.options
        has_limits = (
            self.books.worker_count < MOST_WORKERS or options.concurrency or not options.wait_for_completion
        )
        if job.definition.task and has_limits:
            self.trigger(name)
            return
        run = self.books.trigger(name)
        run.is_by_hand = True
        self.stage.start(self.scheduler.get(name).fire_on_tick)
        run.is_by_hand = run.is_running  # One that must wait is left to the workers.

    def backfill(self, name="report", minutes=5, from_a_tick=False, rerun=False, dry_run=False):
        if name not in self.books.jobs:
            return
        books = self.books
        timetable = books.jobs[name].definition.timetable
        if not timetable.every:
            return
        rerun = rerun or books.confuses_namesakes()
        first = books.now - minutes * MINUTE
        if from_a_tick:
            first = timetable.before(first)
        chosen = self.scheduler.backfill(
            name, to_date(first), to_date(books.now), rerun=rerun, dry_run=dry_run
        )
        expected = books.ticks_to_backfill(name, first, books.now, rerun)
        assert list(map(to_time, chosen)) == expected, f"the backfill has {chosen}, not {expected}"
        for tick in [] if dry_run else expected:
            books.add_run_of(books.jobs[name], "backfill", tick)

    # Runs.

    def enqueue(
        self,
        task="mail",
        does="return",
        seconds=0,
        dated=False,
        key=None,
        replace=False,
        tenant=None,
        **given,
    ):
        """`seconds` is how long from now. With `dated`, that is given as a datetime."""
        via = given.pop("via", None)
        books = self.books
        payload = self._payload(tenant)
        meta = given.pop("meta", None)
        due = books.now + max(seconds, 0) * SECOND
        at = to_date(books.now + seconds * SECOND) if dated else to_length(due - books.now)
        replace = replace and key is not None
        enqueue = self._call("enqueue", via)
        run = enqueue(task, payload, at=at, key=key, replace=replace, meta=meta, **_for_ontick(given))
        if via == "rollback":
            return None
        if twins := books.waiting_with_key(task, key):
            account = self._twin(twins, run)
            if replace:
                books.replace(account, due, payload, meta)
        else:
            options = books.tasks[task].but(**given)
            account = books.enqueue(task, due, options, does, payload=payload, meta=meta, key=key)
        return self._enter(account, run)

    def enqueue_many(self, task="mail", count=2, does="return", seconds=0, tenant=None, meta=None, **given):
        books = self.books
        payloads = [self._payload(tenant) | {"part": part} for part in range(count)]
        at = to_length(seconds * SECOND)
        via = given.pop("via", None)
        ids = self._call("enqueue_many", via)(task, payloads, at=at, meta=meta, **_for_ontick(given))
        if via == "rollback":
            return
        options = books.tasks[task].but(**given)
        for id, payload in zip(ids, payloads, strict=True):
            due = books.now + seconds * SECOND
            books.bind(books.enqueue(task, due, options, does, payload=payload, meta=meta), id)

    def cancel(self, run=0, finished=False):
        if account := pick(self._finished() if finished else self.books.open, run):
            self.scheduler.cancel(account.id)
            self.books.cancel(account)
        return _number(account)

    def cancel_all(self, name="mail", matching=None):
        if name not in (*self.books.jobs, *TASKS):
            return
        count = self.scheduler.cancel_all(name, matching=matching)
        waiting = [run for run in self.books.waiting(name) if run.matches(matching)]
        assert count == len(waiting), f"{count} were cancelled, of {list(map(str, waiting))}"
        for run in waiting:
            self.books.cancel(run)

    def rerun(self, run=0, finished=True, once=False):
        books = self.books
        old = pick(self._finished() if finished else books.open, run)
        if not old or (old.is_open and old.has_last_word) or self._payload_cannot_fit(old):
            return None
        is_refused = old.is_open or not (old.is_enqueued or old.name in books.jobs)
        if once and not is_refused:
            is_refused = old.rerun is not None or old.endings[-1].outcome == "succeeded"
        new = self._ask(self.scheduler.rerun, old.id, once=once, is_refused=is_refused)
        assert self.scheduler.get_run(old.id).rerun_id == new.id, f"{old} does not name its rerun"
        return self._enter(self._rerun_of(old, new), new)

    def rerun_all(self, name="mail", matching=None, minutes=None):
        books = self.books
        if name not in (*books.jobs, *TASKS):
            return
        since = None if minutes is None else books.now - minutes * MINUTE
        given_up = [run for run in books.accounts if run.name == name and run.is_given_up]
        given_up = [run for run in given_up if not (run.is_open or run.rerun)]
        chosen = [
            run for run in given_up if run.matches(matching) and run.endings[-1].finished >= (since or -inf)
        ]
        if any(map(self._payload_cannot_fit, chosen)):
            return
        count = self.scheduler.rerun_all(name, matching=matching, since=to_date(since))
        assert count == len(chosen), f"{count} were rerun, of {list(map(str, chosen))}"
        for old in sorted(chosen, key=lambda run: (run.endings[-1].finished, run.number)):
            new = self.scheduler.get_run(self.scheduler.get_run(old.id).rerun_id)
            books.bind(self._rerun_of(old, new), new.id)

    def ask(self, about="history", **arguments):
        """Make one of the queries that the look after each step leaves out."""
        return getattr(queries, about)(self.scheduler, self.books, **arguments)

    # What ontick calls.

    def _tick(self, payload, *, can_hold=True):
        run = current_run()
        account = None
        with self.stage.watched():
            self.books.pass_to(self.stage.now)
            account = self.books.account_of(run)
            audit.check_facts(account, run)
            assert (run.attempt, payload) == (account.attempt, account.payload), (
                f"{account} is run as {run!r}"
            )
            self._entered.remove((run.id, run.attempt))
            self.books.began(account)
            self._calls.append((self.books.now, account.number, run.attempt))
        if self.stage.faults:
            return None
        plan = account.does.split()
        ending = "return" if self._is_winding_up else plan[min(run.attempt, len(plan)) - 1]
        if ending == "hold" and can_hold:
            self._held[account] = getcurrent()
            ending = self.stage.hold()
            del self._held[account]
        with self.stage.watched():
            self.books.pass_to(self.stage.now)
            if ending == "heed":
                assert run.is_cancelled == account.is_asked_to_end, f"is_cancelled is wrong for {account}"
                ending = "quit" if run.is_cancelled else "return"
            self.books.ended(account, "return" if ending == "hold" else ending)
        self.stage.finish(ending, POSTPONEMENT)
        return account.number

    @contextmanager
    def _around(self, run):
        self._entered.add((run.id, run.attempt))
        yield

    def _handler(self, error):
        self._be_told("handler", current_run(), self._handled)

    def _listener(self, run):
        self._be_told("listener", run, self._heard)

    def _be_told(self, role, run, told):
        with self.stage.watched():
            told[run.id, run.attempt] += 1
            in_history = self.scheduler.history(run.job, ALL, since=run.finished_at)
            assert run in in_history, f"a {role} was told of {run!r} before history had it"
            act = self._orders.pop((role, run.id), None)
            # A run that can begin at this very moment would race with the call, which is then made later.
            if act and all(gates.is_sure_to_wait(self.books, each) for each in self.books.waiting()):
                act()

    # The rest.

    def _go_on(self):
        """Move to the next step's moment, which nothing else shares."""
        moment = self._moment_after(self.stage.now)
        while moment // SECOND % 60 in _QUIET_SECONDS:
            moment += SECOND
        self.stage.advance(moment - self.stage.now)
        self.books.pass_to(moment)

    def _moment_after(self, time):
        """It is even, so that half of a length is whole milliseconds too."""
        return time - time % 100 + 100 + 2 * self._steps % 100

    def _act_from(self, role, act):
        account = min(self._held, key=_number)
        if role == "tick":
            self.stage.send(self._held[account], act)
        else:
            self._orders[role, account.id] = act
            self.stage.send(self._held[account], "give_up" if role == "handler" else "fail")
            self.stage.advance()
            self._orders.clear()
        self.stage.raise_fault()

    def _look(self):
        books = self.books
        books.pass_to(self.stage.now)
        gates.review_the_waiting(books)
        if sum(len(run.endings) for run in books.accounts) > 2 * KEPT_PER_JOB:
            raise ThinnedHistoryError
        recent = self.scheduler.history(limit=ALL, since=to_date(self._looked_at))
        rows = [run for run in recent if (run.id, run.attempt) not in self._in_history]
        # A run that is stuck is recorded a while after the time at which it counts as having ended.
        unrecorded = [
            run.timed_out_at for run in books.running() if run.timed_out_at and not run.has_last_word
        ]
        self._looked_at = min([books.now, *unrecorded]) - SECOND
        seen = {
            "tie": books.has_had_a_tie,
            "calls": sorted(self._calls),
            "history": audit.check_history(books, rows),
            "in progress": audit.check_in_progress(books, self.scheduler.in_progress(limit=ALL)),
            "jobs": audit.check_jobs(books, self.scheduler.jobs),
            "problems": audit.check_problems(books, self.scheduler.problems()),
        }
        self._calls = []
        self._in_history.update((run.id, run.attempt) for run in rows)
        heard = Counter((run.id, run.attempt) for run in rows)
        given_up = Counter((run.id, run.attempt) for run in rows if run.is_final and run.outcome in GIVEN_UP)
        assert self._heard == heard, f"the listener was not told once of each of {rows}"
        assert self._handled == given_up, f"the handler was not told once of each that is given up in {rows}"
        self._heard.clear()
        self._handled.clear()
        return seen

    def _ask(self, call, *arguments, is_refused, **options):
        try:
            answer = call(*arguments, **options)
        except CronError as error:
            assert is_refused, f"{call.__name__} was refused: {error}"  # noqa: PT017
            raise Refused(type(error).__name__) from None
        assert not is_refused, f"{call.__name__} should have been refused"
        return answer

    def _call(self, name, via):
        """A method that goes `via` "async", or a caller's transaction that ends in "commit" or "rollback"."""
        method = getattr(self.scheduler, name)

        @wraps(method)
        def call(*arguments, **options):
            if via == "async":
                return asyncio.run(getattr(self.scheduler, f"a{name}")(*arguments, **options))
            if via and self.store:
                with closing(connect(self.store)) as connection:
                    connection.execute("BEGIN")
                    answer = method(*arguments, connection=connection, **options)
                    connection.execute(via)
                return answer
            if via == "rollback":
                return None
            return method(*arguments, **options)

        return call

    def _is_unspecified(self, name, definition):
        """After a step back, a job that is finished or keeps its schedule may count from either time."""
        job = self.books.jobs.get(name)
        if not (job and self.books.has_gone_back):
            return False
        return job.next_tick is None or job.definition.timetable == definition.timetable

    def _payload_cannot_fit(self, run):
        """A declared job and a registered one cannot repeat each other's runs."""
        job = self.books.jobs.get(run.name)
        return job and bool(run.payload) != bool(job.definition.task)

    def _enter(self, account, run):
        self.books.bind(account, run.id)
        audit.check_facts(account, run)
        return account.number, run.outcome

    def _twin(self, twins, run):
        """A key merges only with work that waits."""
        for twin in twins:
            if twin.id == run.id:
                return twin
        raise AssertionError(f"{run!r} was added beside {list(map(str, twins))}")

    def _rerun_of(self, old, new):
        if twins := self.books.waiting_with_key(old.name, old.key):
            twin = old.rerun = self._twin(twins, new)
            if old.endings[-1].started is not None and old.scheduled > twin.scheduled:
                twin.scheduled, twin.payload, twin.meta = old.scheduled, old.payload, old.meta
                twin.was_replaced = True
            return twin
        return self.books.rerun(old)

    def _finished(self):
        """Newest first."""
        finished = [run for run in self.books.accounts if run.id and not run.is_open]
        return sorted(finished, key=lambda run: (run.endings[-1].finished, run.number), reverse=True)

    def _payload(self, tenant):
        return {"step": self._steps, "tenant": tenant}


def _number(account):
    return account and account.number


def _define(name, given, defaults, does, task=None, payload=None):
    dates = {key: value for key, value in given.items() if key not in _OPTIONS}
    options = {key: value for key, value in given.items() if key in _OPTIONS}
    if "threshold" in options:
        options.setdefault("missed", "skip")
    return Definition(Timetable(TICK_SECOND[name], **dates), defaults.but(**options), does, task, payload)


def _cron_time(timetable):
    if timetable.every:
        return f"{timetable.second} */{timetable.every} * * * *"
    if timetable.once is not None:
        return to_date(timetable.time_of(timetable.once))
    return "@never"


def _job_options(timetable, given):
    options = _for_ontick({key: given[key] for key in given.keys() & _OPTIONS - {"uses_window"}})
    for bound in ("start_at", "end_at"):
        if bound in given:
            options[bound] = to_date(timetable.time_of(given[bound]))
    return options


def _for_ontick(options):
    options = dict(options)
    for key in options.keys() & {"retry_delay", "time_limit", "jitter"}:
        options[key] = to_length(options[key])
    if "rate" in options:
        options["rate"] = "{}/{}ms".format(*options["rate"])
    return options
