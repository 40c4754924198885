"""The runs that are waiting or running: adding, claiming and cancelling them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ontick.run import Outcome
from ontick.runtime.backend import Enqueued
from ontick.store import history, processes, turns
from ontick.store.db.sql import Transaction, chunks, maybe_micros, micros
from ontick.store.history import Skipped

# How long other processes have to take their share of new runs, after which any may take them all.
FREE_FOR_ALL = 100_000
_ENQUEUED_AT_ONCE = 20_000


class NewRun(NamedTuple):
    """A run of a job, on its way into the queue."""

    job: str
    reason: str
    lane: str
    stage: int
    turn: str | None
    scheduled_at: int
    run_at: int
    timing: str
    config: str | None
    payload: str | None
    schedule: int | None
    late: bool
    paused: bool


class Claim(NamedTuple):
    run_at: int
    id: int
    job: str
    reason: str
    scheduled_at: int
    timing: str
    config: str | None
    payload: str | None
    attempt: int
    failures: int
    crashes: int
    late: bool
    recorded: bool


# The first row of each lane, by hopping along the index. `SELECT DISTINCT` would read every waiting run.
LANES = """
    WITH RECURSIVE lanes(lane, run_at, job) AS (
        SELECT * FROM (
            SELECT lane, run_at, job FROM {queue} WHERE {ready} ORDER BY lane, run_at LIMIT 1
        ) AS first
        UNION ALL
        SELECT q.lane, q.run_at, q.job FROM lanes JOIN {queue} AS q ON q.id = (
            SELECT id FROM {queue} WHERE {ready} AND lane > lanes.lane ORDER BY lane, run_at LIMIT 1
        )
    )
"""
# Whether the declaration `d` lets its process take the run `q`: it has the schedule that made the run, or it
# was made after the run came due and so has replaced that schedule.
_SUITS = "(q.schedule IN (0, d.schedule) OR d.since >= q.scheduled_at)"
# The runs of a lane whose time has come, and that the process `me` may take.
_CLAIMABLE = f"""
    SELECT id, run_at FROM {{queue}} AS q
    WHERE {{ready}} AND lane = :lane AND run_at BETWEEN :first AND :now AND NOT timing {{in unreadable:text}}
    AND (schedule IS NULL OR (
        SELECT 1 FROM {{declarations}} AS d WHERE d.job = q.job AND d.process = :me AND {_SUITS}
    ) IS NOT NULL)
    ORDER BY run_at, id LIMIT :limit
