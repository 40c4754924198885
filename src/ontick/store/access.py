"""The way into the store: a transaction of our own or the caller's, on a schema that is up to date."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ontick.store.db import joining
from ontick.store.db.database import Database, Mode
from ontick.store.db.sql import Transaction
from ontick.store.schema import migrations


def open_transaction(
    database: Database, mode: Mode, connection: object = None
) -> AbstractContextManager[Transaction]:
    """With a `connection`, the block is part of the caller's transaction, which is theirs to commit."""
    if connection is None:
        migrations.prepare(database)
        return database.transaction(mode)
    return _joining(database, mode, joining.join(connection))


@contextmanager
def _joining(database: Database, mode: Mode, joined: joining.Joined) -> Iterator[Transaction]:
    if joined.dialect == database.place.dialect == "postgresql":
        migrations.prepare(database)
    is_single = mode == "single" and database.is_prepared
    with database.joining(joined, is_single=is_single) as tx:
        database.refuse_other_database(tx, joined)
        if not database.is_prepared:
            # The caller may hold a SQLite file's one write lock, so the tables are made on their connection.
            migrations.migrate_in(tx, migrations.LATEST)
        yield tx
