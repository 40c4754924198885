"""Dates as people type them."""

import re
from contextlib import suppress
from datetime import MAXYEAR, datetime, tzinfo
from functools import partial

from ontick import clock
from ontick.errors import CronError
from ontick.schedule.zones import to_timestamp
from ontick.timestamps import from_timestamp

_ADVICE = "write it as in 2027-03-04 09:00"


def read_date(text: str | None, zone: tzinfo) -> datetime:
    """The moment in `zone`, which also holds for text with no offset. None is now."""
    now = datetime.fromtimestamp(clock.now(), zone)
    if text is None or text.strip().lower() == "now":
        return now
    try:
        date = _parse(text.strip(), now)
        if date.year == MAXYEAR:
            raise CronError(f"the date {text!r} must be before the year {MAXYEAR}")
        return from_timestamp(to_timestamp(date, zone), zone)
    except CronError:
        raise
    except (ValueError, ArithmeticError, OSError):
        raise CronError(f"{text!r} cannot be read as a date; {_ADVICE}") from None


def _parse(text: str, now: datetime) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    from dateutil import parser

    # dateutil follows POSIX, where UTC+3 is three hours behind UTC.
    parse = partial(parser.parse, re.sub(r"(?i)(?:utc|gmt)(?=[+-])", "", text), tzinfos=_offset)
    # A part that the text gives comes out the same whatever the default is.
    one = parse(default=datetime(2000, 1, 1))
    other = parse(default=datetime(2004, 3, 3))
    default = datetime(now.year, now.month, now.day)
    if one.year == other.year or one.month == other.month:
        default = datetime(now.year, 1, 1)
    readings = {parse(default=default)}
    if not _starts_with_year(text):
        for order in ({"dayfirst": True}, {"yearfirst": True}):
            with suppress(ValueError):
                readings.add(parse(default=default, **order))
    if len(readings) > 1:
        choices = " or ".join(sorted(f"{reading:%Y-%m-%d}" for reading in readings))
        raise CronError(f"the date {text!r} is ambiguous: it could be {choices}; write the one you mean")
    return readings.pop()


def _starts_with_year(text: str) -> bool:
    """Whether the date's numbers begin with a four-digit year, after which the month always comes first."""
    has_year_first = re.search(r"(?<![\d:./-])\d{4}[./ -]\d", text)
    has_year_last = re.search(r"\d[./ -]\d\d?[./ -]\d{4}", text)
    return bool(has_year_first and not has_year_last)


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise CronError(
            f"{name!r} can stand for several zones; give an offset such as -05:00, or --time-zone"
        )
    return seconds
