"""Taking a store over from format 1 while processes of ontick 0.1.0 may still be running on it.

Those are left able to end the ticks that they hold, and to do nothing else. Each such tick has a stand-in
in the queue, held by `OLD`, which keeps its job's turn. A process whose ticks have ended is told why it can
no longer renew its lease. A new store has the tables that refuse it too, so a version has one schema.
"""

import json
from contextlib import suppress

from ontick.errors import CronError
from ontick.run import Outcome, Reason
from ontick.runtime import rules
from ontick.runtime.policy import DEFAULT
from ontick.runtime.tasks import Tasks
from ontick.store import configs, endings, format_1, job_rows, lanes, queue, turns
from ontick.store.db.sql import Transaction
from ontick.store.endings import Return
from ontick.store.queue import NewRun
from ontick.store.tasks import Defaults
from ontick.store.timing import in_format_1, read_timing

OLD = "format 1"
_NEWER_OPTIONS = ("concurrency", "lock", "isolate", "ping_url")
_REFUSAL = "this store was upgraded to format 2, which ontick 0.1 cannot use; upgrade ontick in this process"


def stop_the_clock(tx: Transaction) -> None:
    """Wait for the old processes' transactions. Each begins with its lease, so that table comes first."""
    if tx.is_postgres:
        tx.run("LOCK TABLE {processes}, {jobs}, {abilities}, {claims}, {runs}")


def take_over(tx: Transaction) -> None:
    tx.run("INSERT INTO {retention} (job) SELECT name FROM {jobs} UNION SELECT job FROM {runs}")
    share_ids = """
        UPDATE {runs} AS r SET run = -t.first, is_final = (r.id = t.last) FROM (
            SELECT job, scheduled_at, min(id) AS first, max(id) AS last FROM {runs}
            WHERE outcome NOT IN ('missed', 'overlapped') GROUP BY job, scheduled_at HAVING max(attempt) > 1
        ) AS t
        WHERE r.job = t.job AND r.scheduled_at = t.scheduled_at AND r.outcome NOT IN ('missed', 'overlapped')
    """
    tx.run(share_ids)
    _copy_claims(tx)
    failing = """
        INSERT INTO {failures} (job, since, error)
        SELECT r.job, r.finished_at, coalesce(r.error, r.outcome)
        FROM {jobs} AS j JOIN {runs} AS r ON r.id = (
            SELECT id FROM {runs} WHERE {of j.name} AND coalesce(is_final, true)
                AND outcome IN ('succeeded', 'failed', 'timed_out') ORDER BY job DESC, id DESC LIMIT 1
        ) WHERE r.outcome <> 'succeeded'
    """
    tx.run(failing)
    tx.run("DELETE FROM {claims} WHERE process IS NULL")
    tx.run("DELETE FROM {abilities}")
    _refuse_old_processes(tx)


def drain(tx: Transaction) -> None:
    """Follow what has become of the ticks that old processes held."""
    if not tx.try_mutex("handover"):
        return
    dead = """
        DELETE FROM {processes} WHERE id {any} (
            SELECT id FROM {processes} WHERE expires_at < :now {skip_locked}
        ) {end}
        RETURNING id, host
    """
    for process, host in tx.all(dead, now=tx.now):
        keys = tx.column(
            "DELETE FROM {claims} WHERE process = :process AND again IS NULL RETURNING id", process=process
        )
        statement = (
            "UPDATE {queue} SET process = :process, key = NULL WHERE process = :old AND key {in keys:text}"
        )
        tx.run(statement, process=process, old=OLD, keys=list(map(_key_of, keys)))
        endings.recover(tx, process, host, Defaults(Tasks()))
        tx.run("DELETE FROM {claims} WHERE process = :process AND NOT again", process=process)
        tx.run(
            "UPDATE {claims} SET process = NULL, attempt = attempt + 1 WHERE process = :process",
            process=process,
        )
    let_go = "DELETE FROM {claims} WHERE process IS NULL RETURNING id, attempt, crashes, run_at"
    waiting = {_key_of(id): rest for id, *rest in tx.all(let_go)}
    held = set(map(_key_of, tx.column("SELECT id FROM {claims}")))
    ended = endings.no_endings()
    stand_ins = """
        SELECT id, key, job, scheduled_at, lane, timing, attempt, failures, crashes
        FROM {queue} WHERE process = :old
    """
    for id, key, job, at, lane, timing, attempt, failures, crashes in tx.all(stand_ins, old=OLD):
        if key in waiting:
            attempt, crashes, run_at = waiting[key]
            ended.returns.append(
                Return(id, lane, attempt, attempt - 1 - crashes, crashes, max(run_at - tx.now, 0))
            )
        elif key in held:
            continue
        elif _last_outcome(tx, job, at) == Outcome.abandoned and _may_rerun(timing, crashes + 1):
            ended.returns.append(Return(id, lane, attempt + 1, failures, crashes + 1, 0))
        else:
            ended.done.append(id)
        _link_history(tx, id, job, at, is_over=id in ended.done)
    endings.write(tx, ended, "")


