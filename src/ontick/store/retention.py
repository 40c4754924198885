"""How long each job's history is kept, and pruning it. Any process prunes, by the job's own retention."""

from collections.abc import Collection, Iterable, Sequence
from random import random
from typing import NamedTuple

from ontick.errors import CronError
from ontick.model.jobs import comes_too_late, is_manual
from ontick.store import declarations, failures, job_rows, lanes, processes
from ontick.store.db.sql import Transaction
from ontick.store.processes import Process
from ontick.store.timing import read_timing

_NAMES_AT_ONCE = 500
_RUNS_AT_ONCE = 5000
_PASS_EVERY = 60_000_000


class Retention(NamedTuple):
    keep_runs: int
    keep_for: int  # microseconds


DEFAULT = Retention(1000, 30 * 86400 * 1_000_000)

# While a job can still tick, its latest success and its latest failure stay.
_NOT_PINNED = """
    NOT (:can_tick AND id IN (
        coalesce((
            SELECT id FROM {runs} WHERE {of :name} AND outcome || '' = 'succeeded'
            ORDER BY job DESC, id DESC LIMIT 1
        ), 0),
        coalesce((
            SELECT id FROM {runs} WHERE {of :name} AND error IS NOT NULL ORDER BY job DESC, id DESC LIMIT 1
        ), 0)
    ))
"""


def claim(tx: Transaction, names: Collection[str], mine: Retention, others: Sequence[Process] = ()) -> None:
    """Set the retention of jobs or tasks, except those for which a live process asks a longer one."""
    longer = [
        each
        for each in others
        if each.profile.keep_for > mine.keep_for or each.profile.keep_runs > mine.keep_runs
    ]
    if longer:
        ids = [each.id for each in longer]
        their_tasks = {lanes.task_in(need) for need, _ in processes.offered_by(tx, ids)}
        names = set(names) - their_tasks - set(declarations.declared_by(tx, ids, names))
    if mine != DEFAULT:
        statement = """
            INSERT INTO {retention} AS t SELECT r.job, :keep_runs, :keep_for FROM {rows job:text} WHERE true
            ON CONFLICT (job) DO UPDATE SET keep_runs = excluded.keep_runs, keep_for = excluded.keep_for
            WHERE t.keep_for IS NULL OR t.keep_runs <> excluded.keep_runs OR t.keep_for <> excluded.keep_for
        """
        tx.run(statement, rows=[(name,) for name in sorted(names)], **mine._asdict())
    elif names and tx.value("SELECT 1 FROM {retention} LIMIT 1"):
        tx.run("DELETE FROM {retention} WHERE job {in names:text}", names=names)


def unclaimed(tx: Transaction, needs: Collection[str], queues: Collection[str] | None) -> list[str]:
    """The jobs from format 1 that have no retention yet, and that a process runs.

    Those that are gone fall to one that runs every queue.
    """
    statement = """
        SELECT job FROM {retention} WHERE keep_for IS NULL AND coalesce((
            SELECT need {in needs:text} AND (:all_queues OR coalesce(queue, 'default') {in queues:text})
            FROM {jobs} WHERE name = job
        ), :all_queues)
    """
    return tx.column(statement, needs=needs, queues=queues or (), all_queues=queues is None)


