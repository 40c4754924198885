"""One field of an expression: from its text to the values it holds."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial

from ontick.errors import CronError, did_you_mean
from ontick.schedule.years import EVERY_DAY, days_in_each_month, days_of_month

WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


class Field:
    """The plain values of a field, and the parts such as `L` or `5#2` whose day varies with the month."""

    __slots__ = ("_values", "is_full", "mask", "specials", "unit")

    def __init__(self, unit: "Unit", text: str) -> None:
        self.unit = unit
        self.mask = 0  # a bit for each plain value
        self.specials: tuple[str, ...] = ()
        for part in text.lower().split(","):
            meaning = unit.read(part)
            if isinstance(meaning, int):
                self.mask |= meaning
            else:
                self.specials = tuple(sorted({*self.specials, meaning}))
        self.is_full = self.mask.bit_count() == unit.size
        self._values: tuple[int, ...] | None = None

    @property
    def values(self) -> tuple[int, ...]:
        if self._values is None:
            self._values = tuple([value for value in range(self.mask.bit_length()) if self.mask >> value & 1])
        return self._values

    def __str__(self) -> str:
        return "*" if self.is_full else ",".join([*map(str, self.values), *self.specials])


class TimeField(Field):
    """Seconds, minutes or hours. A search's step picks from `marks` and `entry`: 1 forwards, -1 backwards."""

    __slots__ = ("entry", "marks")

    def __init__(self, unit: "Unit", text: str) -> None:
        super().__init__(unit, text)
        backwards = bin(self.mask)[2:].zfill(unit.size)
        forwards = backwards[::-1]
        self.marks = ("", forwards, backwards)  # for each value in the order met, "1" if it is held
        # How many seconds a search goes into a fresh minute, hour or day before this field matches.
        self.entry = (0, forwards.index("1") * unit.seconds, backwards.index("1") * unit.seconds)


class DayField(Field):
    """Dates, months or weekdays, with the days that it allows, in the form that years.py describes."""

    __slots__ = ("days",)

    def __init__(self, unit: "Unit", text: str) -> None:
        super().__init__(unit, text)
        self.days = EVERY_DAY if self.is_full else 0
        for part in () if self.is_full else (*self.values, *self.specials):
            self.days |= _days_of(unit, part)
        self.is_full = self.days == EVERY_DAY  # which '1-30,L' is too

    @property
    def counts_workdays(self) -> bool:
        """Whether it has a `W` or a `B`, whose day depends on which days are working days."""
        return not self.is_full and any(special[-1] in "WB" for special in self.specials)


class Unit:
    """A position in an expression, and the grammar of the text that stands there."""

    def __init__(self, name: str, low: int, high: int, seconds: int = 0, names: tuple[str, ...] = ()) -> None:
        self.name = name
        self.low = low
        self.high = high
        self.size = 7 if name == "weekday" else high - low + 1  # 0 and 7 are both Sunday
        self.seconds = seconds
        self.names = {name[:end].lower(): n for n, name in enumerate(names, low) for end in (3, None)}
        self.read = lru_cache(maxsize=1024)(self._read)

    def _read(self, part: str) -> int | str:
        """One lower-case item of a field's list: a bit for each of its values, or a special's spelling."""
        return self._special(part) or self._mask_of(self._range(part))

    def _mask_of(self, values: Iterable[int]) -> int:
        """A bit for each value. Weekday 7 wraps round to 0."""
        mask = 0
        for value in values:
            mask |= 1 << (value - self.low) % self.size
        return mask << self.low

    def _special(self, part: str) -> str | None:
        """The standard spelling of a part whose day varies with the month."""
        if self is DATE:
            if part in ("l", "$"):
                return "L"
            if part in ("lw", "lb"):
                return "LW"
            if part.endswith("b"):
                return _nth_workday(part)
            if part.startswith("l-") and _is_number(part[2:]):
                if (back := int(part[2:])) > 30:
                    raise CronError("no month is that long; the most is 'L-30'")
                return f"L-{back}" if back else "L"
            if part.endswith("w") and _is_number(part[:-1]):
                return f"{self._value(part[:-1])}W"
        elif self is WEEKDAY:
            if part == "l":
                raise CronError("'L' needs a weekday before it, as in '5L' for the month's last Friday")
            if part.endswith("l") and (_is_number(part[:-1]) or part[:-1] in self.names):
                return f"{self._value(part[:-1]) % 7}L"
            if "#" in part:
                weekday, _, nth = part.partition("#")
                if nth not in ("1", "2", "3", "4", "5"):
                    raise CronError("'#' must be followed by 1 to 5, as in 'fri#2' for the second Friday")
                return f"{self._value(weekday) % 7}#{nth}"
        return None

    def _range(self, part: str) -> range:
        span, slash, step = part.partition("/")
        if span == "*" or (span == "?" and self in (DATE, WEEKDAY)):
            first, last = self.low, self.high
        else:
            start, dash, end = span.partition("-")
            first = self._value(start or part)
            last = self._value(end) if dash else self.high if slash else first
            if first > last and end in ("sun", "sunday"):
                last = 7
            if first > last:
                fix = self._wrapped(first, last, self._step(step) if slash else 1)
                raise CronError(f"the range {span!r} runs backwards; to wrap around, write {fix!r}")
        return range(first, last + 1, self._step(step) if slash else 1)

    def _wrapped(self, first: int, last: int, step: int) -> str:
        """How to write a range that goes past the end of the field and starts again."""
        values = [
            (value - self.low) % self.size + self.low for value in range(first, last + self.size + 1, step)
        ]
        if step > 1:
            return ",".join(map(str, values))
        runs = [[value for value in values if value >= first], [value for value in values if value < first]]
        return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs if run)

    def _step(self, text: str) -> int:
        if not _is_number(text) or not (step := int(text)):
            raise CronError(f"the step after '/' must be a whole number above zero, not {text!r}")
        if step > self.size:
            interval = (
                f"; the interval '@every {step}{self.name[0]}' runs that often, at all hours of all days"
            )
            fix = "" if self.names else interval
            raise CronError(f"a step of {step} is longer than the field, which has {self.size} values{fix}")
        return step

    def _value(self, text: str) -> int:
        if text in self.names:
            return self.names[text]
        if not _is_number(text):
            raise CronError(self._why_not(text))
        if not self.low <= (value := int(text)) <= self.high:
            fix = "; there is no year field" if self is WEEKDAY and 1970 <= value <= 9999 else ""
            raise CronError(f"{value} is outside {self.low}-{self.high}{fix}")
        return value

    def _why_not(self, text: str) -> str:
        if not text:
            return "a value is missing beside a ',', '-', '/' or '#'"
        if step := re.fullmatch(r"(?:\*\\?|/)([0-9]+)", text):
            return f"a step needs a '*' and a '/'; did you mean '*/{step[1]}'?"
        for other in (MONTH, WEEKDAY):
            if text in other.names:
                return f"{text!r} is a {other.name}; {ORDER}"
        if text == "?":
            return f"'?' is for the date and the weekday; {ORDER}"
        kind = f"a {self.name} name or " if self.names else ""
        return (
            f"{text!r} is not {kind}a number from {self.low} to {self.high}{did_you_mean(text, self.names)}"
        )


