"""Questions and commands about the jobs and runs that are kept in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from heapq import nsmallest
from itertools import dropwhile, islice
from math import inf
from threading import Lock
from typing import TYPE_CHECKING

from ontick.errors import CronError, UnknownRunError
from ontick.interpreter.lock import LOCK
from ontick.memory import activity
from ontick.memory.backend import MemoryBackend
from ontick.memory.history import History
from ontick.memory.run import MemoryRun
from ontick.memory.views import Views, position_of
from ontick.model import jobs, problems, reruns
from ontick.model.backfill import ticks_to_run
from ontick.model.problems import Facts, Fault
from ontick.model.runs import WAITING, series_of_key
from ontick.model.spec import Work
from ontick.model.tasks import Tasks
from ontick.monitoring.problems import MOST_OF_A_KIND, Problem
from ontick.run import Outcome, Reason, Run, State, record_of
from ontick.runtime.activity import Activity, ActivityQuery, RunsOf
from ontick.runtime.attempt import Attempt, Occasion
from ontick.runtime.job_set import JobSet
from ontick.runtime.ledger import (
    Enqueued,
    JobInfo,
    JobQuery,
    ProcessInfo,
    ProgressQuery,
    RunQuery,
    TaskInfo,
    TaskLoad,
)
from ontick.runtime.member import Member
from ontick.ticks.function import signature_of

if TYPE_CHECKING:
    from ontick.model.matching import Matching

_AT_ONCE = 1000  # This many runs are cancelled or rerun before the lock is let go for ticks.


class MemoryLedger:
    """The `Ledger` of a scheduler that has no store. `faults` are those of its config provider."""

    revision = 0

    def __init__(
        self,
        backend: MemoryBackend,
        history: History,
        job_set: JobSet,
        tasks: Tasks,
        zone: tzinfo,
        faults: Mapping[str, Fault],
    ) -> None:
        self._backend, self._queue, self._history = backend, backend.queue, history
        self._views = Views(backend.queue)
        self._job_set, self._members = job_set, job_set.members
        self._tasks, self._zone, self._faults = tasks, zone, faults
        self._notes: dict[str, str | None] = {}
        self._notes_lock = Lock()

    # Jobs.

    def jobs(self, query: JobQuery) -> list[JobInfo]:
        if query.name is not None:
            member = self._members.get(query.name)
            return [self._info(member)] if member else []
        members = self._members_named_like(query.search)
        members.sort(key=lambda member: (member.name.casefold(), member.name))
        if query.order == "next_run":
            members.sort(key=self._next_due)
        chosen = (info for info in map(self._info, members) if self._is_wanted(info, query))
        end = None if query.limit is None else query.offset + query.limit
        return list(islice(chosen, query.offset, end))

    def count_jobs(self, query: JobQuery) -> int:
        members = self._members_named_like(query.search)
        if query.state is None and query.queue is None:
            return len(members)
        return sum(self._is_wanted(self._info(member), query) for member in members)

    def set_paused(self, name: str, paused: bool) -> None:
        is_task = isinstance(name, str) and name in self._tasks
        with LOCK:
            if is_task:
                self._queue.set_task_paused(name, paused)
            if name in self._members or not is_task:
                self._backend.set_paused(self._known(name), paused)

    def remove(self, name: str, *, unless_declared: bool = False) -> None:
        with LOCK:
            self._known(name).state.skips = 0
            self._history.failing.pop((name, False), None)

    def last_date(self, name: str) -> float | None:
        return self._known(name).state.last_date

    def is_running_elsewhere(self, name: str) -> bool:
        return False

    # Adding runs.

    def trigger(self, name: str, scheduled: float | None) -> Run:
        with LOCK:
            member = self._runnable(name)
            at = self._queue.now() if scheduled is None else scheduled
            occasion = Occasion(at, Reason.trigger, is_patient=scheduled is not None)
            run = self._backend.add_by_hand(member.state, member.spec.work, occasion)
            self._queue.move_on()
            return self._views.current(run)

    def backfill(self, name: str, instants: Sequence[float], *, rerun: bool, dry_run: bool) -> list[float]:
        with LOCK:
            member = self._runnable(name)
            covering: list[Attempt] = list(member.state.runs)
            if not rerun:
                covering += self._finished(RunQuery(name, outcome=Outcome.succeeded, of="job"))
            covered = (run.occasion.scheduled for run in covering)
            chosen = ticks_to_run(instants, covered, self._next_due(member))
            if not dry_run:
                for instant in chosen:
                    occasion = Occasion(instant, Reason.backfill, is_patient=True)
                    self._backend.add_by_hand(member.state, member.spec.work, occasion)
                self._queue.move_on()
            return chosen

    def enqueue(self, runs: Enqueued, connection: object = None) -> Run:
        work = self._work_for(runs, connection)
        with LOCK:
            [run] = self._enqueue(work, runs)
            return self._views.current(run)

    async def aenqueue(self, runs: Enqueued, connection: object = None) -> Run:
        return self.enqueue(runs, connection)

    def enqueue_many(self, runs: Enqueued, connection: object = None) -> list[str]:
        work = self._work_for(runs, connection)
        with LOCK:
            return [str(run.id) for run in self._enqueue(work, runs)]

    # Steering runs.

    def cancel(self, id: str) -> bool:
        with LOCK:
            run = self._queue.runs.get(self._latest(id).id)
            if run is None or run.state == "lingering":
                return False
            self._queue.cancel([run], "now")
            return True

    def cancel_all(self, name: str, matching: "Matching | None", note: Callable[[int], object]) -> None:
        # The last go first, so that none is let through a gate by the cancelling of those before it.
        chosen = self._in_progress(ProgressQuery(name, matching))
        while chosen:
            batch = chosen[-_AT_ONCE:]
            del chosen[-_AT_ONCE:]
            with LOCK:
                waiting = [run for run in batch if run.state in WAITING and run.verdict is None]
                self._queue.cancel(waiting, "now", is_logged=False)
            note(len(waiting))

    def rerun(self, id: str, *, once: bool) -> Run:
        with LOCK:
            old = self._latest(id)
            reruns.check_rerun(record_of(self._views.current(old)), once=once)
            new = self._rerun(old)
            self._queue.move_on()
            return self._views.current(new)

    def rerun_all(self, query: RunQuery, note: Callable[[int], object]) -> None:
        chosen = list(self._finished(query))[::-1]
        for first in range(0, len(chosen), _AT_ONCE):
            with LOCK:
                # Another caller may have rerun some of them meanwhile.
                batch = [run for run in chosen[first : first + _AT_ONCE] if self._needs_rerun(run)]
                batch = [run for run in batch if run.job is None or run.work.name in self._members]
                for run in batch:
                    self._rerun(run)
                self._queue.move_on()
            note(len(batch))

    # Seeing runs.

    def attempts(self, id: str) -> list[Run]:
        with LOCK:
            attempts = self._attempts(id)
        _settle_output(attempts)
        with LOCK:
            return [self._views.current(attempt) for attempt in attempts]

    def in_progress(self, query: ProgressQuery) -> list[Run]:
        runs = self._in_progress(query)
        if query.after is not None:
            last = record_of(query.after)
            mark = last.state is not State.running, last.position or last.scheduled, int(last.id)
            runs = [run for run in runs if _listing_order(run) > mark]
        runs = nsmallest(query.limit, runs, key=_listing_order)
        _settle_output(runs)
        with LOCK:
            return [self._views.current(run) for run in runs if self._queue.runs.get(run.id) is run]

    def count_in_progress(self, query: ProgressQuery) -> tuple[int, int]:
        runs = self._in_progress(query)
        running = sum(run.started is not None for run in runs)
        return running, min(len(runs) - running, query.limit)

    def task_loads(self) -> dict[str, TaskLoad]:
        by_task = defaultdict(list)
        for run in self._in_progress(ProgressQuery(of="task")):
            by_task[run.work.name].append(run)
        loads = {}
        for name, runs in by_task.items():
            waiting = [run.id for run in runs if run.started is None]
            oldest_id = str(min(waiting)) if waiting else None
            loads[name] = TaskLoad(len(runs) - len(waiting), len(waiting), oldest_id)
        return loads

    def history(self, query: RunQuery) -> list[Run]:
        found = list(islice(self._finished(query), query.limit))
        member = self._members.get(query.name or "")
        if member and query.limit and query.before is None and not found:
            found = [run for run in _kept_by(member) if self._fits(run, query)][:1]
        _settle_output(found)
        return [self._views.finished(run) for run in found]

    def count_history(self, query: RunQuery) -> int:
        return sum(1 for _ in self._finished(query))

    def activity(self, query: ActivityQuery) -> dict[str, list[Activity]]:
        runs = (run for run in self._history.newest_first() if self._is_of(run, query.of))
        return activity.read(runs, query)

    # This process.

    def problems(self) -> list[Problem]:
        with LOCK:
            now, spells = self._queue.now(), self._history.failing
            for name, is_task in list(spells):
                if not (is_task or name in self._members):  # Its job has been forgotten.
                    del spells[name, is_task]
            facts = Facts(
                failing=list(islice(spells.values(), MOST_OF_A_KIND)),
                runs=self._views.suspect_runs(now),
                skipping=self._views.skipping(),
                held_up=list(self._views.held_up()),
                faults=[*self._faults.values(), *self._backend.faults.values()],
            )
        return problems.find(facts, now)

    def processes(self) -> list[ProcessInfo]:
        parts, started_at = self._queue.parts, self._queue.started_at
        if parts is None or started_at is None:
            return []
        me = ProcessInfo(
            host=self._queue.host,
            queues=None if parts.queues is None else tuple(sorted(parts.queues)),
            tasks=tuple(sorted(self._tasks)),
            started_at=datetime.fromtimestamp(started_at, UTC),
            seen_at=datetime.fromtimestamp(parts.timer.last_turn, UTC),
            running=len(parts.runner.running),
            workers=parts.runner.worker_count,
        )
        return [me]

    def tasks(self) -> list[TaskInfo]:
        paused = self._queue.paused_tasks
        return [
            TaskInfo.of(name, task.options, signature_of(task.function), name in paused)
            for name, task in sorted(self._tasks.items())
        ]

    def exchange(self, key: str, change: Callable[[str | None], str | None]) -> None:
        with self._notes_lock:
            self._notes[key] = change(self._notes.get(key))

    def _members_named_like(self, search: str | None) -> list[Member]:
        members = list(self._members.values())
        if not search:
            return members
        part = search.casefold()
        return [member for member in members if part in member.name.casefold()]

    def _is_wanted(self, job: JobInfo, query: JobQuery) -> bool:
        if query.queue not in (None, job.policy.queue):
            return False
        if query.state == "failing":
            return (job.name, False) in self._history.failing
        return query.state in (None, job.status)

    def _info(self, member: Member) -> JobInfo:
        spec, is_stopped = member.spec, self._job_set.is_stopped(member)
        is_started = self._queue.started_at is not None
        is_retired = is_started and self._job_set.runs_here(member) and not member.is_active
        if is_retired or member.name in self._backend.faults:
            has_ticks = False
        else:
            has_ticks = jobs.has_ticks(self._backend.record_of(member), self._queue.now())
        return JobInfo(
            name=member.name,
            cron_time=spec.cron_time,
            timeline=spec.timeline,
            policy=spec.work.policy,
            # No other process could run a job that is stopped here, so to a person it is paused.
            is_paused=member.state.is_paused or is_stopped,
            has_ticks=has_ticks or jobs.is_manual(spec.cron_time),
            has_runs=bool(member.state.runs),
            is_served=not is_started or self._job_set.runs_here(member),
        )

    def _next_due(self, member: Member) -> float:
        timetable = self._backend.timetable
        due = timetable.due_of(member) if timetable else None
        return inf if due is None else due

    def _known(self, name: str) -> Member:
        if name not in self._members:
            raise self._job_set.unknown(name)
        return self._members[name]

    def _runnable(self, name: str) -> Member:
        member = self._known(name)
        self._job_set.refuse_unserved(member.spec.work)
        if not member.is_active:
            member.state.run_on(self._job_set.loop())
        return member

    def _work_for(self, runs: Enqueued, connection: object) -> Work:
        if connection is not None:
            raise CronError(
                "connection= joins a transaction of the store's database, and this scheduler has no store"
            )
        work = self._tasks.known(runs.task).work(runs.task, runs.options, self._zone)
        self._job_set.refuse_unserved(work)
        return work

    def _enqueue(self, work: Work, runs: Enqueued) -> list[MemoryRun]:
        now = self._queue.now()
        at = round(now + runs.delay, 6) if runs.at is None else max(runs.at, now)
        shared = Occasion(at, Reason.enqueue, meta=runs.meta, key=runs.key, is_patient=True)
        added = []
        for payload in runs.payloads:
            occasion = shared if payload is None else shared._replace(payload=payload)
            added.append(self._add_or_merge(work, occasion, now, at, replace=runs.replace))
        self._queue.move_on()
        return added

    def _add_or_merge(
        self, work: Work, occasion: Occasion, now: float, run_at: float, *, replace: bool = False
    ) -> MemoryRun:
        series = series_of_key(work.name, occasion.key)
        twin = None if series is None else self._queue.twin(series)
        if twin is None:
            return self._queue.add(None, work, occasion, series, now, run_at)
        if replace:
            return self._queue.replace(twin, occasion._replace(original=twin.occasion.original))
        return twin

    def _rerun(self, old: Attempt) -> MemoryRun:
        """The new run has the old one's time, window and payload, and its job's present code and options."""
        if old.job is None:
            now = self._queue.now()
            new = self._add_or_merge(old.work, old.occasion._replace(original=old.id), now, now)
            if old.started is not None and reruns.supersedes(old.occasion.scheduled, new.occasion.scheduled):
                new.occasion = old.occasion._replace(original=new.occasion.original)
        else:
            member, was = self._runnable(old.work.name), old.work
            work = member.spec.work._replace(zone=was.zone, timeline=was.timeline, payload=was.payload)
            occasion = Occasion(old.occasion.scheduled, Reason.trigger, original=old.id, is_patient=True)
            new = self._backend.add_by_hand(member.state, work, occasion)
        self._history.note_rerun(old, str(new.id))
        return new

    def _in_progress(self, query: ProgressQuery) -> list[MemoryRun]:
        with LOCK:
            runs = list(self._queue.runs.values())
        if query.name is not None:
            runs = [run for run in runs if run.work.name == query.name]
        if query.of is not None:
            runs = [run for run in runs if (run.job is None) == (query.of == "task")]
        if query.begun:
            runs = [run for run in runs if run.started is not None]
        if query.matching is not None:
            runs = [run for run in runs if query.matching.fits(run.payload, run.occasion.meta)]
        return runs

    def _finished(self, query: RunQuery) -> Iterator[Attempt]:
        runs = self._history.newest_first()
        if isinstance(query.before, Run):
            last = query.before.id, query.before.attempt
            runs = islice(dropwhile(lambda run: (str(run.id), run.number) != last, runs), 1, None)
        return (run for run in runs if self._fits(run, query))

    def _fits(self, run: Attempt, query: RunQuery) -> bool:
        finished = run.finished or 0
        if query.name not in (None, run.work.name) or query.outcome not in (None, run.outcome):
            return False
        if query.since is not None and finished < query.since:
            return False
        if isinstance(query.before, float) and finished >= query.before:
            return False
        if not self._is_of(run, query.of):
            return False
        if query.needs_rerun and not self._needs_rerun(run):
            return False
        return query.matching is None or query.matching.fits(run.payload, run.occasion.meta)

    def _is_of(self, run: Attempt, of: RunsOf | None) -> bool:
        if of is None:
            return True
        if run.job is None:
            return of == "task"
        member = self._members.get(run.work.name)
        if of == "task" or member is None:
            return False
        return run.job is member.state and (run.finished or 0) >= member.history_from

    def _needs_rerun(self, run: Attempt) -> bool:
        was_rerun = run.id in self._history.reruns
        is_over = run.is_final and run.id not in self._queue.runs
        return reruns.needs_rerun(run.outcome, is_final=is_over, was_rerun=was_rerun)

    def _attempts(self, id: str) -> list[Attempt]:
        if not (id.isascii() and id.isdigit() and len(id) < 20):
            return []
        number = int(id)
        attempts = self._history.attempts(number)
        current = self._queue.runs.get(number)
        if current is not None and current not in attempts:
            attempts.append(current)
        if attempts:
            return attempts
        kept = (run for member in self._members.values() for run in _kept_by(member))
        return [run for run in kept if run.id == number][:1]

    def _latest(self, id: str) -> Attempt:
        attempts = self._attempts(id)
        if not attempts:
            raise UnknownRunError(id)
        return attempts[-1]


def _kept_by(member: Member) -> list[Attempt]:
    """History is thinned, but each job keeps these two."""
    return [run for run in (member.state.last_run, member.state.last_success) if run is not None]


def _listing_order(run: MemoryRun) -> tuple[bool, float, int]:
    return run.started is None, position_of(run), run.id


def _settle_output(runs: Sequence[Attempt]) -> None:
    """Render the last log record of each tick that is still going. Call it outside the lock."""
    for run in runs:
        if run.is_going and run.control:
            run.control.read()
