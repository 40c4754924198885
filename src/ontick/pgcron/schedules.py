"""pg_cron's schedules: refusing what it would misread, and giving `CronTime` the same meaning.

pg_cron reads five fields and ignores the rest, and within a field it ignores all that follows the first
punctuation it does not know. So only the forms that it reads whole are let through.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ontick.errors import CronError, did_you_mean
from ontick.schedule import Days, quotable, vixie_cron_time


class Requirement(NamedTuple):
    """Something that pg_cron has only from a certain version on."""

    version: tuple[int, int]
    what: str
    instead: str

    def __str__(self) -> str:
        return f"{self.what} needs pg_cron {self.version[0]}.{self.version[1]} or later; {self.instead}"


class Meaning(NamedTuple):
    source: str | None  # It is None for a job that runs at start-up.
    days: Days


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = _Field("weekday", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
_DATE = _Field("date", 1, 31)
_FIELDS = (_Field("minute", 0, 59), _Field("hour", 0, 23), _DATE, _Field("month", 1, 12, _MONTHS), _WEEKDAY)

_AT_START = ("@reboot", "@restart")
_PRESETS = ("@monthly", "@weekly", "@daily", "@midnight", "@hourly", *_AT_START)
_YEARLY = ("@yearly", "@annually")
_INTERVAL = re.compile(r"([0-9]{1,9}) ?([a-z]+)", re.IGNORECASE | re.ASCII)
_ITEM = re.compile(r"(?:\*|([0-9a-z]+)(?:-([0-9a-z]+))?)(?:/([0-9]+))?", re.IGNORECASE | re.ASCII)
_ZONE = re.compile(r"(CRON_)?TZ=\S*|[A-Za-z]{2,}/[A-Za-z]\S*|(UTC|GMT)[0-9:+-]*")
_LIKE_A_WEEKDAY = re.compile(rf"[*?]|[0-7](?![0-9])|{'|'.join(_WEEKDAY.names)}", re.IGNORECASE)
_LONGEST = 999  # the size of pg_cron's buffer


@lru_cache(maxsize=1024)
def checked(schedule: str) -> str:
    """The schedule to send, or an error that says what to write instead."""
    text = " ".join(schedule.split())
    if len(text) > _LONGEST:
        raise CronError(f"pg_cron takes a schedule of at most {_LONGEST} characters")
    try:
        if text.startswith("@"):
            return _preset(text.lower())
        interval = _INTERVAL.fullmatch(text)
        if interval:
            _check_interval(int(interval[1]), interval[2].lower())
        else:
            _check_fields(text.split())
    except CronError as error:
        raise CronError(f"schedule {quotable(text)!r}: {error}") from None
    return text


def translate(schedule: str) -> Meaning:
    """The arguments for a `CronTime` that means what pg_cron does."""
    if schedule in _AT_START:
        return Meaning(None, "either")
    cron_time = vixie_cron_time(schedule, "UTC")
    return Meaning(str(cron_time.source), cron_time.days)


def requirements(schedule: str) -> list[Requirement]:
    """What a schedule uses that older versions of pg_cron lack."""
    if _INTERVAL.fullmatch(schedule):
        return [Requirement((1, 5), repr(schedule), "write '* * * * *' for once a minute")]
    if "$" in schedule:
        instead = "write 28-31, and have the command check that tomorrow is the 1st"
        return [Requirement((1, 6), "'$' for the last day of the month", instead)]
    return []


def parse_version(version: str) -> tuple[int, ...]:
    """An extension's version, which may be written like "1.4-1", in a form that can be compared."""
    return tuple(map(int, re.findall("[0-9]+", version)))


def _preset(text: str) -> str:
    if text in _YEARLY:  # which pg_cron 1.6 accepts and never runs
        return "0 0 1 1 *"
    if text in _PRESETS:
        return text
    if text.startswith(("@every", "@minutely", "@secondly")):
        raise CronError("pg_cron lacks this preset; write the likes of '*/5 * * * *' or '30 seconds'")
    known = (*_YEARLY, *_PRESETS)
    raise CronError(f"pg_cron lacks this preset{did_you_mean(text, known) or '; it has ' + ', '.join(known)}")


def _check_interval(amount: int, unit: str) -> None:
    if unit not in ("second", "seconds") or not 1 <= amount <= 59:
        raise CronError(
            "pg_cron's intervals are '1 second' to '59 seconds'; write the likes of '*/5 * * * *'"
        )


