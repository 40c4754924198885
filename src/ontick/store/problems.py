"""Finding what is wrong with stored jobs. Each query reads only the rows that are in trouble."""

from ontick.monitoring import problems
from ontick.monitoring.problems import MOST_OF_A_KIND, Problem
from ontick.runtime import rules
from ontick.store import declarations, job_rows, lanes, processes, queue, turns
from ontick.store.db.sql import Transaction, micros

# A tick can fail after its job was removed, and then no success would ever follow.
_FAILING = """
    SELECT job, since, error FROM {failures} AS f
    WHERE (SELECT 1 FROM {jobs} WHERE name = f.job) IS NOT NULL
        OR (SELECT 1 FROM {tasks} WHERE name = f.job) IS NOT NULL
    ORDER BY job LIMIT :limit
"""

# Whether the latest runs of the job of `q`, other than itself, were all overlapped since `q.since`.
_IS_SKIPPING = """(
    SELECT count(*) FROM (
        SELECT outcome, finished_at FROM {runs} WHERE {of q.job} AND coalesce(run, 0) <> q.id
        ORDER BY job DESC, id DESC LIMIT :overlaps
    ) AS r WHERE outcome = 'overlapped' AND finished_at >= q.since
) = :overlaps"""

# The running ticks that timed out a while ago, or that make their job skip. `recorded` alone does not say the
# first: it is also true while a failed tick's handler runs.
_STUCK = f"""
    SELECT job, process, claimed_at, is_past_limit FROM (
        SELECT id, job, process, claimed_at, reason, recorded AND (
            SELECT 1 FROM {{runs}} WHERE run = held.id AND attempt = held.attempt AND outcome = 'timed_out'
                AND finished_at < :timed_out_by LIMIT 1
        ) IS NOT NULL AS is_past_limit,
        CASE WHEN attempt > 1 THEN scheduled_at ELSE claimed_at END AS since
        FROM {{queue}} AS held WHERE process IS NOT NULL
    ) AS q
    WHERE is_past_limit OR reason <> 'enqueue' AND {_IS_SKIPPING}
    ORDER BY claimed_at DESC LIMIT :limit
"""

# The runs that make their job skip while they wait for a lock or a retry.
_BLOCKED = f"""
    SELECT job, since, turn, run_at FROM (
        SELECT id, job, scheduled_at AS since, turn, run_at FROM {{queue}}
        WHERE reason <> 'enqueue' AND reason <> 'backfill' AND process IS NULL AND NOT recorded AND NOT paused
            AND (attempt > 1 OR (stage <> 0 AND turn > 'l'))
        LIMIT :limit
    ) AS q WHERE {_IS_SKIPPING}
"""


def find(tx: Transaction) -> list[Problem]:
    now, everyone = tx.now / 1e6, processes.every(tx)
    live = [each for each in everyone if each.expires_at >= tx.now]
    hosts = {each.id: each.host for each in everyone}
    found = [
        problems.failing(job, since / 1e6, error)
        for job, since, error in tx.all(_FAILING, limit=MOST_OF_A_KIND)
    ]
    for job, since, turn, run_at in tx.all(_BLOCKED, overlaps=problems.OVERLAPS, limit=MOST_OF_A_KIND):
        lock = turns.lock_in(turn) if turn and run_at <= tx.now else None
        found.append(
            problems.blocked(job, since / 1e6, now, rules.describe_turn(lock) if lock else "its retry")
        )
    timed_out_by = tx.now - micros(problems.PAST_LIMIT)
    for job, process, claimed_at, is_past_limit in tx.all(
        _STUCK, timed_out_by=timed_out_by, overlaps=problems.OVERLAPS, limit=MOST_OF_A_KIND
    ):
        describe = problems.past_limit if is_past_limit else problems.overlapping
        found.append(describe(job, claimed_at / 1e6, now, hosts.get(process, "another host")))
    long_ago = tx.now - micros(problems.OVERDUE_AFTER)
    for job, need, queue_name, due, is_served in job_rows.overdue(tx, 0, long_ago, MOST_OF_A_KIND, live):
        why = "no process has taken it" if is_served else f"it needs {lanes.explain(need, queue_name)}"
        found.append(problems.overdue(job, due / 1e6, now, why))
    for lane, run_at, job in queue.lane_heads(tx):
        needed = processes.unserved(lane, everyone, tx.now)
        if run_at < (long_ago if needed else tx.now - micros(problems.BACKLOG_AFTER)):
            found.append(
                problems.overdue(
                    job, run_at / 1e6, now, f"it needs {needed}" if needed else "it is waiting for a worker"
                )
            )
    alive = {each.id for each in live}
    found += [
        problems.conflict(each.job, each.since / 1e6, hosts[each.process], each.theirs, each.in_force)
        for each in declarations.conflicts(tx, MOST_OF_A_KIND)
        if each.process in alive
    ]
    return list({(problem.kind, problem.job): problem for problem in found}.values())
