"""Version 1 of the schema, as ontick 0.1.0 made it. Never edit it."""

from ontick.store.db.sql import Transaction

_TABLES = """
CREATE TABLE {schema} (version integer NOT NULL);
CREATE TABLE {jobs} (
    name {key} NOT NULL PRIMARY KEY, need {key} NOT NULL, queue text NOT NULL, priority integer NOT NULL,
    timing text NOT NULL, config text, paused boolean NOT NULL, next_due bigint, last_due bigint
);
CREATE INDEX {name jobs_due} ON {jobs} (next_due, priority);
CREATE TABLE {runs} (
    id RUN_ID, job {key} NOT NULL, scheduled_at bigint NOT NULL, last_scheduled_at bigint NOT NULL,
    attempt integer NOT NULL, outcome text NOT NULL, started_at bigint, finished_at bigint NOT NULL,
    host text NOT NULL, error text, result text
);
CREATE INDEX {name runs_job} ON {runs} (job, id)
"""
# The tables that version 2 replaces.
_WORKING_TABLES = """
CREATE TABLE {claims} (
    id {serial}, job {key} NOT NULL, priority integer NOT NULL, scheduled_at bigint NOT NULL,
    run_at bigint NOT NULL, late boolean DEFAULT false NOT NULL, in_turn boolean DEFAULT false NOT NULL,
    attempt integer DEFAULT 1 NOT NULL, crashes integer DEFAULT 0 NOT NULL, process {key}, claimed_at bigint,
    again boolean
);
CREATE INDEX {name claims_job} ON {claims} (job, id);
CREATE INDEX {name claims_urgency} ON {claims} (priority, run_at, id);
CREATE TABLE {processes} (
    id {key} NOT NULL PRIMARY KEY, host text NOT NULL, queues text NOT NULL, since bigint NOT NULL,
    seen_at bigint NOT NULL, expires_at bigint NOT NULL
);
CREATE TABLE {abilities} (
    need {key} NOT NULL, process {key} NOT NULL, since bigint NOT NULL, PRIMARY KEY (need, process)
)
"""


def up(tx: Transaction) -> None:
    run_script(tx, _TABLES.replace("RUN_ID", "{serial}" if tx.is_postgres else "integer PRIMARY KEY"))
    create_working_tables(tx)


def down(tx: Transaction) -> None:
    drop_working_tables(tx)
    run_script(tx, "DROP TABLE {runs}; DROP TABLE {jobs}; DROP TABLE {schema}")


def create_working_tables(tx: Transaction) -> None:
    run_script(tx, _WORKING_TABLES)
    if tx.is_postgres:
        tx.run("ALTER TABLE {claims} SET (fillfactor = 45)")


def drop_working_tables(tx: Transaction) -> None:
    run_script(
        tx,
        "DROP TABLE IF EXISTS {claims}; DROP TABLE IF EXISTS {processes}; DROP TABLE IF EXISTS {abilities}",
    )


def run_script(tx: Transaction, script: str) -> None:
    for statement in script.split(";"):
        tx.run(statement)
