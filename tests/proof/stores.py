"""Empty stores, one after another, and backups of them."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from ontick.store import migrate

_IN_MEMORY = Path("/dev/shm")


def connect(url):
    """A connection of the caller's own, on which no transaction begins by itself."""
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    import psycopg

    return psycopg.connect(url, autocommit=True)


class SqliteStores:
    name = "sqlite"

    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(dir=_IN_MEMORY if _IN_MEMORY.is_dir() else None))
        self._empty = self._folder / "empty.db"
        self._backup = self._folder / "backup.db"
        self._count = 0
        migrate(f"sqlite:///{self._folder / 'first.db'}")
        _copy(self._folder / "first.db", self._empty)

    def new(self):
        """The URL of an empty store. The one before it is gone."""
        for file in self._folder.glob(f"{self._count}.db*"):
            file.unlink(missing_ok=True)
        self._count += 1
        shutil.copy(self._empty, self._file())
        return f"sqlite:///{self._file()}"

    def back_up(self):
        _copy(self._file(), self._backup)

    def restore(self):
        _copy(self._backup, self._file())

    def close(self):
        shutil.rmtree(self._folder)

    def _file(self):
        return self._folder / f"{self._count}.db"


def _copy(source, target):
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


class PostgresStores:
    name = "postgresql"

    def __init__(self, url):
        migrate(url)
        self._url = url
        self._connection = connect(url)
        self._tables = self._column("SELECT tablename FROM pg_tables WHERE tablename LIKE 'ontick%'")
        self._sequences = {}
        self._save("empty")

    def new(self):
        """The URL of an empty store. The one before it is gone."""
        self._load("empty")
        return self._url

    def back_up(self):
        self._save("backup")

    def restore(self):
        self._load("backup")

    def close(self):
        self._connection.close()

    def _save(self, schema):
        statements = [f"DROP SCHEMA IF EXISTS {schema} CASCADE", f"CREATE SCHEMA {schema}"]
        statements += [f"CREATE TABLE {schema}.{table} AS TABLE {table}" for table in self._tables]
        self._connection.execute("; ".join(statements))
        self._sequences[schema] = self._column(
            "SELECT format('SELECT setval(%L, %s)', sequencename, coalesce(last_value, start_value)) "
            "FROM pg_sequences WHERE schemaname = 'public'"
        )

    def _load(self, schema):
        statements = [f"DELETE FROM {table}" for table in self._tables]
        statements += [
            f"INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE {schema}.{table}" for table in self._tables
        ]
        self._connection.execute("; ".join(statements + self._sequences[schema]))

    def _column(self, query):
        return [value for (value,) in self._connection.execute(query)]
