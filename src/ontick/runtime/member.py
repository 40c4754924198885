"""A job as its owner holds it: the definition in force, and whether it is started."""

from math import inf

from ontick import clock as time_source
from ontick.clock import Clock
from ontick.model import jobs
from ontick.model.spec import JobSpec
from ontick.runtime.attempt import JobState


class Member:
    """The changing side of a job. Only its own methods write it, under the runtime's lock."""

    __slots__ = (
        "_clock",
        "handle",
        "history_from",
        "is_active",
        "last_due",
        "owes_on_complete",
        "spec",
        "state",
    )

    def __init__(self, spec: JobSpec, handle: object = None) -> None:
        self.spec = spec
        self.state = JobState(is_paused=spec.work.policy.starts_paused)
        self.history_from = -inf  # Runs of its `state` that ended before this were a removed namesake's.
        self.handle = handle  # its `CronJob`
        self.is_active = False
        self.owes_on_complete = True
        self.last_due: float | None = None  # the last tick that a timetable in memory has handed out
        self._clock: Clock | None = None

    @property
    def name(self) -> str:
        return self.spec.work.name

    @property
    def awaits(self) -> bool:
        return self.spec.work.is_coroutine or self.state.awaits

    def define(self, spec: JobSpec) -> None:
        self.spec = spec

    def give_handle(self, handle: object) -> None:
        self.handle = handle

    def activate(self, clock: Clock) -> None:
        if self._clock is not clock:  # what it remembers of another clock's time means nothing here
            self.last_due, self._clock = None, clock
        self.is_active = self.owes_on_complete = True

    def deactivate(self) -> None:
        self.is_active = False

    def note_due(self, last_due: float | None) -> None:
        self.last_due = last_due

    def take_on_complete(self) -> bool:
        """True once for each start."""
        owes, self.owes_on_complete = self.owes_on_complete, False
        return owes

    def take_runs_of(self, removed: "Member") -> None:
        """Take over the runs of a namesake that was removed, so as not to overlap them."""
        is_paused = self.state.is_paused
        self.state, removed.state = removed.state, self.state
        self.state.is_paused = is_paused
        self.history_from = time_source.current.time()

    def succeed(self, old: "Member") -> None:
        """Take over another job's runs and its place in time, so as neither to overlap nor to repeat them."""
        was_paused = old.state.is_paused
        self.take_runs_of(old)
        self.state.is_paused = jobs.is_paused_after_edit(
            was_paused, old.spec.work.policy, self.spec.work.policy
        )
        self.last_due, self._clock, self.history_from = old.last_due, old._clock, old.history_from
