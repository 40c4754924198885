"""The result of reading another system's schedule, and how it is put together from ontick's fields."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ontick.errors import CronError
from ontick.schedule.dialects.grammar import Fields, Years, stretches_of
from ontick.schedule.fields import DATE, MONTH, WEEKDAY, DayField
from ontick.schedule.plain_parser import MAX_LENGTH, Days
from ontick.schedule.years import days_in_year

_MOST_STRETCHES = 70  # of years. Each gap between them is written out.


class Translation(NamedTuple):
    """`CronTime`'s arguments, and its hints. From `translate`, `zone` is the one that the text names."""

    source: str
    days: Days = "either"
    zone: str | None = None
    hints: tuple[str, ...] = ()

    def __str__(self) -> str:
        """What to write in ontick."""
        if self.source.startswith("@every"):
            return f"{self.source!r}, with the time of one of its runs as start_at to keep the same beat"
        options = []
        if self.zone:
            options.append(f"time_zone={self.zone!r}")
        if self.days == "both":
            options.append("days='both'")
        if not options:
            return repr(self.source)
        return f"{self.source!r} with {' and '.join(options)}"


def to_translation(
    rules: Sequence[Fields], days: Days = "either", years: Years | None = None, zone: str | None = None
) -> Translation:
    """The schedule that runs at the times of any of these rules, in these years."""
    live = [rule for rule in rules if _ever_runs(rule, days, years)]
    if not live:
        return Translation("@never", zone=zone, hints=("it names no day that exists, so it never runs",))
    source = " and ".join(dict.fromkeys(map(str, live)))
    hints = [hint for rule in live for hint in rule.hints]
    if years:
        stretches = stretches_of(sorted(years.chosen))
        if len(stretches) > _MOST_STRETCHES:
            del stretches[_MOST_STRETCHES:]
            hints.append(f"it ends with {stretches[-1][-1]}, as the later years would not fit in a schedule")
        source += _clauses_for(stretches, years.possible)
    if len(source) > MAX_LENGTH:
        raise CronError(f"it would take more than {MAX_LENGTH:,} characters to write here")
    if all("*" in (rule.date, rule.weekday) for rule in live):
        days = "either"  # the default, which makes no difference here
    return Translation(source, days, zone, tuple(hints))


def on_either_day(rule: Fields) -> Fields:
    """For a system that runs on the date or on the weekday, even if one of them lists every value.

    ontick takes such a field for a `*`, and would go by the other alone.
    """
    if DayField(DATE, rule.date).is_full or DayField(WEEKDAY, rule.weekday).is_full:
        return rule._replace(date="*", weekday="*")
    return rule


def _ever_runs(rule: Fields, days: Days, years: Years | None) -> bool:
    dates, weekdays = DayField(DATE, rule.date), DayField(WEEKDAY, rule.weekday)
    mask = dates.days & weekdays.days
    if days == "either" and not (dates.is_full or weekdays.is_full):
        mask = dates.days | weekdays.days
    mask &= DayField(MONTH, rule.month).days
    if not mask:
        return False
    return years is None or any(days_in_year(mask, year) for year in years.chosen)


def _clauses_for(stretches: list[list[int]], possible: range) -> str:
    """The clauses that keep a schedule to some stretches of years.

    A year field cannot name every year, so its own first and last are not taken for bounds.
    """
    first, last = stretches[0][0], stretches[-1][-1]
    gaps = [f"{before[-1] + 1}-01-01..{after[0] - 1}-12-31" for before, after in pairwise(stretches)]
    clauses = ""
    if gaps or first > possible[0]:
        clauses += f" from {first}-01-01"
    if gaps or last < possible[-1]:
        clauses += f" until {last}-12-31"
    if gaps:
        clauses += f" except {', '.join(gaps)}"
    return clauses
