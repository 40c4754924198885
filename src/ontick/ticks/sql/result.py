"""What a SQL tick returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

SAMPLE_SIZE = 20
CHUNK_SIZE = 128


class SqlResult(NamedTuple):
    """The outcome of the script's last statement that read or changed rows."""

    row_count: int = 0
    columns: tuple[str, ...] = ()
    rows: Sequence[tuple[Any, ...]] = ()
    """The first 20 rows."""


def drain(description: Sequence[Sequence[Any]], fetch: Callable[[int], list[Any]]) -> SqlResult:
    """Read a result to its end, since an engine that streams raises a late error only when it gets there."""
    rows = fetch(SAMPLE_SIZE)
    count = len(rows)
    while chunk := fetch(CHUNK_SIZE):
        count += len(chunk)
    return SqlResult(count, tuple([column[0] for column in description]), rows)
