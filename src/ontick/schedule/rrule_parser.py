"""Reading the DTSTART, RRULE and EXDATE lines of iCalendar (RFC 5545).

dateutil's reader ignores some parts that it does not know, and keeps what it has read to itself.
"""

import re
from datetime import UTC, date, datetime, time, tzinfo
from typing import NamedTuple

from ontick.errors import CronError, did_you_mean
from ontick.schedule.rrule import WITHIN_A_DAY, Rrule, Weekday
from ontick.schedule.rules import check_on_calendar
from ontick.schedule.series import END_OF_DAY
from ontick.schedule.wall_clock import within_calendar
from ontick.schedule.years import DAY
from ontick.schedule.zones import clock_of, resolve_zone

_EXAMPLE = "DTSTART;TZID=Europe/Paris:20270105T090000 RRULE:FREQ=WEEKLY"
_WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
# The largest INTERVAL for each frequency, which is 100 years.
_LONGEST = {
    "YEARLY": 100,
    "MONTHLY": 1_200,
    "WEEKLY": 5_217,
    "DAILY": 36_525,
    "HOURLY": 876_600,
    "MINUTELY": 52_596_000,
    "SECONDLY": 3_155_760_000,
}
# The least and the most of each list of numbers. Where there are negative ones, there is no 0.
_RANGES = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_RANGES)
# The frequencies that a part can go with, if that is not all of them.
_ONLY_WITH = {
    "BYWEEKNO": ("YEARLY",),
    "BYYEARDAY": ("YEARLY", *WITHIN_A_DAY),
    "BYMONTHDAY": ("YEARLY", "MONTHLY", "DAILY", *WITHIN_A_DAY),
    "BYSETPOS": ("YEARLY", "MONTHLY", "WEEKLY"),
}


class RruleError(CronError):
    """A fault, with the piece of text that has it."""

    def __init__(self, message: str, culprit: str = "") -> None:
        super().__init__(message)
        self.culprit = culprit


class _Line(NamedTuple):
    name: str
    zone: tzinfo | None  # its TZID
    value: str


def read_rrule(text: str) -> Rrule:
    lines = _lines(text)
    start_line = _the_line("DTSTART", lines)
    parts = _parts(_the_line("RRULE", lines).value)
    start = _read_moment(start_line.value, start_line.zone)
    if not isinstance(start, datetime):
        start = datetime.combine(start, time.min, start_line.zone)
    check_on_calendar(start)
    zone = start.tzinfo
    exdates = [
        _read_moment(value, line.zone)
        for line in lines
        if line.name == "EXDATE"
        for value in line.value.split(",")
    ]
    rule = Rrule(
        start=start.replace(tzinfo=None),
        zone=zone,
        frequency=parts["FREQ"],
        interval=_whole_number(parts, "INTERVAL", _LONGEST[parts["FREQ"]]) or 1,
        most_runs=_whole_number(parts, "COUNT", 1_000_000_000),
        until=_until(parts, zone),
        week_start=_weekday_number(parts.get("WKST", "MO")),
        months=_numbers(parts, "BYMONTH"),
        week_numbers=_numbers(parts, "BYWEEKNO"),
        year_days=_numbers(parts, "BYYEARDAY"),
        dates=_numbers(parts, "BYMONTHDAY"),
        weekdays=_weekdays(parts),
        hours=_numbers(parts, "BYHOUR"),
        minutes=_numbers(parts, "BYMINUTE"),
        seconds=_numbers(parts, "BYSECOND"),
        positions=_numbers(parts, "BYSETPOS"),
        except_days=tuple(sorted({day for day in exdates if not isinstance(day, datetime)})),
        except_moments=tuple(sorted({_in_zone(at, zone) for at in exdates if isinstance(at, datetime)})),
    )
    rule = _with_times_from_start(_with_days_from_start(rule))
    if rule.until and rule.until < rule.start:
        raise RruleError("UNTIL is before DTSTART", f"UNTIL={parts['UNTIL']}")
    if rule.positions and rule.times().runs_a_day > 1:
        raise RruleError("BYSETPOS is read only in a rule with one time of day", "BYSETPOS")
    return rule


