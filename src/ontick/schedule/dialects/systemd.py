"""The calendar events of systemd's timers, such as `OnCalendar=Mon..Fri *-*-* 09:30`."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ontick.errors import CronError
from ontick.schedule.dialects.grammar import Fields, Grammar, Years, read_fields, read_years, words_of
from ontick.schedule.dialects.translation import Translation, to_translation
from ontick.schedule.fields import DATE, HOUR, MINUTE, MONTH, SECOND, WEEKDAY, Unit
from ontick.schedule.zones import resolve_zone

_GRAMMAR = Grammar(range(1, 8), sunday=7, last_w=28)  # its week begins on Monday
_YEARS = range(1970, 2200)
_YEAR = Unit("year", _YEARS[0], _YEARS[-1])
_FROM_THE_END = Unit("date", 1, 28)  # after a ~, where 1 is the month's last day
_SHORTHANDS = {
    "minutely": "*:*",
    "hourly": "*:0",
    "daily": "*-*-*",
    "weekly": "mon",
    "monthly": "*-*-1",
    "quarterly": "*-1,4,7,10-1",
    **dict.fromkeys(["semiannually", "semi-annually", "biannually", "bi-annually"], "*-1,7-1"),
    **dict.fromkeys(["yearly", "annually", "anually"], "*-1-1"),
}
_EVENT = re.compile(
    r"""(?: (?P<weekday>[a-z][a-z,.-]*?) ,? (?:\ |$) )?
        (?: (?:(?P<year>[^\ :~-]+)-)? (?P<month>[^\ :~-]+) (?P<mark>[-~]) (?P<date>[^\ :~-]+) (?:\ |$) )?
        (?: (?P<hour>[^\ :]+) : (?P<minute>[^\ :]+) (?::(?P<second>[^\ :]+))? )?""",
    re.VERBOSE,
)
_ITEM = re.compile(r"(?P<first>[0-9]+)(?:\.\.(?P<last>[0-9]+))?(?:/(?P<step>[0-9]+))?")


class _Event(NamedTuple):
    rule: Fields
    years: Years | None
    zone: str | None


def read_systemd(text: str) -> Translation:
    """Read a calendar event, or one on each line as a timer has them."""
    events: list[_Event] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        value = re.sub(r"(?i)^OnCalendar\s*=\s*", "", line)
        if value:
            events.append(_read_event(value))
        else:  # an empty setting takes back those above it
            events.clear()
    if not events:
        raise CronError("it has no calendar event")
    years, zone = events[0].years, events[0].zone
    if any((event.years, event.zone) != (years, zone) for event in events):
        raise CronError("its lines differ in their years or their zone; make a job of each")
    return to_translation([event.rule for event in events], "both", years, zone)


def _read_event(text: str) -> _Event:
    text, zone = _split_off_zone(text)
    if re.fullmatch(r"@[0-9]{1,10}", text):
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=int(text[1:]))
        text, zone = f"{moment:%Y-%m-%d %H:%M:%S}", "UTC"
    parts = _EVENT.fullmatch(" ".join(words_of(_SHORTHANDS.get(text.lower(), text))))
    if not parts:
        raise CronError("it needs weekdays, a date, a time or several in that order, as in 'Mon *-*-* 09:30'")
    if parts["mark"] == "~":
        date = _dates_from_the_end(parts["date"])
    else:
        date = _component(DATE, parts["date"] or "*")
    fields = [
        _component(SECOND, _whole_seconds(parts["second"] or "0")),
        _component(MINUTE, parts["minute"] or "0"),
        _component(HOUR, parts["hour"] or "0"),
        date,
        _component(MONTH, parts["month"] or "*"),
        _weekdays(parts["weekday"]),
    ]
    years = read_years(_component(_YEAR, parts["year"] or "*"), _YEARS)
    return _Event(read_fields(fields, _GRAMMAR), years, zone)


def _split_off_zone(text: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(.*\S)\s+([A-Za-z][\w/+-]*)", text)
    if not found:
        return text, None
    try:
        resolve_zone(found[2])
    except CronError:
        if re.fullmatch(r"[A-Z][a-z]+/[A-Z][\w/]+", found[2]):  # anything else may be a password
            raise
        return text, None
    return found[1], found[2]


def _weekdays(text: str | None) -> str:
    if text is None:
        return "*"
    text = text.replace("..", "-")
    for name in re.split("[,-]", text):
        if name not in WEEKDAY.names:
            raise CronError(f"{name!r} is not the name of a weekday")
    return text


def _whole_seconds(text: str) -> str:
    whole = re.sub(r"(?<=[0-9])\.0+(?![0-9])", "", text)
    if re.search(r"[0-9]\.[0-9]", whole):
        raise CronError(
            "ontick's fields have no fractions of a second; for a short beat, write '@every 500ms'"
        )
    return whole


def _component(unit: Unit, text: str) -> str:
    """One of the numbers of a date or a time, as a cron field."""
    if text == "*":
        return text
    items = []
    for item in text.split(","):
        first, last, step = _read_item(unit, item)
        if last is None and step and first + step > unit.high:
            raise CronError(f"the {unit.name} {item!r} would never repeat, so systemd refuses it")
        written = str(first)
        if last is not None:
            written += f"-{last}"
        if step:
            written += f"/{step}"
        items.append(written)
    return ",".join(items)


def _dates_from_the_end(text: str) -> str:
    """The dates after a `~`, as a cron field."""
    if text == "*":
        return text
    counts: list[int] = []
    for item in text.split(","):
        first, last, step = _read_item(_FROM_THE_END, item)
        if last is not None:
            counts += range(first, last + 1, step or 1)
        elif step is None:
            counts.append(first)
        elif step < first:
            counts += range(first, 0, -step)
        else:
            raise CronError(f"the date '~{item}' would never repeat, so systemd refuses it")
    return ",".join(f"l-{count - 1}" for count in sorted(set(counts), reverse=True))


def _read_item(unit: Unit, item: str) -> tuple[int, int | None, int | None]:
    """The first value of an item, and its last value and its step if it has them."""
    parts = _ITEM.fullmatch(item)
    if not parts:
        raise CronError(f"the {unit.name} {item!r} is not like '5', '5..9', '5/2' or '5..9/2'")
    first = _number(unit, parts["first"])
    step = int(parts["step"]) if parts["step"] else None
    if step == 0:
        raise CronError("a step must be above zero")
    if not parts["last"]:
        return first, None, step
    last = _number(unit, parts["last"])
    if last < first or (unit is SECOND and last == first and not step):
        raise CronError(f"the range {item!r} must go upwards")
    return first, last, step


def _number(unit: Unit, text: str) -> int:
    number = int(text)
    if unit is _YEAR and number < 100:
        number += 2000 if number < 70 else 1900
    if not unit.low <= number <= unit.high:
        raise CronError(f"the {unit.name} {number} is outside {unit.low}-{unit.high}")
    return number
