"""Questions and commands about the jobs and runs that are kept in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from heapq import nsmallest
from itertools import dropwhile, islice
from math import inf
from threading import Lock

from ontick.errors import CronError, UnknownRunError
from ontick.interpreter.lock import LOCK
from ontick.monitoring import problems
from ontick.monitoring.problems import Problem
from ontick.run import Reason, Run
from ontick.runtime import rules
from ontick.runtime.activity import Activity, ActivityQuery, in_memory
from ontick.runtime.attempt import Attempt, Occasion
from ontick.runtime.backend import Enqueued, JobInfo, JobQuery, ProcessInfo, RunQuery
from ontick.runtime.due import first_due
from ontick.runtime.history import History
from ontick.runtime.job_set import JobSet
from ontick.runtime.member import Member
from ontick.runtime.memory import MemoryBackend
from ontick.runtime.spec import Work
from ontick.runtime.tasks import Tasks


class MemoryLedger:
    """The `Ledger` of a scheduler that has no store."""

    revision = 0

    def __init__(
        self, backend: MemoryBackend, history: History, jobs: JobSet, tasks: Tasks, zone: tzinfo
    ) -> None:
        self._backend, self._history = backend, history
        self._jobs, self._tasks, self._zone = jobs, tasks, zone
        self._members: Mapping[str, Member] = jobs.members
        self._notes: dict[str, str | None] = {}
        self._notes_lock = Lock()

    def jobs(self, query: JobQuery) -> list[JobInfo]:
        if query.name is not None:
            return [self._info(member)] if (member := self._members.get(query.name)) else []
        part, members = (query.search or "").lower(), dict(self._members)
        names = sorted(name for name in members if part in name.lower())
        if query.order == "next_run":
            timetable = self._backend.timetable
            names.sort(key=lambda name: (timetable and timetable.due_of(members[name])) or inf)
        chosen = (
            info
            for info in (self._info(members[name]) for name in names)
            if query.queue in (None, info.policy.queue) and query.state in (None, _status(info))
        )
        return list(islice(chosen, query.offset, None if query.limit is None else query.offset + query.limit))

    def count_jobs(self) -> int:
        return len(self._members)

    def set_paused(self, name: str, paused: bool) -> None:
        with LOCK:
            self._backend.set_paused(self._known(name), paused)

    def remove(self, name: str, *, unless_declared: bool = False) -> None:
        with LOCK:
            self._known(name)
            self._backend.paused.discard(name)
            self._history.failures.pop(name, None)

    def trigger(self, name: str, scheduled: float | None) -> Run:
        with LOCK:
            member = self._runnable(name)
            at = self._backend.now() if scheduled is None else scheduled
            occasion = Occasion(at, Reason.trigger, is_patient=scheduled is not None)
            return self._shown(self._backend.add(member.state, member.spec.work, occasion))

    def backfill(self, name: str, instants: Sequence[float], *, rerun: bool, dry_run: bool) -> list[float]:
        with LOCK:
            member = self._runnable(name)
            past = () if rerun else self._history.newest_first()
            done = [run for run in past if run.job and run.work.name == name and run.outcome == "succeeded"]
            taken = {round(run.occasion.scheduled, 3) for run in (*done, *member.state.runs)}
            coming = (self._backend.timetable and self._backend.timetable.due_of(member)) or inf
            chosen = [instant for instant in instants if round(instant, 3) not in taken and instant < coming]
            for instant in () if dry_run else chosen:
                occasion = Occasion(instant, Reason.backfill, is_patient=True)
                self._backend.add(member.state, member.spec.work, occasion)
            return chosen

    def enqueue(self, runs: Enqueued, connection: object = None) -> Run:
        work = self._work_for(runs, connection)
        with LOCK:
            twin = None if runs.key is None else self._backend.keyed.get((runs.task, runs.key))
            return self._shown(twin or self._add(work, runs)[0])

    async def aenqueue(self, runs: Enqueued, connection: object = None) -> Run:
        return self.enqueue(runs, connection)

    def enqueue_many(self, runs: Enqueued, connection: object = None) -> list[str]:
        work = self._work_for(runs, connection)
        with LOCK:
            return [str(attempt.id) for attempt in self._add(work, runs)]

    def cancel(self, id: str) -> None:
        with LOCK:
            self._backend.cancel([self._latest(id)])

    def rerun(self, id: str) -> Run:
        with LOCK:
            old = self._latest(id)
            if old.outcome is None or old.retry_in is not None:
                raise CronError(f"run {id} is still in progress; cancel it first")
            if old.job is None:
                new = self._shown(self._backend.add(None, old.work, old.occasion._replace(key=None)))
            else:
                member, was = self._runnable(old.work.name), old.work
                work = member.spec.work._replace(zone=was.zone, timeline=was.timeline, payload=was.payload)
                occasion = Occasion(old.occasion.scheduled, Reason.trigger, is_patient=True)
                new = self._shown(self._backend.add(member.state, work, occasion))
            self._history.reruns[old.id] = new.id
            return new

    def attempts(self, id: str) -> list[Run]:
        with LOCK:
            attempts = self._attempts(id)
        _settle_output(attempts)
        with LOCK:
            return [self._shown(attempt) for attempt in attempts]

    def in_progress(self, name: str | None, limit: int) -> list[Run]:
        def order(run: Attempt) -> tuple[bool, float, int]:
            return (
                not run.is_going,
                run.started or self._backend.starts.get(run, run.occasion.scheduled),
                run.id,
            )

        with LOCK:
            runs = nsmallest(limit, self._in_progress(name), key=order)
        _settle_output(runs)
        with LOCK:
            return [Run(run.record().still_going()) if run.outcome else self._shown(run) for run in runs]

    def count_in_progress(self) -> tuple[int, int]:
        with LOCK:
            going = [run.is_going for run in self._in_progress(None)]
        return going.count(True), going.count(False)

    def history(self, query: RunQuery) -> list[Run]:
        name, limit, outcome, since, before = query
        runs = self._history.newest_first()
        if isinstance(last := before, Run):
            runs = islice(
                dropwhile(lambda run: (str(run.id), run.number) != (last.id, last.attempt), runs), 1, None
            )
        first, end = -inf if since is None else since, before if isinstance(before, float) else inf

        def matches(run: Attempt | None) -> bool:
            is_wanted = run is not None and name in (None, run.work.name) and outcome in (None, run.outcome)
            return run is not None and is_wanted and first <= (run.finished or 0) < end

        found = list(islice(filter(matches, runs), limit))
        if not found and limit and before is None and (member := self._members.get(name or "")):
            found = [
                run for run in (member.state.last_run, member.state.last_success) if run and matches(run)
            ][:1]
        _settle_output(found)
        return list(map(self._shown, found))

    def activity(self, query: ActivityQuery) -> dict[str, list[Activity]]:
        return in_memory(self._history.newest_first(), query)

    def last_date(self, name: str) -> float | None:
        return self._known(name).state.last_date

    def is_running_elsewhere(self, name: str) -> bool:
        return False

    def problems(self) -> list[Problem]:
        with LOCK:
            now, host = self._backend.now(), self._backend.host
            failures = islice(self._history.failures.items(), problems.MOST_OF_A_KIND)
            found = {}
            for name, failure in list(failures):
                if name in self._members or name in self._tasks:
                    found["failing", name] = problems.failing(name, *failure)
                else:  # its job was removed while the tick ran, or has been forgotten
                    del self._history.failures[name]
            runner = self._backend.parts.runner if self._backend.parts else None
            for run in runner.running if runner else ():
                name, started = run.work.name, run.started or now
                if run.outcome == "timed_out" and (run.finished or now) < now - problems.PAST_LIMIT:
                    found["stuck", name] = problems.past_limit(name, started, now, host)
                elif self._is_skipping(run):
                    found.setdefault(("stuck", name), problems.overlapping(name, started, now, host))
            for run in self._backend.blocked():
                name, is_backfill = run.work.name, run.occasion.reason == "backfill"
                if not (is_backfill or name in self._backend.paused) and self._is_skipping(run):
                    problem = problems.blocked(name, run.occasion.scheduled, now, self._waits_for(run))
                    found.setdefault(("stuck", name), problem)
            for run in runner.waiting() if runner else ():
                due, name = run.occasion.scheduled, run.work.name
                is_fresh = run.number == 1 and run.occasion.reason in ("schedule", "enqueue")
                if is_fresh and due < now - problems.BACKLOG_AFTER and ("overdue", name) not in found:
                    found["overdue", name] = problems.overdue(name, due, now, "it is waiting for a worker")
            return list(found.values())

    def processes(self) -> list[ProcessInfo]:
        parts, started = self._backend.parts, self._backend.started_at
        if parts is None or started is None:
            return []
        dates = (datetime.fromtimestamp(moment, UTC) for moment in (started, parts.timer.last_turn))
        queues = None if parts.queues is None else tuple(sorted(parts.queues))
        load = len(parts.runner.running), parts.runner.worker_count
        return [
            ProcessInfo(
                self._backend.host, queues, tuple(sorted(self._tasks)), next(dates), next(dates), *load
            )
        ]

    def task_names(self) -> list[str]:
        return sorted(self._tasks)

    def exchange(self, key: str, change: Callable[[str | None], str | None]) -> None:
        with self._notes_lock:
            self._notes[key] = change(self._notes.get(key))

    def _info(self, member: Member) -> JobInfo:
        spec, is_paused = member.spec, member.name in self._backend.paused
        has_ticks = first_due(spec.timeline, spec.work.policy, self._backend.now()) is not None
        has = has_ticks or member.is_active, bool(member.state.runs)
        is_orphaned = has_ticks and not member.is_active and self._backend.started_at is not None
        return JobInfo(
            member.name, spec.cron_time, spec.timeline, spec.work.policy, is_paused, *has, is_orphaned, None
        )

    def _known(self, name: str) -> Member:
        if name not in self._members:
            raise self._jobs.unknown(name)
        return self._members[name]

    def _runnable(self, name: str) -> Member:
        member = self._known(name)
        self._jobs.refuse_unserved(member.spec.work)
        if not member.is_active:
            member.state.run_on(self._jobs.loop())
        return member

    def _work_for(self, runs: Enqueued, connection: object) -> Work:
        if connection is not None:
            raise CronError(
                "connection= joins a transaction of the store's database, and this scheduler has no store"
            )
        work = self._tasks.known(runs.task).work(runs.task, runs.options, self._zone)
        self._jobs.refuse_unserved(work)
        return work

    def _add(self, work: Work, runs: Enqueued) -> list[Attempt]:
        now = self._backend.now()
        at = now + runs.delay if runs.at is None else max(runs.at, now)
        ready: list[Attempt] = []
        added = [
            self._backend.add(
                None,
                work,
                Occasion(at, Reason.enqueue, payload, False, True, runs.key),
                ready=ready,
                is_dated=True,
            )
            for payload in runs.payloads
        ]
        if ready and self._backend.parts:
            self._backend.parts.runner.line_up(ready, work.policy.priority)
        return added

    def _in_progress(self, name: str | None) -> Iterator[Attempt]:
        members = self._members.values() if name is None else filter(None, [self._members.get(name)])
        running = self._backend.parts.runner.running if self._backend.parts else ()  # of removed jobs too
        of_jobs = (run for member in members if member.state.runs for run in member.state.runs)
        runs = dict.fromkeys((*running, *of_jobs, *self._backend.added.values()))
        return (
            run
            for run in runs
            if name in (None, run.work.name)
            and (run.outcome is None or run.retry_in is not None or run.interruption)
        )

    def _attempts(self, id: str) -> list[Attempt]:
        if not (id.isascii() and id.isdigit() and len(id) < 20):
            return []
        finished = self._history.attempts(number := int(id))
        if finished and finished[-1].retry_in is None:
            return finished
        live = self._backend.added.get(number)
        live = live or next((run for run in self._in_progress(None) if run.id == number), None)
        if live is None and not finished:  # history is thinned, but each job keeps these two
            kept = (
                run
                for each in self._members.values()
                for run in (each.state.last_run, each.state.last_success)
            )
            live = next((run for run in kept if run and run.id == number), None)
        return [*finished, live] if live and live not in finished else finished

    def _latest(self, id: str) -> Attempt:
        if not (attempts := self._attempts(id)):
            raise UnknownRunError(id)
        return attempts[-1]

    def _is_skipping(self, run: Attempt) -> bool:
        """Whether this run has made its job skip enough ticks to be stuck."""
        last, timeline = run.job and run.job.last_run, run.work.timeline
        if not (last and timeline):
            return False
        if last.outcome == "overlapped":
            until = last.occasion.scheduled
        elif last.id == run.id and run.work.policy.wait_for_completion:  # no tick has come since its outcome
            until = -inf if run.work.name in self._backend.paused else last.finished or 0
        else:
            return False
        instant = run.started if run.started and run.number == 1 else run.occasion.scheduled
        for _ in range(problems.OVERLAPS):
            instant = timeline.after(instant) or inf
            if instant > until:
                return False
        return True

    def _shown(self, run: Attempt) -> Run:
        if rerun_id := self._history.reruns.get(run.id):
            return Run(run.record()._replace(rerun_id=rerun_id))
        if run.outcome or run.is_going:
            return run.snapshot()
        return Run(
            run.record()._replace(waits_for=self._waits_for(run), starts=self._backend.starts.get(run))
        )

    def _waits_for(self, run: Attempt) -> str:
        return {
            "held": "its scheduler to start" if self._backend.started_at is None else "its job to be resumed",
            "delayed": "its time" if run.number == 1 else "its retry",
            "behind": rules.describe_turn(run.work.policy.lock),
            "parked": "its concurrency limit",
        }.get(run.phase, "a worker")


def _settle_output(runs: Sequence[Attempt]) -> None:
    """Render the last log record of each tick that is still going. Call it outside the lock."""
    for run in runs:
        if run.is_going and run.control:
            run.control.read()


def _status(info: JobInfo) -> str:
    if info.is_paused or info.is_orphaned:
        return "paused" if info.is_paused else "orphaned"
    return "active" if info.has_ticks or info.has_runs else "finished"
