"""When jobs are due, in memory. Jobs with the same schedule and policy share one search and one alarm."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeAlias

from ontick.errors import CronError
from ontick.model.due import Due, sort_due, sort_known
from ontick.model.jobs import is_owed
from ontick.model.policy import Policy
from ontick.runtime.attempt import Phase
from ontick.runtime.member import Member
from ontick.runtime.timer import Alarm, Timer
from ontick.schedule import Timeline

# While more runs than this wait for a worker, a group whose last ticks are among them is held back.
# Recording each of its next ticks as overlapped would take the time that the workers need.
BACKLOG = 5000
# For this many seconds a group that is held back loses no tick, as they only wait for workers. After that
# they follow the `missed` policy, so one record stands for several.
LONGEST_LAG = 5.0
_BACKLOG_PAUSE = 0.01


class Group:
    __slots__ = ("due", "is_held", "last_due", "members", "policy", "timeline")

    def __init__(self, timeline: Timeline, policy: Policy, due: float) -> None:
        self.timeline, self.policy, self.due = timeline, policy, due
        self.last_due: float | None = None
        self.members: dict[Member, None] = {}
        self.is_held = False

    def last_phase(self) -> Phase | None:
        """The phase of its last member's run, which is the last that workers take."""
        runs = next(reversed(self.members)).state.runs
        return runs[0].phase if runs else None


Admit: TypeAlias = Callable[[Collection[tuple[Group, Due]], float], None]  # makes runs of the due ticks


class Timetable:
    """Keeps an alarm for each instant at which jobs are due. Every method is called under the lock."""

    def __init__(
        self,
        timer: Timer,
        admit: Admit,
        retire: Callable[[Member], None],
        line_exceeds: Callable[[int], bool],
        on_fault: Callable[[Member, CronError], None],
    ) -> None:
        self._on_fault = on_fault
        self._timer, self._admit, self._retire, self._line_exceeds = timer, admit, retire, line_exceeds
        self._groups: dict[Member, Group] = {}
        self._open: dict[tuple[Timeline, Policy], Group] = {}
        self._slots: dict[float, tuple[Alarm, dict[Group, None]]] = {}

    def members(self) -> list[Member]:
        return list(self._groups)

    def due_of(self, member: Member) -> float | None:
        return group.due if (group := self._groups.get(member)) else None

    def last_due_of(self, member: Member) -> float | None:
        group = self._groups.get(member)
        if group is None or group.last_due is None:
            return member.last_due
        return group.last_due

    def add(self, member: Member, due: float) -> None:
        key = (member.spec.timeline, member.spec.work.policy)
        group = self._open.get(key)
        if group is None or group.due != due:
            group = self._open[key] = Group(*key, due)
            self._place(group)
        group.members[member] = None
        self._groups[member] = group

    def remove(self, member: Member) -> None:
        group = self._groups.get(member)
        # Its ticks may be due although the timer has not come round yet.
        now = self._timer.clock.time()
        while group and group.members and is_owed(group.due, now) and group.due in self._slots:
            self._fire(group.due, may_wait=False)
        self._leave(member)

    def _leave(self, member: Member) -> None:
        member.note_due(self.last_due_of(member))
        if group := self._groups.pop(member, None):
            del group.members[member]
            if not group.members:
                self._close(group)

    def _place(self, group: Group, pause: float = 0) -> None:
        slot = self._slots.get(group.due)
        if slot is None:
            fire = partial(self._fire, group.due)
            alarm = self._timer.call_later(pause, fire) if pause else self._timer.call_at(group.due, fire)
            slot = self._slots[group.due] = alarm, {}
        slot[1][group] = None

    def _close(self, group: Group) -> None:
        if self._open.get(key := (group.timeline, group.policy)) is group:
            del self._open[key]
        if slot := self._slots.get(group.due):
            alarm, groups = slot
            groups.pop(group, None)
            if not groups:
                alarm.cancel()
                del self._slots[group.due]

    def _fire(self, instant: float, *, may_wait: bool = True) -> None:
        alarm, groups = self._slots.pop(instant)
        alarm.cancel()
        now = max(self._timer.clock.time(), instant)
        is_overloaded = may_wait and self._line_exceeds(BACKLOG)
        may_lag = may_wait and now - instant < LONGEST_LAG
        dues = []
        for group in groups:
            lags = group.is_held and may_lag
            if (lags and group.last_phase()) or (is_overloaded and group.last_phase() == "in line"):
                group.is_held = True
                self._place(group, _BACKLOG_PAUSE)
                continue
            until = instant if lags else now
            late_before = until - group.policy.threshold / 1000
            try:
                due = sort_due(group.timeline, group.policy, instant, until, late_before)
            except CronError as error:  # Its calendar has run out of data.
                for member in group.members:
                    self._on_fault(member, error)
                due = sort_known(group.timeline, group.policy, instant, until, late_before)
            group.is_held = lags and due.following is not None and due.following <= now
            dues.append((group, due))
        self._admit(dues, now)
        for group, due in dues:
            group.last_due = due.latest(instant)
            if due.following is None:
                for member in list(group.members):
                    self._leave(member)
                    self._retire(member)
            else:
                group.due = due.following
                self._place(group)
