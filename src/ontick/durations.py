"""Lengths of time as users write them: a `timedelta`, or text such as "90s" or "1h30m"."""

import re
from datetime import timedelta
from functools import lru_cache
from typing import TypeAlias, TypeGuard

from ontick.errors import CronError

Duration: TypeAlias = timedelta | str

_UNITS = {"w": 604800.0, "d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|[wdhms]) ?"
LONGEST = 100 * 366 * 86400


def to_seconds(duration: Duration, name: str, *, allow_zero: bool = False) -> float:
    """Read the duration that was given for the argument called `name`."""
    if isinstance(duration, str) and may_mean_months(duration):
        raise CronError(
            f"{name} has an 'M' that could be minutes or months; write 'm' for minutes, "
            f"or days as in '30d', not {duration!r}"
        )
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str) and (written := _read(duration)) is not None:
        seconds = written
    else:
        raise CronError(
            f"{name} must be a timedelta or text with a unit, such as '90s' or '1h30m', not {duration!r}"
        )
    if seconds < 0 or (seconds == 0 and not allow_zero):
        raise CronError(f"{name} must be longer than zero, not {duration!r}")
    if seconds > LONGEST:
        raise CronError(f"{name} must be at most 100 years, not {duration!r}")
    return seconds


def may_mean_months(text: str) -> bool:
    """Whether a duration has a capital M, with no hours or seconds beside it to show that it is minutes."""
    return "M" in text and _read(text) is not None and not re.search("[hs]", text.lower())


def is_duration(value: object) -> TypeGuard[Duration]:
    """For an argument that may also be a date."""
    return isinstance(value, timedelta) or (isinstance(value, str) and _read(value) is not None)


@lru_cache(maxsize=256)
def _read(text: str) -> float | None:
    if not re.fullmatch(f"(?:{_PART})+", text := text.strip().lower()):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))


def to_text(seconds: float) -> str:
    """Write a duration, to the millisecond, in the form that `to_seconds` reads."""
    left = round(seconds * 1000)
    text = ""
    for unit in ("d", "h", "m", "s", "ms"):
        amount, left = divmod(left, round(_UNITS[unit] * 1000))
        if amount:
            text += f"{amount}{unit}"
    return text or "0s"
