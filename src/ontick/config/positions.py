"""Finding the line of a key in a job file, as `tomllib` and `json` keep no positions."""

import json
import re
from bisect import bisect_right
from typing import Literal, TypeAlias

Table: TypeAlias = int | Literal["defaults"]  # a job is known by its index

_TOML_JOB = re.compile(r"^[ \t]*\[\[[ \t]*jobs[ \t]*\]\]", re.MULTILINE)
_JSON_JOBS = re.compile(r'\A\s*\[|"jobs"\s*:\s*\[')
_NEXT_ITEM = re.compile(r"[\s,]*+(?=[^\]])")
_LONGEST_KEY = 100  # a longer one is placed by its table, as its pattern would be slow to compile


class Positions:
    """The lines of a job file's tables and keys, given a `text` that parses and has `job_count` jobs."""

    def __init__(self, text: str, job_count: int, *, is_json: bool) -> None:
        self._text = text
        self._line_ends = [found.end() for found in re.finditer("\n", text)]
        starts = _json_starts(text) if is_json else [found.start() for found in _TOML_JOB.finditer(text)]
        self._starts: list[int] = []  # It stays empty if the jobs cannot be told apart.
        if len(starts) == job_count:
            self._starts = [*starts, len(text)]

    def line(self, table: Table | None, key: str | None) -> int | None:
        """The line of a key, else that of its table. None for a layout that leaves it in doubt."""
        start: int | None = None
        end = len(self._text)
        if isinstance(table, int):
            if not self._starts:
                return None
            start, end = self._starts[table : table + 2]
        elif table:
            start = self._find(table, 0, end)
        if key and len(key) <= _LONGEST_KEY:
            found = self._find(key, start or 0, end)
            if found is not None:
                start = found
        if start is None:
            return None
        return bisect_right(self._line_ends, start) + 1

    def _find(self, key: str, start: int, end: int) -> int | None:
        either_case = re.escape(key).replace("_", "_?+")
        pattern = rf"""(?im)(?:^|[{{,\[])[ \t]*["']?({either_case})["']?[ \t]*[=:.\]]"""
        found = re.compile(pattern).search(self._text, start, end)
        return found.start(1) if found else None


def _json_starts(text: str) -> list[int]:
    """Where each item of the list of jobs begins."""
    opening = _JSON_JOBS.search(text)
    if not opening:
        return []
    starts = []
    decoder = json.JSONDecoder()
    gap = _NEXT_ITEM.match(text, opening.end())
    while gap:
        starts.append(gap.end())
        _, end = decoder.raw_decode(text, gap.end())
        gap = _NEXT_ITEM.match(text, end)
    return starts
