"""From a statement that is written once for PostgreSQL and SQLite to what one driver takes.

A statement names its parameters as `:name`, and puts in braces what differs:

    {jobs}, {queue}, ...       a table, in the store's schema and namespace
    {in ids:bigint}            is among the list in the parameter `ids`
    {any} (SELECT ...) {end}   is among these, found by index whatever the statistics say
    {rows a:bigint b:text}     the tuples in the parameter `rows`, as a table called `r`
    {is r.id}                  equals this column of another table, and is found by index in the same way
    {of :name}                 is of this job, in a query that is ordered by `job` and then by `id`
    {now}                      the transaction's time
    {notify}                   NULL; the statement also does what `Transaction.notify` does
    {name x}, {index x}        the name of an index or a trigger; the same with its schema
    {literal x}                that name with its schema, as text
    {skip_locked}, {key}, ...  see `_WORDS`

So a batch is one statement, whatever its size. Times are whole microseconds since the epoch.

In statements, `column || ''` and `column + 0` keep a planner from using the wrong index, and `WHERE true`
before `ON CONFLICT` is for SQLite's parser. `ORDER BY ... LIMIT 1` stands in for `min`, for which PostgreSQL
may plan to read every row while a table is small.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from ontick.store.db.place import Place

# PostgreSQL's clock, as it stood when the transaction or the statement began.
TRANSACTION_CLOCK = "CAST(extract(epoch FROM transaction_timestamp()) * 1000000 AS bigint)"
STATEMENT_CLOCK = "CAST(extract(epoch FROM statement_timestamp()) * 1000000 AS bigint)"


class _Word(NamedTuple):
    postgresql: str
    sqlite: str


_WORDS = {
    "clock": _Word(
        STATEMENT_CLOCK, "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer) * 1000)"
    ),
    # SQLite needs no row locks, as a writer has the whole file to itself.
    "for_update": _Word("FOR UPDATE", ""),
    "skip_locked": _Word("FOR UPDATE SKIP LOCKED", ""),
    # This is for a change that leaves a run waiting, which a caller who has merged with it need not hold up.
    "skip_changing": _Word("FOR NO KEY UPDATE SKIP LOCKED", ""),
    "for_key_share": _Word("FOR KEY SHARE", ""),
    "any": _Word("= ANY (ARRAY", "IN"),
    "end": _Word(")", ""),
    "key": _Word('text COLLATE "C"', "text"),  # It is compared as bytes, which is much faster.
    "serial": _Word("bigserial PRIMARY KEY", "integer PRIMARY KEY AUTOINCREMENT"),
    "notify": _Word("NULL", "NULL"),
}
_BRACES_OR_PARAMETER = re.compile(r"\{(?P<braced>[^}]+)\}|(?<![\w']):(?P<parameter>[a-z_]+)")
_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class Target(NamedTuple):
    """All that a statement's final text depends on."""

    place: Place
    paramstyle: str  # as in the DB-API, or SQLAlchemy's "numeric_dollar" for $1
    clock: str  # what {now} is on PostgreSQL, unless the time is given


class _Template(NamedTuple):
    sql: str
    order: Sequence[str] | None  # the parameters' names, for a driver that takes them by position
    lists: Mapping[str, str]  # the type of the items in each parameter of an {in ...}
    row_types: Sequence[str]  # the types of the columns of {rows ...}


def bind(statement: str, parameters: dict[str, Any], target: Target) -> tuple[str, Any]:
    """The driver's SQL and parameters. `parameters` is used up, and has `given_now` for {now}."""
    columns = _columns_of(parameters.pop("rows", ()))
    constant = _constant_columns(columns)
    template = _compile(statement, target, constant)
    is_postgres = target.place.dialect == "postgresql"
    for name, kind in template.lists.items():
        parameters[name] = _encode_list(list(parameters[name]), kind, is_postgres)
    if template.row_types:
        parameters |= _encode_rows(columns, template.row_types, constant, is_postgres)
    if template.order is None:
        return template.sql, parameters
    return template.sql, [parameters[name] for name in template.order]


# Batches as parameters.


