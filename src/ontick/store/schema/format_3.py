"""The tables of format 3, which is the one in use. Times are microseconds since the epoch.

Every table has a primary key, without which a PostgreSQL publication refuses updates and deletes.
"""

import re

from ontick.store.db.sql import Transaction

_SCHEMA = "CREATE TABLE {schema} (version integer PRIMARY KEY)"

# A tick is handed out by moving `next_due` past it under the row's lock. That it ran is remembered nowhere
# else, so nothing that is done to history can make it run again.
_JOBS = """
CREATE TABLE {jobs} (
    name {key} PRIMARY KEY,
    folded {key} NOT NULL,  -- the name without letter case, for searching and sorting
    need {key} NOT NULL,  -- what a process must have to run it
    task {key},  -- the task in `need`, if there is one
    queue text,  -- NULL if it is that of its task
    priority integer NOT NULL,
    timing text NOT NULL,  -- JSON: the schedule, and the options that were given
    config text,  -- JSON of a registered job; NULL for a declared one
    paused boolean NOT NULL,
    next_due bigint,  -- NULL while it is paused, and when no tick is left
    last_due bigint,
    skips integer NOT NULL DEFAULT 0,  -- how many ticks in a row were overlapped
    history_from bigint NOT NULL  -- runs that ended before this were those of a removed namesake
);
CREATE INDEX {name jobs_due} ON {jobs} (next_due, priority);
CREATE INDEX {name jobs_folded} ON {jobs} (folded, name);
CREATE INDEX {name jobs_skipping} ON {jobs} (name) WHERE skips >= 3
"""

# The runs in progress. A row lasts through all its attempts, and its id is the run's.
_QUEUE = """
CREATE TABLE {queue} (
    id {serial},
    scheduled_at bigint NOT NULL,
    run_at bigint NOT NULL,  -- from when it may start, and so its place in every line
    since bigint NOT NULL,  -- when it entered its state
    leads_since bigint,  -- when it became the one run of its series that may go on
    claimed_at bigint,  -- of its latest claim
    original bigint,  -- the run that it repeats
    priority integer NOT NULL,
    attempt integer NOT NULL DEFAULT 1,
    failures integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    postponements integer NOT NULL DEFAULT 0,
    size integer NOT NULL,  -- the length of payload, config and meta
    late boolean NOT NULL DEFAULT false,
    is_sealed boolean NOT NULL DEFAULT false,  -- until its next claim, no run with its key is merged into it
    state {key} NOT NULL,
    job {key} NOT NULL,  -- or its task
    reason text NOT NULL,
    lane {key} NOT NULL,  -- shared by the runs that any one process can take or leave alike
    series {key},  -- shared by the runs that go one at a time
    lock {key},
    process {key},  -- the one that has claimed it
    cancel text,  -- 'now', or 'later' to let a tick that has begun end
    key {key},
    timing text NOT NULL,  -- this, config and payload are its own copy of what it is to do
    config text,
    payload text,
    meta text,
    output text,  -- so far
    -- For `IN`, SQLite would build a table of these for each row that it writes.
    CHECK (
        state = 'ready' OR state = 'running' OR state = 'scheduled' OR state = 'blocked'
        OR state = 'locked_out' OR state = 'unrouted' OR state = 'unserved' OR state = 'paused'
        OR state = 'lingering' OR state = 'notifying'
    ),
    CHECK (state = 'notifying' OR (process IS NOT NULL) = (state = 'running' OR state = 'lingering')),
    CHECK (cancel IS NULL OR process IS NOT NULL),
    CHECK (state <> 'blocked' OR (series IS NOT NULL AND leads_since IS NULL)),
    CHECK (state <> 'locked_out' OR lock IS NOT NULL)
);
CREATE INDEX {name queue_ready} ON {queue} (lane, priority, run_at, id)
    WHERE process IS NULL AND (state = 'ready' OR state = 'notifying');
CREATE INDEX {name queue_unserved} ON {queue} (lane, priority, run_at, id)
    WHERE (state = 'unrouted' OR state = 'unserved');
CREATE INDEX {name queue_scheduled} ON {queue} (run_at, id) WHERE state = 'scheduled';
CREATE INDEX {name queue_held} ON {queue} (process) WHERE process IS NOT NULL;
CREATE INDEX {name queue_job} ON {queue} (job) WHERE reason <> 'enqueue';
CREATE INDEX {name queue_blocked} ON {queue} (series, (reason = 'backfill'), run_at, id)
    WHERE state = 'blocked';
CREATE INDEX {name queue_locked_out} ON {queue} (lock, (reason = 'backfill'), run_at, id)
    WHERE state = 'locked_out';
CREATE INDEX {name queue_cancel} ON {queue} (id) WHERE cancel IS NOT NULL;
CREATE UNIQUE INDEX {name queue_key} ON {queue} (series)
    WHERE key IS NOT NULL AND claimed_at IS NULL AND NOT is_sealed;
CREATE UNIQUE INDEX {name queue_leader} ON {queue} (series) WHERE leads_since IS NOT NULL;
CREATE UNIQUE INDEX {name queue_lock} ON {queue} (lock)
    WHERE lock IS NOT NULL AND (state = 'ready' OR state = 'running' OR state = 'lingering')
"""
# The queue is small or short-lived, so it is vacuumed by the number of dead rows and not by their share.
_QUEUE_ON_POSTGRES = """
ALTER TABLE {queue} SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000)
"""

