"""What the dialects share: reading a field's values, ranges and steps, and writing them as ontick does."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ontick.errors import CronError, did_you_mean
from ontick.schedule.fields import DATE, MONTH, UNITS, WEEKDAY, WEEKDAY_NAMES, Field, Unit
from ontick.schedule.quoting import quotable_length
from ontick.words import plural

PRESETS = ("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly")

_DAYS = [name[:3].lower() for name in WEEKDAY_NAMES]
_ITEM = re.compile(r"(?:\*|(?P<start>[0-9]+|[a-z]+)(?:-(?P<end>[0-9]+|[a-z]+))?)(?:/(?P<step>[0-9]+))?")


class Grammar(NamedTuple):
    """How a system reads the items of a field's list."""

    weekdays: range  # the numbers that it takes for weekdays
    sunday: int  # the number that 'SUN' stands for
    wraps: bool = False  # whether a range may run past the end of its field, as in '22-2'
    last_w: int = 0  # the highest n for which its 'nW' is ontick's, or 0 if it has no 'L', 'W' or '#'


class Fields(NamedTuple):
    """One rule, in ontick's spelling, with any hints on what the other system made of its text."""

    second: str
    minute: str
    hour: str
    date: str
    month: str
    weekday: str
    hints: tuple[str, ...] = ()

    def __str__(self) -> str:
        five = f"{self.minute} {self.hour} {self.date} {self.month} {self.weekday}"
        if self.second == "0":
            return five
        return f"{self.second} {five}"


class Years(NamedTuple):
    """The years that a year field names, and all those that it could have named."""

    chosen: frozenset[int]
    possible: range


def words_of(text: str) -> list[str]:
    """The words of a schedule in lower case. Errors quote them, so text that may be a command is refused."""
    if quotable_length(text) < len(text):
        raise CronError("it has text that is no part of one, which is not shown in case it holds a password")
    return text.lower().split()


def preset_of(words: list[str]) -> str:
    """The preset that the words are, of those that most systems share."""
    text = " ".join(words)
    if text not in PRESETS:
        near = did_you_mean(text, PRESETS) or f"; the presets are {', '.join(PRESETS)}"
        raise CronError(f"there is no such preset{near}")
    return text


def miscounted(words: list[str], fields: str) -> CronError:
    return CronError(f"it has {plural(len(words), 'field')}, and needs {fields}")


def read_fields(words: Sequence[str], grammar: Grammar) -> Fields:
    """Read six fields, from the second to the weekday."""
    second, minute, hour, date, month, weekday = (
        _read_field(unit, word, grammar) for unit, word in zip(UNITS, words, strict=True)
    )
    return Fields(second, minute, hour, date, month, weekday, tuple(_long_step_hints(words)))


def read_years(word: str, possible: range) -> Years | None:
    """Read a year field. None stands for every year."""
    unit = Unit("year", possible[0], possible[-1])
    try:
        chosen = frozenset(year for item in word.split(",") for year in _values(unit, item, _PLAIN))
    except CronError as error:
        raise CronError(f"in the year field, {error}") from None
    if len(chosen) == len(possible):
        return None
    return Years(chosen, possible)


def stretches_of(values: Iterable[int]) -> list[list[int]]:
    """The values in their order, grouped wherever they are consecutive."""
    stretches: list[list[int]] = []
    for value in dict.fromkeys(values):
        if stretches and value == stretches[-1][-1] + 1:
            stretches[-1].append(value)
        else:
            stretches.append([value])
    return stretches


_PLAIN = Grammar(range(7), sunday=0)


def _read_field(unit: Unit, word: str, grammar: Grammar) -> str:
    if word == "*" or (word == "?" and unit in (DATE, WEEKDAY)):
        return "*"
    try:
        return ",".join(_read_item(unit, item, grammar) for item in word.split(","))
    except CronError as error:
        raise CronError(f"in the {unit.name} field, {error}") from None


