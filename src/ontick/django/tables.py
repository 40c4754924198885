"""The store's tables under Django's `migrate` and `flush`."""

from typing import Any

from django.db import connections
from django.db.migrations.operations.base import Operation
from django.db.migrations.recorder import MigrationRecorder

from ontick.django.database import is_under_test
from ontick.django.project import get_scheduler
from ontick.store import LATEST, db_version, migrate
from ontick.store.db.sql import DATA_TABLES


class MigrateStore(Operation):
    """Makes or upgrades the store, in the database that ONTICK names, whatever a router says."""

    reduces_to_sql = False

    def __init__(self, before: int, after: int) -> None:
        self.before = before
        self.after = after

    def describe(self) -> str:
        return f"Bring ontick's tables to version {self.after}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        """The tables have no models."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        _migrate(schema_editor.connection, LATEST)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        """A store cannot go back, so nothing happens unless it is to be removed."""
        if self.before == 0:
            _migrate(schema_editor.connection, 0)


def after_migrate_or_flush(using: str, **details: Any) -> None:
    """Receives `post_migrate`, which `flush` also sends, but with no `plan`."""
    scheduler = get_scheduler()
    connection = connections[using]
    if using != scheduler.database.alias:
        return
    if "plan" not in details:
        if is_under_test():
            empty_store()
        return
    # Tests may run with no migrations, and ONTICK may have been given a new namespace or database.
    is_wanted = (
        is_under_test() or ("ontick", "0001_initial") in MigrationRecorder(connection).applied_migrations()
    )
    if is_wanted and not db_version(connection, namespace=scheduler.namespace):
        _migrate(connection, LATEST)


def empty_store() -> None:
    """Delete every job, run and record of history."""
    with get_scheduler().database.transaction() as tx:
        for table in DATA_TABLES:
            tx.run(f"DELETE FROM {{{table}}}")


def _migrate(connection: Any, version: int) -> None:
    scheduler = get_scheduler()
    if connection.alias == scheduler.database.alias:
        migrate(connection, version, namespace=scheduler.namespace)
