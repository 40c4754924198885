"""Turning ticks of locked jobs into runs in the queue, or into a record of why they will not run."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from random import random
from typing import NamedTuple

from ontick.model import runs
from ontick.model.admission import Admission, Load, admit, count_skips
from ontick.model.due import Due, jitter
from ontick.model.policy import Policy
from ontick.run import Outcome, Reason, Run
from ontick.store import configs, history, lanes, queue
from ontick.store.change import Change
from ontick.store.db.sql import micros
from ontick.store.fleet import Fleet
from ontick.store.history import Skipped
from ontick.store.job_rows import JobRow
from ontick.store.processes import machine_of
from ontick.store.queue import NewRun

_MOST_RUNS = 5000
_IDLE = Load()


class Request(NamedTuple):
    """Ticks of one job that are to be admitted."""

    job: JobRow
    policy: Policy
    due: Due
    reason: Reason
    is_patient: bool
    payload: str | None = None  # It takes the place of the job's.
    original: int | None = None
    host: str | None = None  # With `every_host`, they are only for this host or process.


class _Contents(NamedTuple):
    """What all of a job's runs are given."""

    need: str
    group: object
    config: str | None
    payload: str | None


class _Placed(NamedTuple):
    job: str
    lane: str
    priority: int


class Admitted(NamedTuple):
    queued: list[tuple[int, int | None]]  # Each comes as its id and its original.
    skipped: list[Run]