def _check_fields(fields: list[str]) -> None:
    zone = next(filter(_ZONE.fullmatch, fields[:1] + fields[5:]), None)
    if zone:
        raise CronError(
            f"pg_cron has one time zone for all jobs and would not use {zone!r};"
            " write the time in UTC, or set cron.timezone on the server"
        )
    five = " ".join(fields[:5])
    if quotable(five) != five:
        raise CronError(
            "the rest is no part of a schedule; write minute, hour, date, month and weekday alone"
        )
    if len(fields) > 5:
        raise CronError(f"pg_cron would take the first five fields and ignore the rest; {_in_five(fields)}")
    if len(fields) < 5:
        raise CronError("write five fields: minute, hour, date, month and weekday")
    for field, text in zip(_FIELDS, fields, strict=True):
        if field is _DATE and text == "$":
            continue
        for item in text.split(","):
            problem = _problem(field, item)
            if problem:
                raise CronError(f"{field.name} {item or text!r} {problem}")
    try:
        translate(" ".join(fields))
    except CronError:  # the one fault that is left, for which CronTime's remedy is not pg_cron's
        raise CronError(
            f"it would never run, as month {fields[3]!r} has no date {fields[2]!r};"
            " write a date that exists, or '$' for the last day (from pg_cron 1.6)"
        ) from None


def _in_five(fields: list[str]) -> str:
    """What to write for a schedule that has too many fields."""
    if _LIKE_A_WEEKDAY.match(fields[5]):
        lacks = "it has no field for seconds"
        five = " ".join(fields[1:6]).replace("?", "*")
        step = re.fullmatch(r"\*(?:/([1-5][0-9]|[1-9]))?", fields[0])
        if step and five == "* * * * *":
            return f"write '{step[1] or 1} seconds' (from pg_cron 1.5)"
    else:
        lacks = "it has no years, comments or time zones"
        five = " ".join(fields[:5])
    try:
        _check_fields(five.split())
    except CronError as error:
        return f"{lacks}, and in {quotable(five)!r}, {error}"
    return f"{lacks}, so write {five!r}"


def _problem(field: _Field, item: str) -> str | None:
    """What is wrong with one item of a field's list, and what to write."""
    advice = _foreign_syntax(field, item)
    if advice:
        return advice
    match = _ITEM.fullmatch(item)
    if not match:
        return "is not a form that pg_cron reads whole; write the likes of 5, 1-5, 1,5 or */5"
    first, last, step = match.groups()
    ends = []
    for word in filter(None, (first, last)):
        value = _value(field, word)
        if value is None:
            if word[:3].lower() in field.names:
                return f"has a name that pg_cron does not know; write {word[:3]!r}"
            return f"is not valid; write a number from {field.low} to {field.high}"
        ends.append(value)
    if step and not 1 <= int(step) <= field.high:
        return f"would match only its first value; write a step from 1 to {field.high}, or one value"
    if step and len(ends) == 1:
        return f"needs a range before its step; write '{ends[0]}-{field.high}/{step}'"
    if len(ends) == 2 and ends[0] > ends[1]:
        instead = _unwrapped(field, ends[0], ends[1], int(step or 1))
        return f"runs backwards, which pg_cron would accept and get wrong; write {instead!r}"
    return None


def _foreign_syntax(field: _Field, item: str) -> str | None:
    if item == "?":
        return "is not known to pg_cron; write '*'"
    nth = re.fullmatch(r"(\w+)#([1-5])", item)
    if nth and field is _WEEKDAY:
        week = int(nth[2])
        return (
            f"would run every week, as pg_cron ignores '#'; write {nth[1]!r}, and have the command check"
            f" that extract(day FROM now()) BETWEEN {7 * week - 6} AND {7 * week}"
        )
    if field is _DATE and item.upper() in ("L", "$"):
        return "is not known to pg_cron in this form; for the last day write '$', alone (from pg_cron 1.6)"
    if field in (_DATE, _WEEKDAY) and re.fullmatch(r"[L$]-[0-9]+|[0-9]*(L|W|LW)|[A-Z]{3}L", item.upper()):
        return "is not known to pg_cron; write all the days it could be, and have the command check the date"
    return None


def _value(field: _Field, word: str) -> int | None:
    if word.lower() in field.names:
        return field.low + field.names.index(word.lower())
    if word.isdigit() and field.low <= int(word) <= field.high:
        return int(word)
    return None


def _unwrapped(field: _Field, first: int, last: int, step: int) -> str:
    """A range that wraps round the end of its field, written without wrapping."""
    if field is _WEEKDAY and last == 0 and step == 1 and first < 7:
        return f"{first}-7"
    high = 6 if field is _WEEKDAY else field.high
    parts = [part for part in (range(first, high + 1), range(field.low, last + 1)) if part]
    if step > 1:
        return ",".join(map(str, [value for part in parts for value in part][::step]))
    return ",".join(f"{part[0]}-{part[-1]}" if len(part) > 1 else str(part[0]) for part in parts)
