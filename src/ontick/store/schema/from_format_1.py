"""From format 1 (ontick 0.1) to as much of format 2 as `from_format_2.py` reads, which always follows.

Format 1 has `jobs`, `runs`, and `claims` for the ticks in progress. A claim has no copy of what it is to do,
and the attempts of one tick share no id.
"""

import json
from typing import Any, NamedTuple
from zlib import crc32

from ontick.store.db.sql import Transaction
from ontick.store.schema.format_3 import run_script
from ontick.store.schema.old_json import read_object

_NEW_IN_FORMAT_2 = """
ALTER TABLE {runs} ADD COLUMN run bigint;
ALTER TABLE {runs} ADD COLUMN reason text;
ALTER TABLE {runs} ADD COLUMN is_final boolean;
ALTER TABLE {runs} ADD COLUMN timing text;
ALTER TABLE {runs} ADD COLUMN payload text;
ALTER TABLE {runs} ADD COLUMN traceback text;
ALTER TABLE {runs} ADD COLUMN output text;
ALTER TABLE {runs} ADD COLUMN rerun bigint;
CREATE TABLE {queue} (
    id bigint PRIMARY KEY, scheduled_at bigint, run_at bigint, claimed_at bigint,
    attempt integer, failures integer, crashes integer, stage smallint, late boolean, paused boolean,
    job {key}, lane text, turn text, process text, cancel text, timing text, config text, payload text,
    reason text DEFAULT 'schedule', recorded boolean DEFAULT false, key text, output text
);
CREATE TABLE {tasks} (name {key} PRIMARY KEY, options text NOT NULL);
CREATE TABLE {failures} (job {key} PRIMARY KEY, since bigint NOT NULL, error text NOT NULL);
CREATE TABLE {retention} (job {key} PRIMARY KEY, keep_runs integer, keep_for bigint);
CREATE TABLE {notes} (name {key} PRIMARY KEY, note text)
"""
# A config with only these keys says nothing that its timing, its task and its payload do not.
_PLAIN_KEYS = {
    "cron_time", "name", "task", "payload", "time_zone", "utc_offset", "days", "start", "run_on_init",
    "wait_for_completion", "threshold", "missed", "time_limit", "retries", "retry_delay", "jitter",
    "start_at", "end_at", "priority", "queue", "on_crash",
}  # fmt: skip
_CONCURRENCY = 20


class _Claim(NamedTuple):
    """A row of `claims`, and then its job's columns, which are None if the job has been removed."""

    id: int
    job: str
    priority: int
    scheduled_at: int
    run_at: int
    claimed_at: int | None
    late: bool
    in_turn: bool  # It must wait for its job's earlier claims.
    attempt: int
    crashes: int
    process: str | None
    again: bool | None  # Once its attempt is in history: whether another follows.
    need: str | None
    queue: str | None
    timing: str | None
    config: str | None
    paused: bool | None


def upgrade(tx: Transaction) -> None:
    run_script(tx, _NEW_IN_FORMAT_2)
    # Format 1 did not store how much history its processes kept, so nothing is pruned until one says.
    tx.run("INSERT INTO {retention} (job) SELECT name FROM {jobs} UNION SELECT job FROM {runs}")
    _give_attempts_one_id(tx)
    _copy_claims(tx)
    _link_claims_to_their_attempts(tx)
    _note_failing_jobs(tx)


def _give_attempts_one_id(tx: Transaction) -> None:
    statement = """
        UPDATE {runs} AS r SET run = -t.first, is_final = (r.id = t.last) FROM (
            SELECT job, scheduled_at, min(id) AS first, max(id) AS last FROM {runs}
            WHERE outcome NOT IN ('missed', 'overlapped') GROUP BY job, scheduled_at HAVING max(attempt) > 1
        ) AS t
        WHERE r.job = t.job AND r.scheduled_at = t.scheduled_at AND r.outcome NOT IN ('missed', 'overlapped')
    """
    tx.run(statement)


