"""Keeping the store from growing for ever: old runs go, and with them the jobs that are over."""

from collections.abc import Sequence
from random import random

from sqlalchemy import bindparam, delete, select

from ontick.errors import CronError
from ontick.runtime.home import comes_too_late
from ontick.store.database import Transaction
from ontick.store.history import Record
from ontick.store.sql import among, batch, micros, one_of
from ontick.store.tables import claims, jobs, runs
from ontick.store.timing import read_timing

_AGED_AT_ONCE = 10_000
_AGE_EVERY = 60_000_000

_OF_JOB = runs.c.job == bindparam("name")
_PRUNE_JOB = delete(runs).where(
    _OF_JOB,
    runs.c.id
    <= select(runs.c.id)
    .where(_OF_JOB)
    .order_by(runs.c.id.desc())
    .offset(bindparam("keep"))
    .limit(1)
    .correlate(None)
    .scalar_subquery(),
)
_PRUNE_AGED = (
    delete(runs)
    .where(
        one_of(runs.c.id, select(runs.c.id).order_by(runs.c.id).limit(_AGED_AT_ONCE).correlate(None)),
        runs.c.finished_at < bindparam("before"),
    )
    .returning(runs.c.job)
)
_NAMED = among(jobs.c.name, "names")
_LOCK_FINISHED = (
    select(jobs.c.name, jobs.c.timing)
    .where(_NAMED, jobs.c.config.is_not(None), ~jobs.c.paused)
    # Not `IS NULL`, which would tempt the planner to read every finished job from the index of due times.
    .where((jobs.c.next_due + 0).is_(None))
    .with_for_update(skip_locked=True)
)
# A statement of its own: as part of the one that locks the jobs, it would miss a claim committed in between.
_DELETE_FORGOTTEN = delete(jobs).where(
    _NAMED,
    *(
        select(table.c.id).where(table.c.job == jobs.c.name).limit(1).scalar_subquery().is_(None)
        for table in (claims, runs)
    ),
)


class Pruner:
    """Keeps about `keep_runs` runs of each job, and none older than `keep_for` seconds.

    A registered job with no tick left goes with its last run. A declared one stays, as its row is what tells
    the next process to declare it that it has run.
    """

    def __init__(self, keep_runs: int, keep_for: float) -> None:
        self._keep_runs, self._keep_for = keep_runs, micros(keep_for)
        self._grown: set[str] = set()
        self._age_at = 0

    def wrote(self, records: Sequence[Record]) -> None:
        """Prune a job each time that it has grown by about a tenth. Chance spares us the counting."""
        chance = 10 / self._keep_runs
        self._grown.update(record.job for record in records if random() < chance)

    def is_due(self, now: int) -> bool:
        return bool(self._grown) or now >= self._age_at

    def prune(self, tx: Transaction) -> None:
        grown, self._grown = self._grown, set()
        tx.run_each(_PRUNE_JOB, [{"name": name, "keep": self._keep_runs} for name in grown])
        if tx.now >= self._age_at:
            aged = tx.all(_PRUNE_AGED, before=tx.now - self._keep_for)
            if aged:
                finished = tx.all(_LOCK_FINISHED, names=batch({job for (job,) in aged}))
                over = [name for name, timing in finished if _is_over(tx, timing)]
                tx.run(_DELETE_FORGOTTEN, names=batch(over))
            if len(aged) < _AGED_AT_ONCE / 2:
                self._age_at = tx.now + min(_AGE_EVERY, self._keep_for)


def _is_over(tx: Transaction, text: str) -> bool:
    """A date that could still be registered keeps its row, which is what stops it from running again."""
    try:
        timing = read_timing(text)
    except CronError:
        return False
    return not timing.cron_time.real_date or comes_too_late(timing.timeline, timing.policy, tx.now / 1e6)
