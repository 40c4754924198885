"""A schedule's ticks, each with what a person would want to be told about it."""

from collections import defaultdict, deque
from datetime import date, datetime
from typing import NamedTuple

from ontick.schedule import CronTime
from ontick.schedule.clock_changes import clock_change
from ontick.schedule.days_off import day_of, days_off


class Tick(NamedTuple):
    at: datetime
    remarks: list[str]


def remarked(cron_time: CronTime, start: datetime, ticks: list[datetime]) -> list[Tick]:
    """The ticks from `start` on, with the holidays and clock changes that move them or leave them out."""
    closed = sorted(days_off(cron_time, start, ticks), key=lambda each: each.day)
    left_out = deque(each for each in closed if each.moved_to is None)
    moved: dict[date, list[str]] = defaultdict(list)
    for each in closed:
        if each.moved_to:
            moved[each.moved_to].append(f"moved from {_day(each.day)} ({each.reason()})")

    found = []
    for tick in ticks:
        day = day_of(cron_time, tick)
        remarks = moved.pop(day, [])
        while left_out and left_out[0].day < day:
            holiday = left_out.popleft()
            remarks.append(f"no run on {_day(holiday.day)} ({holiday.reason()})")
        remarks.append(clock_change(cron_time, tick))
        found.append(Tick(tick, list(filter(None, remarks))))
    return found


def _day(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b}"