# History, with a row for each attempt. Rows from format 1 have no timing or payload of their own.
_RUNS = """
CREATE TABLE {runs} (
    id {serial},
    job {key} NOT NULL,
    scheduled_at bigint NOT NULL,
    last_scheduled_at bigint NOT NULL,  -- later than scheduled_at for a stretch of missed ticks
    attempt integer NOT NULL,
    outcome text NOT NULL,
    started_at bigint,
    finished_at bigint NOT NULL,
    host text NOT NULL,
    error text,
    result text,
    run bigint,  -- its id in the queue, or NULL. Format 1's attempts share the negated id of their first row.
    reason text,  -- NULL in rows from format 1
    is_final boolean,  -- NULL means true
    timing text,
    payload text,
    traceback text,
    output text,
    rerun bigint,  -- the latest run that was made to repeat this one
    key text,
    meta text,
    original bigint  -- the run that this one repeats
)
"""
_RUNS_INDEXES = """
CREATE INDEX IF NOT EXISTS {name runs_job} ON {runs} (job, id);
CREATE INDEX IF NOT EXISTS {name runs_run} ON {runs} (run) WHERE run IS NOT NULL;
CREATE INDEX IF NOT EXISTS {name runs_finished} ON {runs} (finished_at);
CREATE INDEX {name runs_given_up} ON {runs} (finished_at, id, run)
    WHERE outcome IN ('failed', 'timed_out', 'abandoned') AND coalesce(is_final, true) AND rerun IS NULL;
CREATE INDEX {name runs_job_given_up} ON {runs} (job, finished_at, id, run, reason)
    WHERE outcome IN ('failed', 'timed_out', 'abandoned') AND coalesce(is_final, true) AND rerun IS NULL;
CREATE INDEX IF NOT EXISTS {name runs_outcome} ON {runs} (outcome, finished_at, id)
    WHERE outcome <> 'succeeded';
CREATE INDEX IF NOT EXISTS {name runs_job_outcome} ON {runs} (job, outcome, finished_at, id)
    WHERE outcome <> 'succeeded'
"""

# The live processes. One lease covers all of a process's claims.
_WORKERS = """
CREATE TABLE {workers} (
    id {key} PRIMARY KEY,
    host text NOT NULL,
    profile text NOT NULL,  -- JSON
    since bigint NOT NULL,
    seen_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    running integer NOT NULL,
    -- Only ontick 0.2 has needs in its profile. One that was cut off during the upgrade is shown this name.
    CONSTRAINT "the store was upgraded, so upgrade ontick in this process"
        CHECK (profile NOT LIKE '%"needs": [%')
)
"""

# Each live process's own definition of each job that it declares.
_DECLARATIONS = """
CREATE TABLE {declarations} (
    since bigint NOT NULL,
    disagrees boolean NOT NULL DEFAULT false,  -- with the definition in force
    job {key} NOT NULL,
    process {key} NOT NULL,
    timing text NOT NULL,
    PRIMARY KEY (job, process)
);
CREATE INDEX {name declarations_disagree} ON {declarations} (job) WHERE disagrees
"""

