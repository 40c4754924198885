"""What a SQL tick returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

SAMPLE_SIZE = 20
CHUNK_SIZE = 128


class SqlResult(NamedTuple):
    """The outcome of the script's last statement that read or changed rows.

    Attributes:
        row_count: How many rows it read or changed.
        columns: The names of the columns that it read.
        rows: The first 20 rows. They may be private, so they are in neither the repr nor a store.
    """

    row_count: int = 0
    columns: tuple[str, ...] = ()
    rows: Sequence[tuple[Any, ...]] = ()

    def to_record(self) -> dict[str, Any]:
        """What history keeps of this result, as JSON data: the count and the columns."""
        return {"row_count": self.row_count, "columns": list(self.columns)}

    def __repr__(self) -> str:
        return f"SqlResult(row_count={self.row_count}, columns={self.columns})"


def drain(description: Sequence[Sequence[Any]], fetch: Callable[[int], list[Any]]) -> SqlResult:
    """Read a result to its end, since an engine that streams raises a late error only when it gets there."""
    rows = fetch(SAMPLE_SIZE)
    count = len(rows)
    while chunk := fetch(CHUNK_SIZE):
        count += len(chunk)
    return SqlResult(count, tuple([column[0] for column in description]), rows)
