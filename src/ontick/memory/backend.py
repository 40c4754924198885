"""The backend in memory. It keeps jobs on the timetable, and turns their ticks into runs."""

import logging
from collections.abc import Collection, Sequence
from functools import partial
from operator import attrgetter
from weakref import WeakSet

from ontick import clock
from ontick.errors import CronError
from ontick.interpreter.lock import in_forked_child
from ontick.interpreter.threads import host_name
from ontick.memory.history import History
from ontick.memory.queue import MemoryQueue
from ontick.memory.run import MemoryRun
from ontick.memory.timetable import Group, Timetable
from ontick.model import jobs
from ontick.model.admission import Admission, Load, admit, count_skips
from ontick.model.due import Due, jitter
from ontick.model.jobs import JobRecord
from ontick.model.policy import Policy
from ontick.model.problems import Fault
from ontick.model.runs import is_in_series
from ontick.model.spec import JobSpec, Work
from ontick.run import Outcome, Reason
from ontick.runtime.attempt import JobState, Occasion
from ontick.runtime.backend import Health, Parts
from ontick.runtime.member import Member
from ontick.ticks.function import Call, do_nothing

log = logging.getLogger("ontick")

_IDLE = Load()
_ADMISSION = attrgetter("admission")


class _Decision:
    """What becomes of one tick of all the jobs that are alike."""

    __slots__ = ("admission", "is_late", "is_overlapped", "occasion", "takes_turn")

    def __init__(self, admission: Admission, policy: Policy, *, is_patient: bool) -> None:
        self.admission = admission
        self.is_late = admission.is_late
        self.is_overlapped = admission.is_overlapped
        self.occasion = Occasion(admission.instant, is_late=admission.is_late, is_patient=is_patient)
        self.takes_turn = is_in_series(policy, Reason.schedule, is_owed=admission.is_owed)