def _columns_of(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    if not rows:
        return []
    return [list(map(itemgetter(index), rows)) for index in range(len(rows[0]))]


def _constant_columns(columns: Sequence[list[Any]]) -> tuple[int, ...]:
    """The positions of the columns that have one value throughout, as most do. Only that value is sent.

    The first column is always sent whole, since it says how many rows there are.
    """
    constant = []
    for index in range(1, len(columns)):
        column = columns[index]
        if column.count(column[0]) == len(column):
            constant.append(index)
    return tuple(constant)


def _encode_list(values: Sequence[object], kind: str, is_postgres: bool) -> str:
    """A list as JSON, or as a PostgreSQL array if it has no text to escape, since that is read faster."""
    text = _to_json(values)
    if is_postgres and kind != "text":
        return "{" + text[1:-1] + "}"
    return text


def _encode_rows(
    columns: Sequence[list[Any]], kinds: Sequence[str], constant: Sequence[int], is_postgres: bool
) -> dict[str, Any]:
    """The parameters of `_Expansion._rows`."""
    columns = columns or [[] for _ in kinds]
    encoded: dict[str, Any] = {}
    varying = []
    for index, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
        if index in constant:
            value = column[0]
            if is_postgres and value is not None:
                value = str(value)
            encoded[f"rows{index}"] = value
        elif is_postgres:
            encoded[f"rows{index}"] = _encode_list(column, kind, is_postgres)
        else:
            varying.append(column)
    if not is_postgres:
        encoded["rows"] = _to_json(list(zip(*varying, strict=True)))
    return encoded


# The statement's text.


@lru_cache(maxsize=2048)
def _compile(statement: str, target: Target, constant: tuple[int, ...]) -> _Template:
    expansion = _Expansion(target, constant)
    pieces = _BRACES_OR_PARAMETER.sub(expansion.expand, statement).split("\0")
    texts, names = pieces[::2], pieces[1::2]
    order = None
    if target.paramstyle == "numeric_dollar":
        order = list(dict.fromkeys(names))
        placeholders = [f"${order.index(name) + 1}" for name in names]
    elif target.paramstyle == "format":
        order = names
        placeholders = ["%s"] * len(names)
    elif target.paramstyle == "pyformat":
        placeholders = [f"%({name})s" for name in names]
    else:
        placeholders = [f":{name}" for name in names]
    if target.paramstyle in ("format", "pyformat"):
        texts = [text.replace("%", "%%") for text in texts]
    pieces[::2], pieces[1::2] = texts, placeholders
    return _Template("".join(pieces), order, expansion.lists, expansion.row_types)


def _marked(parameter: str) -> str:
    """A parameter's name between NULs, which no statement has, until the driver's placeholder is put in."""
    return f"\0{parameter}\0"


class _Expansion:
    """Replaces the braces of one statement, and notes which of its parameters are batches."""

    def __init__(self, target: Target, constant: Sequence[int]) -> None:
        self._place = target.place
        self._clock = target.clock
        self._is_postgres = target.place.dialect == "postgresql"
        self._constant = constant
        self.lists: dict[str, str] = {}
        self.row_types: list[str] = []

    def expand(self, match: re.Match[str]) -> str:
        if match["parameter"]:
            return _marked(match["parameter"])
        word, *arguments = match["braced"].split()
        if word in _WORDS:
            return str(getattr(_WORDS[word], self._place.dialect))
        if word == "now":
            return self._now()
        if word == "in":
            return self._among(*arguments[0].split(":"))
        if word == "rows":
            return self._rows(dict(argument.split(":") for argument in arguments))
        if word == "is":
            return self._is(arguments[0])
        if word == "of":
            return self._of_job(arguments[0])
        if word == "name":
            return f'"{self._place.name(arguments[0])}"'
        if word == "literal":
            return "'" + self._place.qualified(arguments[0]).replace("'", "''") + "'"
        if word == "index":
            return self._place.qualified(arguments[0])
        return self._place.qualified(word)

    def _now(self) -> str:
        if self._is_postgres:  # As a subquery it is worked out once, and not for each row.
            return f"(SELECT coalesce(CAST({_marked('given_now')} AS bigint), {self._clock}))"
        return _marked("given_now")

    def _among(self, name: str, kind: str) -> str:
        self.lists[name] = kind
        if self._is_postgres:
            # As a join it would be planned by statistics, which are wrong for a table that fills and empties.
            return f"= ANY (ARRAY(SELECT {_items_of(_marked(name), kind)}))"
        return f"IN (SELECT value FROM json_each({_marked(name)}))"

    def _is(self, column: str) -> str:
        if self._is_postgres:
            # Given `=`, PostgreSQL plans to read all of a small table, and keeps that plan as it grows.
            return f"= ANY (ARRAY[{column}])"
        return f"= {column}"

    def _of_job(self, job: str) -> str:
        if job.startswith(":"):
            job = _marked(job.removeprefix(":"))
        if self._is_postgres:
            # Given `job = x`, PostgreSQL may read all history by id in the hope of soon meeting the job.
            return f"job = ANY (ARRAY[CAST({job} AS text)])"
        return f"job = {job}"

    def _rows(self, columns: Mapping[str, str]) -> str:
        self.row_types = list(columns.values())
        selected: list[str] = []
        varying: dict[str, str] = {}
        for index, (name, kind) in enumerate(columns.items()):
            parameter = _marked(f"rows{index}")
            if index in self._constant and self._is_postgres:
                value = f"(SELECT CAST(CAST({parameter} AS text) AS {kind}))"
            elif index in self._constant:
                value = parameter
            elif self._is_postgres:
                value = name
            else:
                value = f"json_extract(value, '$[{len(varying)}]')"
            selected.append(f"{value} AS {name}")
            if index not in self._constant:
                varying[name] = _items_of(parameter, kind)
        if self._is_postgres:
            source = f"ROWS FROM ({', '.join(varying.values())}) AS sent({', '.join(varying)})"
        else:
            source = f"json_each({_marked('rows')})"
        return f"(SELECT {', '.join(selected)} FROM {source}) AS r"


def _items_of(parameter: str, kind: str) -> str:
    """PostgreSQL's function for the items of a list that `_encode_list` has made."""
    if kind == "text":
        return f"json_array_elements_text(CAST(CAST({parameter} AS text) AS json))"
    return f"unnest(CAST(CAST({parameter} AS text) AS {kind}[]))"
