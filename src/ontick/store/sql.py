"""Running SQL that is written once for PostgreSQL and SQLite, on any driver's connection.

A statement names its parameters as `:name`, and puts in braces what differs:

    {jobs}, {queue}, ...       a table, in the store's schema and namespace
    {in ids:bigint}            is among the list in the parameter `ids`
    {any} (SELECT ...) {end}   is among these, found by index whatever the statistics say
    {rows a:bigint b:text}     the tuples in the parameter `rows`, as a table called `r`
    {of :name}                 is of this job, in a query that is ordered by `job` and then by `id`
    {now}, {ready}, {skip_locked}, ...: see `_WORDS`

So a batch costs one round trip, whatever its size. Times are whole microseconds since the epoch.

`column || ''` and `column + 0` keep a planner from using the wrong index. `WHERE true` before `ON CONFLICT`
is for SQLite's parser. The queue's `stage` numbers and `turn > 'l'` are explained in turns.py.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias
from zlib import crc32

from ontick.run import Run

Dialect: TypeAlias = Literal["postgresql", "sqlite"]
Execute: TypeAlias = Callable[[str, Any], list[Any]]

DATA_TABLES = ("jobs", "queue", "runs", "workers", "declarations", "tasks", "retention", "failures", "notes")
_TABLES = {*DATA_TABLES, "schema", "claims", "processes", "abilities"}  # the last three are format 1's
_CLOCK = {
    "postgresql": "CAST(extract(epoch FROM statement_timestamp()) * 1000000 AS bigint)",
    "sqlite": "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer) * 1000)",
}
_WORDS = {  # for PostgreSQL, then for SQLite, whose writers have the whole file to themselves
    "clock": (_CLOCK["postgresql"], _CLOCK["sqlite"]),
    "now": tuple(f"coalesce(CAST(:now AS bigint), {clock})" for clock in _CLOCK.values()),
    "for_update": ("FOR UPDATE", ""),
    "skip_locked": ("FOR UPDATE SKIP LOCKED", ""),
    "any": ("= ANY (ARRAY", "IN"),
    "end": (")", ""),
    "key": ('text COLLATE "C"', "text"),  # compared as bytes, which is much faster
    "serial": ("bigserial PRIMARY KEY", "integer PRIMARY KEY AUTOINCREMENT"),
    # What the partial indexes of the queue hold. A query must repeat this to use them.
    "unpaused": ("NOT (paused AND attempt > 1)",) * 2,
    "ready": ("process IS NULL AND stage = 0 AND NOT (paused AND attempt > 1)",) * 2,
}
_SQLITE_ROWS = "json_each(\0rows\0)"
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class StoreError(OSError):
    """The store cannot be reached, or refused what was asked of it.

    It is no `CronError`, so that code which blames those on its input does not hide an outage.
    """


class Place(NamedTuple):
    """Where a store's tables are."""

    dialect: Dialect
    namespace: str | None = None
    schema: str | None = None

    def name(self, table: str) -> str:
        return f"ontick_{table}" if self.namespace is None else f"ontick_{self.namespace}__{table}"

    def qualified(self, table: str) -> str:
        parts = (self.name(table),) if self.schema is None else (self.schema, self.name(table))
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts)

    def number(self, purpose: str) -> int:
        """Tells this store's advisory locks and notifications from those of others in the database."""
        return crc32(self.qualified(purpose).encode())


class News(NamedTuple):
    """A run that a transaction has recorded, and that no runner here will report."""

    run: Run
    timing: str | None = None


class Transaction:
    """`now` is by the database's clock, unless a test has given the time."""

    def __init__(self, execute: Execute, place: Place, paramstyle: str, now: int | None = None) -> None:
        self.place = place
        self.is_postgres = place.dialect == "postgresql"
        self.news: list[News] = []
        self._execute, self._paramstyle, self._given_now = execute, paramstyle, now
        if now is not None:
            self.now = now

    @cached_property
    def now(self) -> int:
        return int(self.value("SELECT {clock}"))

    def all(self, statement: str, **parameters: Any) -> list[Any]:
        """Run a statement, and return its rows."""
        columns, alike = _columns(parameters.pop("rows", ()))
        sql, batches, order = _render(statement, self.place, self._paramstyle, alike)
        parameters.setdefault("now", self._given_now)
        for name, kinds in batches:
            if name == "rows":
                parameters |= self._pack(columns or [[]] * len(kinds), kinds, alike)
            else:
                parameters[name] = self._array(list(parameters[name]), kinds[0])
        return self._execute(sql, parameters if order is None else [parameters[name] for name in order])

    def run(self, statement: str, **parameters: Any) -> None:
        """Run a statement, unless it is given an empty batch of rows."""
        if parameters.get("rows", True):
            self.all(statement, **parameters)

    def value(self, statement: str, **parameters: Any) -> Any:
        """The first column of the first row, or None."""
        found = self.all(statement, **parameters)
        return found[0][0] if found else None

    def column(self, statement: str, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.all(statement, **parameters)]

    def take_turn(self, purpose: str) -> None:
        """Wait for any other transaction that has done this. On SQLite every writer already does."""
        if self.is_postgres:
            self.run("SELECT pg_advisory_xact_lock(CAST(:key AS bigint))", key=self.place.number(purpose))

    def try_turn(self, purpose: str) -> bool:
        """Like `take_turn`, but False instead of waiting."""
        statement = "SELECT pg_try_advisory_xact_lock(CAST(:key AS bigint))"
        return not self.is_postgres or bool(self.value(statement, key=self.place.number(purpose)))

    def notify(self) -> None:
        """Wake idle processes when this commits."""
        if self.is_postgres:
            self.run("SELECT {notify}")

    def _pack(self, columns: Sequence[Any], kinds: Sequence[str], alike: Collection[int]) -> dict[str, Any]:
        """The parameters of `_rows`."""
        packed, varying = {}, []
        for index, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
            if index in alike:
                value = column[0]
                packed[f"rows{index}"] = str(value) if self.is_postgres and value is not None else value
            elif self.is_postgres:
                packed[f"rows{index}"] = self._array(column, kind)
            else:
                varying.append(column)
        return packed | {"rows": _encode(list(zip(*varying, strict=True)))} if varying else packed

    def _array(self, values: Sequence[object], kind: str) -> str:
        text = _encode(values)
        return f"{{{text[1:-1]}}}" if self.is_postgres and kind != "text" else text


