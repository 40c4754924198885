"""The database behind `Scheduler(store=...)`: stored jobs, the runs in progress, and history."""

from ontick.errors import RecordedError, needs_extra

with needs_extra("store"):
    from ontick.store.migrations import LATEST, db_version, migrate
    from ontick.store.sql import StoreError

__all__ = ["LATEST", "RecordedError", "StoreError", "db_version", "migrate"]