ORDER = "the fields are: second (optional), minute, hour, date, month, weekday"

SECOND = Unit("second", 0, 59, seconds=1)
MINUTE = Unit("minute", 0, 59, seconds=60)
HOUR = Unit("hour", 0, 23, seconds=3600)
DATE = Unit("date", 1, 31)
MONTH = Unit("month", 1, 12, names=MONTH_NAMES)
WEEKDAY = Unit("weekday", 0, 7, names=WEEKDAY_NAMES)
UNITS = (SECOND, MINUTE, HOUR, DATE, MONTH, WEEKDAY)


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def _nth_workday(part: str) -> str | None:
    """The standard spelling of `3B`, the third working day, or of `L-2B`, two before the last."""
    number = part.removeprefix("l-").removesuffix("b")
    if not _is_number(number):
        return None
    if not part.startswith("l-"):
        if not 1 <= int(number) <= 31:
            raise CronError("working days are counted from '1B' to '31B'")
        return f"{int(number)}B"
    if int(number) > 30:
        raise CronError("no month is that long; the most is 'L-30B'")
    if int(number) == 0:
        return "LW"
    return f"L-{int(number)}B"


@cache
def _days_of(unit: Unit, part: int | str) -> int:
    if unit is MONTH:
        return days_of_month(int(part))
    return days_in_each_month(partial(_dates if unit is DATE else _weekday_dates, str(part)))


def _dates(part: str, length: int, starts_on: int) -> Sequence[int]:
    return dates_in_month(part, length, _monday_to_friday(length, starts_on))


@cache
def _monday_to_friday(length: int, starts_on: int) -> Sequence[int]:
    return [date for date in range(1, length + 1) if 1 <= (starts_on + date - 1) % 7 <= 5]


def dates_in_month(part: str, length: int, workdays: Sequence[int]) -> Sequence[int]:
    """The date that a part of the date field names in a month with these working days, if it has that."""
    if part == "LW":
        return workdays[-1:]
    if part.endswith("B"):
        if part.startswith("L-"):
            return workdays[::-1][int(part[2:-1]) :][:1]
        return workdays[int(part[:-1]) - 1 :][:1]
    if part.startswith("L"):
        days_back = -int(part[1:] or 0)
        return range(length, 0, -1)[days_back:][:1]
    date = int(part.removesuffix("W"))
    if date > length:
        return []
    if part.endswith("W"):
        return _nearest(workdays, date)
    return [date]


def _nearest(workdays: Sequence[int], date: int) -> Sequence[int]:
    """Of two that are as near, it is the earlier. A month with no working day has none."""
    after = bisect_left(workdays, date)
    if after == len(workdays):
        return workdays[-1:]
    if after > 0 and date - workdays[after - 1] <= workdays[after] - date:
        return [workdays[after - 1]]
    return [workdays[after]]


def _weekday_dates(part: str, length: int, starts_on: int) -> range:
    dates = range((int(part[0]) - starts_on) % 7 + 1, length + 1, 7)
    if "#" in part:
        return dates[int(part[-1]) - 1 :][:1]
    return dates[-1:] if part.endswith("L") else dates
