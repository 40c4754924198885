"""The working days of countries and markets, from the `holidays` library."""

import threading
import warnings
from datetime import date
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ontick.errors import CronError, needs_extra
from ontick.schedule.english import listed
from ontick.schedule.series import DaysOfYear
from ontick.schedule.years import date_of, year_days

MOST_PLACES = 5

_WARNING_FILTERS = threading.Lock()


class NoHolidayData(CronError):
    """A search has reached a year that a calendar does not cover."""

    def __init__(self, message: str, year: int = 0) -> None:
        super().__init__(message)
        self.year = year


class Calendar(NamedTuple):
    """The days that are working days in each of some places, such as `DE-BY` or `XNYS+XLON`."""

    places: tuple[str, ...]

    def __str__(self) -> str:
        return "+".join(self.places)

    def workdays(self, year: int) -> int:
        days = -1
        for place in self.places:
            days &= _workdays(place, year)
        return days

    def moved(self, days: DaysOfYear, year: int, step: int) -> int:
        """A year's days, once each day off among them has moved to the nearest working day one way."""
        # Days move across New Year, so two years are laid end to end.
        early, late = sorted([year, year - step])
        seam = len(year_days(early))
        moving = days(early) | days(late) << seam
        if not moving:
            return 0
        workdays = self.workdays(early) | self.workdays(late) << seam
        days_off = ~workdays & ((1 << seam + len(year_days(late))) - 1)
        landed = moving & workdays
        moving &= days_off
        while moving:
            moving = moving << 1 if step > 0 else moving >> 1
            landed |= moving & workdays
            moving &= days_off
        if year == early:
            return landed & ((1 << seam) - 1)
        return landed >> seam

    def holiday_on(self, day: date) -> str | None:
        """The names of the holidays on a day, if it has any."""
        names = [_holidays(place, day.year).get(day) for place in self.places]
        return "; ".join(dict.fromkeys(filter(None, names))) or None

    def is_weekend(self, day: date) -> bool:
        return any(_holidays(place, day.year).is_weekend(day) for place in self.places)


def read_calendar(text: str) -> Calendar:
    names = text.split("+")
    if len(names) > MOST_PLACES:
        raise CronError(f"at most {MOST_PLACES} calendars can be joined with '+'")
    return Calendar(tuple(sorted({_read_place(name) for name in names})))


def _read_place(name: str) -> str:
    """The library's spelling of a country, a subdivision or a market."""
    written_code, dash, written_part = name.partition("-")
    code = written_code.upper()
    codes = _codes_by_name()
    if code not in codes.values():
        raise CronError(f"there is no calendar {written_code!r}{_suggestion(code, codes)}")
    if not dash:
        return code
    entity = getattr(_library(), code)
    parts = {part.upper(): f"{code}-{part}" for part in entity.subdivisions}
    if written_part.upper() in parts:
        return parts[written_part.upper()]
    if not parts:
        raise CronError(f"the calendar {code} has no subdivisions; write {code!r} alone")
    aliases = {alias.upper(): f"{code}-{part}" for alias, part in entity.subdivisions_aliases.items()}
    near = _suggestion(written_part, aliases, otherwise=f"; it has {', '.join(entity.subdivisions)}")
    raise CronError(f"the calendar {code} has no subdivision {written_part!r}{near}")


def _suggestion(
    name: str, codes: dict[str, str], otherwise: str = "; write a code such as US, DE-BY or XNYS"
) -> str:
    """The codes whose names are nearest to a misspelt one."""
    name = name.upper()[:40]
    near = [name] if name in codes else get_close_matches(name, codes, n=3)
    if not near:
        return otherwise
    return f"; did you mean {listed(sorted({repr(codes[each]) for each in near}), 'or')}?"


@cache
def _library() -> Any:
    try:
        with needs_extra("holidays"):
            import holidays
    except ModuleNotFoundError as error:
        raise CronError(str(error)) from None
    return holidays


@cache
def _codes_by_name() -> dict[str, str]:
    """Each code under itself, and under its place's name. The registry lists them without importing each."""
    registry = _library().registry
    codes = {}
    for name, main_code, *other_codes in [*registry.COUNTRIES.values(), *registry.FINANCIAL.values()]:
        codes[name.upper()] = main_code
        codes.update({code: code for code in (main_code, *other_codes) if code.isupper()})
    return codes


@lru_cache(maxsize=4096)
def _workdays(place: str, year: int) -> int:
    is_working_day = _holidays(place, year).is_working_day
    return sum(1 << index for index, day in enumerate(year_days(year)) if is_working_day(date_of(day)))


@lru_cache(maxsize=32)
def _holidays(place: str, year: int) -> Any:
    """The library gives no holidays for a year that it does not cover, so that is checked here."""
    code, _, part = place.partition("-")
    entity = getattr(_library(), code)
    problem = f"the holidays library has no data for {place} in {year}"
    if not entity.start_year <= year <= entity.end_year:
        raise NoHolidayData(f"{problem}, only for {entity.start_year} to {entity.end_year}", year)
    # Where it lacks only some of a year's holidays, as for India, a warning is its one way to say so.
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("error", "Requested Holidays are available only")
        try:
            return entity(years=year, subdiv=part or None, language="en_US")
        except UserWarning as warning:
            raise NoHolidayData(f"{problem}: {warning}", year) from None