"""


def add(tx: Transaction, runs: Sequence[NewRun]) -> list[int]:
    statement = """
        INSERT INTO {queue} (
            job, reason, lane, stage, turn, scheduled_at, run_at,
            timing, config, payload, schedule, late, paused
        )
        SELECT *
        FROM {rows job:text reason:text lane:text stage:smallint turn:text scheduled_at:bigint run_at:bigint
            timing:text config:text payload:text schedule:bigint late:boolean paused:boolean}
        RETURNING id
    """
    return sorted(tx.column(statement, rows=runs)) if runs else []


def enqueue(
    tx: Transaction, runs: Enqueued, lane: str, turn: str | None, options: str
) -> list[tuple[int, int]]:
    """Add runs of a task, and wake idle processes. Returns their ids and times; none if the key is taken.

    It locks no row that a scheduler wants, so the caller's transaction may stay open.
    """
    statement = """
        INSERT INTO {queue} (job, reason, lane, stage, turn, scheduled_at, run_at, timing, key, payload)
        SELECT :job, 'enqueue', :lane, :stage, :turn, t.at, t.at, :timing, :key, r.payload
        FROM (
            SELECT CASE WHEN :at > {now} THEN :at ELSE {now} + :delay END AS at, {notify} LIMIT 1
        ) AS t, {rows payload:text}
        WHERE true %s RETURNING id, scheduled_at
    """ % ("" if runs.key is None else "ON CONFLICT (job, key) WHERE key IS NOT NULL DO NOTHING")
    statement = statement.replace(":at", "CAST(:at AS bigint)")
    shared = {"job": runs.task, "lane": lane, "turn": turn, "timing": options, "key": runs.key}
    times = {
        "at": maybe_micros(runs.at),
        "delay": micros(runs.delay),
        "stage": turns.EARLY if turn else turns.READY,
    }
    added = []
    for chunk in chunks(runs.payloads, _ENQUEUED_AT_ONCE):
        added += sorted(tx.all(statement, rows=list(zip(chunk)), **shared, **times))
    return added


def free_key(tx: Transaction, id: int) -> None:
    tx.run("UPDATE {queue} SET key = NULL WHERE id = :id", id=id)


def own_copy(tx: Transaction, id: int) -> tuple[str, str] | None:
    """As `history.own_copy`, for a run that is still in the queue."""
    return next(iter(tx.all("SELECT timing, coalesce(payload, '') FROM {queue} WHERE id = :id", id=id)), None)


def backdate(tx: Transaction, id: int, scheduled: float) -> int:
    tx.run("UPDATE {queue} SET scheduled_at = :at WHERE id = :id", id=id, at=micros(scheduled))
    return micros(scheduled)


def claim(
    tx: Transaction, me: str, lane: str, first: int, limit: int, sharers: int, unreadable: Collection[str]
) -> list[Claim]:
    """Take runs from a lane: an even share of the new ones, and any that others have left.

    SKIP LOCKED keeps two processes from taking the same, and `first` skips the index's dead entries.
    """
    statement = f"""
        WITH found AS MATERIALIZED ({_CLAIMABLE} {{skip_locked}})
        UPDATE {{queue}} SET process = :me, claimed_at = :now WHERE id {{any}} (
            SELECT id FROM found ORDER BY run_at, id LIMIT (
                SELECT (count(*) + (:sharers - 1) * (1 + count(*) FILTER (WHERE run_at < :left))) / :sharers
                FROM found
            )
        ) {{end}}
        RETURNING {", ".join(Claim._fields)}
    """
    where = {"me": me, "lane": lane, "first": first, "now": tx.now, "unreadable": unreadable}
    found = tx.all(statement, limit=limit, sharers=sharers, left=tx.now - FREE_FOR_ALL, **where)
    return list(map(Claim._make, sorted(found)))


def first_locked(tx: Transaction, me: str, lane: str, unreadable: Collection[str]) -> int | None:
    """A run that `claim` would have taken by now, if its row were not locked."""
    where = {"me": me, "lane": lane, "first": 0, "now": tx.now - processes.SILENCE, "unreadable": unreadable}
    return tx.value(_CLAIMABLE, limit=1, **where)  # type: ignore[no-any-return]


def lane_heads(tx: Transaction) -> list[tuple[str, int, str]]:
    """Each lane, with the time and the job of its first run."""
    return tx.all(f"{LANES} SELECT * FROM lanes")


def load_of(tx: Transaction, names: Collection[str]) -> dict[str, tuple[int, int, int]]:
    """For the jobs that have runs in the queue: how many, how many outside a backfill, and how many are late.

    A statement of its own: as part of the one that locks the jobs, it would miss a run committed in between.
    """
    statement = """
        SELECT job, count(*), count(*) FILTER (WHERE reason <> 'backfill'), count(*) FILTER (WHERE late)
        FROM {queue}
        WHERE reason <> 'enqueue' AND job {in names:text} AND NOT (recorded AND process IS NULL)
        GROUP BY job
    """
    return {job: (all, counted, late) for job, all, counted, late in tx.all(statement, names=names)}


def of_job(tx: Transaction, name: str) -> list[tuple[int, int]]:
    """The id and the scheduled time of each of a job's runs."""
    return tx.all("SELECT id, scheduled_at FROM {queue} WHERE reason <> 'enqueue' AND job = :name", name=name)


