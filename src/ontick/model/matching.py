"""Finding runs by what is in their payload or their meta."""

import json
from collections.abc import Iterator, Mapping

from ontick.errors import CronError
from ontick.json_data import json_text


class Matching:
    """A mapping matches a run that has each of its items, in its payload or in its meta.

    Text matches a run that has a value which reads so, at any depth and under any key.

    Attributes:
        clues: For a database, which can search text quickly. The JSON of a run that matches holds at least
            one piece of text from each of these groups.
    """

    def __init__(self, wanted: object) -> None:
        self._text: str | None = None
        self._items: dict[str, str] = {}
        self.clues: list[list[str]] = []
        if isinstance(wanted, str) and wanted:
            self._text = wanted
            escaped = json.dumps(wanted)[1:-1]
            self.clues.append([f'"{escaped}"', f"{escaped},", f"{escaped}}}", f"{escaped}]"])
        elif isinstance(wanted, Mapping) and wanted:
            for key, value in json.loads(json_text(wanted, "matching")).items():
                self._items[key] = _canonical(value)
                self.clues.append(_clues_to(key, value))
        else:
            raise CronError(f"matching must be a mapping such as {{'order_id': 7}}, or text, not {wanted!r}")

    def fits(self, payload: str | None, meta: str | None) -> bool:
        """Whether a run with this JSON is wanted."""
        parts = [json.loads(text) for text in (payload, meta) if text]
        if self._text is not None:
            return self._text in _readings(parts)
        return all(
            any(key in part and _canonical(part[key]) == value for part in parts)
            for key, value in self._items.items()
        )


def _canonical(value: object) -> str:
    """Values are compared as JSON, in which 1 is not `true`."""
    return json.dumps(value, sort_keys=True)


def _clues_to(key: str, value: object) -> list[str]:
    opening = f"{json.dumps(key)}:"
    if isinstance(value, dict | list):  # The keys within it may be in any order.
        return [opening]
    item = opening + json.dumps(value)
    return [f"{item},", f"{item}}}"]


def _readings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _readings(part)
    elif isinstance(value, str):
        yield value
    else:
        yield json.dumps(value)
