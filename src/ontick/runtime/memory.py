"""The backend in memory: it admits due ticks, and keeps each run until it may start."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from math import inf
from weakref import WeakSet

from ontick import clock
from ontick.interpreter.lock import in_forked_child
from ontick.interpreter.threads import host_name
from ontick.run import Outcome, Reason
from ontick.runtime import rules
from ontick.runtime.attempt import WAITING, Attempt, Interruption, JobState, Occasion
from ontick.runtime.backend import Health, Parts
from ontick.runtime.due import Due, comes_too_late, jitter, next_due, opening_due, past_date_error
from ontick.runtime.failure import failure_at
from ontick.runtime.history import History
from ontick.runtime.member import Member
from ontick.runtime.policy import Policy
from ontick.runtime.spec import JobSpec, Work
from ontick.runtime.timer import CORRECTION_NOTICE
from ontick.runtime.timetable import Group, Timetable
from ontick.runtime.turns import Turns
from ontick.ticks.function import Call, do_nothing

log = logging.getLogger("ontick")


class MemoryBackend:
    """A `Backend`, and the `Source` of its runs. Every method is called under the runtime's lock.

    It outlives its engines, so a run can wait in it for its scheduler's next start.
    """

    is_durable = False
    may_begin: Callable[[], bool] | None = None

    def __init__(self, history: History | None = None, *, keeps_output: bool = False) -> None:
        self.history, self.keeps_output = history, keeps_output
        self.paused: set[str] = set()
        self.parts: Parts | None = None
        self.timetable: Timetable | None = None
        self.started_at: float | None = None  # None unless it is started
        self._reset()
        _BACKENDS.add(self)

    def _reset(self) -> None:
        self.host = ""
        self.added: dict[int, Attempt] = {}  # the runs in progress that `add` made, or that are retries
        self.keyed: dict[tuple[str, str], Attempt] = {}
        self.starts: dict[Attempt, float] = {}  # when each run that waits for a time may start
        self._held: dict[Attempt, None] = {}
        self._turns = Turns()
        self._stopped: set[Attempt] = set()  # running when their job was stopped, so not to be retried
        self._ids = count(10**15 + int.from_bytes(os.urandom(6)))  # so that no other process has the same
        self.parts = self.timetable = self.started_at = None

    # As a `Backend`.

    def bind(self, parts: Parts) -> None:
        self.parts, self.host = parts, host_name()
        self.timetable = Timetable(parts.timer, self._admit, parts.retire, parts.runner.workers.exceeds)
        parts.timer.on_correction.append(self._follow_correction)

    def join(self, members: Sequence[Member]) -> None:
        pass

    def begin(self) -> None:
        self.started_at = self.now()
        self.resume(list(self._held))

    def check(self, spec: JobSpec, old: Member | None) -> None:
        if spec.cron_time.real_date:
            last_due = (
                -inf if old is None else self.timetable.last_due_of(old) if self.timetable else old.last_due
            )
            is_behind = old and old.spec.timeline != spec.timeline and not spec.timeline.after(last_due)
            if is_behind or comes_too_late(spec.timeline, spec.work.policy, clock.current.time()):
                raise past_date_error(spec.work.name, spec.cron_time)

    def save(self, member: Member, spec: JobSpec, *, was_stopped: bool = False) -> None:
        pass

    def keep(self, member: Member) -> None:
        pass

    def attach(self, member: Member, since: float | None = None) -> None:
        spec = member.spec
        if spec.work.name not in self.paused:
            now = self.now() if since is None else since
            self._schedule(
                member, opening_due(spec.cron_time, spec.timeline, spec.work.policy, now, member.last_due)
            )

    def detach(self, member: Member) -> None:
        if self.timetable:
            self.timetable.remove(member)

    def withdraw(self, member: Member) -> None:
        self._stopped.update(run for run in member.state.runs if run.is_going)
        self.cancel([run for run in member.state.runs if run.phase in WAITING])

    def fire(self, member: Member, *, here: bool) -> Call:
        work, job = member.spec.work, member.state
        if not here and work.name in self.paused:
            return do_nothing
        if here and job.runs and work.policy.wait_for_completion:
            self._skip([self._new(job, work, Occasion(self.now(), Reason.trigger))], Outcome.overlapped)
            return do_nothing
        ready: list[Attempt] = []
        self.add(job, work, Occasion(self.now(), Reason.trigger), ready=ready if here else None, now_too=True)
        return partial(self._parts.runner.run_here, ready[0]) if ready else do_nothing

    def learn_task(self, name: str) -> None:
        pass

    def halt(self, members: Iterable[Member]) -> Call:
        """Cancel what waits, except the runs that are never overlapped: those wait for the next start."""
        self.started_at = None
        runner = self._parts.runner
        self._stopped.update(runner.running)
        of_jobs = (run for member in members for run in member.state.runs)
        runs = dict.fromkeys((*of_jobs, *self.added.values()))
        mine = [run for run in runs if run.source is self and run.phase in WAITING]
        for run in mine:
            if run.occasion.is_patient and run.phase not in ("held", "behind"):
                self._hold(run)
        dropped = [run for run in mine if not run.occasion.is_patient]
        self.cancel([run for run in dropped if run.number == 1])
        self._give_up([run for run in dropped if run.number > 1])
        if kept := sum(run.phase in WAITING for run in mine):
            message = "Runs that wait in memory (%d) are lost unless the scheduler is started again"
            self._parts.reporter.in_background(partial(log.warning, message, kept))
        return do_nothing

    def health(self) -> Health:
        return Health()

    # As the `Source` of its runs.

    def keep_result(self, attempt: Attempt, result: object) -> None:
        pass

    def may_retry(self, attempt: Attempt) -> bool:
        return attempt not in self._stopped

    def reported(self, attempt: Attempt) -> None:
        if self.history is not None:
            self.history.add(attempt)
        if attempt.occasion.key is not None and attempt.retry_in is None:  # its tick may be stuck for ever
            del self.keyed[attempt.work.name, attempt.occasion.key]

    def release(self, attempt: Attempt) -> None:
        if attempt.retry_in is not None:
            self._retry(attempt, attempt.retry_in)
        else:
            if self._turns.taken:
                self._pass_turn(attempt)
            was_added = self.added.pop(attempt.id, None)
            if was_added and attempt.started is None and attempt.occasion.key is not None:
                del self.keyed[attempt.work.name, attempt.occasion.key]
        if self._stopped:
            self._stopped.discard(attempt)

    def outlived(self, attempt: Attempt) -> None:
        pass

    # For `MemoryLedger`.

    def now(self) -> float:
        return (self._parts.timer.clock if self.started_at is not None else clock.current).time()

    def add(
        self,
        job: JobState | None,
        work: Work,
        occasion: Occasion,
        *,
        ready: list[Attempt] | None = None,
        now_too: bool = False,
        is_dated: bool = False,
    ) -> Attempt:
        """Admit one run. If it may start, it goes into `ready`, or else in line.

        With `now_too`, as for `fire_on_tick`, it does not wait for the backend to be started. With
        `is_dated`, it waits for its scheduled time.
        """
        overlaps = (
            job is not None and not occasion.is_patient and _overlaps(job, work.policy, occasion, False)
        )
        attempt = self._new(job, work, occasion)
        if overlaps:
            self._skip([attempt], Outcome.overlapped)
        else:
            if is_dated and occasion.scheduled > self.now():
                self.starts[attempt] = occasion.scheduled
            self._place(attempt, ready, now_too=now_too)
        return attempt

    def blocked(self) -> Iterator[Attempt]:
        """The runs of jobs that wait for a retry or a lock."""
        yield from (run for run in self.starts if run.job and run.number > 1 and run.phase == "delayed")
        yield from (run for run in self._turns.waiting() if run.job and run.work.policy.lock)

    def set_paused(self, member: Member, paused: bool) -> None:
        spec, name = member.spec, member.name
        if paused:
            self.detach(member)
            self.paused.add(name)
            for run in member.state.runs[:]:
                if run.number > 1 and run.phase in WAITING and run.phase != "held":
                    self._hold(run)
        elif name in self.paused:
            self.paused.remove(name)
            self.resume([run for run in member.state.runs if run.phase == "held"])
            if member.is_active and spec.cron_time.real_date:  # a date that passed meanwhile is not lost
                self._resume_one_off(member)
            elif member.is_active:
                self._schedule(member, next_due(spec.timeline, spec.work.policy, self.now(), member.last_due))

    def resume(self, held: Sequence[Attempt]) -> None:
        for run in held:
            del self._held[run]
            run.move("in line")
            self._place(run)

    def cancel(self, runs: Sequence[Attempt]) -> None:
        """End runs for good, whether they wait or are running."""
        for run in runs:
            if run.is_going:
                self._stopped.add(run)
                self._parts.runner.cut_short(run, Interruption("cancel"))
        waiting = [run for run in runs if run.phase in WAITING]
        for run in waiting:
            self._take_back(run)
            self.starts.pop(run, None)
            self._held.pop(run, None)
        self._skip(waiting, Outcome.cancelled)

    # Admitting and placing.

    @property
    def _parts(self) -> Parts:
        assert self.parts is not None
        return self.parts

    def _new(self, job: JobState | None, work: Work, occasion: Occasion) -> Attempt:
        return self._track(Attempt(next(self._ids), self, job, work, occasion))

    def _track(self, attempt: Attempt) -> Attempt:
        self.added[attempt.id] = attempt
        if attempt.occasion.key is not None:
            self.keyed[attempt.work.name, attempt.occasion.key] = attempt
        return attempt

    def _schedule(self, member: Member, due: float | None) -> None:
        if due is None:
            self._parts.retire(member)
        elif self.timetable:
            self.timetable.add(member, due)

    def _resume_one_off(self, member: Member) -> None:
        spec = member.spec
        due = opening_due(spec.cron_time, spec.timeline, spec.work.policy, self.now(), member.last_due)
        if due is not None and due <= self.now():
            member.note_due(due)
            self.add(member.state, spec.work, Occasion(due, is_patient=True))
            due = None
        self._schedule(member, due)

    def _admit(self, dues: Collection[tuple[Group, Due]], now: float) -> None:
        ready: defaultdict[int, list[Attempt]] = defaultdict(list)
        overlapped: list[Attempt] = []
        late: list[Attempt] = []
        for group, due in dues:
            if due.missed:
                stretch = Occasion(due.missed[0], last_scheduled=due.missed[1])
                runs = [
                    Attempt(next(self._ids), self, each.state, each.spec.work, stretch)
                    for each in group.members
                ]
                self._skip(runs, Outcome.missed, next(iter(group.members)).spec.cron_time.source)
            self._admit_group(group, due, now, ready[group.policy.priority], overlapped, late)
        self._skip(overlapped, Outcome.overlapped)
        if late:
            self._parts.reporter.late(late, now)
        for priority, runs in ready.items():
            if runs:
                self._parts.runner.line_up(runs, priority)

    def _admit_group(
        self,
        group: Group,
        due: Due,
        now: float,
        ready: list[Attempt],
        overlapped: list[Attempt],
        late: list[Attempt],
    ) -> None:
        policy, ids = group.policy, self._ids
        has_jitter, has_lock = policy.jitter > 0, policy.lock is not None
        idle = {member for member in group.members if not member.state.runs} if len(due.instants) > 1 else ()
        is_patient = due.following is None and next(iter(group.members)).spec.cron_time.real_date
        for index, instant in enumerate(due.instants):
            is_late = index < due.late
            occasion = Occasion(
                instant, Reason.schedule, None, is_late and policy.missed == "run_all", is_patient
            )
            takes_turns = rules.takes_turns(policy, Reason.schedule, is_owed=occasion.is_owed)
            for member in group.members:
                job = member.state
                is_busy = bool(job.runs)
                overlaps = is_busy and not is_patient and _overlaps(job, policy, occasion, member in idle)
                attempt = Attempt(next(ids), self, job, member.spec.work, occasion)
                if overlaps:
                    overlapped.append(attempt)
                    continue
                if is_late:
                    late.append(attempt)
                if has_jitter:
                    self.starts[attempt] = now + jitter(policy, due, now)
                    self._place(attempt, ready)
                elif not (takes_turns and (is_busy or has_lock)) or self._turns.take(attempt):
                    ready.append(attempt)

    def _place(self, attempt: Attempt, ready: list[Attempt] | None = None, *, now_too: bool = False) -> None:
        """Have a run wait for the first of these that it lacks: a start, its time, its turn, a worker."""
        work = attempt.work
        is_paused = attempt.number > 1 and attempt.job is not None and work.name in self.paused
        if is_paused or (self.started_at is None and not now_too):
            self._hold(attempt)
        elif (start := self.starts.get(attempt)) is not None:
            self._delay(attempt, start, now_too)
        elif self._turns.take(attempt):
            if ready is None:
                self._parts.runner.line_up((attempt,), work.policy.priority)
            else:
                ready.append(attempt)

    def _hold(self, attempt: Attempt) -> None:
        self._take_back(attempt)
        attempt.move("held")
        self._held[attempt] = None
        if attempt.number > 1:
            self._release_lock(attempt)

    def _delay(self, attempt: Attempt, start: float, now_too: bool) -> None:
        def go_on() -> None:
            del self.starts[attempt]
            attempt.alarms = ()
            attempt.move("in line")
            self._place(attempt, now_too=now_too)

        timer = self._parts.timer
        is_dated = attempt.job is None and attempt.number == 1  # a retry or a jitter is a length of time
        attempt.move("delayed")
        attempt.alarms = (
            timer.call_at(start, go_on) if is_dated else timer.call_later(start - self.now(), go_on),
        )

    def _take_back(self, attempt: Attempt) -> None:
        for alarm in attempt.alarms:
            alarm.cancel()
        attempt.alarms = ()
        if self.parts:
            self.parts.runner.withdraw(attempt)

    def _pass_turn(self, attempt: Attempt) -> None:
        if (follower := self._turns.pass_on(attempt)) is not None:
            self._place(follower, now_too=not follower.occasion.is_patient)

    def _release_lock(self, attempt: Attempt) -> None:
        if not rules.keeps_turn(attempt.work.policy, attempt.occasion.reason):
            self._pass_turn(attempt)

    def _retry(self, failed: Attempt, delay: float) -> None:
        retry = Attempt(
            failed.id, self, failed.job, failed.work, failed.occasion, failed.number + 1, failed.failures
        )
        self._track(retry)
        if failed in self._stopped:  # its job was stopped after the retry was decided
            self.cancel([retry])
        else:
            if retry.work.policy.lock is None:
                self._turns.take(retry)  # the failed attempt had the turn unrecorded, and the retry keeps it
            self._release_lock(retry)
            self.starts[retry] = self.now() + delay
            self._place(retry, now_too=True)

    def _skip(self, attempts: Sequence[Attempt], outcome: Outcome, schedule: object = None) -> None:
        """End runs that never began."""
        if not attempts:
            return
        now = self.now()
        for attempt in attempts:  # all of them first, so that none is handed a turn by another
            attempt.conclude(outcome, now)
        for attempt in attempts:
            attempt.end()
        if self.history is not None:
            self.history.add_skipped(attempts)
        if self.parts and not self.parts.timer.is_closed:
            self.parts.reporter.skipped(attempts, lambda run: schedule)

    def _give_up(self, retries: Sequence[Attempt]) -> None:
        """End retries at a shutdown. Their ticks have failed, and their handlers have not been told."""
        reporter = self._parts.reporter
        for run in retries:
            run.failure = failure_at(InterruptedError("a shutdown came before its retry"))
        self.cancel(retries)
        for run in retries:
            if handler := run.work.error_handler:
                reporter.in_background(
                    partial(reporter.call_handler, handler, run.snapshot(), reporter.loop_of(run))
                )

    def _follow_correction(self) -> None:
        self._parts.reporter.in_background(partial(log.warning, CORRECTION_NOTICE))
        for member in self.timetable.members() if self.timetable else ():
            self.detach(member)
            member.note_due(-inf)
            self.attach(member)


def _overlaps(job: JobState, policy: Policy, occasion: Occasion, was_idle: bool) -> bool:
    counted = [run.occasion.is_owed for run in job.runs if run.occasion.reason != "backfill"]
    return rules.overlaps(policy, len(counted), sum(counted), is_owed=occasion.is_owed, was_idle=was_idle)


def _in_child() -> None:
    for backend in _BACKENDS:
        backend._reset()


_BACKENDS: WeakSet[MemoryBackend] = WeakSet()
in_forked_child(_in_child)
