"""Taking turns: the runs of one job that may not overlap, and the runs that share a lock.

A run that needs a turn is EARLY until its time comes, then BEHIND until it is first in a turn that nobody
has. Then it is READY, and has the turn until it leaves the queue. Only READY runs are in their lane, so
whoever claims a run need not think of turns.

In SQL these stages are written as their numbers, which the partial indexes need. A turn is named `job:NAME`
or `lock:NAME`, so `turn > 'l'` is true of a lock's, and `substr(turn, 5)` is the name of a job.
"""

from ontick.run import Reason
from ontick.runtime import rules
from ontick.runtime.policy import Policy
from ontick.store.db.sql import Transaction

READY, EARLY, BEHIND = 0, 1, 2
_AT_ONCE = 2000

# The first run of each turn that nobody has. It hops from turn to turn along the index of those BEHIND, so a
# long line costs no more than a short one. Looking afresh each time means that no wake-up can be lost.
NEXT_IN_TURN = """
    WITH RECURSIVE turns(turn) AS (
        SELECT min(turn) FROM {queue} WHERE stage = 2 AND {unpaused}
        UNION ALL
        SELECT (SELECT min(turn) FROM {queue} WHERE stage = 2 AND {unpaused} AND turn > turns.turn)
        FROM turns WHERE turn IS NOT NULL
    )
    SELECT (
        SELECT id FROM {queue} WHERE stage = 2 AND {unpaused} AND turn = turns.turn
        ORDER BY reason = 'backfill', run_at, id LIMIT 1
    ) AS id
    FROM turns
    WHERE turn IS NOT NULL AND CASE
        WHEN turn > 'l' THEN (
            SELECT 1 FROM {queue} WHERE stage = 0 AND turn > 'l' AND turn = turns.turn LIMIT 1
        )
        ELSE (
            SELECT 1 FROM {queue}
            WHERE reason <> 'enqueue' AND job = substr(turns.turn, 5) AND stage = 0 AND turn = turns.turn
            LIMIT 1
        )
    END IS NULL
"""


def turn_of(job: str, policy: Policy, reason: Reason, *, is_owed: bool = False) -> str | None:
    if not rules.takes_turns(policy, reason, is_owed=is_owed):
        return None
    return f"job:{job}" if policy.lock is None else of_lock(policy.lock)


def of_lock(lock: str) -> str:
    return f"lock:{lock}"


def lock_in(turn: str) -> str | None:
    """The lock whose turn this is; None for a job's."""
    kind, _, name = turn.partition(":")
    return name if kind == "lock" else None


def advance(tx: Transaction) -> bool:
    """Give free turns to the runs that are next. False if another process is doing so.

    One process at a time does this, or two could each give the same turn to a different run.
    """
    if not tx.try_mutex("turns"):
        return False
    come_due = """
        UPDATE {queue} SET stage = 2 WHERE id {any} (
            SELECT id FROM {queue} WHERE stage = 1 AND {unpaused} AND run_at <= :now
            ORDER BY run_at, id LIMIT :limit {skip_locked}
        ) {end}
    """
    tx.run(come_due, now=tx.now, limit=5 * _AT_ONCE)
    promote = f"""
        UPDATE {{queue}} SET stage = 0, run_at = :now WHERE id {{any}} (
            SELECT id FROM {{queue}}
            WHERE stage = 2 AND id {{any}} ({NEXT_IN_TURN} LIMIT :limit) {{end}} {{skip_locked}}
        ) {{end}}
    """
    tx.run(promote, now=tx.now, limit=_AT_ONCE)
    return True
