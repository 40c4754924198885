"""The clauses that follow a schedule's rules: `from`, `until`, `on` and `except`."""

import re
from datetime import date, datetime, time
from typing import NamedTuple

from ontick.errors import CronError
from ontick.schedule.pattern import Pattern
from ontick.schedule.rules import check_on_calendar
from ontick.schedule.series import END_OF_DAY, Bounds
from ontick.schedule.workdays import Calendar, read_calendar

_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MOVES = {"": 0, "else before": -1, "else after": 1}


class DateRange(NamedTuple):
    """Both ends are included."""

    first: date
    last: date


class Clauses(NamedTuple):
    """What the clauses say. Each applies to all of the schedule's rules."""

    start: datetime | None = None
    end: datetime | None = None
    calendar: Calendar | None = None
    move: int = 0  # which way a run on a day off moves: -1 is before, 1 is after, and 0 leaves it out
    except_dates: tuple[DateRange, ...] = ()  # in order, and apart from each other
    except_patterns: tuple[Pattern, ...] = ()

    @property
    def bounds(self) -> Bounds:
        starts = [self.start] if self.start else []
        ends = [self.end] if self.end else []
        return Bounds(tuple(starts), tuple(ends))


def read_start(text: str) -> datetime:
    """What follows `from`."""
    start = _read_moment(text, "from", time.min)
    check_on_calendar(start)
    return start


def read_end(text: str) -> datetime:
    """What follows `until`."""
    return _read_moment(text, "until", END_OF_DAY)


def _read_moment(text: str, keyword: str, time_of_a_bare_date: time) -> datetime:
    if re.fullmatch(_DATE, text):
        return datetime.combine(_read_date(text), time_of_a_bare_date)
    example = f"as in '{keyword} 2027-03-01' or '{keyword} 2027-03-01T09:00'"
    if not re.match(f"{_DATE}[T ][0-9]", text.upper()):
        raise CronError(f"{keyword!r} takes a date, {example}")
    _read_date(text[:10])
    try:
        return datetime.fromisoformat(text.upper()).replace(microsecond=0)
    except ValueError:
        raise CronError(f"the time of day cannot be read; write it {example}") from None


def _read_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise CronError(f"there is no such date as {text}") from None


def read_workdays(text: str) -> tuple[Calendar, int]:
    """What follows `on`: the calendar, and which way a run on a day off moves."""
    found = re.fullmatch(r"(\S+) workdays ?(.*)", re.sub(r" ?\+ ?", "+", text), re.IGNORECASE)
    if not found:
        raise CronError(
            "write 'on', a calendar and 'workdays', as in 'on DE-BY workdays'; "
            "days of the week go in the weekday field"
        )
    name, otherwise = found.groups()
    if otherwise.lower() not in _MOVES:
        raise CronError("only 'else before' or 'else after' can follow 'workdays'")
    return read_calendar(name), _MOVES[otherwise.lower()]


def are_dates(text: str) -> bool:
    """Whether what follows `except` is meant as dates. No field of an expression begins with four digits."""
    return bool(re.match("[0-9]{4}", text))


def read_dates(text: str) -> list[DateRange]:
    """Dates and ranges of dates, with commas between them."""
    ranges = []
    for item in text.split(","):
        found = re.fullmatch(rf"({_DATE})(?: ?\.\. ?({_DATE}))?", item.strip())
        if not found:
            raise CronError(
                "write whole days with commas between, as in '2027-12-24..2028-01-02, 2028-04-14'"
            )
        first = _read_date(found[1])
        last = _read_date(found[2] or found[1])
        if last < first:
            raise CronError(f"the range {first}..{last} runs backwards")
        ranges.append(DateRange(first, last))
    return ranges


def merged(ranges: list[DateRange]) -> tuple[DateRange, ...]:
    """The same days in order, in as few ranges as will hold them."""
    result: list[DateRange] = []
    for first, last in sorted(ranges):
        if result and (first - result[-1].last).days <= 1:
            result[-1] = DateRange(result[-1].first, max(last, result[-1].last))
        else:
            result.append(DateRange(first, last))
    return tuple(result)
