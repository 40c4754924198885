"""Short texts that processes share by name, such as which alerts have been sent."""

from collections.abc import Callable

from ontick.store.db.sql import Transaction


def read(tx: Transaction, key: str) -> str | None:
    note: str | None = tx.value("SELECT note FROM {notes} WHERE name = :key", key=key)
    return note


def exchange(tx: Transaction, key: str, change: Callable[[str | None], str | None]) -> None:
    """Replace a note by what `change` makes of it. No other transaction's change comes in between."""
    tx.run("INSERT INTO {notes} VALUES (:key, NULL) ON CONFLICT DO NOTHING", key=key)
    old = tx.value("SELECT note FROM {notes} WHERE name = :key {for_update}", key=key)
    new = change(old)
    if new != old:
        tx.run("UPDATE {notes} SET note = :note WHERE name = :key", key=key, note=new)
