"""`SqlCommand`: SQL as a tick."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from ontick.errors import CronError, did_you_mean
from ontick.ticks.base import Tick
from ontick.ticks.sql.databases import runner_for, unwrap
from ontick.ticks.sql.identity import identify
from ontick.ticks.sql.result import SqlResult
from ontick.ticks.sql.script import POSTGRES_TEXT, Params, blank, names_parameter
from ontick.ticks.sql.session import Script

_KEYS = ("sql", "database", "params")
_LONGEST = 64 * 1024 * 1024
_LABEL_LENGTH = 60


class SqlCommand(Tick):
    """SQL to run on PostgreSQL, DuckDB or SQLite: give it to a job as its tick, or call it.

    A script commits whole or not at all, unless it manages its own transactions.

    Args:
        sql: One statement or several. It can name the parameters `scheduled_at`, `previous_scheduled_at`
            and `scheduled_date`, which each run supplies.
        database: A URL, in which `${NAME}` is read from the environment at each tick; a DuckDB or psycopg
            connection; a psycopg pool; a SQLAlchemy engine; or a function that opens a connection.
        params: Values for the placeholders, in the driver's style: a list, or a mapping for named ones.

    Example:
        >>> tidy = SqlCommand("DELETE FROM sessions WHERE expires < %(scheduled_at)s", "${DATABASE_URL}")
        >>> job = CronJob("@hourly", tidy, start=True)
    """

    wait_for_completion = True

    def __init__(self, sql: str, database: object, params: Params | None = None) -> None:
        if not isinstance(sql, str):
            raise CronError(f"sql must be text, not {type(sql).__name__}")
        if len(sql) > _LONGEST:
            raise CronError(f"the SQL is longer than {_LONGEST:,} characters")
        if not sql.strip():
            raise CronError("the SQL has no statement in it")
        if "\0" in sql:
            raise CronError("the SQL has a NUL character, at which the database would stop reading it")
        if re.match(r"\s*[\w+]+://", sql):
            raise CronError("the first argument must be the SQL, and the second the database")
        if isinstance(params, Mapping):
            params = dict(params)
        elif isinstance(params, Sequence) and not isinstance(params, str | bytes):
            params = tuple(params)
        elif params is not None:
            raise CronError(f"params must be a list or a mapping, not {type(params).__name__}")
        self._script = Script(sql.removeprefix("\ufeff"), params)
        database = unwrap(database)
        self._runner, self._database = runner_for(database)
        self._identify = partial(identify, database, Path.cwd())

    @classmethod
    def parse(cls, mapping: Mapping[str, Any]) -> Self:
        """Build one from `{"sql": ..., "database": ..., "params": ...}`.

        Args:
            mapping: The arguments of `SqlCommand` by name; `params` may be left out.
        """
        for key in mapping:
            if key not in _KEYS:
                hint = did_you_mean(str(key), _KEYS) or "; its keys are sql, database and params"
                raise CronError(f"a SQL tick has no key {key!r}{hint}")
        for key in ("sql", "database"):
            if key not in mapping:
                raise CronError(f"a SQL tick needs the key {key!r}")
        return cls(**mapping)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], database: object, params: Params | None = None) -> Self:
        """Read the SQL, now, from a file.

        Args:
            path: A UTF-8 file.
            database: As for `SqlCommand`.
            params: As for `SqlCommand`.
        """
        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                sql = file.read(_LONGEST + 1)
        except UnicodeDecodeError:
            raise CronError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        return cls(sql, database, params)

    @property
    def sql(self) -> str:
        """The SQL as it was given."""
        return self._script.sql

    @property
    def resource(self) -> str:
        """Which database this runs on, without any credentials. Its ticks share one limit."""
        return self._identify()

    @property
    def uses_window(self) -> bool:
        """Whether the SQL takes `previous_scheduled_at` from its run."""
        params = self._script.params
        if isinstance(params, Mapping) and "previous_scheduled_at" in params:
            return False
        return names_parameter(self.sql, "previous_scheduled_at")

    def __call__(self) -> SqlResult:
        """Run the SQL now. A failure is the driver's own error, without the parameters' values."""
        return self._runner(self._script)

    def __str__(self) -> str:
        """The start of the SQL, up to its first string: that is where a password would be."""
        try:
            words = " ".join(blank(self.sql, POSTGRES_TEXT).split()).rstrip("; ")
        except CronError:
            return "SQL"
        label = re.split("['\"]", words, maxsplit=1)[0][:_LABEL_LENGTH]
        return label if label == words else f"{label}..."

    def __repr__(self) -> str:
        return f"SqlCommand({str(self)!r}, {self._database})"
