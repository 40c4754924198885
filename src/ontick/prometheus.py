"""A scheduler's metrics, for prometheus-client."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from threading import Lock
from typing import NamedTuple, get_args

from ontick.errors import CronError, needs_extra, summarise
from ontick.job import CronJob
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
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        if seconds > 0:  # The clock may have been set back.
            self.total += seconds
        self.counts[bisect_left(self.bounds, seconds)] += 1

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> None:
        bounds = [*map(str, self.bounds), "+Inf"]
        buckets = zip(bounds, accumulate(self.counts.copy()), strict=True)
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
        self._scheduler = scheduler
        self._has_fixed_names = names is not None
        self._tallies = {name: _Tally() for name in names or () if name != OTHERS}
        self._names_lock = Lock()  # for the keys of `_tallies`. Only the listeners' thread changes a tally.
        self._others = _Tally()
        self._lateness = _Histogram(_DELAYS)
        self._is_store_away = False
        scheduler.add_listener(self._count)

    def describe(self) -> Iterable[Metric]:
        """The metrics without their samples, so that registering the collector needs no store."""
        return _families()

    def collect(self) -> Iterator[Metric]:
        """The metrics. While a store is away, those that come from it are left out."""
        families = _families()
        try:
            self._read_gauges(families)
            self._read_last_successes(families.last_success)
            self._is_store_away = False
        except (CronError, OSError) as error:
            if not self._is_store_away:
                log.warning("Some metrics cannot be read: %s", summarise(error))
            self._is_store_away = True
        families.healthy.add_metric([], self._scheduler.status().healthy)
        for name, tally in (self._tallies | {OTHERS: self._others}).items():
            for outcome, count in tally.outcomes.items():
                families.runs.add_metric([name, str(outcome)], count)
            tally.durations.add_to(families.duration, name)
        self._lateness.add_to(families.lateness)
        return iter(families)

    def _count(self, run: Run) -> None:
        record = record_of(run)
        tally = self._tallies.get(record.job) or self._admit(record.job)
        tally.outcomes[record.outcome] += 1
        if record.started is None or record.finished is None:
            return
        tally.durations.add(record.finished - record.started)
        if record.outcome == "succeeded":
            tally.last_success = record.finished
        if record.attempt == 1 and record.reason in _TIMELY:
            self._lateness.add(record.started - record.scheduled)

    def _admit(self, name: str) -> _Tally:
        """Give a name series of its own, if there is room. Returns the tally that counts it."""
        if self._has_fixed_names or name == OTHERS:
            return self._others
        with self._names_lock:
            if len(self._tallies) >= MOST_NAMES:
                return self._others
            return self._tallies.setdefault(name, _Tally())

    def _read_gauges(self, families: _Families) -> None:
        running, waiting = self._scheduler.count_in_progress()
        families.running.add_metric([], running)
        families.waiting.add_metric([], waiting)
        counts = Counter(problem.kind for problem in self._scheduler.problems())
        for kind in get_args(Kind):
            families.problems.add_metric([kind], counts[kind])

    def _read_last_successes(self, family: GaugeMetricFamily) -> None:
        """A job's is that of any host, and a task's that of this process."""
        counted = set(self._tallies.copy())
        jobs = self._find_jobs(counted)
        self._update_names(counted, [*jobs, *self._scheduler.task_names])
        for name, tally in self._tallies.copy().items():
            finished = tally.last_success
            run = jobs[name].last_success if name in jobs else None
            if run:
                finished = record_of(run).finished
            if finished:
                family.add_metric([name], finished)

    def _find_jobs(self, counted: set[str]) -> dict[str, CronJob]:
        """All jobs if they are few, and otherwise those that have series."""
        jobs = {}
        if self._scheduler.count_jobs() <= MOST_NAMES:
            jobs = {job.name: job for job in self._scheduler.find_jobs(limit=MOST_NAMES) if job.name}
        for name in counted - jobs.keys():
            job = self._scheduler.get(name)
            if job:
                jobs[name] = job
        return jobs

    def _update_names(self, counted: set[str], known: list[str]) -> None:
        """Give series to names that have yet to run. Drop those of a removed job, which would look late."""
        if self._has_fixed_names:
            return
        with self._names_lock:
            for name in counted.difference(known):
                self._tallies.pop(name, None)
        for name in known:
            self._admit(name)