def _lines(text: str) -> list[_Line]:
    """White space means nothing, as iCalendar folds long lines anywhere and a web form drops line breaks."""
    text = text.upper()
    other = re.search(r"RDATE|EXRULE|DTEND|(?:^| )(?!DTSTART|RRULE|EXDATE)(BEGIN|[A-Z-]{3,}(?=:\D))", text)
    if other:
        name = other[0].strip()
        raise RruleError(f"{name} is not read; give only DTSTART, one RRULE and any EXDATE", name)
    text = re.sub("(?:^| )FREQ=", "RRULE:FREQ=", re.sub("([:;]) ", r"\1", text)).replace(" ", "")
    return [_line(line) for line in re.split("(?=DTSTART|RRULE|EXDATE)", text) if line]


def _line(text: str) -> _Line:
    found = re.fullmatch(r'(DTSTART|RRULE|EXDATE)((?:;[A-Z-]+=(?:"[^"]*"|[^;:]*))*):(.*)', text)
    if not found:
        raise RruleError(f"each line is a name, a colon and a value, as in '{_EXAMPLE}'", text)
    name, parameters, value = found.groups()
    zone = None
    for parameter in parameters.split(";")[1:]:
        if parameter.startswith("TZID="):
            zone = _zone(parameter.removeprefix("TZID=").strip('"'))
        elif parameter not in ("VALUE=DATE", "VALUE=DATE-TIME"):
            raise RruleError(f"the parameter {parameter} is not read", parameter)
    return _Line(name, zone, value)


def _zone(name: str) -> tzinfo:
    if name in ("LOCAL", "SYSTEM") or name.endswith("STANDARDTIME"):  # Outlook writes Windows's names.
        raise RruleError("TZID takes an IANA name, such as Europe/Paris", name)
    try:
        return resolve_zone(name)
    except CronError as error:
        raise RruleError(str(error), name) from None


def _the_line(name: str, lines: list[_Line]) -> _Line:
    found = [line for line in lines if line.name == name]
    if not found:
        raise RruleError(f"it has no {name}; write it as in '{_EXAMPLE}'")
    if len(found) > 1:
        raise RruleError(f"it has more than one {name}; join whole rules, each with its DTSTART, with 'and'")
    return found[0]


def _parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            raise RruleError(f"the part {name} is not read{did_you_mean(name[:20], _PARTS)}", name)
        if name in parts:
            raise RruleError(f"{name} is given twice", part)
        parts[name] = value
    frequency = parts.get("FREQ")
    if frequency not in _LONGEST:
        raise RruleError(f"FREQ must be one of {', '.join(_LONGEST)}", f"FREQ={frequency}")
    for name, frequencies in _ONLY_WITH.items():
        if name in parts and frequency not in frequencies:
            raise RruleError(f"{name} is not read with FREQ={frequency}", name)
    if "COUNT" in parts and "UNTIL" in parts:
        raise RruleError("give COUNT or UNTIL, not both", "COUNT")
    return parts


def _whole_number(parts: dict[str, str], name: str, most: int) -> int | None:
    if name not in parts:
        return None
    text = parts[name]
    if not re.fullmatch("[0-9]{1,12}", text) or not 1 <= int(text) <= most:
        raise RruleError(f"{name} must be a whole number from 1 to {most:,}", f"{name}={text}")
    return int(text)


def _numbers(parts: dict[str, str], name: str) -> tuple[int, ...]:
    if name not in parts:
        return ()
    least, most = _RANGES[name]
    takes = f"1 to {most}, or -1 to {least} to count from the end" if least < 0 else f"{least} to {most}"
    numbers = set()
    for item in parts[name].split(","):
        is_in_range = re.fullmatch("[+-]?[0-9]{1,3}", item) and least <= int(item) <= most
        if not is_in_range or (least < 0 and int(item) == 0):
            raise RruleError(f"{name} takes numbers from {takes}", f"{name}={parts[name]}")
        numbers.add(int(item))
    return tuple(sorted(numbers))


