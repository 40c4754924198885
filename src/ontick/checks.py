"""Checks of the values that users pass. One that refuses a value also takes its name, for the error."""

import os
import re
import sys
from contextlib import suppress
from datetime import date, datetime, time

from ontick.errors import CronError, did_you_mean

_WITHIN_EMOJI = r"""(?x)
    (?<=[^\x00-\x7f]) [\u200c\u200d] (?=[^\x00-\x7f])  # joiners, which Persian and Indic words also have
    | \U0001f3f4 [\U000e0020-\U000e007f]+  # the flag of a region, such as Scotland
    | [\U0001f000-\U0001faff]  # an emoji that is newer than this Python
"""


def flag(value: object, name: str) -> bool:
    if value not in (True, False, None):
        raise CronError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def whole_number(value: object, name: str, least: int = -(10**9)) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= 10**9:
        raise CronError(f"{name} must be a whole number from {least:,} to {10**9:,}, not {value!r}")
    return int(value)


def is_name_text(text: str) -> bool:
    """Whether text can be a name: it is printable, apart from the invisible characters that emoji need."""
    return text.isprintable() or re.sub(_WITHIN_EMOJI, "", text).isprintable()


def identifier(value: object, name: str) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= 500 and is_name_text(value)):
        raise CronError(f"{name} must be text of 1 to 500 printable characters, not {value!r:.80}")
    return value


def task_name(value: object, name: str) -> str:
    """It shares an index entry with a queue or a key, and PostgreSQL's entries hold about 2,700 bytes."""
    text = identifier(value, name)
    if len(text.encode()) > 600:
        raise CronError(f"{name} must take at most 600 bytes in UTF-8, not {len(text.encode()):,}")
    return text


def one_of(value: object, name: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        listed = ", ".join(repr(str(choice)) for choice in choices)
        raise CronError(f"{name} must be one of {listed}, not {value!r}{did_you_mean(str(value), choices)}")
    return str(value)


def is_a(value: object, dotted_name: str) -> bool:
    """`isinstance` without an import: whoever has such an object has already loaded its module."""
    module, _, name = dotted_name.rpartition(".")
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def namespace_or_default(value: object) -> str | None:
    """A namespace becomes part of the tables' names, where SQLite ignores letter case."""
    if value is None:
        value = os.environ.get("ONTICK_NAMESPACE")
    if value is None or value == "":
        return None
    if not (
        isinstance(value, str) and len(value) <= 30 and re.fullmatch(r"[a-z0-9]+([_-][a-z0-9]+)*", value)
    ):
        raise CronError(
            "namespace must be up to 30 lower-case letters and digits, with single '-' or '_', not"
            f" {value!r:.80}"
        )
    return value


def to_day(moment: object) -> date | None:
    """The date, if that is all that was given."""
    if isinstance(moment, str):
        with suppress(ValueError):
            return date.fromisoformat(moment)
    if isinstance(moment, date) and not isinstance(moment, datetime):
        return moment
    return None


def to_date(moment: object, name: str, time_of_day: time = time.min, or_else: str = "") -> datetime:
    """Read a datetime, a date or ISO 8601 text. A date alone gets `time_of_day`.

    `or_else` is what else the caller takes, for the error's message.
    """
    day = to_day(moment)
    if day:
        return datetime.combine(day, time_of_day)
    if isinstance(moment, str):
        with suppress(ValueError):
            return datetime.fromisoformat(moment)
    if not isinstance(moment, datetime):
        raise CronError(f"{name} must be a date such as '2030-01-31T09:00'{or_else}, not {moment!r}")
    return moment
