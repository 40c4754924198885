"""Payloads, and whatever else must be plain JSON to be stored."""

import json
from collections.abc import Mapping
from typing import Any

from ontick.errors import CronError

LARGEST_JSON = 1_000_000


def json_text(value: object, name: str) -> str:
    """The value as JSON, if reading that back gives what was meant."""
    try:
        text = _encode(value)
        # Most payloads are one dict with no other inside it, whose keys are quick to check.
        is_flat = type(value) is dict and text.count("{") == 1 and _TEXT.issuperset(map(type, value))
        if not is_flat:
            _check_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise CronError(f"{name} must be plain JSON data: {error}") from None
    if len(text) > LARGEST_JSON:
        raise CronError(f"{name} is larger than {LARGEST_JSON:,} characters as JSON")
    return text


_LEAVES = frozenset([str, int, float, bool, type(None)])
_TEXT = frozenset([str])
_INSTEAD = {
    "datetime": "write value.isoformat()",
    "date": "write value.isoformat()",
    "time": "write value.isoformat()",
    "timedelta": "write value.total_seconds()",
    "UUID": "write str(value)",
    "Decimal": "write str(value)",
    "PurePath": "write str(value)",
    "Enum": "write value.value",
    "set": "write list(value)",
    "frozenset": "write list(value)",
    "bytes": "write value.decode(), or value.hex()",
    "BaseModel": "write value.model_dump(mode='json')",
    "Model": "write value.pk, and load it in the task",
    "function": "register a function with @scheduler.task, and name it in task",
    "builtin_function_or_method": "register a function with @scheduler.task, and name it in task",
    "object": "pass its id or a dict of its fields",
}


def _refuse(part: object) -> Any:
    if isinstance(part, Mapping):
        return dict(part)
    hint = next(_INSTEAD[kind.__name__] for kind in type(part).__mro__ if kind.__name__ in _INSTEAD)
    raise TypeError(f"it holds a {type(part).__name__}; {hint}")


_encode = json.JSONEncoder(default=_refuse, allow_nan=False, separators=(",", ":")).encode


def _check_keys(value: Any) -> None:
    """JSON would turn other keys into text, and the task would get something else than it was given."""
    if isinstance(value, dict | Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("its keys must be text")
        value = value.values()
    elif not isinstance(value, list | tuple):
        return
    for part in value:
        if type(part) not in _LEAVES:
            _check_keys(part)