class Pruner:
    """Keeps about `keep_runs` runs of each job, and none older than `keep_for`. Enqueued runs go only by age.

    A registered job with no tick left goes with its last run. A declared one stays, as its row is what tells
    the next process to declare it that it has run.
    """

    def __init__(self, own: Retention) -> None:
        self.has_more = False  # It has much left to do.
        self._own = own
        self._grown: set[str] = set()
        self._after = ""  # how far the pass over all the names in history has got
        self._next_pass = 0

    def wrote(self, names: Iterable[str]) -> None:
        """Pick a job about once for each tenth that it grows. Doing so by chance needs no count for each."""
        chance = 10 / min(self._own.keep_runs, DEFAULT.keep_runs)
        self._grown.update(name for name in names if random() < chance)

    def is_due(self, now: int) -> bool:
        return bool(self._grown) or now >= self._next_pass

    def prune(self, tx: Transaction) -> None:
        """Do a bounded part of the work."""
        self.has_more = False
        if not tx.try_mutex("retention"):  # Two at once could deadlock.
            return
        grown = [self._grown.pop() for _ in range(min(len(self._grown), _NAMES_AT_ONCE))]
        by_count = f"""
            DELETE FROM {{runs}} WHERE job = :name AND coalesce(reason, '') <> 'enqueue' AND id + 0 <= (
                SELECT id FROM {{runs}} WHERE {{of :name}} ORDER BY job DESC, id DESC LIMIT 1 OFFSET :keep
            ) AND {_NOT_PINNED}
        """
        for name, retention, can_tick in self._rules(tx, grown):
            tx.run(by_count, name=name, keep=retention.keep_runs, can_tick=can_tick)
        self.has_more = (tx.now >= self._next_pass and self._prune_by_age(tx)) or bool(self._grown)

    def _prune_by_age(self, tx: Transaction) -> bool:
        # Each name with the time of its oldest run, found by hopping along the index.
        next_names = """
            WITH RECURSIVE names(job, number) AS (
                SELECT (SELECT job FROM {runs} WHERE job > :after ORDER BY job LIMIT 1), 1
                UNION ALL
                SELECT (SELECT job FROM {runs} WHERE job > names.job ORDER BY job LIMIT 1), number + 1
                FROM names WHERE job IS NOT NULL AND number < :limit
            )
            SELECT job, (SELECT finished_at FROM {runs} WHERE {of names.job} ORDER BY job, id LIMIT 1)
            FROM names WHERE job IS NOT NULL
        """
        by_age = f"""
            DELETE FROM {{runs}} WHERE id {{any}} (
                SELECT id FROM {{runs}} WHERE {{of :name}} ORDER BY job, id LIMIT :limit
            ) {{end}}
            AND finished_at + 0 < :before AND {_NOT_PINNED} RETURNING 1
        """
        oldest = dict(tx.all(next_names, after=self._after, limit=_NAMES_AT_ONCE))
        aged, deleted = [], 0
        for name, retention, can_tick in self._rules(tx, oldest):
            if oldest[name] < (before := tx.now - retention.keep_for):
                aged.append(name)
                deleted += len(
                    tx.all(by_age, name=name, before=before, can_tick=can_tick, limit=_RUNS_AT_ONCE)
                )
                if deleted >= _RUNS_AT_ONCE / 2:
                    break
            self._after = name
        _forget(tx, aged)
        if deleted < _RUNS_AT_ONCE / 2:
            self._after = max(oldest) if len(oldest) == _NAMES_AT_ONCE else ""
            if not self._after:
                self._next_pass = tx.now + min(_PASS_EVERY, self._own.keep_for)
        return deleted >= _RUNS_AT_ONCE / 2

    def _rules(self, tx: Transaction, names: Collection[str]) -> list[tuple[str, Retention, bool]]:
        """Each name with its retention and whether it can still tick, less those that keep everything."""
        statement = """
            SELECT r.job, t.job IS NULL, t.keep_runs, t.keep_for,
                (SELECT paused OR next_due IS NOT NULL FROM {jobs} WHERE name = r.job)
            FROM {rows job:text} LEFT JOIN {retention} AS t ON t.job {is r.job}
        """
        return [
            (name, DEFAULT if is_default else Retention(keep_runs, keep_for), bool(can_tick))
            for name, is_default, keep_runs, keep_for, can_tick in (
                sorted(tx.all(statement, rows=list(zip(names)))) if names else ()
            )
            if is_default or keep_for is not None
        ]


def _forget(tx: Transaction, names: Collection[str]) -> None:
    """Delete what is left of those of these jobs that have no runs and no ticks."""
    locked = job_rows.lock(tx, names, waits=False)
    kept = {
        job.name
        for job in locked
        if job.config is None or job.paused or job.next_due or not _is_over(tx, job.timing)
    }
    # A statement of its own: as part of the one that locks the jobs, it would miss a run committed in
    # between.
    statement = """
        SELECT r.job FROM {rows job:text}
        WHERE (SELECT 1 FROM {runs} WHERE job = r.job LIMIT 1) IS NULL
        AND (SELECT 1 FROM {queue} WHERE job = r.job AND reason <> 'enqueue' LIMIT 1) IS NULL
    """
    if empty := set(tx.column(statement, rows=list(zip(names))) if names else ()):
        job_rows.delete(tx, empty & {job.name for job in locked} - kept)
        failures.end(tx, empty)
        statement = """
            DELETE FROM {retention} AS t WHERE job {in names:text}
            AND (SELECT 1 FROM {jobs} WHERE name = t.job) IS NULL
            AND (SELECT 1 FROM {tasks} WHERE name = t.job) IS NULL
        """
        tx.run(statement, names=empty)


def _is_over(tx: Transaction, text: str) -> bool:
    """A date that could still be registered keeps its row, which is what stops it from running again."""
    try:
        timing = read_timing(text)
    except CronError:
        return False
    if timing.timeline.is_one_off:
        return comes_too_late(timing.timeline, timing.policy, tx.now / 1e6)
    return not is_manual(timing.cron_time)
