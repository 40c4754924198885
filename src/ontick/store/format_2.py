"""Version 2 of the schema, which is the one in use. Times are microseconds since the epoch.

Once released it is never edited: a change is a further step.
"""

from ontick.store import format_1, handover
from ontick.store.db.sql import Transaction

# `jobs` has, from version 1: name; need (see lanes.py); queue and priority; timing (see timing.py); config,
# the JSON of a registered job; paused; next_due, NULL while paused and when no tick is left; and last_due.
# A tick is handed out by moving `next_due` past it under the row's lock. That it ran is remembered nowhere
# else, so nothing that is done to history can make it run again.
_TABLES = """
ALTER TABLE {jobs} ADD COLUMN schedule bigint;  -- of a declared job: `timing.schedule_key`

-- The runs that are waiting or running. A row lasts through all its attempts, and its id is the run's.
CREATE TABLE {queue} (
    id {serial},
    scheduled_at bigint NOT NULL,
    run_at bigint NOT NULL,  -- from when it may be claimed
    claimed_at bigint,
    schedule bigint,  -- of a declared job: the schedule that made it, or 0 if any will do
    attempt integer NOT NULL DEFAULT 1,
    failures integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    stage smallint NOT NULL,  -- see turns.py
    late boolean NOT NULL DEFAULT false,
    paused boolean NOT NULL DEFAULT false,  -- its job is, which holds back retries
    -- History has its last word. Either its tick is stuck, or its error_handler is still owed a call.
    recorded boolean NOT NULL DEFAULT false,
    job {key} NOT NULL,  -- or its task
    reason text NOT NULL,
    lane {key} NOT NULL,  -- see lanes.py
    turn {key},
    process {key},  -- NULL while it waits
    cancel text,  -- 'now', or 'later' to let a tick that has begun end
    key {key},
    timing text NOT NULL,  -- this, config and payload are its own copy of what it is to do
    config text,
    payload text,
    output text  -- so far
);
CREATE INDEX {name queue_ready} ON {queue} (lane, run_at, id) WHERE {ready};
CREATE INDEX {name queue_running} ON {queue} (process) WHERE process IS NOT NULL;
CREATE INDEX {name queue_job} ON {queue} (job, stage) WHERE reason <> 'enqueue';
CREATE UNIQUE INDEX {name queue_key} ON {queue} (job, key) WHERE key IS NOT NULL;
CREATE INDEX {name queue_early} ON {queue} (run_at) WHERE stage = 1 AND {unpaused};
CREATE INDEX {name queue_behind} ON {queue} (turn, (reason = 'backfill'), run_at, id)
    WHERE stage = 2 AND {unpaused};
CREATE INDEX {name queue_locks} ON {queue} (turn) WHERE stage = 0 AND turn > 'l';
CREATE INDEX {name queue_paused} ON {queue} (id) WHERE paused AND attempt > 1;
CREATE INDEX {name queue_cancel} ON {queue} (id) WHERE cancel IS NOT NULL;

ALTER TABLE {runs} ADD COLUMN run bigint;  -- NULL for a tick that was never queued
ALTER TABLE {runs} ADD COLUMN reason text;
ALTER TABLE {runs} ADD COLUMN is_final boolean;
ALTER TABLE {runs} ADD COLUMN timing text;
ALTER TABLE {runs} ADD COLUMN payload text;
ALTER TABLE {runs} ADD COLUMN traceback text;
ALTER TABLE {runs} ADD COLUMN output text;
ALTER TABLE {runs} ADD COLUMN rerun bigint;  -- the latest run that was made to repeat this one
CREATE INDEX {name runs_run} ON {runs} (run) WHERE run IS NOT NULL;
CREATE INDEX {name runs_finished} ON {runs} (finished_at);
CREATE INDEX {name runs_outcome} ON {runs} (outcome, finished_at, id) WHERE outcome <> 'succeeded';
CREATE INDEX {name runs_job_outcome} ON {runs} (job, outcome, finished_at, id) WHERE outcome <> 'succeeded';

-- The live processes. One lease covers all of a process's claims.
CREATE TABLE {workers} (
    id {key} PRIMARY KEY,
    host text NOT NULL,
    profile text NOT NULL,  -- JSON: `processes.Profile`
    since bigint NOT NULL,
    seen_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    running integer NOT NULL
);

-- Each live process's own definition of each job that it declares.
CREATE TABLE {declarations} (
    since bigint NOT NULL,
    schedule bigint NOT NULL,
    disagrees boolean NOT NULL DEFAULT false,  -- with the definition in force
    job {key} NOT NULL,
    process {key} NOT NULL,
    timing text NOT NULL,
    PRIMARY KEY (job, process)
);
CREATE INDEX {name declarations_disagree} ON {declarations} (job) WHERE disagrees;

CREATE TABLE {tasks} (name {key} PRIMARY KEY, options text NOT NULL);
-- Only where it is not the default. NULL keeps everything, until a process that runs the job starts.
CREATE TABLE {retention} (job {key} PRIMARY KEY, keep_runs integer, keep_for bigint);
-- The jobs and tasks whose last tick was given up.
CREATE TABLE {failures} (job {key} PRIMARY KEY, since bigint NOT NULL, error text NOT NULL);
CREATE TABLE {notes} (name {key} PRIMARY KEY, note text)
"""
# The queue is small or short-lived, so it is vacuumed by the number of dead rows and not by their share.
_POSTGRES_SETTINGS = """
ALTER TABLE {queue} SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000)
"""
_DOWN = """
DROP TABLE {queue};
DROP TABLE {workers};
DROP TABLE {declarations};
DROP TABLE {tasks};
DROP TABLE {retention};
DROP TABLE {failures};
DROP TABLE {notes};
DROP INDEX {index runs_run};
DROP INDEX {index runs_finished};
DROP INDEX {index runs_outcome};
DROP INDEX {index runs_job_outcome};
ALTER TABLE {jobs} DROP COLUMN schedule;
ALTER TABLE {runs} DROP COLUMN run;
ALTER TABLE {runs} DROP COLUMN reason;
ALTER TABLE {runs} DROP COLUMN is_final;
ALTER TABLE {runs} DROP COLUMN timing;
ALTER TABLE {runs} DROP COLUMN payload;
ALTER TABLE {runs} DROP COLUMN traceback;
ALTER TABLE {runs} DROP COLUMN output;
ALTER TABLE {runs} DROP COLUMN rerun
"""


def up(tx: Transaction) -> None:
    handover.stop_the_clock(tx)
    format_1.run_script(tx, "\n".join(line.partition("--")[0] for line in _TABLES.splitlines()))
    if tx.is_postgres:
        tx.run(_POSTGRES_SETTINGS)
    handover.take_over(tx)


def down(tx: Transaction) -> None:
    handover.hand_back(tx)
    format_1.run_script(tx, _DOWN)
