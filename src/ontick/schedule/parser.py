"""A whole expression: from its text to a pattern, an interval or a date."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from operator import and_
from typing import Literal, TypeAlias

from ontick.durations import to_seconds
from ontick.errors import CronError, did_you_mean
from ontick.schedule.fields import DATE, ORDER, UNITS, ZONE_APART, DayField, ExpressionError, TimeField, Unit
from ontick.schedule.memo import Memo
from ontick.schedule.pattern import DaySet
from ontick.schedule.rules import MICROSECONDS, Every, Once, Rule
from ontick.schedule.search import Recurrence

Days: TypeAlias = Literal["either", "both"]

MAX_LENGTH = 2000
PRESETS = {
    "@yearly": "0 0 0 1 1 *",
    "@annually": "0 0 0 1 1 *",
    "@monthly": "0 0 0 1 * *",
    "@weekly": "0 0 0 * * 0",
    "@daily": "0 0 0 * * *",
    "@midnight": "0 0 0 * * *",
    "@hourly": "0 0 * * * *",
    "@minutely": "0 * * * * *",
    "@secondly": "* * * * * *",
    "@weekdays": "0 0 0 * * 1-5",
    "@weekends": "0 0 0 * * 0,6",
}
_BOM = "\ufeff"


def _time_fields(unit: Unit) -> Memo[str, TimeField]:
    return Memo(lambda text: TimeField(unit, *unit.read(text)))


def _day_fields(unit: Unit) -> Memo[str, DayField]:
    return Memo(lambda text: DayField(unit, *unit.read(text)))


_SECONDS, _MINUTES, _HOURS = map(_time_fields, UNITS[:3])
_DATES, _MONTHS, _WEEKDAYS = map(_day_fields, UNITS[3:])


@lru_cache(maxsize=4096)
def _day_set(date: str, month: str, weekday: str, days: Days) -> DaySet:
    return DaySet(_DATES[date], _MONTHS[month], _WEEKDAYS[weekday], either=days == "either")


@lru_cache(maxsize=1024)
def parse(text: str, days: Days) -> Rule:
    """What the text means. It raises ExpressionError if that is nothing."""
    if len(text) > MAX_LENGTH:
        message = f"an expression may have at most {MAX_LENGTH:,} characters, and this has {len(text):,}"
        raise ExpressionError(message, (0, len(text)))
    words = split(text)
    if len(words) == 5:
        words.insert(0, "0")
    elif len(words) != 6:
        return _parse_phrase(text, days)
    second, minute, hour, date, month, weekday = words
    try:
        return Recurrence(
            _SECONDS[second], _MINUTES[minute], _HOURS[hour], _day_set(date, month, weekday, days)
        )
    except CronError:
        if split(text)[0].startswith("@"):  # such as '@every 1d 2h 3m 4s'
            return _parse_phrase(text, days)
        raise (_field_faults(text, days) or [_never_runs(text)])[0] from None


def split(text: str) -> list[str]:
    return text.replace(_BOM, " ").split()


def _spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in re.finditer(rf"[^\s{_BOM}]+", text)]


def _parse_phrase(text: str, days: Days) -> Rule:
    """Read everything that is not five or six fields."""
    words = split(text)
    phrase = " ".join(words).lower()
    try:
        if phrase in PRESETS:
            return parse(PRESETS[phrase], days)
        if phrase.partition(" ")[0] == "@every":
            return _interval(" ".join(words[1:]))
        if seconds := re.fullmatch(r"([0-9]+) ?seconds?", phrase):
            return _interval(f"{seconds[1]}s")
        if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[t ][0-9]", phrase):
            return Once(datetime.fromisoformat(phrase.upper()))
        raise CronError(_why_not(phrase, len(words)))
    except ValueError as error:
        spans = _spans(text) or [(0, len(text))]
        message = f"{' '.join(words)!r} is not a schedule: {_suggestion(text, days) or error}"
        raise ExpressionError(message, (spans[0][0], spans[-1][1])) from None


def _interval(text: str) -> Every:
    with suppress(CronError):
        period = round(to_seconds(text, "the interval") * MICROSECONDS)
        if period and not period % 1000:
            return Every(period)
    raise CronError(
        "an interval needs a unit (w, d, h, m, s or ms), as in '90s' or '1h30m', "
        "and must be a whole number of milliseconds from 1ms to 100 years"
    )


def _why_not(phrase: str, count: int) -> str:
    if phrase in ("@reboot", "@restart"):
        return "it names no time; to run a job as it starts, pass run_on_init=True"
    if phrase.startswith("@"):
        near = did_you_mean(phrase.split()[0], [*PRESETS, "@every"])
        return f"there is no such preset{near or '; the presets are ' + ', '.join(PRESETS)}"
    if "tz=" in phrase:
        return ZONE_APART
    year = " (there is no year field)" if count == 7 else ""
    return f"it needs 5 or 6 fields and has {count}{year}; {ORDER}"


def _field_faults(text: str, days: Days) -> list[ExpressionError]:
    spans = _spans(text)
    suggestion = _suggestion(text, days)
    faults = []
    for unit, (start, end) in zip(UNITS[-len(spans) :], spans, strict=True):
        try:
            unit.read(text[start:end])
        except CronError as error:
            message = f"invalid {unit.name} field {text[start:end]!r}: {suggestion or error}"
            faults.append(ExpressionError(message, (start, end), unit.name))
    return faults[:1] if suggestion else faults


def _suggestion(text: str, days: Days) -> str | None:
    """The whole text without its slips of typing, if that is a schedule."""
    from ontick.schedule.slips import corrected

    text = " ".join(split(text))
    fixed = corrected(text)
    if fixed == text or corrected(fixed) != fixed or find_faults(fixed, days):  # so this recurs only once
        return None
    return f"did you mean {fixed!r}?"


def _never_runs(text: str) -> ExpressionError:
    date, month, weekday = split(text)[-3:]
    if any(map(and_, _DATES[date].years, _MONTHS[month].years)):
        reason = f"it never falls on weekday {weekday!r} in month {month!r}, and both must match"
    else:
        reason = f"month {month!r} has no such date; for the last day of a month, write 'L'"
    message = f"invalid date field {date!r}: the schedule would never run, as {reason}"
    return ExpressionError(message, _spans(text)[-3], DATE.name)


def find_faults(text: str, days: Days = "either") -> list[ExpressionError]:
    """Everything that is wrong with an expression, from left to right, where parsing stops at the first."""
    try:
        parse(text, days)
    except ExpressionError as error:
        return (error.field and _field_faults(text, days)) or [error]
    return []
