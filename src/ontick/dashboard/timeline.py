"""Where runs and coming ticks lie on the overview's timeline. Places are percentages of its width."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ontick.dashboard.visit import link
from ontick.dashboard.wording import OUTCOMES, lasting, moment
from ontick.job import CronJob
from ontick.run import Outcome, Run
from ontick.runtime.activity import Activity
from ontick.schedule import timeline_of
from ontick.words import plural

SPANS = {"hour": 3600, "day": 86400, "week": 7 * 86400}

_PAST_STEPS, _COMING_STEPS = 120, 30  # what is closer together than a step is drawn as one band
_THINNEST = 0.22
_LAYERS = ["skipped", "good", "bad"]  # so that a failure is never painted over


class Mark(NamedTuple):
    x: float
    width: float
    tone: str
    title: str
    link: str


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
        every = timedelta(seconds={"hour": 600, "day": 4 * 3600, "week": 86400}[self.span])
        at = datetime.fromtimestamp(self.start, self.now.tzinfo).replace(hour=0, minute=0, second=0)
        if self.span == "hour":  # counted in elapsed time, as a clock change may repeat the hour
            at = at.astimezone(UTC)
        labels = []
        while at.timestamp() < self.end:
            local = at.astimezone(self.now.tzinfo)
            if at.timestamp() > self.start:
                is_midnight = (local.hour, local.minute) == (0, 0)
                labels.append(
                    (self.x(at.timestamp()), f"{local:%a} {local.day}" if is_midnight else f"{local:%H:%M}")
                )
            at += every
        return labels

    def marks(self, job: CronJob, past: Sequence[Activity], running: Sequence[Run]) -> list[Mark]:
        """In the order in which they are painted, which ends with the coming ticks."""
        ended = [self._past(job.name, each) for each in self._joined(past)]
        going = [
            self._mark(
                began, self.now, "running", f"Running since {self._time(began)}", link("run", id=run.id)
            )
            for run in running
            if (began := run.started_at)
        ]
        return [*sorted(ended, key=lambda mark: _LAYERS.index(mark.tone)), *going, *self._coming(job)]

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

    def _past(self, name: str | None, each: Activity) -> Mark:
        label, tone = OUTCOMES[each.outcome]
        if each.runs > 1:
            title = f"{label}: {plural(each.runs, 'run')}, {self._time(each.start)} to {self._time(each.end)}"
            address = link("runs", name=name, outcome=each.outcome)
        else:
            took = "" if tone == "skipped" else f", after {lasting(each.end - each.start)}"
            title, address = f"{label}: {self._time(each.start)}{took}", f"run?id={each.run_id}"
        return self._mark(each.start, each.end, tone, title, address)

    def _coming(self, job: CronJob) -> list[Mark]:
        bands: list[list[datetime]] = []
        for tick in () if job.is_paused else self._ticks(job):
            if bands and tick.timestamp() - bands[-1][1].timestamp() < self._gap:
                bands[-1][1] = tick
            else:
                bands.append([tick, tick])
        return [
            self._mark(
                first, last, "coming", f"Due {'at' if first is last else 'often from'} {self._time(first)}"
            )
            for first, last in bands
        ]

    def _ticks(self, job: CronJob) -> Iterator[datetime]:
        """The coming ticks. Of a job that has more than can be told apart, only some."""
        first = job.next_dates(_COMING_STEPS)
        yield from (tick for tick in first if tick.timestamp() < self.end)
        if len(first) < _COMING_STEPS:
            return
        end_at = job.options.get("end_at")
        end = min(self.end, datetime.fromisoformat(str(end_at)).timestamp()) if end_at else self.end
        timeline = timeline_of(job.cron_time)
        tick = timeline.after(first[-1].timestamp())
        while tick is not None and tick < end:
            yield datetime.fromtimestamp(tick, UTC)
            tick = timeline.after(tick + self.step * 0.4)

    def _mark(self, start: datetime, end: datetime, tone: str, title: str, address: str = "") -> Mark:
        x = self.x(start.timestamp())
        return Mark(x, round(max(self.x(end.timestamp()) - x, _THINNEST), 2), tone, title, address)

    def _time(self, when: datetime) -> str:
        return moment(when.astimezone(self.now.tzinfo), self.now)