def hand_back(tx: Transaction) -> None:
    """Leave the jobs and their waiting runs as format 1 has them."""
    format_1.drop_working_tables(tx)
    if tx.is_postgres:
        tx.run("DROP FUNCTION IF EXISTS {index refuse}()")
    format_1.create_working_tables(tx)
    statement = """
        INSERT INTO {claims} (job, priority, scheduled_at, run_at, late, in_turn, attempt, crashes)
        SELECT q.job, j.priority, q.scheduled_at, q.run_at, q.late, q.stage <> 0, q.attempt,
            q.attempt - 1 - q.failures
        FROM {queue} AS q JOIN {jobs} AS j ON j.name = q.job
        WHERE q.reason <> 'enqueue' AND NOT q.recorded AND q.cancel IS NULL ORDER BY q.stage, q.id
    """
    tx.run(statement)
    rewritten = []
    for job in job_rows.read(tx, tx.column("SELECT name FROM {jobs}")):
        with suppress(ValueError):
            config = job.config and _without_newer_options(job.config)
            rewritten.append(job._replace(timing=in_format_1(job.timing), config=config))
    job_rows.change(tx, rewritten)


def _key_of(claim: int) -> str:
    """The key that ties a stand-in to its old claim. No key that is given to `enqueue` has a tab."""
    return f"claim\t{claim}"


def _without_newer_options(config: str) -> str:
    """ontick 0.1.0 fails every tick of a job whose config has an option that it does not know."""
    kept = {name: value for name, value in json.loads(config).items() if name not in _NEWER_OPTIONS}
    return json.dumps(kept, separators=(",", ":"))


def _copy_claims(tx: Transaction) -> None:
    claims = tx.all(
        "SELECT id, job, scheduled_at, run_at, late, in_turn, attempt, crashes, process, claimed_at"
        " FROM {claims} ORDER BY id"
    )
    jobs = {job.name: job for job in job_rows.read(tx, {claim[1] for claim in claims})}
    new = []
    for _, name, at, run_at, late, in_turn, _, _, process, _ in claims:
        job, policy = jobs.get(name), DEFAULT
        with suppress(CronError):
            policy = read_timing(job.timing).policy if job else policy
        config, payload, group = (
            configs.split_config(job.config) if job and job.config else (None, None, lanes.DECLARED)
        )
        lane = lanes.lane_for(policy, job.need if job and job.config else lanes.DECLARED, group)
        turn = turns.turn_of(
            name, policy, Reason.schedule, is_owed=bool(in_turn) or (late and policy.missed == "run_all")
        )
        stage = turns.EARLY if in_turn and not process else turns.READY
        schedule = None if job and job.config else 0
        timing, paused = job.timing if job else "{}", bool(job and job.paused)
        new.append(
            NewRun(
                name,
                "schedule",
                lane,
                stage,
                turn,
                at,
                run_at,
                timing,
                config,
                payload,
                schedule,
                bool(late),
                paused,
            )
        )
    progress = []
    for id, (old, name, at, _, _, _, attempt, crashes, process, claimed_at) in zip(
        queue.add(tx, new), claims, strict=True
    ):
        held = (OLD, _key_of(old), claimed_at) if process else (None, None, None)
        progress.append(
            (id, attempt, max(attempt - 1 - crashes, 0), crashes, *held, None if name in jobs else "later")
        )
        if attempt > 1:
            _link_history(tx, id, name, at, is_over=False)
    statement = """
        UPDATE {queue} AS q SET
            attempt = r.attempt, failures = r.failures, crashes = r.crashes,
            process = r.process, key = r.key, claimed_at = r.claimed_at, cancel = r.cancel
        FROM {rows id:bigint attempt:integer failures:integer crashes:integer
            process:text key:text claimed_at:bigint cancel:text}
        WHERE q.id = r.id
    """
    tx.run(statement, rows=progress)
    queue.drop_cancelled(tx, "")


_OF_TICK = "job = :job AND scheduled_at = :at AND outcome || '' NOT IN ('missed', 'overlapped')"


def _link_history(tx: Transaction, id: int, job: str, at: int, *, is_over: bool) -> None:
    statement = f"""
        UPDATE {{runs}}
        SET run = :id, is_final = (:is_over AND id = (SELECT max(id) FROM {{runs}} WHERE {_OF_TICK}))
        WHERE {_OF_TICK} AND reason IS NULL
    """
    tx.run(statement, id=id, job=job, at=at, is_over=is_over)


def _last_outcome(tx: Transaction, job: str, at: int) -> object:
    return tx.value(f"SELECT outcome FROM {{runs}} WHERE {_OF_TICK} ORDER BY id DESC LIMIT 1", job=job, at=at)


def _may_rerun(timing: str, crashes: int) -> bool:
    """One old process may take another for dead, and be unable to read the job's new timing."""
    with suppress(CronError):
        return rules.may_rerun(read_timing(timing).policy, crashes)
    return False


def _refuse_old_processes(tx: Transaction) -> None:
    """None may join, claim or declare, and only one that still holds a tick may renew its lease."""
    is_idle = "NOT EXISTS (SELECT 1 FROM {claims} WHERE process = OLD.id)"
    if tx.is_postgres:
        function = f"""
            CREATE FUNCTION {{index refuse}}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF TG_OP = 'INSERT' THEN RAISE '{_REFUSAL}'; END IF;
                IF {is_idle} THEN RAISE '{_REFUSAL}'; END IF;
                RETURN NEW;
            END $$
        """
        tx.run(function)
        on_insert = on_renewal = "EXECUTE FUNCTION {index refuse}()"
    else:
        on_insert = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
        on_renewal = f"WHEN {is_idle} {on_insert}"
    for table in ("processes", "claims", "abilities"):
        tx.run(
            f"CREATE TRIGGER {{name refuse_{table}}} BEFORE INSERT ON {{{table}}} FOR EACH ROW {on_insert}"
        )
    tx.run(f"CREATE TRIGGER {{name refuse_renewal}} BEFORE UPDATE ON {{processes}} FOR EACH ROW {on_renewal}")
