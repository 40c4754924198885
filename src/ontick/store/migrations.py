"""The schema's version, and moving between versions."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from sqlalchemy import URL, Connection, delete, insert, inspect, select
from sqlalchemy.engine.mock import MockConnection

from ontick.errors import CronError
from ontick.store.database import Database, StoreError, begin_writing, take_turn
from ontick.store.engines import Source
from ontick.store.tables import metadata, schema

# Step n leads from version n to version n + 1, and back.
_STEPS: list[tuple[Callable[[Connection], object], Callable[[Connection], object]]] = [
    (metadata.create_all, metadata.drop_all),
]
LATEST = len(_STEPS)


def db_version(database: Source | Connection) -> int:
    """The version of the store's schema; 0 if there is none."""
    if isinstance(database, str | URL) and Database(database).is_absent():
        return 0
    with _connected(database) as connection:
        return _version(connection)


def migrate(database: Source | Connection, version: int = LATEST) -> None:
    """Bring the store's schema up or down to a version. 0 removes it, with every job and all history.

    On a connection this joins its transaction, which is then the caller's to commit.
    """
    if type(version) is not int or not 0 <= version <= LATEST:
        raise CronError(f"version must be from 0 to {LATEST}, not {version!r}")
    with _connected(database) as connection:
        _migrate(connection, version)


def prepare(database: Database) -> None:
    """Create or upgrade the schema, the first time that a database is used."""
    if not database.is_prepared:
        with database.transaction(write=False) as tx:
            found = _version(tx.connection)
        if found != LATEST:
            _refuse_newer(found)
            with database.transaction() as tx:
                _migrate(tx.connection, LATEST)
        database.use_write_ahead_log()
        database.is_prepared = True


def _migrate(connection: Connection, version: int) -> None:
    begin_writing(connection)
    take_turn(connection)  # many processes may start at once
    found = _version(connection)
    _refuse_newer(found)
    for up, _ in _STEPS[found:version]:
        up(connection)
    for _, down in reversed(_STEPS[version:found]):
        down(connection)
    if version not in (0, found):
        connection.execute(delete(schema))
        connection.execute(insert(schema).values(version=version))


def _version(connection: Connection) -> int:
    if not inspect(connection).has_table(schema.name):
        return 0
    return connection.scalar(select(schema.c.version)) or 0


def _refuse_newer(found: int) -> None:
    if found > LATEST:
        raise StoreError(
            f"the store's schema is version {found}, newer than this ontick's {LATEST}; upgrade ontick"
        )


@contextmanager
def _connected(database: Source | Connection) -> Iterator[Connection]:
    if isinstance(database, MockConnection):
        raise CronError(
            "the store's schema needs a live connection, which Alembic's --sql mode does not have"
        )
    if isinstance(database, Connection):
        yield database
    else:
        with closing(Database(database)) as opened, opened.transaction(write=False) as tx:
            yield tx.connection