def _read_item(unit: Unit, item: str, grammar: Grammar) -> str:
    """One item of a list. It stays as it is where ontick reads it alike, but weekdays always become names."""
    special = _read_special(unit, item, grammar)
    if special:
        return special
    values = _values(unit, item, grammar)
    if unit is WEEKDAY:
        return _listed([(value - grammar.sunday) % 7 for value in values], _DAYS.__getitem__)
    wraps = values.stop > unit.high + 1
    if wraps or values.step > unit.size:
        return _listed([(value - unit.low) % unit.size + unit.low for value in values], str)
    return item


def _values(unit: Unit, item: str, grammar: Grammar) -> range:
    """The numbers of a value, a range or a step. Those of a range that wraps go on past the field's end."""
    parts = _ITEM.fullmatch(item)
    if not parts:
        raise CronError(f"{item!r} is not a value, a range or a step")
    numbers = _numbers(unit, grammar)
    first, last = numbers[0], numbers[-1]
    if parts["start"]:
        first = _number(unit, parts["start"], grammar)
    if parts["end"]:
        last = _number(unit, parts["end"], grammar)
    elif parts["start"] and not parts["step"]:
        last = first
    if first > last:
        if not grammar.wraps:
            raise CronError(f"the range {item!r} runs backwards")
        last += unit.size
    step = int(parts["step"] or 1)
    if not step:
        raise CronError("a step must be above zero")
    return range(first, last + 1, step)


def _read_special(unit: Unit, item: str, grammar: Grammar) -> str | None:
    """An item with `L`, `W` or `#`; None for any other."""
    if not grammar.last_w:
        return None
    nth = re.fullmatch(r"([0-9]+|[a-z]{3})(l|#[1-5])", item)
    if unit is WEEKDAY and nth:
        return _DAYS[(_number(unit, nth[1], grammar) - grammar.sunday) % 7] + nth[2].upper()
    if unit is not DATE or not re.fullmatch(r"l|lw|l-[0-9]+w?|[0-9]+w", item):
        return None
    if re.fullmatch(r"l-[0-9]+w", item):
        raise CronError(f"ontick has no equivalent of {item.upper()!r}, a working day near the month's end")
    special = Field(DATE, item).specials[0]
    if special[0].isdigit() and int(special[:-1]) > grammar.last_w:
        raise CronError(
            f"ontick has no equivalent of {special!r}: its own differs at the end of a short month"
        )
    return special


def _numbers(unit: Unit, grammar: Grammar) -> range:
    if unit is WEEKDAY:
        return grammar.weekdays
    return range(unit.low, unit.high + 1)


def _number(unit: Unit, text: str, grammar: Grammar) -> int:
    if text in unit.names:
        if unit is MONTH:
            return unit.names[text]
        if text.startswith("sun"):
            return grammar.sunday
        return unit.names[text] + grammar.sunday % 7
    numbers = _numbers(unit, grammar)
    if not text.isdigit() or int(text) not in numbers:
        or_name = f"a {unit.name} name or " if unit.names else ""
        raise CronError(f"{text!r} is not {or_name}a number from {numbers[0]} to {numbers[-1]}")
    return int(text)


def _listed(values: list[int], name: Callable[[int], str]) -> str:
    """The values in their order, with each stretch of consecutive ones as a range."""
    items = []
    for first, *rest in stretches_of(values):
        if rest:
            items.append(f"{name(first)}-{name(rest[-1])}")
        else:
            items.append(name(first))
    return ",".join(items)


def _long_step_hints(words: Sequence[str]) -> Iterable[str]:
    """Whoever writes `*/90` hopes for every 90 minutes, and gets every hour."""
    for unit, word in zip(UNITS, words, strict=True):
        for step in map(int, re.findall(r"/([0-9]+)", word)):
            if step > unit.size:
                hint = f"a step of {step} is longer than the {unit.name} field, so only its first value runs"
                if not unit.names:
                    hint += f"; to run that often, write '@every {step}{unit.name[0]}'"
                yield hint
