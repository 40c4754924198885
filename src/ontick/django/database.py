"""The store in one of Django's databases, and the choice between Django's connection and the store's own."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.core import mail
from django.db import connections

from ontick import clock
from ontick.database_url import CONNECT_TIMEOUT, KEEPALIVES, connect
from ontick.errors import CronError, did_you_mean
from ontick.masking import remember
from ontick.store.db import joining
from ontick.store.db.database import PATIENCE, Database, Mode, PrivateLine
from ontick.store.db.pool import OwnPool
from ontick.store.db.sql import StoreError, Transaction, micros
from ontick.store.db.sqlite import connect_to_sqlite

_LENT: ContextVar[Any] = ContextVar("ontick.django.lent", default=None)


def is_under_test() -> bool:
    """Django's test runner makes the outbox. pytest-django does too, but only after importing the tests."""
    return "pytest_django.plugin" in sys.modules or ("django.test" in sys.modules and hasattr(mail, "outbox"))


class DjangoDatabase(Database):
    """Uses Django's connection inside `atomic()` and in tests, and otherwise connections of its own.

    Its own have deadlines, and work in any thread or event loop. Django's is the one that a test rolls back,
    and that a test with no database is forbidden to use.
    """

    def __init__(self, alias: str, namespace: str | None) -> None:
        if alias not in list(connections):
            raise CronError(f"DATABASES has no {alias!r}{did_you_mean(str(alias), connections)}")
        self.alias = alias
        super().__init__(_pool_for(alias), namespace)

    @contextmanager
    def transaction(
        self, mode: Mode = "write", patience: float = PATIENCE, line: PrivateLine | None = None
    ) -> Iterator[Transaction]:
        if mode == "schema":
            option = "" if self.alias == "default" else f" --database {self.alias}"
            raise StoreError(f"ontick's tables are missing or out of date; run: manage.py migrate{option}")
        connection = _LENT.get() or connections[self.alias]
        if line or not (is_under_test() or _is_in_transaction(connection) or _is_in_memory(connection)):
            with super().transaction(mode, patience, line) as tx:
                yield tx
            return
        connection.cursor().close()  # This is what a test that may not use the database refuses.
        with self.joining(joining.join(connection), is_single=mode in ("read", "single")) as tx:
            yield tx

    def refuse_unsafe_start(self) -> None:
        """On the real clock a scheduler has threads, which need connections of their own."""
        connection = connections[self.alias]
        if clock.current is clock.SYSTEM and (connection.in_atomic_block or _is_in_memory(connection)):
            where = "inside atomic()" if connection.in_atomic_block else "on a SQLite database in memory"
            raise CronError(
                f"the scheduler cannot be started {where}; in a test, use run_enqueued() or "
                "virtual_clock() from ontick.django.testing"
            )

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Have the threads that work for this one, and so copy its context, share its transaction."""
        connection = connections[self.alias]
        connection.inc_thread_sharing()
        token = _LENT.set(connection)
        try:
            yield
        finally:
            _LENT.reset(token)
            connection.dec_thread_sharing()

    def _given_time(self) -> int | None:
        if is_under_test():
            return micros(clock.now())  # This follows freezegun too.
        return super()._given_time()

    def _has_listeners(self) -> bool:
        """A connection that watched a test's transaction would keep its database from being dropped."""
        return not is_under_test() and super()._has_listeners()

    def _sets_journal_mode(self) -> bool:
        return False  # The file is the project's, and so are its settings.

    def _refuse_other_file(self, tx: Transaction) -> None:
        if not (is_under_test() or _is_in_memory(connections[self.alias])):  # Tests rename the database.
            super()._refuse_other_file(tx)


def _is_in_transaction(connection: Any) -> bool:
    return connection.connection is not None and not connection.autocommit


def _is_in_memory(connection: Any) -> bool:
    return connection.vendor == "sqlite" and bool(connection.is_in_memory_db())


def _pool_for(alias: str) -> OwnPool:
    """Each connection reads the settings anew, as a backend may make a fresh password for each."""
    connection: Any = connections[alias]
    if connection.vendor == "sqlite":
        name = "in memory" if _is_in_memory(connection) else str(connection.settings_dict["NAME"])
        return OwnPool("sqlite", sqlite3, partial(_connect_to_sqlite, alias), name)
    if connection.vendor != "postgresql":
        raise CronError(
            f"a store must be PostgreSQL or SQLite, and DATABASES[{alias!r}] is {connection.display_name}; "
            "give the alias of another in 'DATABASE'"
        )
    return OwnPool("postgresql", connection.Database, partial(_connect_to_postgres, alias))


def _connect_to_sqlite(alias: str) -> sqlite3.Connection:
    return connect_to_sqlite(str(connections[alias].settings_dict["NAME"]))


def _connect_to_postgres(alias: str) -> Any:
    django: Any = connections[alias]
    parameters = django.get_connection_params()
    for name in ("context", "cursor_factory"):  # the ORM's own types
        parameters.pop(name, None)
    password = parameters.get("password")
    if isinstance(password, str):
        remember(password)
    if django.Database.__name__ == "psycopg":
        connection = connect("postgresql://", **parameters)
    else:
        connection = django.Database.connect(
            **{"connect_timeout": CONNECT_TIMEOUT, **KEEPALIVES, **parameters}
        )
    role = django.settings_dict["OPTIONS"].get("assume_role")
    if role:
        connection.cursor().execute("SELECT set_config('role', %s, false)", [role])
        connection.commit()
    return connection