def set_paused(tx: Transaction, name: str, paused: bool) -> None:
    """A retry that is held back lets go of its lock, except in a backfill.

    Running rows are marked too, as they may fail.
    """
    statement = """
        UPDATE {queue} SET
            paused = :paused,
            stage = CASE
                WHEN :paused AND attempt > 1 AND process IS NULL AND turn > 'l' AND reason <> 'backfill'
                THEN 1 ELSE stage
            END,
            run_at = CASE WHEN paused AND run_at < :now THEN :now ELSE run_at END
        WHERE reason <> 'enqueue' AND job = :name
    """
    tx.run(statement, name=name, paused=paused, now=tx.now)


def cancel(tx: Transaction, ids: Collection[int], host: str, *, lets_ticks_end: bool = False) -> int:
    """End runs for good. A running one is marked, for its process to see. Returns how many there were."""
    statement = """
        UPDATE {queue} SET cancel = CASE WHEN cancel = 'now' THEN cancel ELSE :how END, key = NULL
        WHERE id {in ids:bigint} RETURNING 1
    """
    found = tx.all(statement, ids=ids, how="later" if lets_ticks_end else "now") if ids else []
    if found:
        drop_cancelled(tx, host)
    return len(found)


def drop_cancelled(tx: Transaction, host: str) -> None:
    """Move the cancelled runs that no process holds to history.

    One that was given up stays until its `error_handler` is told, unless that has gone with its job.
    """
    statement = """
        DELETE FROM {queue} WHERE id {any} (
            SELECT id FROM {queue} AS q WHERE cancel IS NOT NULL AND process IS NULL AND (
                NOT recorded OR (schedule IS NOT NULL AND (SELECT 1 FROM {jobs} WHERE name = q.job) IS NULL)
            ) {skip_locked}
        ) {end}
        RETURNING id, job, scheduled_at, timing, reason, payload, attempt, recorded
    """
    skipped = [
        Skipped(job, Outcome.cancelled, at, at, timing, reason, payload, id, attempt)
        for id, job, at, timing, reason, payload, attempt, recorded in sorted(tx.all(statement))
        if not recorded
    ]
    history.skip(tx, skipped, host)


def declared_at_front(tx: Transaction, lane: str, until: int) -> set[str]:
    """The declared jobs whose runs have waited longest in a lane, which is where stranded ones end up."""
    statement = """
        SELECT job FROM (
            SELECT job, schedule FROM {queue} WHERE {ready} AND lane = :lane AND run_at < :until
            ORDER BY run_at LIMIT 1000
        ) AS front WHERE schedule > 0
    """
    return set(tx.column(statement, lane=lane, until=until))


def lock_stranded(tx: Transaction, names: Collection[str]) -> list[tuple[int, str, int]]:
    """The id, job and scheduled time of the waiting runs that none of their jobs' declarers may take."""
    statement = f"""
        SELECT id, job, scheduled_at FROM {{queue}} AS q
        WHERE reason <> 'enqueue' AND job {{in names:text}} AND schedule > 0 AND process IS NULL AND (
            SELECT max(CASE WHEN {_SUITS} THEN 1 ELSE 0 END) FROM {{declarations}} AS d WHERE d.job = q.job
        ) = 0 {{skip_locked}}
    """
    return tx.all(statement, names=names)


def set_schedules(tx: Transaction, schedules: Sequence[tuple[int, int | None]]) -> None:
    statement = """
        UPDATE {queue} AS q SET schedule = r.schedule FROM {rows id:bigint schedule:bigint} WHERE q.id = r.id
    """
    tx.run(statement, rows=schedules)


def follow_correction(tx: Transaction, ahead: int) -> None:
    """After the clock was set far back, free the ticks that came due by the old time."""
    tx.run(
        "UPDATE {queue} SET run_at = :now WHERE reason <> 'enqueue' AND scheduled_at > :ahead",
        now=tx.now,
        ahead=ahead,
    )


def latest_running(tx: Transaction, name: str, *, other_than: str = "") -> int | None:
    """The scheduled time of the job's run that was claimed last."""
    statement = """
        SELECT scheduled_at FROM {queue}
        WHERE reason <> 'enqueue' AND job = :name AND stage = 0 AND process <> :me
        ORDER BY claimed_at DESC LIMIT 1
    """
    return tx.value(statement, name=name, me=other_than)  # type: ignore[no-any-return]
