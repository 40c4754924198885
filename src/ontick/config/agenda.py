"""When a set of jobs will start, minute by minute, and where they pile up."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ontick.config.job_config import JobConfig, checked_timing
from ontick.schedule import Timeline
from ontick.schedule.zones import Zone

_MINUTES_TRIED = 100


class Pile(NamedTuple):
    """Jobs that start in the same minute."""

    minute: int
    names: list[str]


class Agenda:
    """The runs after `start`, through `end`. A minute is given as the timestamp at which it begins.

    `time_zone` is for the jobs that name none.

    Attributes:
        minutes: The minutes in which each job starts, by its name. A paused job has none.
        load: How many jobs start in each minute.
    """

    def __init__(
        self, configs: Iterable[JobConfig], start: float, end: float, time_zone: Zone | None
    ) -> None:
        self.minutes: dict[str, list[int]] = {}
        self.load: Counter[int] = Counter()
        # Jobs that share a schedule are searched for and counted together.
        sharing: dict[Timeline, list[str]] = {}
        for config in configs:
            self.minutes[config.name] = []
            if config.start:
                timeline = checked_timing(config, time_zone).timeline
                sharing.setdefault(timeline, []).append(config.name)
        for timeline, names in sharing.items():
            minutes = _minutes(timeline, start, end)
            self.minutes.update(dict.fromkeys(names, minutes))
            self.load.update(dict.fromkeys(minutes, len(names)))

    def busiest(self, most: int) -> list[Pile]:
        """The minutes in which most jobs start together. Each group of jobs is given once."""
        piles: list[Pile] = []
        by_load = sorted(self.load, key=lambda minute: (-self.load[minute], minute))
        for minute in by_load[:_MINUTES_TRIED]:
            if self.load[minute] == 1 or len(piles) == most:
                break
            names = [name for name, minutes in self.minutes.items() if _has(minutes, minute)]
            if all(pile.names != names for pile in piles):
                piles.append(Pile(minute, names))
        return piles


def _minutes(timeline: Timeline, start: float, end: float) -> list[int]:
    minutes = []
    instant = timeline.after(start)
    while instant is not None and instant <= end:
        minute = int(instant // 60 * 60)
        minutes.append(minute)
        instant = timeline.after(minute + 59.9995)  # No two runs are closer than a millisecond.
    return minutes


def _has(minutes: list[int], minute: int) -> bool:
    index = bisect_left(minutes, minute)
    return index < len(minutes) and minutes[index] == minute
