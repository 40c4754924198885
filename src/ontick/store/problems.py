"""Gathering the facts from which the model finds problems. The queries read few healthy rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ontick.errors import CronError
from ontick.model import problems
from ontick.model.problems import (
    Conflict,
    Facts,
    Fault,
    HeldUp,
    Skipping,
    Standing,
    Unclaimed,
)
from ontick.monitoring.problems import MOST_OF_A_KIND
from ontick.run import Outcome
from ontick.store import declarations, failures, history, job_rows, lanes, processes, queue
from ontick.store.db.sql import Transaction, micros
from ontick.store.job_rows import Overdue
from ontick.store.processes import Process
from ontick.store.queue import IS_READY, IS_UNSERVED, OF_A_JOB, SELECT, Row
from ontick.store.surroundings import Surroundings
from ontick.store.tasks import Defaults
from ontick.store.timing import is_on_every_host, read_timing

# The first run of each priority in each lane, found by hopping along the index.
_HEADS = """
    WITH RECURSIVE heads(lane, priority, id, number) AS (
        SELECT * FROM (
            SELECT lane, priority, id, 1 FROM {queue} WHERE WHICH ORDER BY lane, priority, run_at, id LIMIT 1
        ) AS first
        UNION ALL
        SELECT q.lane, q.priority, q.id, number + 1
        FROM heads JOIN {queue} AS q ON q.id {any} (SELECT coalesce(
            (
                SELECT id FROM {queue} WHERE WHICH AND lane = heads.lane AND priority > heads.priority
                ORDER BY priority, run_at, id LIMIT 1
            ),
            (
                SELECT id FROM {queue} WHERE WHICH AND lane > heads.lane
                ORDER BY lane, priority, run_at, id LIMIT 1
            )
        )) {end} WHERE number < :limit
    )
    SELECT id FROM heads
"""
_SUSPECTS = [
    # These have waited long for a worker or a process.
    *(
        f"id {{any}} ({_HEADS.replace('WHICH', which)}) {{end}} AND since < :long_ago"
        for which in (f"{IS_READY} AND state <> 'notifying'", IS_UNSERVED)
    ),
    # Several jobs can share a lane, and each has its own problem.
    f"{OF_A_JOB} AND state IN ('ready', 'unserved', 'unrouted') AND since < :long_ago",
    "state = 'scheduled' AND run_at < :long_ago",
    # These linger, or their process may have died.
    """process IS NOT NULL AND (state = 'lingering' OR state = 'running'
        AND NOT coalesce((SELECT expires_at >= {now} FROM {workers} WHERE id = q.process), false))""",
    f"{OF_A_JOB} AND postponements >= {problems.POSTPONEMENTS}",
]
# With no process alive, nothing lets these through a gate that has opened. One of a job's stands for all.
_AT_GATES = [
    f"""id {{any}} (
        SELECT min(id) FROM (SELECT id, job, lane FROM {{queue}} WHERE state = '{state}' LIMIT :limit) AS few
        GROUP BY job, lane
    ) {{end}}"""
    for state in ("blocked", "locked_out")
]
# A paused task's runs stay in a lock's line until it comes free, and must not hide those behind them.
_IS_PAUSED = "(reason = 'enqueue' AND job IN (SELECT name FROM {tasks} WHERE paused))"
# Each run that has held a gate for long, with the first that waits there. For a holder that is itself
# waiting, as for its rate, that is the first of another job or task.
_HELD_UP = f"""
    SELECT * FROM (
        SELECT id, leads_since, (
            SELECT id FROM {{queue}} WHERE state = 'blocked' AND series = q.series
            ORDER BY reason = 'backfill', run_at, id LIMIT 1
        ) AS waiter FROM {{queue}} AS q WHERE leads_since IS NOT NULL AND leads_since < :long_ago
        UNION ALL
        SELECT id, claimed_at, (
            SELECT id FROM {{queue}} WHERE state = 'locked_out' AND lock = q.lock AND NOT {_IS_PAUSED}
            ORDER BY reason = 'backfill', run_at, id LIMIT 1
        ) FROM {{queue}} AS q WHERE process IS NOT NULL AND lock IS NOT NULL AND claimed_at < :long_ago
        UNION ALL
        SELECT id, since, (
            SELECT id FROM {{queue}} WHERE state = 'locked_out' AND lock = q.lock AND job <> q.job
                AND NOT {_IS_PAUSED}
            ORDER BY reason = 'backfill', run_at, id LIMIT 1
        ) FROM {{queue}} AS q
        WHERE lock IS NOT NULL AND (state = 'ready' OR state = 'running' OR state = 'lingering')
            AND state || '' = 'ready' AND since < :long_ago
    ) AS holders WHERE waiter IS NOT NULL LIMIT :limit
