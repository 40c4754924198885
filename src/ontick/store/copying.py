"""Copying a whole store from SQLite to PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ontick.checks import namespace_or_default
from ontick.errors import CronError
from ontick.store import processes
from ontick.store.access import open_transaction
from ontick.store.db.database import Database
from ontick.store.db.sources import pool_for
from ontick.store.db.sql import DATA_TABLES, StoreError, Transaction
from ontick.store.schema.migrations import LATEST, db_version

_BATCH = 100  # A row may hold a megabyte or two.
# The ids of these tables only order their rows, and come from a counter that a given id would not move.
_NUMBERED_ANEW = ("failures", "openings")


def copy_to_postgres(source: str, target: str, *, namespace: str | None = None) -> None:
    """Copy a SQLite store's jobs, pauses, waiting runs and history into PostgreSQL, all or none.

    Runs keep their ids, and the source is left as it is. No scheduler may be alive on either store.

    Args:
        source: The URL of the SQLite store.
        target: The URL of a PostgreSQL database that has no store, or an empty one.
        namespace: That of the `Scheduler`. The default is $ONTICK_NAMESPACE, or none.
    """
    namespace = namespace_or_default(namespace)
    with closing(Database(source, namespace)) as old, closing(Database(target, namespace)) as new:
        if (old.place.dialect, new.place.dialect) != ("sqlite", "postgresql"):
            raise CronError("a store can be copied only from SQLite to PostgreSQL")
        version = db_version(source, namespace=namespace)
        if version == 0:
            raise CronError("the SQLite database has no ontick store in it; check the URL and the namespace")
        if version < LATEST:
            raise CronError("the SQLite store is from an older ontick; first run `ontick migrate` on it")

        with _locked(source) as connection, open_transaction(old, "write", connection) as reading:
            _refuse_live_processes(reading)
            with open_transaction(new, "schema") as writing:
                _refuse_unless_empty(writing)
                for table in DATA_TABLES:
                    _copy_table(table, reading, writing)


@contextmanager
def _locked(source: str) -> Iterator[sqlite3.Connection]:
    """Keep writers out. It is a plain connection, as a thread may have only one of `Database`'s open."""
    with closing(sqlite3.connect(pool_for(source).file)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection


def _refuse_live_processes(tx: Transaction) -> None:
    alive = processes.live(tx)
    if alive:
        raise StoreError(
            f"a scheduler is running on the SQLite store, in {alive[0].host}; stop it first. "
            "One that was killed counts until its lease ends"
        )


def _refuse_unless_empty(tx: Transaction) -> None:
    tx.run("LOCK TABLE " + ", ".join(f"{{{table}}}" for table in DATA_TABLES))
    for table in DATA_TABLES:
        if tx.value(f"SELECT 1 FROM {{{table}}} LIMIT 1"):
            raise CronError(
                "the PostgreSQL store is already in use; to delete all that it has, stop its schedulers "
                "and run `ontick migrate --version 0` on it"
            )


def _copy_table(table: str, reading: Transaction, writing: Transaction) -> None:
    types = _column_types(writing, table)
    if table in _NUMBERED_ANEW:
        del types["id"]
    columns = ", ".join(types)
    typed_columns = " ".join(f"{column}:{kind}" for column, kind in types.items())
    select = f"SELECT rowid, {columns} FROM {{{table}}} WHERE rowid > :last ORDER BY rowid LIMIT {_BATCH}"
    insert = f"INSERT INTO {{{table}}} ({columns}) SELECT * FROM {{rows {typed_columns}}}"

    rows = reading.all(select, last=0)
    while rows:
        writing.all(insert, rows=[row[1:] for row in rows])  # `run` would hold every batch until the commit.
        rows = reading.all(select, last=rows[-1][0])


def _column_types(tx: Transaction, table: str) -> dict[str, str]:
    statement = f"""
        SELECT CAST(attname AS text), format_type(atttypid, NULL) FROM pg_attribute
        WHERE attrelid = CAST({{literal {table}}} AS regclass) AND attnum > 0 AND NOT attisdropped
    """
    return dict(tx.all(statement))
