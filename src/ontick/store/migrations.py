"""The schema's version, and moving between versions."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from ontick.checks import is_a, namespace_or_default
from ontick.errors import CronError
from ontick.store import format_1, format_2
from ontick.store.db import joining
from ontick.store.db.database import Database, Mode
from ontick.store.db.place import Place
from ontick.store.db.sources import is_engine, is_url
from ontick.store.db.sql import StoreError, Transaction

log = logging.getLogger("ontick")

LATEST = 2
_TURN = int.from_bytes(b"ontick")  # the advisory lock that every version of ontick takes to migrate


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
    """Bring the store's schema up or down to a version.

    Args:
        database: A URL, a SQLAlchemy engine, or a connection, whose transaction is then yours to commit.
        version: 0 removes the store, with every job and all history. 1 deletes enqueued runs that wait, and
            the options that are newer than ontick 0.1.
        namespace: That of the `Scheduler`. The default is $ONTICK_NAMESPACE, or none.
    """
    if type(version) is not int or not 0 <= version <= LATEST:
        raise CronError(f"version must be from 0 to {LATEST}, not {version!r}")
    with _connected(database, namespace, "schema") as tx:
        migrate_in(tx, version)


def prepare(database: Database) -> None:
    """Find, create or upgrade the schema, the first time that a database is used."""
    if database.is_prepared:
        return
    with database.transaction("read") as tx:
        _pin_schema(tx)
        database.place, found = tx.place, _version(tx)
        if tx.is_postgres:
            database.holds_any_text = tx.value("SHOW server_encoding") == "UTF8"
    _refuse_newer(found)
    for tries_left in (2, 1, 0) if found != LATEST else ():
        try:
            with database.transaction("schema") as tx:
                migrate_in(tx, LATEST)
            break
        except StoreError as error:
            if not (tries_left and "deadlock" in str(error)):  # with a process of the version before
                raise
    database.use_write_ahead_log()
    database.is_prepared = True


def migrate_in(tx: Transaction, version: int) -> None:
    if tx.is_postgres:  # many processes may start at once
        tx.run("SELECT pg_advisory_xact_lock(CAST(:key AS bigint))", key=_TURN)
    found = _version(tx)
    _refuse_newer(found)
    if found == 0 < version:
        _beware_of_other_schemas(tx)
        format_1.up(tx)
    if found < 2 <= version:
        format_2.up(tx)
    if version < 2 <= found:
        format_2.down(tx)
    if version == 0 < found:
        format_1.down(tx)
    elif version != found:
        tx.run("DELETE FROM {schema}")
        tx.run("INSERT INTO {schema} VALUES (:version)", version=version)


def _pin_schema(tx: Transaction) -> None:
    """The store is in the first schema of the search path, whatever the path of a caller's connection is."""
    if tx.is_postgres and tx.place.schema is None:
        if (schema := tx.value("SELECT CAST(current_schema() AS text)")) is None:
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
    statement = """
        SELECT CAST(schemaname AS text) FROM pg_tables
        WHERE tablename = :name AND schemaname = ANY (current_schemas(false))
    """
    first = tx.place
    for other in tx.column(statement, name=first.name("schema")) if tx.is_postgres else ():
        tx.place = first._replace(schema=other)
        may_read = tx.value(
            "SELECT has_table_privilege(CAST(:name AS text), 'SELECT')", name=tx.place.qualified("schema")
        )
        found, tx.place = may_read and _version(tx), first
        if found == 1:
            raise StoreError(
                f"the search_path begins with the schema {first.schema!r}, but {other!r} has a store"
                " from ontick 0.1;"
                " add ?options=-csearch_path%3DNAME to the store's URL, with the one schema that"
                " this app is to use"
            )
        log.warning("A new store is made in the schema %r, apart from the one in %r", first.schema, other)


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
        with joining.transaction(
            joined, Place(joined.dialect, namespace), None, is_single=mode == "read"
        ) as tx:
            _pin_schema(tx)
            yield tx
