"""The database behind `Scheduler(store=...)`: stored jobs, claims and history."""

from ontick.errors import needs_extra

with needs_extra("store"):
    from ontick.store.database import StoreError
    from ontick.store.history import RecordedError
    from ontick.store.migrations import LATEST, db_version, migrate

__all__ = ["LATEST", "RecordedError", "StoreError", "db_version", "migrate"]
