"""The database behind `Scheduler(store=...)`: stored jobs, the runs in progress, and history."""

from ontick.errors import RecordedError
from ontick.store.copying import copy_to_postgres
from ontick.store.db.sql import StoreError
from ontick.store.schema.migrations import LATEST, db_version, migrate

__all__ = ["LATEST", "RecordedError", "StoreError", "copy_to_postgres", "db_version", "migrate"]