class MemoryBackend:
    """A `Backend`. Every method but `join`, `save` and `keep` is called under the runtime's lock."""

    def __init__(self, history: History | None = None, *, keeps_output: bool = False) -> None:
        self.queue = MemoryQueue(history, keeps_output=keeps_output)
        self.faults: dict[str, Fault] = {}  # These jobs have stopped, as their schedule cannot be followed.
        self.timetable: Timetable | None = None
        _BACKENDS.add(self)

    def bind(self, parts: Parts) -> None:
        self.queue.parts, self.queue.host = parts, host_name()
        line_exceeds = parts.runner.workers.exceeds
        self.timetable = Timetable(parts.timer, self._admit_due, parts.retire, line_exceeds, self._note_fault)
        parts.timer.on_correction.append(self._follow_correction)
        # Runs that come due together meet their locks together, so that the earliest goes first.
        parts.timer.after_turn.append(self.queue.move_on)

    def join(self, members: Sequence[Member]) -> None:
        pass

    def begin(self) -> None:
        self.queue.begin_all()

    def check(self, spec: JobSpec, old: Member | None) -> None:
        if spec.timeline.is_one_off:
            record = None if old is None else self.record_of(old)
            if jobs.is_refused(record, spec.timeline, spec.work.policy, clock.current.time()):
                raise jobs.past_date_error(spec.work.name, spec.cron_time)

    def save(self, member: Member, spec: JobSpec, *, was_stopped: bool = False) -> None:
        pass

    def keep(self, member: Member) -> None:
        pass

    def attach(self, member: Member, since: float | None = None) -> None:
        self.faults.pop(member.name, None)
        if member.state.runs:  # An edit may have paused or resumed it.
            self.queue.follow_pause(member.state)
        if member.state.is_paused:
            return
        try:
            job = self._defined_at(member, self.queue.now() if since is None else since)
        except CronError as error:
            self._note_fault(member, error)
            self._parts.retire(member)
        else:
            self._schedule(member, job)

    def detach(self, member: Member) -> None:
        if self.timetable:
            self.timetable.remove(member)

    def withdraw(self, member: Member) -> None:
        self.faults.pop(member.name, None)
        self.queue.cancel(self.queue.of_job(member.state), "later")

    def fire(self, member: Member, *, here: bool) -> Call:
        if member.state.is_paused and not here:
            return do_nothing
        occasion = Occasion(self.queue.now(), Reason.trigger, is_fired=True)
        run = self.add_by_hand(member.state, member.spec.work, occasion)
        if here:
            return self.queue.take_here(run)
        self.queue.move_on()
        return do_nothing

    def learn_task(self, name: str) -> None:
        pass

    def halt(self) -> Call:
        self.queue.halt()
        return do_nothing

    def health(self) -> Health:
        return Health()

    # For `MemoryLedger`.

    def record_of(self, member: Member) -> JobRecord:
        """A job as the model sees it. One that is not on the timetable is shown as if it were started now."""
        due = self.timetable.due_of(member) if self.timetable else None
        if self.timetable is None or due is None:
            return self._defined_at(member, self.queue.now())
        spec = member.spec
        return JobRecord(spec.timeline, spec.work.policy, False, due, self.timetable.last_due_of(member))

    def set_paused(self, member: Member, paused: bool) -> None:
        state = member.state
        if state.is_paused == paused:
            return
        if paused:
            self.detach(member)
        elif member.is_active:
            job, passed_date = jobs.resume(self.record_of(member), self.queue.now())
            if passed_date is not None:
                self.add_by_hand(state, member.spec.work, Occasion(passed_date, is_patient=True))
            self._schedule(member, job)
        state.is_paused = paused
        self.queue.follow_pause(state)

    def add_by_hand(self, job: JobState, work: Work, occasion: Occasion) -> MemoryRun:
        """Admit a run that the timetable did not make. The caller then has the queue move on."""
        now = self.queue.now()
        load = _IDLE if occasion.reason is Reason.backfill and job.runs else _load_of(job)
        [admission] = admit(work.policy, Due([occasion.scheduled]), load, is_patient=occasion.is_patient)
        if admission.is_overlapped:
            run = self.queue.skip(job, work, occasion, Outcome.overlapped, now)
            self._report([run])
            return run
        if occasion.reason is not Reason.backfill:
            job.skips = count_skips(job.skips, load, ())
        series = job if is_in_series(work.policy, occasion.reason, is_owed=False) else None
        return self.queue.add(job, work, occasion, series, now, now)

    # Admitting ticks.

    @property
    def _parts(self) -> Parts:
        assert self.queue.parts is not None
        return self.queue.parts

    def _defined_at(self, member: Member, now: float) -> JobRecord:
        timeline, policy = member.spec.timeline, member.spec.work.policy
        old = JobRecord(timeline, policy, member.state.is_paused, None, member.last_due)
        return jobs.define(old, timeline, policy, now)

    def _schedule(self, member: Member, job: JobRecord) -> None:
        member.note_due(job.last_due)
        if job.next_due is None:
            self._parts.retire(member)
        elif self.timetable:
            self.timetable.add(member, job.next_due)

    def _admit_due(self, dues: Collection[tuple[Group, Due]], now: float) -> None:
        overlapped: list[MemoryRun] = []
        late: list[MemoryRun] = []
        for group, due in dues:
            if due.missed:
                self._record_missed(group, due.missed, now)
            self._admit_group(group, due, now, overlapped, late)
        self._report(overlapped)
        if late:
            self._parts.reporter.late(late, now)

    def _admit_group(
        self, group: Group, due: Due, now: float, overlapped: list[MemoryRun], late: list[MemoryRun]
    ) -> None:
        """The jobs of a group that have the same load share one decision. Most often all are idle."""
        policy, add = group.policy, self.queue.add
        is_patient, has_jitter = group.timeline.is_one_off, bool(policy.jitter)
        decisions: dict[Load, list[_Decision]] = {}
        for member in group.members:
            job, work = member.state, member.spec.work
            if due.wide:
                work = work._replace(timeline=due.timeline(group.timeline))
            load = _IDLE
            if job.runs:
                self.queue.place_due_runs(job, now)
                load = _load_of(job)
            decision = decisions.get(load)
            if decision is None:
                decision = decisions[load] = _decide(policy, due, load, is_patient=is_patient)
            if job.runs or job.skips:
                job.skips = count_skips(job.skips, load, map(_ADMISSION, decision))
            for tick in decision:
                if tick.is_overlapped:
                    overlapped.append(self.queue.skip(job, work, tick.occasion, Outcome.overlapped, now))
                    continue
                run_at = now + jitter(policy, due, now, _chance()) if has_jitter else now
                run = add(job, work, tick.occasion, job if tick.takes_turn else None, now, run_at)
                if tick.is_late:
                    late.append(run)

    def _record_missed(self, group: Group, stretch: tuple[float, float], now: float) -> None:
        first, last = stretch
        occasion = Occasion(first, last_scheduled=last)
        missed = [
            self.queue.skip(member.state, member.spec.work, occasion, Outcome.missed, now)
            for member in group.members
        ]
        self._report(missed, next(iter(group.members)).spec.cron_time.source)

    def _report(self, skipped: Sequence[MemoryRun], schedule: object = None) -> None:
        parts = self.queue.parts
        if skipped and parts and not parts.timer.is_closed:
            parts.reporter.skipped(skipped, lambda run: schedule)

    def _note_fault(self, member: Member, error: CronError) -> None:
        message = f"Job {member.name!r} has stopped, as its next tick cannot be found: {error}"
        self.faults[member.name] = Fault(member.name, self.queue.now(), message)
        self._parts.reporter.in_background(partial(log.error, "%s", message, extra={"job": member.name}))

    def _follow_correction(self) -> None:
        self._parts.reporter.in_background(partial(log.warning, jobs.CORRECTION_NOTICE))
        for member in self.timetable.members() if self.timetable else ():
            job = jobs.follow_correction(self.record_of(member), self.queue.now())
            self.detach(member)
            self._schedule(member, job)


def _decide(policy: Policy, due: Due, load: Load, *, is_patient: bool) -> list[_Decision]:
    admissions = admit(policy, due, load, is_patient=is_patient)
    return [_Decision(each, policy, is_patient=is_patient) for each in admissions]


def _load_of(job: JobState) -> Load:
    counted = [run.occasion.is_late for run in job.runs if run.occasion.reason != "backfill"]
    return Load(runs=len(counted), late=sum(counted))


def _chance() -> float:
    from random import random  # Only a job with jitter needs it.

    return random()


def _in_child() -> None:
    for backend in _BACKENDS:
        backend.queue.reset()
        backend.timetable = None


_BACKENDS: WeakSet[MemoryBackend] = WeakSet()
in_forked_child(_in_child)
