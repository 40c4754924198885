"""The timetable in memory. Jobs with the same schedule and policy share one search and one alarm."""

import gc
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from math import inf

from ontick.runtime.due import first_due, settle
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.logs import log
from ontick.runtime.policy import Policy
from ontick.runtime.runner import Runner
from ontick.runtime.timer import CORRECTION, CORRECTION_NOTICE, Alarm, Timer
from ontick.schedule import Timeline

_MANY_JOBS = 1000


class Group:
    __slots__ = ("due", "entries", "last_due", "policy", "timeline")

    def __init__(self, timeline: Timeline, policy: Policy, due: float, last_due: float) -> None:
        self.timeline, self.policy, self.due, self.last_due = timeline, policy, due, last_due
        self.entries: dict[Entry, None] = {}


class MemoryTimetable:
    def __init__(self, timer: Timer, runner: Runner) -> None:
        self._timer, self._runner = timer, runner
        self._open: dict[tuple[Timeline, Policy], Group] = {}
        self._slots: dict[float, tuple[Alarm, dict[Group, None]]] = {}
        timer.on_correction = self._follow_correction

    def add(self, entry: Entry) -> None:
        now = min(self._timer.clock.time(), entry.changing_since)
        if entry.cron_time.real_date:
            after = entry.last_due  # a date that has just passed is a late tick like any other
        else:  # after a step back, starting again must not repeat a tick
            after = entry.last_due if now < entry.last_due <= now + CORRECTION else now
        due = first_due(entry.timeline, entry.policy, after)
        if due is None:
            self._runner.retire(entry)
            return
        key = (entry.timeline, entry.policy)
        group = self._open.get(key)
        if group is None or group.due != due:
            group = self._open[key] = Group(*key, due, entry.last_due)
            self._place(group)
        group.entries[entry] = None
        entry.group, entry.timeline = group, group.timeline  # an equal one, so that all share it

    def remove(self, entry: Entry) -> None:
        group = entry.group
        if group and group.due <= self._timer.clock.time() and group.due in self._slots:
            self._fire(group.due)  # due, but the timer has not come round yet: it must be accounted for
        if group := entry.group:
            entry.group = None
            entry.last_due = max(entry.last_due, group.last_due)
            del group.entries[entry]
            if not group.entries:
                self._close(group)

    def _place(self, group: Group) -> None:
        slot = self._slots.get(group.due)
        if slot is None:
            slot = self._slots[group.due] = self._timer.call_at(group.due, partial(self._fire, group.due)), {}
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

    def _fire(self, instant: float) -> None:
        alarm, groups = self._slots.pop(instant)
        alarm.cancel()
        # Thousands of new runs would set off many collections that find no garbage. Surviving those would
        # make the runs old, and so bring on full collections, each about as long as the burst itself.
        is_burst = len(self._runner.entries) > _MANY_JOBS and gc.isenabled()
        if is_burst:
            gc.disable()
        try:
            self._admit(groups, instant)
        finally:
            if is_burst:
                gc.enable()

    def _admit(self, groups: Iterable[Group], instant: float) -> None:
        now = max(self._timer.clock.time(), instant)
        ready: defaultdict[int, list[Attempt]] = defaultdict(list)
        for group in groups:
            timeline, policy = group.timeline, group.policy
            due = settle(timeline, policy, instant, now, now - policy.threshold / 1000)
            self._runner.admit(group.entries, timeline.zone, policy, due, ready[policy.priority])
            group.last_due = due.latest(instant)
            if due.following is None:
                group.due = inf
                for entry in list(group.entries):
                    self.remove(entry)
                    self._runner.retire(entry)
            else:
                group.due = due.following
                self._place(group)
        for priority, runs in ready.items():
            self._runner.enqueue(runs, priority)

    def _follow_correction(self) -> None:
        self._runner.reporter.aside(partial(log.warning, CORRECTION_NOTICE))
        for entry in [entry for entry in self._runner.entries if entry.group]:
            self.remove(entry)
            entry.last_due = -inf
            self.add(entry)
