"""A scheduler's metrics, for prometheus-client."""

import logging
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from threading import Lock
from typing import NamedTuple, get_args

from ontick.errors import CronError, needs_extra, summarise
from ontick.monitoring.problems import Kind
from ontick.run import Outcome, Reason, Run, record_of
from ontick.scheduler import Scheduler

with needs_extra("prometheus"):
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
    from prometheus_client.registry import Collector

__all__ = ["SchedulerCollector"]

log = logging.getLogger("ontick")

MOST_NAMES = 100
OTHERS = "(other)"
_DURATIONS = (0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 1800.0, 7200.0)
_DELAYS = (0.01, 0.1, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0)
_TIMELY = (Reason.schedule, Reason.enqueue)  # the other runs are often for a time long past


class _Histogram:
    """prometheus-client's own takes two locks for each value, which is too slow for every run."""

    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def add(self, seconds: float) -> None:
        if seconds > 0:  # the clock may have been set back
            self.total += seconds
        self.counts[bisect_left(self.bounds, seconds)] += 1

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> None:
        buckets = zip([*map(str, self.bounds), "+Inf"], accumulate(self.counts[:]), strict=True)
        family.add_metric(labels, list(buckets), self.total)


class _Tally:
    """The runs of one name that have ended in this process."""

    __slots__ = ("durations", "last_success", "outcomes")

    def __init__(self) -> None:
        self.outcomes: dict[Outcome | None, int] = dict.fromkeys(Outcome, 0)
        self.durations = _Histogram(_DURATIONS)
        self.last_success: float | None = None


class _Families(NamedTuple):
    healthy: GaugeMetricFamily
    runs: CounterMetricFamily
    duration: HistogramMetricFamily
    lateness: HistogramMetricFamily
    last_success: GaugeMetricFamily
    running: GaugeMetricFamily
    waiting: GaugeMetricFamily
    problems: GaugeMetricFamily


def _families() -> _Families:
    return _Families(
        GaugeMetricFamily("ontick_healthy", "1 if this process's scheduler is running and can start ticks."),
        CounterMetricFamily("ontick_runs", "Runs that ended in this process.", labels=["name", "outcome"]),
        HistogramMetricFamily("ontick_run_duration_seconds", "How long attempts took.", labels=["name"]),
        HistogramMetricFamily("ontick_run_lateness_seconds", "How long after their time ticks began."),
        GaugeMetricFamily(
            "ontick_last_success_timestamp_seconds", "When a run last succeeded.", labels=["name"]
        ),
        GaugeMetricFamily("ontick_running_runs", "Runs that are running, on any host."),
        GaugeMetricFamily("ontick_waiting_runs", "Runs that wait, for their time or for anything else."),
        GaugeMetricFamily("ontick_problems", "Jobs and tasks that have a problem.", labels=["kind"]),
    )


class SchedulerCollector(Collector):
    """Counts a scheduler's runs from now on, and reads the rest of its metrics at each scrape.

    Example:
        prometheus_client.REGISTRY.register(SchedulerCollector(scheduler))

    Args:
        scheduler: The scheduler.
        names: The jobs and tasks that get series of their own. The rest share the name "(other)". The default
            is the first 100 to be seen.
    """

    def __init__(self, scheduler: Scheduler, *, names: Iterable[str] | None = None) -> None:
        if isinstance(names, str):
            raise CronError("names must be a list of the names of jobs and tasks")
        self._scheduler, self._is_fixed = scheduler, names is not None
        self._tallies = {name: _Tally() for name in names or () if name != OTHERS}
        self._admitting = Lock()  # for the keys of `_tallies`. Only the listeners' thread changes a tally.
        self._others, self._lateness = _Tally(), _Histogram(_DELAYS)
        self._is_blind = False
        scheduler.add_listener(self._count)

    def describe(self) -> Iterable[Metric]:
        """The metrics without their samples, so that registering the collector needs no store."""
        return _families()

    def collect(self) -> Iterator[Metric]:
        """The metrics. While a store is away, those that come from it are left out."""
        families = _families()
        try:
            self._read_ledger(families)
            self._is_blind = False
        except (CronError, OSError) as error:
            if not self._is_blind:
                log.warning("Some metrics cannot be read: %s", summarise(error))
            self._is_blind = True
        families.healthy.add_metric([], self._scheduler.status().healthy)
        for name, tally in [*self._tallies.copy().items(), (OTHERS, self._others)]:
            for outcome, count in tally.outcomes.items():
                families.runs.add_metric([name, str(outcome)], count)
            tally.durations.add_to(families.duration, name)
        self._lateness.add_to(families.lateness)
        return iter(families)

    def _count(self, run: Run) -> None:
        record = record_of(run)
        name, outcome, started, finished = record.job, record.outcome, record.started, record.finished
        tally = self._tallies.get(name) or self._admit(name)
        tally.outcomes[outcome] += 1
        if started is not None and finished is not None:
            tally.durations.add(finished - started)
            if outcome == "succeeded":
                tally.last_success = finished
            if record.attempt == 1 and record.reason in _TIMELY:
                self._lateness.add(started - record.scheduled)

    def _admit(self, name: str) -> _Tally:
        if self._is_fixed or len(self._tallies) >= MOST_NAMES or name == OTHERS:
            return self._others
        with self._admitting:
            has_room = len(self._tallies) < MOST_NAMES
            return self._tallies.setdefault(name, _Tally()) if has_room else self._others

    def _read_ledger(self, families: _Families) -> None:
        scheduler, counted = self._scheduler, self._tallies.copy()
        running, waiting = scheduler.count_in_progress()
        families.running.add_metric([], running)
        families.waiting.add_metric([], waiting)
        kinds = [problem.kind for problem in scheduler.problems()]
        for kind in get_args(Kind):
            families.problems.add_metric([kind], kinds.count(kind))

        tasks = scheduler.task_names
        listed = scheduler.find_jobs(limit=MOST_NAMES) if scheduler.count_jobs() <= MOST_NAMES else []
        jobs = {job.name: job for job in listed if job.name}
        for name in counted.keys() - jobs.keys():
            if job := scheduler.get(name):
                jobs[name] = job
            elif not (self._is_fixed or name in tasks):  # a removed job must not look like one that is late
                with self._admitting:
                    self._tallies.pop(name, None)
        for name in (*jobs, *tasks):
            self._admit(name)
        for name, tally in self._tallies.copy().items():
            run = jobs[name].last_success if name in jobs else None
            if finished := record_of(run).finished if run else tally.last_success:
                families.last_success.add_metric([name], finished)
