"""When jobs are due, in memory. Jobs with the same schedule and policy share one search and one alarm."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import inf
from typing import TypeAlias

from ontick.runtime.due import Due, sort_due
from ontick.runtime.member import Member
from ontick.runtime.policy import Policy
from ontick.runtime.timer import Alarm, Timer
from ontick.schedule import Timeline

# While more runs than this wait for a worker, a group whose last ticks are among them is left for later, and
# then follows the `missed` policy. Recording each tick as overlapped would take the time that the workers need.
BACKLOG = 5000
_BACKLOG_PAUSE = 0.02


class Group:
    __slots__ = ("due", "in_line", "last_due", "members", "policy", "timeline")

    def __init__(self, timeline: Timeline, policy: Policy, due: float) -> None:
        self.timeline, self.policy, self.due, self.last_due = timeline, policy, due, -inf
        self.members: dict[Member, None] = {}
        self.in_line: Sequence[object] = ()


# Makes runs of the due ticks, and returns for each priority what is left of them in the workers' line.
Admit: TypeAlias = Callable[[Collection[tuple[Group, Due]], float], dict[int, Sequence[object]]]


class Timetable:
    """Keeps an alarm for each instant at which jobs are due. Every method is called under the lock."""

    def __init__(
        self,
        timer: Timer,
        admit: Admit,
        retire: Callable[[Member], None],
        line_exceeds: Callable[[int], bool],
    ) -> None:
        self._timer, self._admit, self._retire, self._line_exceeds = timer, admit, retire, line_exceeds
        self._groups: dict[Member, Group] = {}
        self._open: dict[tuple[Timeline, Policy], Group] = {}
        self._slots: dict[float, tuple[Alarm, dict[Group, None]]] = {}

    def members(self) -> list[Member]:
        return list(self._groups)

    def due_of(self, member: Member) -> float | None:
        return group.due if (group := self._groups.get(member)) else None

    def last_due_of(self, member: Member) -> float:
        return max(member.last_due, group.last_due if (group := self._groups.get(member)) else -inf)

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
        if group and group.due <= self._timer.clock.time() and group.due in self._slots:
            self._fire(group.due, may_wait=False)  # due, but the timer has not come round yet
        if group := self._groups.pop(member, None):
            member.note_due(max(member.last_due, group.last_due))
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
        is_overloaded = may_wait and any(group.in_line for group in groups) and self._line_exceeds(BACKLOG)
        dues = []
        for group in groups:
            if is_overloaded and group.in_line:
                self._place(group, _BACKLOG_PAUSE)
            else:
                policy = group.policy
                dues.append(
                    (group, sort_due(group.timeline, policy, instant, now, now - policy.threshold / 1000))
                )
        lines = self._admit(dues, now)
        for group, due in dues:
            group.last_due, group.in_line = due.latest(instant), lines.get(group.policy.priority, ())
            if due.following is None:
                group.due = inf
                for member in list(group.members):
                    self.remove(member)
                    self._retire(member)
            else:
                group.due = due.following
                self._place(group)