def micros(timestamp: float) -> int:
    return round(timestamp * 1_000_000)


def maybe_micros(timestamp: float | None) -> int | None:
    return None if timestamp is None else round(timestamp * 1_000_000)


def maybe_seconds(moment: int | None) -> float | None:
    return None if moment is None else moment / 1e6


def channel_of(place: Place) -> str:
    return f"ontick_{place.number('channel'):x}"


def chunks(items: Sequence[Any], size: int) -> Iterable[Sequence[Any]]:
    return (items[first : first + size] for first in range(0, len(items), size))


def _columns(rows: Sequence[Sequence[Any]]) -> tuple[list[list[Any]], tuple[int, ...]]:
    """A batch's columns, and the places of those whose values are all alike. The first is never counted."""
    if not rows:
        return [], ()
    columns = [list(map(itemgetter(index), rows)) for index in range(len(rows[0]))]
    alike = (index for index, each in enumerate(columns) if index and each.count(each[0]) == len(each))
    return columns, tuple(alike)


@lru_cache(maxsize=2048)
def _render(
    statement: str, place: Place, paramstyle: str, alike: tuple[int, ...]
) -> tuple[str, Sequence[tuple[str, Sequence[str]]], Sequence[str] | None]:
    """The driver's SQL, its batch parameters with their types, and the parameters' order if that counts."""
    is_postgres = place.dialect == "postgresql"
    batches: dict[str, Sequence[str]] = {}

    def expand(match: re.Match[str]) -> str:
        if parameter := match["parameter"]:
            return f"\0{parameter}\0"
        word, *arguments = match["braced"].split()
        columns = dict(argument.split(":") for argument in arguments) if word in ("in", "rows") else {}
        if word == "in":
            [(name, kind)] = columns.items()
            batches[name] = [kind]
            return _among(f"\0{name}\0", kind, is_postgres)
        if word == "rows":
            batches["rows"] = list(columns.values())
            return _rows(columns, alike, is_postgres)
        if word == "of":
            # Given `job = x`, PostgreSQL may read all history by id in the hope of soon meeting the job.
            name = re.sub(r":(\w+)", "\0\\1\0", arguments[0])
            return f"job = ANY (ARRAY[CAST({name} AS text)])" if is_postgres else f"job = {name}"
        if word == "name":  # of a new index or trigger
            return f'"{place.name(arguments[0])}"'
        if word == "index":  # or a function, where its name must have its schema
            return place.qualified(arguments[0])
        if word == "notify":
            return f"pg_notify('{channel_of(place)}', '')" if is_postgres else "NULL"
        return (
            place.qualified(word)
            if word in _TABLES
            else _WORDS[word][not is_postgres].replace(":now", "\0now\0")
        )

    pieces = re.sub(r"\{(?P<braced>[^}]+)\}|(?<![\w']):(?P<parameter>[a-z_]+)", expand, statement).split("\0")
    names = pieces[1::2]
    order = {"numeric_dollar": list(dict.fromkeys(names)), "format": names}.get(paramstyle)
    if paramstyle in ("pyformat", "format"):
        pieces[::2] = [piece.replace("%", "%%") for piece in pieces[::2]]
    if paramstyle == "numeric_dollar" and order is not None:
        pieces[1::2] = [f"${order.index(name) + 1}" for name in names]
    else:
        pieces[1::2] = [
            {"pyformat": f"%({name})s", "format": "%s"}.get(paramstyle, f":{name}") for name in names
        ]
    return "".join(pieces), list(batches.items()), order


def _set_of(parameter: str, kind: str) -> str:
    if kind == "text":
        return f"json_array_elements_text(CAST(CAST({parameter} AS text) AS json))"
    return f"unnest(CAST(CAST({parameter} AS text) AS {kind}[]))"


def _among(parameter: str, kind: str, is_postgres: bool) -> str:
    # As a join it would be planned by statistics, which are always wrong for a table that fills and empties.
    if is_postgres:
        return f"= ANY (ARRAY(SELECT {_set_of(parameter, kind)}))"
    return f"IN (SELECT value FROM json_each({parameter}))"


def _rows(columns: Mapping[str, str], alike: Collection[int], is_postgres: bool) -> str:
    """A column whose values are all alike, as most are, is sent as that one value."""
    items: list[str] = []
    sets: dict[str, str] = {}
    for index, (name, kind) in enumerate(columns.items()):
        parameter = f"\0rows{index}\0"
        if index in alike:
            value = f"(SELECT CAST(CAST({parameter} AS text) AS {kind}))" if is_postgres else parameter
        else:
            value = name if is_postgres else f"json_extract(value, '$[{len(sets)}]')"
            sets[name] = _set_of(parameter, kind)
        items.append(f"{value} AS {name}")
    sent = f"ROWS FROM ({', '.join(sets.values())}) AS sent({', '.join(sets)})"
    return f"(SELECT {', '.join(items)} FROM {sent if is_postgres else _SQLITE_ROWS}) AS r"
