"""Quartz's expressions, and those of AWS EventBridge, which are Quartz's without the seconds."""

import re

from ontick.errors import CronError
from ontick.schedule.dialects.grammar import Grammar, miscounted, read_fields, read_years, words_of
from ontick.schedule.dialects.translation import Translation, to_translation

# At the end of a short month, Quartz's 'W' can run for a date that the month lacks.
_GRAMMAR = Grammar(range(1, 8), sunday=1, wraps=True, last_w=28)
_YEARS = range(1970, 2200)


def read_quartz(text: str) -> Translation:
    words = words_of(text)
    if len(words) == 6:
        words.append("*")
    if len(words) != 7:
        raise miscounted(words, "second, minute, hour, date, month, weekday and an optional year")
    return _read(words)


def read_aws(text: str) -> Translation:
    kind, inside = "cron", " ".join(words_of(text))
    call = re.fullmatch(r"(cron|rate|at) ?\( ?(.*?) ?\)", inside)
    if call:
        kind, inside = call.groups()
    if kind == "rate":
        rate = re.fullmatch(r"([1-9][0-9]*) (minute|hour|day)s?", inside)
        if not rate:
            raise CronError("a rate is a whole number of minutes, hours or days, as in 'rate(5 minutes)'")
        return Translation(f"@every {rate[1]}{rate[2][0]}")
    if kind == "at":
        if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}t[0-9]{2}:[0-9]{2}:[0-9]{2}", inside):
            raise CronError("a date is written as in 'at(2027-03-04T09:00:00)'")
        return Translation(inside.upper())
    words = inside.split()
    if len(words) != 6:
        raise miscounted(words, "minute, hour, date, month, weekday and year")
    return _read(["0", *words])


def _read(words: list[str]) -> Translation:
    """Read seven fields, from the second to the year."""
    *times, date, month, weekday, year = (re.sub(r"(^|,)/", r"\1*/", word) for word in words)
    if (date == "?") == (weekday == "?"):
        raise CronError("exactly one of the date and the weekday must be '?'")
    if re.search(r"[a-z]/", f"{month} {weekday}"):
        raise CronError("a step after a name is ignored by Quartz; write numbers, or leave the step out")
    long_range = re.search(r"([a-z]{4,})-([a-z]+)", f"{month} {weekday}")
    if long_range:
        first, last = long_range[1].upper(), long_range[2].upper()
        raise CronError(f"Quartz reads '{first}-{last}' as {first} alone; write '{first[:3]}-{last[:3]}'")
    if ("," in date and "w" in date) or ("," in weekday and re.search("[l#]", weekday)):
        raise CronError("a date with 'W', or a weekday with 'L' or '#', cannot be one of a list")
    if weekday == "l":
        weekday = "sat"
    return to_translation(
        [read_fields([*times, date, month, weekday], _GRAMMAR)], years=read_years(year, _YEARS)
    )
