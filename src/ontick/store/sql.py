"""The few pieces of SQL that PostgreSQL and SQLite spell differently.

A batch travels as one JSON parameter, so a statement is compiled once and costs one round trip, whatever
the batch's size. Times are whole microseconds since the epoch, which both databases hold exactly.
"""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Insert, Select, Table, Text, bindparam, insert, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.elements import ColumnElement
from sqlalchemy.sql.expression import literal_column
from sqlalchemy.sql.functions import FunctionElement


def micros(timestamp: float) -> int:
    return round(timestamp * 1_000_000)


def maybe_micros(timestamp: float | None) -> int | None:
    return None if timestamp is None else round(timestamp * 1_000_000)


def batch(values: Iterable[object]) -> str:
    """The parameter for `among`, `rows` or `insert_rows`."""
    return json.dumps(list(values), separators=(",", ":"))


def _function(name: str, *, postgresql: str, sqlite: str) -> type[FunctionElement[Any]]:
    function = type(name, (FunctionElement,), {"inherit_cache": True, "name": name})
    for dialect, template in (("postgresql", postgresql), ("sqlite", sqlite)):

        def render(
            element: FunctionElement[Any], compiler: SQLCompiler, sql: str = template, **kw: Any
        ) -> str:
            return sql.format(*(compiler.process(argument, **kw) for argument in element.clauses))

        compiles(function, dialect)(render)
    return function


_now = _function(
    "now",
    postgresql="CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)",
    sqlite="(CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer) * 1000)",
)
_elements = _function(
    "elements", postgresql="jsonb_array_elements(CAST({} AS jsonb))", sqlite="json_each({})"
)
_item = _function("item", postgresql="CAST({} ->> {} AS {})", sqlite="json_extract({}, '$[{}]')")
# ARRAY() makes it one index search. As a join it would be planned by statistics, which are always wrong for a
# table that keeps filling and emptying.
_among = _function(
    "among",
    postgresql="({0} = ANY (ARRAY(SELECT CAST(jsonb_array_elements_text(CAST({1} AS jsonb)) AS {2}))))",
    sqlite="({0} IN (SELECT value FROM json_each({1})))",
)
_one_of = _function("one_of", postgresql="({} = ANY (ARRAY{}))", sqlite="({} IN {})")

NOW: ColumnElement[int] = _now().cast(BigInteger)


def among(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Whether the column's value is in the batch."""
    return _among(column, bindparam(parameter, type_=Text), _type_of(column)).as_comparison(1, 2)


def one_of(column: ColumnElement[Any], values: Select[Any]) -> ColumnElement[bool]:
    """Like `IN`, but always a search of the column's index, in its order."""
    return _one_of(column, values.scalar_subquery()).as_comparison(1, 2)


def rows(*like: Column[Any]) -> Select[Any]:
    """The batch in the parameter `rows`, as a table with these columns."""
    value = _elements(bindparam("rows", type_=Text)).table_valued("value").c.value
    items = (_item(value, literal_column(str(index)), _type_of(column)) for index, column in enumerate(like))
    return select(*(item.label(column.name) for item, column in zip(items, like, strict=True)))


def insert_rows(table: Table, *names: str) -> Insert:
    return insert(table).from_select(names, rows(*(table.c[name] for name in names)))


def _type_of(column: ColumnElement[Any]) -> ColumnElement[Any]:
    kinds = {Text: "text", Boolean: "boolean"}
    return literal_column(kinds.get(type(column.type), "bigint"))