def _copy_claims(tx: Transaction) -> None:
    read = """
        SELECT c.id, c.job, c.priority, c.scheduled_at, c.run_at, c.claimed_at, c.late, c.in_turn, c.attempt,
            c.crashes, c.process, c.again, j.need, j.queue, j.timing, j.config, j.paused
        FROM {claims} AS c LEFT JOIN {jobs} AS j ON j.name = c.job
        WHERE coalesce(c.again, true)
    """
    write = """
        INSERT INTO {queue} (
            id, scheduled_at, run_at, claimed_at, attempt, failures, crashes, stage, late, paused,
            job, lane, turn, process, cancel, timing, config, payload
        )
        SELECT * FROM {rows id:bigint scheduled_at:bigint run_at:bigint claimed_at:bigint
            attempt:integer failures:integer crashes:integer stage:smallint late:boolean paused:boolean
            job:text lane:text turn:text process:text cancel:text timing:text config:text payload:text}
    """
    tx.run(write, rows=[_as_queued(_Claim(*row)) for row in tx.all(read)])


def _as_queued(claim: _Claim) -> tuple[Any, ...]:
    if claim.again:  # Its attempt has timed out, and only the process's end kept the retry waiting.
        claim = claim._replace(process=None, attempt=claim.attempt + 1)
    timing, config = read_object(claim.timing), read_object(claim.config)
    is_owed = claim.in_turn or (claim.late and timing.get("missed") == "run_all")
    turn = None
    if is_owed or timing.get("wait_for_completion", True):
        turn = f"job:{claim.job}"
    stage = 0
    if claim.in_turn and claim.process is None:
        stage = 1
    cancel = None
    if claim.need is None:
        cancel = "later"
    own_config = claim.config
    if "task" in config and config.keys() <= _PLAIN_KEYS:
        own_config = None
    payload = None
    if config.get("payload"):
        payload = json.dumps(config["payload"], separators=(",", ":"))
    failures = max(claim.attempt - 1 - claim.crashes, 0)
    return (
        *(claim.id, claim.scheduled_at, claim.run_at, claim.claimed_at),
        *(claim.attempt, failures, claim.crashes, stage, bool(claim.late), bool(claim.paused)),
        *(claim.job, _lane_of(claim, config), turn, claim.process, cancel),
        *(claim.timing or "{}", own_config, payload),
    )


def _lane_of(claim: _Claim, config: dict[str, Any]) -> str:
    """Format 2's lane: the priority, queue and need, the group that shares a limit, and that limit."""
    tick = config.get("on_tick")
    if claim.config is None:
        need, group = "job", "job"
    elif isinstance(tick, dict) and "task" not in config:
        need, group = str(claim.need), tick.get("function") or tick.get("database") or ""
    else:
        need, group = str(claim.need), config.get("task", "")
    limit = "\t0"
    if group:
        limit = f"{crc32(str(group).encode()):x}\t{_CONCURRENCY}"
    return f"{claim.priority}\t{claim.queue or 'default'}\t{need}\t{limit}"


def _link_claims_to_their_attempts(tx: Transaction) -> None:
    statement = """
        UPDATE {runs} AS r SET run = q.id, is_final = false FROM {queue} AS q
        WHERE q.attempt > 1 AND r.job = q.job AND r.scheduled_at = q.scheduled_at
            AND r.outcome NOT IN ('missed', 'overlapped')
    """
    tx.run(statement)


def _note_failing_jobs(tx: Transaction) -> None:
    statement = """
        INSERT INTO {failures} (job, since, error)
        SELECT r.job, r.finished_at, coalesce(r.error, r.outcome)
        FROM {jobs} AS j JOIN {runs} AS r ON r.id = (
            SELECT id FROM {runs}
            WHERE {of j.name} AND coalesce(is_final, true) AND outcome IN ('succeeded', 'failed', 'timed_out')
            ORDER BY job DESC, id DESC LIMIT 1
        )
        WHERE r.outcome <> 'succeeded'
    """
    tx.run(statement)
