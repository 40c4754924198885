"""The version of a store's schema, and making, upgrading and removing it."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import ceil
from typing import Any

from ontick.checks import is_a, namespace_or_default
from ontick.errors import CronError
from ontick.store.db import joining
from ontick.store.db.database import Database, Mode
from ontick.store.db.place import Place
from ontick.store.db.sources import is_engine, is_url
from ontick.store.db.sql import StoreError, Transaction
from ontick.store.schema import format_3, from_format_1, from_format_2

log = logging.getLogger("ontick")

LATEST = 3
_MUTEX = int.from_bytes(b"ontick")  # the advisory lock that every release of ontick takes to migrate
_TRIES = 3

# For each older format: the tables in which a release's processes keep their leases, and all that they write.
_LEASES = {1: {"0.1": "processes"}, 2: {"0.2": "workers", "0.1": "processes"}}
_OLD_TABLES = {
    1: ["processes", "jobs", "abilities", "claims", "runs"],
    2: ["workers", "processes", "declarations", "tasks", "jobs", "queue", "runs", "failures"],
}


def db_version(database: Any, *, namespace: str | None = None) -> int:
    """The version of the store's schema; 0 if there is none.

    Args:
        database: A URL, a SQLAlchemy engine, or a connection.
        namespace: That of the `Scheduler`. The default is $ONTICK_NAMESPACE, or none.
    """
    if is_url(database) and Database(database).is_absent():
        return 0
    with _connected(database, namespace, "read") as tx:
        return _version(tx)


def migrate(database: Any, version: int = LATEST, *, namespace: str | None = None) -> None:
    """Make, upgrade or remove the store's tables. An upgrade is refused while an older scheduler is alive.

    Args:
        database: A URL, a SQLAlchemy engine, or a connection, whose transaction is then yours to commit.
        version: The least version that is wanted: a store below it is brought to `LATEST`. One above it
            cannot go back, except that 0 removes the store, with every job and all history.
        namespace: That of the `Scheduler`. The default is $ONTICK_NAMESPACE, or none.
    """
    if type(version) is not int or not 0 <= version <= LATEST:
        raise CronError(f"version must be from 0 to {LATEST}, not {version!r}")
    with _connected(database, namespace, "schema") as tx:
        migrate_in(tx, version)


def prepare(database: Database) -> None:
    """Find, make or upgrade the schema, the first time that a database is used."""
    if database.is_prepared:
        return
    with database.transaction("read") as tx:
        if tx.is_postgres:
            encoding = tx.ask("SELECT current_setting('server_encoding')")
            _pin_schema(tx)
            database.holds_any_text = encoding.rows[0][0] == "UTF8"
        database.place = tx.place
        found = _version(tx)
    _refuse_newer(found)
    if found != LATEST:
        _migrate_despite_deadlocks(database)
    database.use_write_ahead_log()
    database.is_prepared = True


def migrate_in(tx: Transaction, version: int) -> None:
    """Do what `migrate` does, in a transaction that is open."""
    if tx.is_postgres:  # Many processes may start at once.
        tx.run("SELECT pg_advisory_xact_lock(CAST(:key AS bigint))", key=_MUTEX)
    found = _version(tx)
    _refuse_newer(found)
    if found == version:
        return
    if version == 0:
        _remove(tx)
    elif found > version:
        raise CronError(
            f"the store is at version {found}, and cannot go back to {version}; to use an older ontick, "
            "restore a backup. To keep the store up to date, give no version"
        )
    elif found == 0:
        _beware_of_other_schemas(tx)
        format_3.create(tx)
    else:
        _upgrade(tx, found)


def _migrate_despite_deadlocks(database: Database) -> None:
    """A process of an older release that only enqueues or registers may take its locks in another order."""
    for attempt in range(1, _TRIES + 1):
        try:
            with database.transaction("schema") as tx:
                migrate_in(tx, LATEST)
            return
        except StoreError as error:
            if attempt == _TRIES or "deadlock" not in str(error):
                raise


def _upgrade(tx: Transaction, found: int) -> None:
    _refuse_live_processes(tx, found)  # This comes first so that they are not held up by a lock.
    if tx.is_postgres:
        tx.run("LOCK TABLE " + ", ".join(f"{{{table}}}" for table in _OLD_TABLES[found]))
        _refuse_live_processes(tx, found)
    if found == 1:
        from_format_1.upgrade(tx)
    from_format_2.upgrade(tx)


def _refuse_live_processes(tx: Transaction, found: int) -> None:
    for release, table in _LEASES[found].items():
        statement = f"SELECT host, expires_at - {{clock}} FROM {{{table}}} WHERE expires_at >= {{clock}}"
        if not (alive := tx.all(statement)):
            continue
        hosts = sorted(host for host, _ in alive)
        named = ", ".join(hosts[:5])
        if len(hosts) > 5:
            named += f" and {len(hosts) - 5} more"
        seconds = ceil(max(left for _, left in alive) / 1e6)
        raise StoreError(
            f"the store cannot be upgraded while ontick {release} is running on it, in {named}; stop its "
            f"schedulers first. One that was killed counts until its lease ends, within {seconds}s"
        )


def _remove(tx: Transaction) -> None:
    for table in dict.fromkeys([*_OLD_TABLES[1], *_OLD_TABLES[2], *format_3.TABLES]):
        tx.run(f"DROP TABLE IF EXISTS {{{table}}}")
    if tx.is_postgres:
        tx.run("DROP FUNCTION IF EXISTS {index refuse}()")  # Format 2 has it.


def _pin_schema(tx: Transaction) -> None:
    """The store is in the first schema of the search path, whatever the path of a caller's connection is."""
    if tx.is_postgres and tx.place.schema is None:
        schema = tx.value("SELECT CAST(current_schema() AS text)")
        if schema is None:
            raise StoreError(
                "no schema on the search_path exists and may be used; create one, or grant USAGE on it"
            )
        tx.place = tx.place._replace(schema=schema)


