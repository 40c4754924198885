"""Showing payloads, results and output without their secrets, and putting those back after an edit."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from click import unstyle

from ontick.errors import CronError, summarise
from ontick.masking import MASK, mask, masked_data, secrets_in
from ontick.run import Run, record_of

_STAND_IN = "stand-in"

# One argument of a payload, or one item of a list under its argument's name: {"hosts": [item]}.
Part: TypeAlias = dict[str, Any]


def text(written: str) -> str:
    """Output or a traceback, without colour codes."""
    return mask(unstyle(written))


def error(run: Run) -> str:
    """The type and message of a run's error, without colour codes or the run's secrets."""
    if run.error is None:
        return ""
    return text(summarise(run.error, record_of(run).secrets()))


def shown(value: Any, indent: int | None = 2, run: Run | None = None) -> str:
    """A payload, meta or a result as JSON, which also hides the secrets of the run that it belongs to.

    In memory a result can be any object, so this calls users' code.
    """
    secrets = record_of(run).secrets() if run else ()
    with suppress(Exception):
        to_record = getattr(type(value), "to_record", None)
        if to_record:
            value = to_record(value)
        data = json.loads(json.dumps(value, default=repr))
        return json.dumps(masked_data(data, secrets), indent=indent, ensure_ascii=False)
    with suppress(Exception):
        return mask(repr(value), secrets)
    return f"<{type(value).__name__}>"


def restored(edited: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """The payload that was typed, with the saved secrets in place of their masks.

    A secret belongs to what is around it, such as its host. So it is put back only into an argument that
    was left as it was shown, or into such an item of an argument that is a list, wherever that item now is.

    Raises:
        CronError: A mask is left that may have been meant as a secret, and it is not known as which.
    """
    if len(masked_data(dict(saved))) < len(saved):
        raise CronError("two of its keys differ only in a secret, so it cannot be edited here")
    secrets = secrets_in(json.dumps(saved))
    arguments = _by_shown_form([{name: value} for name, value in saved.items()], secrets)
    items = _by_shown_form([{name: [item]} for name in saved for item in _items(saved[name])], secrets)
    payload: dict[str, Any] = {}
    kept: list[Part] = []
    typed_anew: list[Part] = []

    def resolve(part: Part, originals: Mapping[str, Part]) -> Part:
        original = originals.get(_canonical(part))
        if original is None:
            typed_anew.append(part)
            return part
        kept.append(original)
        return original

    for name, value in edited.items():
        if _items(value) and name in saved and _canonical({name: value}) not in arguments:
            payload[name] = [resolve({name: [item]}, items)[name][0] for item in value]
        else:
            payload |= resolve({name: value}, arguments)

    loses_a_secret = _count_masks(kept, secrets) < _count_masks(dict(saved), secrets)
    for part in typed_anew:
        if MASK in json.dumps(part) and (loses_a_secret or _has_mask_for_secret(part)):
            [name] = part
            raise CronError(
                f"{name!r:.80} has {MASK} in place of a secret, and is not as it was saved; "
                "type the whole value, with its secret"
            )
    return payload


def _items(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return []


def _by_shown_form(parts: Iterable[Part], secrets: Collection[str]) -> dict[str, Part]:
    """Parts that differ only in their secrets are left out, as there is no telling which one is meant."""
    alike: dict[str, list[Part]] = {}
    for part in parts:
        alike.setdefault(_canonical(masked_data(part, secrets)), []).append(part)
    return {form: found[0] for form, found in alike.items() if len(set(map(_canonical, found))) == 1}


def _count_masks(data: Any, secrets: Collection[str]) -> int:
    return json.dumps(masked_data(data, secrets)).count(MASK)


def _has_mask_for_secret(part: Part) -> bool:
    """Whether any other text would be hidden where it has the mask, as when it was copied from a page."""
    filled = json.loads(json.dumps(part).replace(MASK, _STAND_IN))
    return json.dumps(masked_data(filled)).count(_STAND_IN) < json.dumps(filled).count(_STAND_IN)


def _canonical(data: Any) -> str:
    """As text, since in Python 1, 1.0 and True are equal."""
    return json.dumps(data, sort_keys=True)
