"""Showing payloads, results and output without their secrets, and putting those back after an edit."""

import json
import re
from contextlib import suppress
from typing import Any

from click import unstyle

from ontick.errors import CronError
from ontick.masking import MASK, mask

_SECRET_KEY = re.compile(
    r"(password|passwd|passphrase|secret|token|credentials?|authorization|(api|access|private|secret).?key)$",
    re.IGNORECASE,
)
_ABSENT = object()


def text(written: str) -> str:
    """Output or a traceback, without colour codes."""
    return mask(unstyle(written))


def shown(value: Any, indent: int | None = 2) -> str:
    """A payload or a result as JSON. In memory a result can be any object, so this calls users' code."""
    with suppress(Exception):
        if to_record := getattr(type(value), "to_record", None):
            value = to_record(value)
        data = json.loads(json.dumps(value, default=repr))
        return json.dumps(_hidden(data), indent=indent, ensure_ascii=False)
    with suppress(Exception):
        return mask(repr(value))
    return f"<{type(value).__name__}>"


def restored(edited: Any, saved: Any, key: str = "") -> Any:
    """What was typed, with the saved value wherever its masked form was left as it was.

    Raises:
        CronError: A mask is in a place where it stands for nothing that was saved.
    """
    if saved is not _ABSENT and json.dumps(edited) == json.dumps(_hidden(saved, key)):
        return saved
    if isinstance(edited, dict):
        old = saved if isinstance(saved, dict) else {}
        names = {mask(name): name for name in old}
        if len(names) < len(old):
            raise CronError("two of its keys differ only in a secret, so it cannot be edited here")
        return {
            names.get(name) or restored(name, _ABSENT): restored(
                value, old.get(names.get(name), _ABSENT), name
            )
            for name, value in edited.items()
        }
    if isinstance(edited, list):
        # Once items are added or removed, their places no longer tell which mask is which.
        is_aligned = isinstance(saved, list) and len(saved) == len(edited)
        return [restored(item, saved[at] if is_aligned else _ABSENT) for at, item in enumerate(edited)]
    if isinstance(edited, str) and MASK in edited:
        raise CronError(f"{edited!r:.80} has {MASK} where a secret was hidden; type the whole value")
    return edited


def _hidden(data: Any, key: str = "") -> Any:
    if _SECRET_KEY.search(key) and data not in (None, "") and not isinstance(data, bool):
        return MASK
    if isinstance(data, dict):
        return {mask(name): _hidden(value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_hidden(item) for item in data]
    if isinstance(data, str):
        return mask(data)
    return data if mask(str(data)) == str(data) else MASK
