"""When a set of jobs will start, minute by minute, and where they pile up."""

from collections import Counter
from collections.abc import Iterable

from ontick.config.job_config import JobConfig, checked_timing
from ontick.schedule import Timeline
from ontick.schedule.zones import Zone


class Agenda:
    """The runs after `start`, through `end`. A minute is given as the timestamp at which it begins.

    `time_zone` is for the jobs that name none.
    """

    def __init__(
        self, configs: Iterable[JobConfig], start: float, end: float, time_zone: Zone | None
    ) -> None:
        stretches = {config.name: _stretch(config, start, end, time_zone) for config in configs}
        sharing = Counter(stretches.values())
        found = {stretch: _minutes(*stretch) for stretch in sharing}
        self.minutes = {name: found[stretch] for name, stretch in stretches.items()}
        self.load: Counter[int] = Counter()  # how many jobs start in each minute
        for stretch, jobs in sharing.items():
            self.load.update(found[stretch] if jobs == 1 else dict.fromkeys(found[stretch], jobs))

    def busiest(self, most: int) -> list[tuple[int, list[str]]]:
        """The minutes in which most jobs start together, with their names. Each group is given once."""
        groups: dict[tuple[str, ...], int] = {}
        sets = {id(minutes): set(minutes) for minutes in self.minutes.values()}
        for minute in sorted(self.load, key=lambda minute: (-self.load[minute], minute))[:100]:
            if self.load[minute] > 1 and len(groups) < most:
                names = tuple(name for name, minutes in self.minutes.items() if minute in sets[id(minutes)])
                groups.setdefault(names, minute)
        return [(minute, list(names)) for names, minute in groups.items()]


def _stretch(config: JobConfig, start: float, end: float, zone: Zone | None) -> tuple[Timeline, float, float]:
    return checked_timing(config, zone).timeline, start, end if config.start else start


def _minutes(timeline: Timeline, start: float, end: float) -> list[int]:
    minutes = []
    while (instant := timeline.after(start)) is not None and instant <= end:
        minutes.append(int(instant // 60 * 60))
        start = minutes[-1] + 59.9995  # no two runs are closer than a millisecond
    return minutes