"""


def gather(tx: Transaction, defaults: Defaults, own_faults: Iterable[Fault]) -> Facts:
    everyone = processes.every(tx)
    live = [process for process in everyone if process.is_alive(tx.now)]
    suspects = _suspects(tx, _SUSPECTS if live else [*_SUSPECTS, *_AT_GATES])
    skips = job_rows.skipping(tx, MOST_OF_A_KIND)
    of_skipping = queue.of_jobs(tx, skips)
    gates = tx.all(_HELD_UP, long_ago=tx.now - micros(problems.BEHIND_FOR), limit=MOST_OF_A_KIND)
    at_gates = queue.read(tx, {id for holder, _, waiter in gates for id in (holder, waiter)})
    standings = _standings(tx, defaults, [*suspects, *of_skipping, *at_gates])

    overdue = job_rows.overdue(tx, 0, tx.now - micros(problems.UNSERVED_FOR), MOST_OF_A_KIND, live)
    invalid = _invalid(overdue)
    faults = [Fault(*fault) for process in live for fault in process.profile.faults or ()]

    by_job = defaultdict(list)
    for row in of_skipping:
        if row.id in standings:
            by_job[row.job].append(standings[row.id])
    return Facts(
        failing=failures.read(tx, MOST_OF_A_KIND),
        runs=[standings[row.id] for row in suspects if row.id in standings],
        skipping=[Skipping(skips[name], runs) for name, runs in by_job.items()],
        held_up=[
            HeldUp(standings[waiter], standings[holder], since / 1e6)
            for holder, since, waiter in gates
            if holder in standings and waiter in standings
        ],
        unclaimed=_unclaimed(job for job in overdue if job.name not in invalid),
        conflicts=_conflicts(tx, live),
        deaths=processes.deaths(tx, everyone),
        faults=[*own_faults, *faults, *invalid.values()],
    )


def _suspects(tx: Transaction, conditions: Iterable[str]) -> list[Row]:
    long_ago = tx.now - micros(problems.UNSERVED_FOR)
    queries = [
        tx.ask(f"{SELECT} WHERE {condition} LIMIT :limit", long_ago=long_ago, limit=MOST_OF_A_KIND)
        for condition in conditions
    ]
    return [row for query in queries for row in queue.rows(query.rows)]


def _standings(tx: Transaction, defaults: Defaults, rows: Sequence[Row]) -> dict[int, Standing]:
    """A run for a host that has left is no problem, so it has no standing."""
    around = Surroundings(tx, defaults, rows)
    outcomes = history.latest_of(tx, [row.id for row in rows if row.state == "lingering"])
    standings = {}
    for row in rows:
        if around.host_of(row) is None and around.fleet.has_left(row):
            continue
        standing = around.standing(row)
        entry = outcomes.get(row.id)
        if entry is not None and entry.outcome == Outcome.timed_out and standing.wait is None:
            standing = standing._replace(timed_out_at=entry.finished_at / 1e6)
        standings[row.id] = standing
    return standings


def _invalid(overdue: Iterable[Overdue]) -> dict[str, Fault]:
    """The jobs that are overdue because their schedule cannot be read, or has no data for its next tick."""
    found = {}
    for job in overdue:
        try:
            read_timing(job.timing).tick_at(job.next_due, None)
        except CronError as error:
            found[job.name] = Fault(job.name, job.next_due / 1e6, f"Job {job.name!r} cannot run: {error}")
    return found


def _unclaimed(overdue: Iterable[Overdue]) -> list[Unclaimed]:
    found = []
    for job in overdue:
        if job.is_served:
            found.append(Unclaimed(job.name, job.next_due / 1e6, None))
        elif not is_on_every_host(job.timing):
            found.append(Unclaimed(job.name, job.next_due / 1e6, lanes.explain(job.need, job.queue)))
    return found


def _conflicts(tx: Transaction, live: Sequence[Process]) -> list[Conflict]:
    hosts = {process.id: process.host for process in live}
    return [
        Conflict(each.job, each.since / 1e6, hosts[each.process], each.theirs, each.in_force)
        for each in declarations.conflicts(tx, MOST_OF_A_KIND)
        if each.process in hosts
    ]
