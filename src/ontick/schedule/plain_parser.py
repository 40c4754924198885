"""Reading one rule that has no clauses: fields, a preset, an interval or a date."""

import re
from datetime import datetime
from functools import lru_cache, partial
from typing import Literal, TypeAlias

from ontick.durations import may_mean_months, to_seconds
from ontick.errors import CronError, did_you_mean
from ontick.schedule.fields import ORDER, UNITS, DayField, TimeField
from ontick.schedule.pattern import DaySet
from ontick.schedule.rules import MICROSECONDS, NEVER, Every, Once, Rule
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
BOM = "\ufeff"

KEYWORDS = ("and", "from", "until", "on", "except")
RRULE_OPENING = "dtstart|rrule|exdate|rdate|exrule|freq=|begin:"
WALL_INTERVAL = "@every ([0-9]{1,12}) ?(day|week|month|year)s?"

# Jobs with different schedules mostly have fields in common, and share one object for each.
_second, _minute, _hour = (lru_cache(maxsize=1024)(partial(TimeField, unit)) for unit in UNITS[:3])
_date, _month, _weekday = (lru_cache(maxsize=1024)(partial(DayField, unit)) for unit in UNITS[3:])


class PartError(CronError):
    """A fault in one rule or clause of a combined schedule.

    Args:
        message: What is wrong. It may quote the part, so it is for faults.py to decide whether to show it.
        span: Where the part is in the whole text.
        is_plain: Whether the part is an expression, a preset or an interval that has the same fault alone.
    """

    def __init__(self, message: str, span: tuple[int, int] = (0, 0), is_plain: bool = False) -> None:
        super().__init__(message)
        self.span = span
        self.is_plain = is_plain


@lru_cache(maxsize=4096)
def _day_set(date: str, month: str, weekday: str, days: Days) -> DaySet:
    return DaySet(_date(date), _month(month), _weekday(weekday), days == "either")


def read_fields(words: list[str], days: Days) -> Recurrence:
    """Five or six fields, whether or not any day matches them."""
    second = _second(words[0] if len(words) == 6 else "0")
    day_set = _day_set(words[-3], words[-2], words[-1], days)
    return Recurrence(second, _minute(words[-5]), _hour(words[-4]), day_set)


def is_combined(words: list[str]) -> bool:
    """Whether the words have several rules, a clause, or a rule that counts from a start."""
    phrase = " ".join(words).lower()
    if any(word in KEYWORDS for word in phrase.split()):
        return True
    return bool(re.match(RRULE_OPENING, phrase) or re.fullmatch(WALL_INTERVAL, phrase))


def split(text: str) -> list[str]:
    return text.replace(BOM, " ").split()


def are_fields(words: list[str]) -> bool:
    """Whether the words are to be read as fields, which those of '@every 1d 2h 3m 4s' are not."""
    return len(words) in (5, 6) and words[0][0] != "@"


def read_phrase(words: list[str], days: Days) -> Rule:
    phrase = " ".join(words).lower()
    if phrase in PRESETS:
        return read_fields(PRESETS[phrase].split(), days)
    if phrase == "@never":
        return NEVER
    if phrase.partition(" ")[0] == "@every":
        return _interval(" ".join(words[1:]))
    if seconds := re.fullmatch(r"([0-9]+) ?seconds?", phrase):
        return _interval(f"{seconds[1]}s")
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[t ][0-9]", phrase):
        return _one_off(phrase.upper())
    raise CronError(_why_not(phrase, len(words)))


def _one_off(text: str) -> Once:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:  # what follows its colon is the text itself
        raise CronError(f"{str(error).partition(':')[0]}; write a date as in 2027-03-04T09:00") from None
    return Once(moment)


def _interval(text: str) -> Every:
    if may_mean_months(text):
        raise CronError(
            "'M' could be minutes or months; write the likes of '@every 1m' for minutes, "
            "or '@every 1 month from 2027-01-05T09:00'"
        )
    try:
        period = round(to_seconds(text, "the interval") * MICROSECONDS)
    except CronError:
        period = 0
    if period and not period % 1000:
        return Every(period)
    raise CronError(
        "an interval needs a unit (w, d, h, m, s or ms), as in '90s' or '1h30m', "
        "and must be a whole number of milliseconds from 1ms to 100 years"
    )


def _why_not(phrase: str, count: int) -> str:
    if phrase.partition(" ")[0] in ("@reboot", "@restart"):
        return "it names no time; to run a job as it starts, pass run_on_init=True"
    if phrase.startswith("@"):
        near = did_you_mean(phrase.split()[0], [*PRESETS, "@every", "@never"])
        return f"there is no such preset{near or '; the presets are ' + ', '.join(PRESETS)}"
    year = " (there is no year field)" if count == 7 else ""
    return f"it needs 5 or 6 fields and has {count}{year}; {ORDER}"
