"""How much of a faulty schedule may be shown. People paste in commands, and those hold passwords."""

import re

from ontick.errors import did_you_mean
from ontick.schedule.fields import MONTH, WEEKDAY
from ontick.schedule.plain_parser import BOM, KEYWORDS, MAX_LENGTH, PRESETS

_UNITS = ("millisecond", "second", "sec", "minute", "min", "hour", "day", "week", "month", "year")
_VOCABULARY = {
    *MONTH.names,
    *WEEKDAY.names,
    *(f"{name}l" for name in WEEKDAY.names),
    *(preset[1:] for preset in PRESETS),
    *(unit + plural for unit in _UNITS for plural in ("", "s")),
    *("l", "w", "lw", "d", "h", "m", "s", "ms", "t", "z", "every", "never", "reboot", "restart"),
    *("quarterly", "semiannually"),
    *KEYWORDS,
    *("b", "lb", "workdays", "else", "before", "after"),
    *("now", "today", "tomorrow", "holidays", "business", "working", "trading"),
}
# Where these stand, they are a calendar's name and a line of iCalendar, though any letters may be in them.
_BEFORE_WORKDAYS = r"[\w-]{1,40}(?: ?\+ ?[\w-]{1,40}){0,9}(?=\s+work)"
_LIKE_CODES = r"(?-i:[A-Z]{2,4}(?:[+-][A-Z0-9]{1,4})*)(?!\S)"
_CALENDAR = rf"(?<=\son)\s+(?:{_BEFORE_WORKDAYS}|{_LIKE_CODES})"
_ICALENDAR = r"(?<!\S)(?:(?:dtstart|dtend|rrule|exdate|rdate|exrule)[;:]|freq=|begin:v)\S*"
_WINDOWS_ZONE = r"tzid=\"?(?:[a-z.]+ ){1,5}time\"?:\S*"
_FOREIGN_OPENING = r"(?:cron_)?tz=[\w/+-]+$|(?:cron|rate|at)\(|oncalendar="


def spans(text: str) -> list[tuple[int, int]]:
    """Where each word is."""
    return [word.span() for word in re.finditer(rf"[^\s{BOM}]+", text)]


def quotable(text: str) -> str:
    """The text of a schedule, with `...` in place of everything from where a command may begin.

    Args:
        text: What was given as a schedule, valid or not. The part that is kept is unchanged, so that an
            `ExpressionError`'s `span` still points into it.
    """
    end = quotable_length(text)
    return text if end == len(text) else f"{text[:end]}..."


def quotable_length(text: str) -> int:
    """Words are shown up to the first that no schedule has, and that one too if it is a mere misspelling."""
    if len(text) > MAX_LENGTH:
        return 0
    kinds = f"{_CALENDAR}|{_ICALENDAR}", _WINDOWS_ZONE
    names = [range(*found.span()) for kind in kinds for found in re.finditer(kind, text, re.IGNORECASE)]
    for start, end in spans(text):
        if any(start in name for name in names):
            continue
        word = re.sub(f"^(?:{_FOREIGN_OPENING})", "", text[start:end].lower())
        if "=" in word or "@" in word[1:]:
            return start
        unknown = [letters for letters in re.findall(r"[^\W\d_]+", word) if letters not in _VOCABULARY]
        if not unknown:
            continue
        ends_in_digits = re.search(f"{unknown[0]}[0-9]+$", word)  # as passwords do, and names do not
        if len(unknown) > 1 or ends_in_digits or not _is_misspelling(unknown[0]):
            return start
        # It might still be a program's name, so only stars may follow.
        return len(text) - len(text[end:].lstrip(" \t\r\n*?"))
    return len(text)


def _is_misspelling(letters: str) -> bool:
    names = [*MONTH.names, *WEEKDAY.names, *(preset[1:] for preset in PRESETS), "every"]
    return len(letters) <= 3 or (len(letters) <= 10 and bool(did_you_mean(letters, names)))