def _version(tx: Transaction) -> int:
    if tx.is_postgres:
        statement = "SELECT 1 FROM pg_tables WHERE tablename = :name AND schemaname = :schema"
    else:
        statement = "SELECT 1 FROM sqlite_master WHERE name = :name"
    if not tx.value(statement, name=tx.place.name("schema"), schema=tx.place.schema):
        return 0
    return int(tx.value("SELECT version FROM {schema}") or 0)


def _beware_of_other_schemas(tx: Transaction) -> None:
    """ontick 0.1.0 used a store anywhere on the search path, so an old one there may be this app's."""
    if not tx.is_postgres:
        return
    statement = """
        SELECT CAST(schemaname AS text) FROM pg_tables
        WHERE tablename = :name AND schemaname = ANY (current_schemas(false))
    """
    first = tx.place.schema
    for other in tx.column(statement, name=tx.place.name("schema")):
        if _version_in(tx, other) == 1:
            raise StoreError(
                f"the search_path begins with the schema {first!r}, but {other!r} has a store from "
                "ontick 0.1; add ?options=-csearch_path%3DNAME to the store's URL, with the one schema that "
                "this app is to use"
            )
        log.warning("A new store is made in the schema %r, apart from the one in %r", first, other)


def _version_in(tx: Transaction, schema: str) -> int | None:
    """The version of the store in another schema; None if this role may not read it."""
    own = tx.place
    tx.place = own._replace(schema=schema)
    try:
        if not tx.value("SELECT has_table_privilege({literal schema}, 'SELECT')"):
            return None
        return _version(tx)
    finally:
        tx.place = own


def _refuse_newer(found: int) -> None:
    if found > LATEST:
        raise StoreError(
            f"the store's schema is version {found}, newer than this ontick's {LATEST}; upgrade ontick"
        )


@contextmanager
def _connected(database: Any, namespace: str | None, mode: Mode) -> Iterator[Transaction]:
    namespace = namespace_or_default(namespace)
    if is_a(database, "sqlalchemy.engine.mock.MockConnection"):
        raise CronError(
            "the store's schema needs a live connection, which Alembic's --sql mode does not have"
        )
    if is_url(database) or is_engine(database):
        with closing(Database(database, namespace)) as opened, opened.transaction(mode) as tx:
            _pin_schema(tx)
            yield tx
    else:
        joined = joining.join(database)
        place = Place(joined.dialect, namespace)
        with joining.transaction(joined, place, None, is_single=mode == "read") as tx:
            _pin_schema(tx)
            yield tx
