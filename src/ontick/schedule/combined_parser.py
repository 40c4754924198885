"""Reading rules that are joined by `and`, with the clauses that follow them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from ontick.errors import CronError
from ontick.schedule.clauses import (
    Clauses,
    are_dates,
    merged,
    read_dates,
    read_end,
    read_start,
    read_workdays,
)
from ontick.schedule.combined import Combined, Member, MemberError
from ontick.schedule.pattern import Pattern
from ontick.schedule.plain_parser import (
    KEYWORDS,
    RRULE_OPENING,
    WALL_INTERVAL,
    Days,
    PartError,
    are_fields,
    read_fields,
    read_phrase,
    split,
)
from ontick.schedule.quoting import spans
from ontick.schedule.rrule import Rrule
from ontick.schedule.rrule_parser import RruleError, read_rrule
from ontick.schedule.rules import Every, Never
from ontick.schedule.wall_intervals import LONGEST, WallInterval

MOST_RULES = 20
MOST_RRULES = 5
MOST_EXCEPT_PATTERNS = 10


class _Part(NamedTuple):
    """A keyword and the words up to the next one. The first rule has no keyword, and counts as an `and`."""

    keyword: str
    written: str  # the words after the keyword
    span: tuple[int, int]  # of those words, or of the keyword if there are none

    @property
    def text(self) -> str:
        """Its words, one space apart."""
        return " ".join(split(self.written))


def parse_combined(text: str, days: Days) -> Combined:
    """What the text means, or a `PartError`."""
    parts = _parts(text)
    rules = [part for part in parts if part.keyword == "and"]
    for position, part in enumerate(rules):
        if parts[position] is not part:
            message = "rules come before all clauses; for a second exclusion, write 'except' again"
            raise PartError(message, part.span)
    if len(rules) > MOST_RULES:
        raise PartError(f"a schedule may have at most {MOST_RULES} rules", rules[MOST_RULES].span)
    clauses = Clauses()
    for part in parts[len(rules) :]:
        with _faults_at(part):
            clauses = _with_clause(clauses, part, days)
    members = []
    for part in rules:
        with _faults_at(part):
            members.append(_read_member(part, clauses, days))
        if sum(isinstance(member, Rrule) for member in members) > MOST_RRULES:
            raise PartError(f"a schedule may have at most {MOST_RRULES} RRULEs", part.span)
    try:
        return Combined(" ".join(split(text)), members, clauses)
    except MemberError as error:
        raise PartError(str(error), rules[error.position].span) from None


def _parts(text: str) -> list[_Part]:
    words = spans(text)
    parts = [_Part("and", "", words[0])]
    for start, end in words:
        word = text[start:end]
        part = parts[-1]
        if word.lower() in KEYWORDS:
            parts.append(_Part(word.lower(), "", (start, end)))
        elif part.written:
            parts[-1] = _Part(part.keyword, text[part.span[0] : end], (part.span[0], end))
        else:
            parts[-1] = _Part(part.keyword, word, (start, end))
    return parts


@contextmanager
def _faults_at(part: _Part) -> Iterator[None]:
    try:
        yield
    except PartError:
        raise
    except CronError as error:
        raise PartError(str(error), part.span) from None


def _with_clause(clauses: Clauses, part: _Part, days: Days) -> Clauses:
    if part.keyword == "except":
        return _with_exclusion(clauses, part, days)
    already_given = {"from": clauses.start, "until": clauses.end, "on": clauses.calendar}
    if already_given[part.keyword]:
        raise CronError(f"a schedule has only one {part.keyword!r}, which applies to all its rules")
    if part.keyword == "on":
        calendar, move = read_workdays(part.text)
        return clauses._replace(calendar=calendar, move=move)
    if part.keyword == "from":
        clauses = clauses._replace(start=read_start(part.text))
    else:
        clauses = clauses._replace(end=read_end(part.text))
    if clauses.start and clauses.end and _is_before(clauses.end, clauses.start):
        raise CronError("'until' is before 'from'")
    return clauses


def _is_before(end: datetime, start: datetime) -> bool:
    """A naive moment and an aware one cannot be compared without a zone."""
    return (start.tzinfo is None) == (end.tzinfo is None) and end < start


def _with_exclusion(clauses: Clauses, part: _Part, days: Days) -> Clauses:
    if are_dates(part.text):
        return clauses._replace(except_dates=merged([*clauses.except_dates, *read_dates(part.text)]))
    words = part.text.split()
    if not are_fields(words):
        raise CronError(
            "'except' takes dates, as in 'except 2027-12-24..2027-12-26', or fields, as in "
            "'except * * * * sat,sun'; for holidays, write the likes of 'on US workdays'"
        )
    if len(clauses.except_patterns) == MOST_EXCEPT_PATTERNS:
        raise CronError(f"a schedule may exclude at most {MOST_EXCEPT_PATTERNS} expressions")
    if len(words) == 5:  # which exclude whole minutes
        words = ["*", *words]
    pattern = _read_pattern(words, part, days)
    return clauses._replace(except_patterns=(*clauses.except_patterns, pattern))


def _read_member(part: _Part, clauses: Clauses, days: Days) -> Member:
    if not part.text:
        raise CronError("a rule is missing here, such as '0 9 * * *'")
    if re.match(RRULE_OPENING, part.text, re.IGNORECASE):
        try:
            return read_rrule(part.text)
        except RruleError as error:
            raise PartError(str(error), _span_within(part, error.culprit)) from None
    interval = re.fullmatch(WALL_INTERVAL, part.text.lower())
    if interval:
        return _wall_interval(int(interval[1]), interval[2], clauses.start)
    if are_fields(part.text.split()):
        return _read_pattern(part.text.split(), part, days)
    try:
        rule = read_phrase(part.text.split(), days)
    except CronError as error:
        raise PartError(str(error), part.span, is_plain=True) from None
    if not isinstance(rule, Pattern | Every | Never):
        raise CronError("a one-off date stands alone, with no 'and' and no clauses")
    return rule


def _read_pattern(words: list[str], part: _Part, days: Days) -> Pattern:
    """`25B` has no day in a week of five, but may have one in a calendar's."""
    try:
        pattern = read_fields(words, days)
    except CronError as error:
        raise PartError(str(error), part.span, is_plain=True) from None
    if not (pattern.days.mask or pattern.days.dates.counts_workdays):
        raise PartError("no such day exists", part.span, is_plain=True)
    return pattern


def _span_within(part: _Part, culprit: str) -> tuple[int, int]:
    found = re.search(re.escape(culprit), part.written, re.IGNORECASE)
    if not (culprit and found):
        return part.span
    return part.span[0] + found.start(), part.span[0] + found.end()


def _wall_interval(amount: int, unit: str, start: datetime | None) -> WallInterval:
    if not 1 <= amount <= LONGEST[unit]:
        raise CronError(f"an interval must be from 1 to {LONGEST[unit]:,} {unit}s")
    if start is None:
        elapsed = f"; for elapsed time, write '@every {amount}{unit[0]}'" if unit in ("day", "week") else ""
        raise CronError(f"it needs its first run, as in 'from 2027-01-05T09:00'{elapsed}")
    if start.tzinfo is not None:
        raise CronError(
            "it keeps a time on the wall clock, so write 'from' with no offset and give time_zone"
        )
    return WallInterval(amount, unit, start)
