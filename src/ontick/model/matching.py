"""Finding runs by what is in their payload or their meta."""

import json
import re
from collections.abc import Iterator, Mapping

from ontick.errors import CronError
from ontick.json_data import json_text


class Matching:
    """A mapping matches a run that has each of its items, in its payload or in its meta.

    Text matches a run that has a value which reads so, at any depth and under any key. Equal numbers
    match however they are written, as 2 and 2.0 are.

    Attributes:
        clues: For a database, which can search text quickly. The JSON of a run that matches holds at least
            one piece of text from each of these groups. A group of one goes first, as it rules out most runs
            with a single search.
    """

    def __init__(self, wanted: object) -> None:
        self._text: str | None = None
        self._items: dict[str, str] = {}
        self.clues: list[list[str]] = []
        if isinstance(wanted, str) and wanted:
            self._text = wanted
            self.clues = _clues_to_text(wanted)
        elif isinstance(wanted, Mapping) and wanted:
            for key, value in _read(json_text(wanted, "matching")).items():
                self._items[key] = _canonical(value)
                self.clues += _clues_to(key, value)
        else:
            raise CronError(f"matching must be a mapping such as {{'order_id': 7}}, or text, not {wanted!r}")

    def fits(self, payload: str | None, meta: str | None) -> bool:
        """Whether a run with this JSON is wanted."""
        texts = [text for text in (payload, meta) if text]
        if self._text is not None:
            return self._text in _readings(list(map(json.loads, texts)))
        parts = list(map(_read, texts))
        return all(
            any(key in part and _canonical(part[key]) == value for part in parts)
            for key, value in self._items.items()
        )


def _number(text: str) -> float:
    """A whole number is an `int`, unless it is so large that JSON writes it with an exponent."""
    number = float(text)
    if number.is_integer() and abs(number) < 1e16:
        return int(number)
    return number


_read = json.JSONDecoder(parse_float=_number).decode


def _canonical(value: object) -> str:
    """Values are compared as JSON, in which 1 is not `true`."""
    return json.dumps(value, sort_keys=True)


def _clues_to(key: str, value: object) -> list[list[str]]:
    opening = f"{json.dumps(key)}:"
    if isinstance(value, dict | list):  # The keys within it may be in any order.
        return [[opening]]
    item = opening + json.dumps(value)
    if type(value) is not int:
        return [[item]]
    return [[item], [f"{item},", f"{item}}}", f"{item}.0"]]


def _clues_to_text(text: str) -> list[list[str]]:
    """What stands around a value tells it from a key, and a number from a part of a longer one."""
    quoted = json.dumps(text)
    as_string = [quoted + end for end in ",}]"]
    if not re.fullmatch(r"-?[0-9][0-9.e+-]*|true|false|null", text):
        return [[quoted], as_string]
    starts = [start + text for start in ":,["]
    as_literal = [start + end for start in starts for end in (",", "}", "]", ".0")]
    return [[text], [quoted, *starts], [*as_string, *as_literal]]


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
        if isinstance(value, float):
            yield json.dumps(_number(repr(value)))