class Admitter:
    """Admits the ticks of these jobs by the model's rules, counting their runs in progress on every host."""

    def __init__(self, change: Change, names: Sequence[str]) -> None:
        self._change = change
        self._now = change.tx.now
        self._loads: dict[tuple[str, str], Load] = {}  # These two are by job and host.
        self._busy: Counter[tuple[str, str]] = Counter()
        for count in queue.count_of_jobs(change.tx, names):
            key = count.job, lanes.read_lane(count.lane).host
            load = self._loads.get(key, _IDLE)
            self._loads[key] = Load(load.runs + count.outside_backfill, load.late + count.late)
            self._busy[key] += count.runs
        self._hosts: dict[tuple[str, str], dict[str, int]] = {}
        self._new: list[NewRun] = []
        self._skipped: list[Skipped] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        """Whether one statement has enough to write."""
        return len(self._new) + len(self._skipped) >= _MOST_RUNS or self._size > queue.MOST_BYTES

    def add(self, request: Request) -> int:
        """Decide on a job's ticks. Returns how many ticks in a row it has now skipped."""
        job, due = request.job, request.due
        contents = self._contents_of(request)
        if due.missed:
            self._skip(request, contents, Outcome.missed, *due.missed)
        if not request.policy.every_host:
            return self._add_on(request, contents, "")
        if request.host is not None:
            return self._add_on(request, contents, request.host)
        hosts = self._hosts_of(request, contents)
        if request.reason is not Reason.schedule:
            return max(self._add_on(request, contents, host) for host in hosts or [""])
        # A host owes no tick from before it came. One that no host owes is recorded as missed.
        first_came = min(hosts.values(), default=self._now + 1)
        unowed = [instant for instant in due.instants if micros(instant) < first_came]
        if unowed:
            self._skip(request, contents, Outcome.missed, unowed[0], unowed[-1])
        skips = []
        for host, since in hosts.items():
            owed = [instant for instant in due.instants if micros(instant) >= since]
            late = max(due.late - (len(due.instants) - len(owed)), 0)
            own = request._replace(due=due._replace(instants=owed, late=late))
            skips.append(self._add_on(own, contents, host))
        return max(skips, default=job.skips)

    def write(self) -> Admitted:
        admitted = Admitted(queue.add(self._change, self._new), history.skip(self._change, self._skipped))
        self._new, self._skipped, self._size = [], [], 0
        return admitted

    def _add_on(self, request: Request, contents: _Contents, host: str) -> int:
        job, policy, due, now = request.job, request.policy, request.due, self._now
        key = job.name, host
        load = self._loads.get(key, _IDLE)
        is_scheduled = request.reason is Reason.schedule
        is_routed = job.task is None or self._change.local.defaults.of(self._change.tx, job.task) is not None
        if is_routed:
            lane = lanes.lane_for(policy, contents.need, contents.group, is_enqueued=False, host=host)
        else:
            lane = lanes.unrouted_lane(contents.need, is_enqueued=False, host=host)
        size = queue.size_of(contents.config, contents.payload)
        admissions = _admit(policy, tuple(due.instants), due.late, load, request.is_patient)
        for admission in admissions:
            if admission.is_overlapped:
                self._skip(request, contents, Outcome.overlapped, admission.instant, admission.instant)
                continue
            run_at = now
            if policy.jitter and is_scheduled:
                run_at += micros(jitter(policy, due, now / 1e6, random()))
            series = runs.series_of(job.name, policy, request.reason, is_owed=admission.is_owed, host=host)
            # The series of a job with no runs is free, and the lock on the job's row keeps it so.
            leads = series is not None and key not in self._busy and is_routed and run_at == now
            state = runs.place(
                is_paused=False,
                is_early=run_at > now,
                is_behind=series is not None and not leads,
                has_lock=policy.lock is not None,
                is_served=True,  # This is checked when its lock comes free.
                is_locked_out=True,
            )
            new = NewRun(
                job=job.name,
                state=state if is_routed else "unrouted",
                reason=request.reason,
                lane=lane,
                series=series,
                lock=policy.lock,
                priority=policy.priority,
                scheduled_at=micros(admission.instant),
                run_at=run_at,
                leads_since=now if leads else None,
                late=admission.is_late,
                timing=job.timing,
                config=contents.config,
                payload=contents.payload,
                size=size,
                original=request.original,
            )
            self._new.append(new)
            self._size += size
            self._busy[key] = 1
        if request.reason is Reason.backfill:
            return job.skips
        return count_skips(job.skips, load, admissions if is_scheduled else ())

    def _contents_of(self, request: Request) -> _Contents:
        job = request.job
        if job.config is None:
            work = self._change.local.work_of(job.name)
            group = work.group if work else lanes.DECLARED
            contents = _Contents(lanes.DECLARED, group, None, work.payload if work else None)
        else:
            config, payload, group = configs.split_config(job.config)
            contents = _Contents(job.need, group, config, payload)
        if request.payload is None or (request.payload == "{}" and contents.payload is None):
            return contents
        return contents._replace(payload=request.payload)

    def _hosts_of(self, request: Request, contents: _Contents) -> dict[str, int]:
        """The live hosts that can run a job, each with the time since which it has been there."""
        lane = lanes.lane_for(request.policy, contents.need, None, is_enqueued=False)
        key = request.job.need, lane
        if key not in self._hosts:
            run = _Placed(request.job.name, lane, request.policy.priority)
            hosts = self._hosts[key] = {}
            for process in Fleet(self._change.tx, [run]).able_to_take(run):
                name = machine_of(process.host)
                since = process.since
                if since > self._now:  # The clock has been set back.
                    since = 0
                hosts[name] = min(since, hosts.get(name, since))
        return dict(sorted(self._hosts[key].items()))

    def _skip(
        self, request: Request, contents: _Contents, outcome: Outcome, first: float, last: float
    ) -> None:
        job, payload = request.job, contents.payload
        self._skipped.append(
            Skipped(job.name, outcome, micros(first), micros(last), job.timing, request.reason, payload)
        )
        self._size += len(payload or "")


@lru_cache(maxsize=16)
def _admit(
    policy: Policy, instants: tuple[float, ...], late: int, load: Load, is_patient: bool
) -> list[Admission]:
    """The jobs that come due together mostly share one decision."""
    return admit(policy, Due(instants, late), load, is_patient=is_patient)