def _weekdays(parts: dict[str, str]) -> tuple[Weekday, ...]:
    if "BYDAY" not in parts:
        return ()
    culprit = f"BYDAY={parts['BYDAY']}"
    counts_in_year = parts["FREQ"] == "YEARLY" and "BYMONTH" not in parts
    most = 53 if counts_in_year else 5
    weekdays = set()
    for item in parts["BYDAY"].split(","):
        nth, name = re.split("(?<![A-Z])(?=[A-Z]|$)", item, maxsplit=1)
        if nth and (parts["FREQ"] not in ("MONTHLY", "YEARLY") or "BYWEEKNO" in parts):
            raise RruleError("a number in BYDAY needs FREQ=MONTHLY or YEARLY, and no BYWEEKNO", culprit)
        if nth and not (re.fullmatch("[+-]?[0-9]{1,2}", nth) and 1 <= abs(int(nth)) <= most):
            raise RruleError(f"a number in BYDAY must be from 1 to {most}, or from -1 to -{most}", culprit)
        weekdays.add(Weekday(_weekday_number(name), int(nth or 0)))
    return tuple(sorted(weekdays))


def _weekday_number(name: str) -> int:
    if name not in _WEEKDAYS:
        raise RruleError(f"a weekday is one of {', '.join(_WEEKDAYS)}, not {name!r}", name)
    return _WEEKDAYS.index(name)


def _until(parts: dict[str, str], zone: tzinfo | None) -> datetime | None:
    if "UNTIL" not in parts:
        return None
    until = _read_moment(parts["UNTIL"], None)
    if isinstance(until, datetime):
        return _in_zone(until, zone)
    return datetime.combine(until, END_OF_DAY)


def _read_moment(text: str, zone: tzinfo | None) -> date | datetime:
    """A date, or a datetime. That is aware if it ends in Z or its line has a zone."""
    if not re.fullmatch("[0-9]{8}(?:T[0-9]{6}Z?)?", text):
        raise RruleError(
            "a date is written 20270105, and a time 20270105T090000, with Z after it for UTC", text
        )
    try:
        moment = datetime.fromisoformat(text.removesuffix("Z"))
    except ValueError:
        raise RruleError(f"there is no such date or time as {text}", text) from None
    if "T" not in text:
        return moment.date()
    return moment.replace(tzinfo=UTC if text.endswith("Z") else zone)


def _in_zone(moment: datetime, zone: tzinfo | None) -> datetime:
    """The moment as a naive reading of the rule's clock."""
    if moment.tzinfo is None or moment.tzinfo is zone:
        return moment.replace(tzinfo=None)
    if zone is None:
        raise RruleError(
            "UNTIL and EXDATE can have a zone or a Z only if DTSTART has one; add a TZID to that"
        )
    return clock_of(zone).moment(within_calendar(moment.timestamp())).replace(tzinfo=None)


def _with_days_from_start(rule: Rrule) -> Rrule:
    """A rule that names no day runs on that of DTSTART."""
    if rule.week_numbers or rule.year_days or rule.dates or rule.weekdays:
        return rule
    if rule.frequency == "YEARLY":
        return rule._replace(months=rule.months or (rule.start.month,), dates=(rule.start.day,))
    if rule.frequency == "MONTHLY":
        return rule._replace(dates=(rule.start.day,))
    if rule.frequency == "WEEKLY":
        return rule._replace(weekdays=(Weekday(rule.start.weekday()),))
    return rule


def _with_times_from_start(rule: Rrule) -> Rrule:
    """Each unit of time that is shorter than the frequency, and is not given, is that of DTSTART."""
    period = WITHIN_A_DAY.get(rule.frequency, DAY)
    if period > 3600 and not rule.hours:
        rule = rule._replace(hours=(rule.start.hour,))
    if period > 60 and not rule.minutes:
        rule = rule._replace(minutes=(rule.start.minute,))
    if period > 1 and not rule.seconds:
        rule = rule._replace(seconds=(rule.start.second,))
    return rule
