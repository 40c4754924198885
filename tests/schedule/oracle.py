"""The rules, written to be obviously right: read the wall clock minute by minute and see what matches."""

import calendar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from hypothesis import strategies as st

MINUTE = timedelta(minutes=1)


@dataclass
class Field:
    text: str
    values: frozenset


def field(low, high, favourites=()):
    """A field's text, together with the values that it is meant to hold."""
    number = st.integers(low, high) | st.sampled_from([low, high, *favourites])

    def span(a, b, step):
        return f"{min(a, b)}-{max(a, b)}/{step}", range(min(a, b), max(a, b) + 1, step)

    step = st.just(1) | st.integers(1, high - low)
    part = st.one_of(
        number.map(lambda n: (str(n), [n])),
        st.builds(span, number, number, step),
        step.map(lambda n: (f"*/{n}", range(low, high + 1, n))),
    )
    parts = st.just([("*", range(low, high + 1))]) | st.lists(part, min_size=1, max_size=3)
    return parts.map(lambda ps: Field(",".join(p[0] for p in ps), frozenset(v for p in ps for v in p[1])))


RANGES = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 7)]
EXPRESSIONS = st.tuples(*(field(*bounds) for bounds in RANGES)).map(lambda fs: " ".join(f.text for f in fs))
DATE_PARTS = st.one_of(
    st.integers(1, 31).map(str),
    st.integers(1, 31).map("{}W".format),
    st.integers(0, 30).map("L-{}".format),
    st.integers(1, 23).map("{}B".format),
    st.integers(0, 22).map("L-{}B".format),
    st.sampled_from(["L", "LW", "1W", "30W", "31W"]),
)
WEEKDAY_PARTS = st.builds(
    "{}{}".format, st.integers(0, 7), st.sampled_from(["", "L", "#1", "#2", "#4", "#5"])
)


def read_clock(zone, start, minutes):
    """(instant, wall time) for each minute from a UTC datetime on."""
    instants = (start + n * MINUTE for n in range(minutes))
    return [(int(t.timestamp()), t.astimezone(zone).replace(tzinfo=None, fold=0)) for t in instants]


def runs(readings, seconds, minutes, hours, is_day=lambda date: True, is_excluded=lambda wall: False):
    def matches(wall):
        return wall.minute in minutes and wall.hour in hours and is_day(wall.date()) and not is_excluded(wall)

    found = set()
    unseen = readings[0][1]  # the earliest wall time that the clock has yet to reach
    for instant, wall in readings:
        while unseen < wall:  # the clock jumped over this minute
            if matches(unseen):
                found.add(instant)
            unseen += MINUTE
        first_pass = wall == unseen
        keeps_beat = len(hours) == 24 or (len(minutes) > 1 and unseen.hour in hours)
        if matches(wall) and (first_pass or keeps_beat):
            found.update(instant + second for second in seconds)
        if first_pass:
            unseen += MINUTE
    return sorted(found)


def month_of(date):
    return [date.replace(day=day) for day in range(1, calendar.monthrange(date.year, date.month)[1] + 1)]


def is_date(part, date, is_workday=lambda day: day.weekday() < 5):
    month = month_of(date)
    working = [day for day in month if is_workday(day)] if part[-1] in "WB" else []
    if part == "LW":
        return date == working[-1]
    if part.endswith("W"):
        wanted = int(part[:-1])
        return wanted <= len(month) and date == min(working, key=lambda day: abs(day.day - wanted))
    if part.startswith("L-") and part.endswith("B"):
        return date in working and len(working) - 1 - working.index(date) == int(part[2:-1])
    if part.endswith("B"):
        return date in working and working.index(date) + 1 == int(part[:-1])
    if part.startswith("L"):
        return (month[-1] - date).days == int(part[2:] or 0)
    return date.day == int(part)


def is_weekday(part, date):
    same = [day for day in month_of(date) if day.isoweekday() % 7 == int(part[0]) % 7]
    if "#" in part:
        return date in same and same.index(date) + 1 == int(part[-1])
    return date == same[-1] if part.endswith("L") else date in same


def utc(instant):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=instant)
