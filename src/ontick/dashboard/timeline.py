"""Where runs and coming ticks lie on the overview's timeline. Places are percentages of its width."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ontick.dashboard.links import link
from ontick.dashboard.wording import OUTCOMES, lasting, moment, stretch
from ontick.errors import CronError
from ontick.job import CronJob, timeline_of_job
from ontick.run import Outcome, Run
from ontick.runtime.activity import Activity, Period
from ontick.words import plural

SPANS = {"hour": 3600, "day": 86400, "week": 7 * 86400}

_LABEL_EVERY = {"hour": timedelta(minutes=10), "day": timedelta(hours=4), "week": timedelta(days=1)}
_PAST_STEPS, _COMING_STEPS = 120, 30  # What is closer together than a step is drawn as one band.
_THINNEST = 0.5
_ROUNDING = timedelta(microseconds=1)
_LAYERS = ["made-up", "skipped", "good", "bad"]  # In this order, a failure is never painted over.


class Mark(NamedTuple):
    x: float
    width: float
    tone: str
    title: str
    link: str
    key: str  # It stays the same as a band grows, so that the band keeps the focus.


@dataclass
class Window:
    """The last hour, day or week, and a quarter as long again to come."""

    now: datetime
    span: str

    def __post_init__(self) -> None:
        self.step = SPANS[self.span] / _PAST_STEPS
        self._gap = self.step * 1.1  # A job whose period is exactly a step is then joined evenly.
        self.start = self.now.timestamp() - SPANS[self.span]
        self.end = self.now.timestamp() + self.step * _COMING_STEPS

    def x(self, instant: float) -> float:
        return round(max(instant - self.start, 0) / (self.end - self.start) * 100, 2)

    def axis(self) -> list[tuple[float, str]]:
        """Round times on the clock of the page's zone, with their labels."""
        at = datetime.fromtimestamp(self.start, self.now.tzinfo).replace(hour=0, minute=0, second=0)
        if self.span == "hour":  # This counts elapsed time, as a clock change may repeat the hour.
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
        marks = []
        for band in self._bands(past):
            mark = self._band_mark(name, band)
            marks.append(mark)
            if band.made_up and band.made_up.last.timestamp() >= self.start:
                marks.append(self._made_up_mark(band, band.made_up, mark))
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
        for tick in self._coming_ticks(job):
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

    def _bands(self, past: Sequence[Activity]) -> list[Activity]:
        """Runs of one kind with no room to be told apart become one."""
        bands: dict[tuple[Outcome, bool], list[Activity]] = {}
        for each in past:
            alike = bands.setdefault((each.outcome, each.made_up is None), [])
            if alike and self._is_near(alike[-1], each):
                alike[-1] = _merged(alike[-1], each)
            else:
                alike.append(each)
        return [band for alike in bands.values() for band in alike if band.end.timestamp() >= self.start]

    def _is_near(self, band: Activity, later: Activity) -> bool:
        return (later.start - band.end).total_seconds() < self._gap

    def _band_mark(self, name: str, band: Activity) -> Mark:
        label, tone = OUTCOMES[band.outcome]
        if band.runs > 1:
            title = f"{label}: {plural(band.runs, 'run')}, {stretch(band.start, band.end, self.now)}"
            since, until = band.finished.first - _ROUNDING, band.finished.last + _ROUNDING
            period = {"since": since.isoformat(), "until": until.isoformat()}
            address = link("runs", name=name, of="job", outcome=band.outcome, **period)
        else:
            title = f"{label}: {self._time(band.start)}"
            if tone != "skipped":
                title += f", after {lasting(band.end - band.start)}"
            address = f"run?id={band.run_id}"
        if band.made_up:
            title += f", for {self._ticks_in(band.made_up)}"
        key = f"run {band.run_id}"
        if band.start.timestamp() < self.start + self._gap:  # Its first runs keep leaving the timeline.
            key = f"first {name} {band.outcome}"
        return self._mark(band.start, band.end, tone, title, address, key)

    def _made_up_mark(self, band: Activity, ticks: Period, own: Mark) -> Mark:
        """Backfills and reruns are drawn when they ran, and again at the ticks that they were for."""
        title = f"Backfilled or rerun later: {self._ticks_in(ticks)} ({OUTCOMES[band.outcome].label.lower()})"
        return self._mark(ticks.first, ticks.last, "made-up", title, own.link, f"made up {own.key}")

    def _ticks_in(self, ticks: Period) -> str:
        if ticks.first == ticks.last:
            return f"the tick of {self._time(ticks.first)}"
        return f"ticks from {stretch(ticks.first, ticks.last, self.now)}"

    def _coming_ticks(self, job: CronJob) -> Iterator[datetime]:
        """Of a job that has more ticks than can be told apart, this gives only some."""
        timeline = timeline_of_job(job)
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


def _merged(band: Activity, later: Activity) -> Activity:
    return band._replace(
        runs=band.runs + later.runs,
        end=max(band.end, later.end),
        finished=_spanning(band.finished, later.finished),
        made_up=band.made_up and later.made_up and _spanning(band.made_up, later.made_up),
    )


def _spanning(one: Period, other: Period) -> Period:
    return Period(min(one.first, other.first), max(one.last, other.last))
