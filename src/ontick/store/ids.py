"""The ids of runs, which come from the clock so that none is used twice, even after a restore.

On PostgreSQL the column's default sees to that. A queued run's id is its row's number. A tick that was never
queued has `r` and the number of its row in history, and in the tables that is written as a negative number.
"""

from ontick.clock import SYSTEM
from ontick.store.db.sql import Transaction

_LARGEST = 2**63 - 1
_next_free = 0  # A coarse clock may show the same time before and after a rollback.


def reserve(tx: Transaction, table: str, count: int) -> None:
    """Call it before adding this many rows to the queue or to history."""
    global _next_free
    if tx.is_postgres:
        return
    floor = max(round(SYSTEM.time() * 1e6) * 1000, _next_free)
    _next_free = floor + count
    statement = "UPDATE sqlite_sequence SET seq = :floor WHERE name = :name AND seq < :floor"
    tx.run(statement, floor=floor, name=tx.place.name(table))


def to_number(id: str) -> int:
    """The number that an id stands for in the tables. It is 0 for text that is no id."""
    digits = id.removeprefix("r")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) <= _LARGEST):
        return 0
    if digits == id:
        return int(digits)
    return -int(digits)


def to_id(number: int) -> str:
    if number < 0:
        return f"r{-number}"
    return str(number)
