"""Where a store's tables are, and the names that follow from that."""

from typing import Literal, NamedTuple, TypeAlias
from zlib import crc32

Dialect: TypeAlias = Literal["postgresql", "sqlite"]


class Place(NamedTuple):
    dialect: Dialect
    namespace: str | None = None
    schema: str | None = None

    def name(self, table: str) -> str:
        if self.namespace is None:
            return f"ontick_{table}"
        return f"ontick_{self.namespace}__{table}"

    def qualified(self, table: str) -> str:
        """The table's name with its schema, quoted for SQL."""
        if self.schema is None:
            return _quoted(self.name(table))
        return f"{_quoted(self.schema)}.{_quoted(self.name(table))}"

    def number(self, purpose: str) -> int:
        """Tells this store's advisory locks and notifications from those of others in the database."""
        return crc32(self.qualified(purpose).encode())

    def channel(self) -> str:
        """The channel on which the store's processes listen."""
        return f"ontick_{self.number('channel'):x}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
