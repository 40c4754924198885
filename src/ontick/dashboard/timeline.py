"""Where runs and coming ticks lie on the overview's timeline. Places are percentages of its width."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ontick.dashboard.visit import link
from ontick.dashboard.wording import OUTCOMES, lasting, moment, stretch
from ontick.errors import CronError
from ontick.job import CronJob
from ontick.run import Outcome, Run
from ontick.runtime.activity import Activity
from ontick.schedule import timeline_of
from ontick.words import plural

SPANS = {"hour": 3600, "day": 86400, "week": 7 * 86400}

_LABEL_EVERY = {"hour": timedelta(minutes=10), "day": timedelta(hours=4), "week": timedelta(days=1)}
_PAST_STEPS, _COMING_STEPS = 120, 30  # what is closer together than a step is drawn as one band
_THINNEST = 0.5
_LAYERS = ["skipped", "good", "bad"]  # so that a failure is never painted over


class Mark(NamedTuple):
    x: float
    width: float
    tone: str
    title: str
    link: str
    key: str  # it stays the same as a band grows, so that the band keeps the focus


@dataclass
class Window:
    """The last hour, day or week, and a quarter as long again to come."""

    now: datetime
    span: str

    def __post_init__(self) -> None:
        self.step = SPANS[self.span] / _PAST_STEPS
        self._gap = self.step * 1.1  # so that a job whose period is exactly a step is joined evenly
        self.start = self.now.timestamp() - SPANS[self.span]
        self.end = self.now.timestamp() + self.step * _COMING_STEPS

    def x(self, instant: float) -> float:
        return round(max(instant - self.start, 0) / (self.end - self.start) * 100, 2)

    def axis(self) -> list[tuple[float, str]]:
        """Round times on the clock of the page's zone, with their labels."""
        at = datetime.fromtimestamp(self.start, self.now.tzinfo).replace(hour=0, minute=0, second=0)
        if self.span == "hour":  # counted in elapsed time, as a clock change may repeat the hour
            at = at.astimezone(UTC)
        labels = []
        while at.timestamp() < self.end:
            local = at.astimezone(self.now.tzinfo)
            label = f"{local:%H:%M}"
            if label == "00:00":
                label = f"{local:%a} {local.day}"
            if at.timestamp() > self.start:
                labels.append((self.x(at.timestamp()), label))
            at += _LABEL_EVERY[self.span]
        return labels

    def ended(self, name: str, past: Sequence[Activity]) -> list[Mark]:
        """In the order in which they are painted."""
        marks = [self._ended(name, each) for each in self._joined(past)]
        return sorted(marks, key=lambda mark: _LAYERS.index(mark.tone))

    def running(self, runs: Sequence[Run]) -> list[Mark]:
        marks = []
        for run in runs:
            if run.started_at:
                title = f"Running since {self._time(run.started_at)}"
                marks.append(self._mark(run.started_at, self.now, "running", title, link("run", id=run.id)))
        return marks

    def coming(self, job: CronJob) -> list[Mark]:
        bands: list[list[datetime]] = []
        for tick in self._ticks(job):
            if bands and tick.timestamp() - bands[-1][1].timestamp() < self._gap:
                bands[-1][1] = tick
            else:
                bands.append([tick, tick])
        marks = []
        for first, last in bands:
            title = f"Due at {self._time(first)}"
            if last is not first:
                title = f"Due often, from {stretch(first, last, self.now)}"
            marks.append(self._mark(first, last, "coming", title))
        return marks

    def _joined(self, past: Sequence[Activity]) -> list[Activity]:
        """Runs of one outcome with no room to be told apart become one."""
        bands: dict[Outcome, list[Activity]] = {}
        for each in past:
            band = bands.setdefault(each.outcome, [])
            if band and (each.start - band[-1].end).total_seconds() < self._gap:
                band[-1] = band[-1]._replace(runs=band[-1].runs + each.runs, end=max(band[-1].end, each.end))
            else:
                band.append(each)
        return [each for band in bands.values() for each in band if each.end.timestamp() >= self.start]

    def _ended(self, name: str, each: Activity) -> Mark:
        label, tone = OUTCOMES[each.outcome]
        if each.runs > 1:
            title = f"{label}: {plural(each.runs, 'run')}, {stretch(each.start, each.end, self.now)}"
            until = None if tone == "skipped" else (each.end + timedelta(microseconds=1)).isoformat()
            address = link("runs", name=name, outcome=each.outcome, since=each.start.isoformat(), until=until)
        else:
            title = f"{label}: {self._time(each.start)}"
            if tone != "skipped":
                title += f", after {lasting(each.end - each.start)}"
            address = f"run?id={each.run_id}"
        key = f"run {each.run_id}"
        if each.start.timestamp() < self.start + self._gap:  # its first runs keep leaving the timeline
            key = f"first {name} {each.outcome}"
        return self._mark(each.start, each.end, tone, title, address, key)

    def _ticks(self, job: CronJob) -> Iterator[datetime]:
        """The coming ticks. Of a job that has more than can be told apart, only some."""
        options = job.options
        bounds = [options.get(name) for name in ("start_at", "end_at")]
        start_at, end_at = (
            datetime.fromisoformat(str(each)).timestamp() if each else None for each in bounds
        )
        timeline = timeline_of(job.cron_time, start_at, end_at)
        with suppress(CronError):  # Its calendar has no more data.
            tick = timeline.after(self.now.timestamp())
            while tick is not None and tick < self.end:
                yield datetime.fromtimestamp(tick, UTC)
                tick = timeline.after(tick + self.step * 0.4)

    def _mark(
        self, start: datetime, end: datetime, tone: str, title: str, address: str = "", key: str = ""
    ) -> Mark:
        x = self.x(start.timestamp())
        width = round(max(self.x(end.timestamp()) - x, _THINNEST), 2)
        return Mark(x, width, tone, title, address, key or address)

    def _time(self, when: datetime) -> str:
        return moment(when.astimezone(self.now.tzinfo), self.now)