# The needs that each live process meets.
_OFFERS = """
CREATE TABLE {offers} (
    need {key} NOT NULL,
    process {key} NOT NULL,
    queue text NOT NULL,
    PRIMARY KEY (need, process)
)
"""

# Each task as the last process to start with it had it.
_TASKS = """
CREATE TABLE {tasks} (
    name {key} PRIMARY KEY,
    options text NOT NULL,  -- JSON
    queue text NOT NULL,
    paused boolean NOT NULL DEFAULT false,
    resumed_at bigint,
    parameters text  -- the names of its arguments, if they are known
);
CREATE INDEX {name tasks_paused} ON {tasks} (name) WHERE paused
"""

# The jobs and tasks that have runs that were given up.
_FAILURES = """
CREATE TABLE {failures} (
    id {serial},
    since bigint NOT NULL,
    latest bigint NOT NULL,
    given_up integer NOT NULL,
    rerun integer NOT NULL,  -- how many of those have been rerun
    is_task boolean NOT NULL,
    job {key} NOT NULL,
    error text NOT NULL,
    host text NOT NULL DEFAULT ''  -- empty unless the job has every_host
);
CREATE INDEX {name failures_job} ON {failures} (job)
"""

# The series and locks at which a run may be able to go on.
_OPENINGS = "CREATE TABLE {openings} (id {serial}, gates text NOT NULL)"

# The recent starts of the tasks that have a `rate`.
_STARTS = """
CREATE TABLE {starts} (
    run bigint NOT NULL,
    attempt integer NOT NULL,
    at bigint NOT NULL,
    task {key} NOT NULL,
    PRIMARY KEY (run, attempt)
);
CREATE INDEX {name starts_task} ON {starts} (task, at)
"""

# The processes that have lately died.
_DEATHS = """
CREATE TABLE {deaths} (
    process {key} PRIMARY KEY,
    host text NOT NULL,
    since bigint NOT NULL,
    seen_at bigint NOT NULL
)
"""

# How much history is kept, where that is not the default. NULL keeps all, until a process runs the job.
_RETENTION = "CREATE TABLE {retention} (job {key} PRIMARY KEY, keep_runs integer, keep_for bigint)"

# What the processes share about the alerts that they have sent.
_NOTES = "CREATE TABLE {notes} (name {key} PRIMARY KEY, note text)"

TABLES = {
    "schema": _SCHEMA,
    "jobs": _JOBS,
    "queue": _QUEUE,
    "runs": _RUNS,
    "workers": _WORKERS,
    "declarations": _DECLARATIONS,
    "offers": _OFFERS,
    "tasks": _TASKS,
    "failures": _FAILURES,
    "openings": _OPENINGS,
    "starts": _STARTS,
    "deaths": _DEATHS,
    "retention": _RETENTION,
    "notes": _NOTES,
}


def create(tx: Transaction, *, besides: tuple[str, ...] = ()) -> None:
    """Make the tables, besides those that an upgrade has kept."""
    for table, script in TABLES.items():
        if table not in besides:
            run_script(tx, script)
    run_script(tx, _RUNS_INDEXES)
    if tx.is_postgres:
        tx.run(_QUEUE_ON_POSTGRES)
    for table in ("queue", "runs"):
        _take_ids_from_the_clock(tx, table)
    tx.run("INSERT INTO {schema} VALUES (3)")


def run_script(tx: Transaction, script: str) -> None:
    for statement in re.sub(r" *--.*", "", script).split(";"):
        tx.run(statement)


def _take_ids_from_the_clock(tx: Transaction, table: str) -> None:
    """A counter alone would give out the same ids again after a restore."""
    if tx.is_postgres:
        clock = "CAST(date_part('epoch', clock_timestamp()) * 1000000 AS bigint)"
        counter = f"nextval({{literal {table}_id_seq}})"
        tx.run(f"ALTER TABLE {{{table}}} ALTER id SET DEFAULT {clock} * 1000 + {counter} % 1000")
    else:  # Whoever inserts first raises this counter to the clock, so it must have its row from the start.
        tx.run("INSERT INTO sqlite_sequence (name, seq) VALUES (:name, 0)", name=tx.place.name(table))
