"""A cache for the hottest paths, where even a call through `lru_cache` shows."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")

BUDGET = 32768  # entries in all memos together, however many zones have one

_filled: list["Memo[Any, Any]"] = []  # a memo stands here once for each of its entries


class Memo(dict[K, V]):
    """`memo[key]` is `compute(key)`, remembered. When the budget is spent, every memo starts afresh."""

    __slots__ = ("_compute",)

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        if len(_filled) >= BUDGET:
            with suppress(IndexError):  # not `while _filled`, as another thread may take the last one
                while True:
                    _filled.pop().clear()
        value = self[key] = self._compute(key)
        _filled.append(self)
        return value
