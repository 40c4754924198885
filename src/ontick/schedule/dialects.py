"""Other systems' schedules, written again as ontick spells them. What has no such spelling is refused."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from ontick.durations import to_text
from ontick.errors import CronError, did_you_mean
from ontick.schedule.fields import DATE, MONTH, UNITS, WEEKDAY, WEEKDAY_NAMES, DayField, Field, Unit
from ontick.schedule.parser import MAX_LENGTH, Days, parse, split
from ontick.schedule.quoting import quotable_length
from ontick.schedule.rules import MICROSECONDS, Every

Dialect: TypeAlias = Literal["quartz", "spring", "aws", "kubernetes"]

SYSTEMS = {"quartz": "Quartz", "spring": "Spring", "aws": "AWS EventBridge", "kubernetes": "Kubernetes"}

_PRESETS = ("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly")
_DAYS = [name[:3].lower() for name in WEEKDAY_NAMES]


class Translation(NamedTuple):
    """`CronTime`'s arguments. From `translate`, `zone` is the one that the text names, if any."""

    source: str
    days: Days = "either"
    zone: str | None = None

    def __str__(self) -> str:
        """What to write in ontick."""
        if self.source.startswith("@every"):
            return f"{self.source!r}, with the time of one of its runs as start_at to keep the same beat"
        options = [f"time_zone={self.zone!r}"] if self.zone else []
        options += ["days='both'"] if self.days == "both" else []
        return f"{self.source!r} with {' and '.join(options)}" if options else repr(self.source)


class _Grammar(NamedTuple):
    """How a system reads the items of a field's list."""

    weekdays: range  # the numbers that it takes for weekdays
    sunday: int  # the number that 'SUN' stands for
    wraps: bool = False  # whether a range may run past the end of its field, as in '22-2'
    last_w: int = 0  # the highest n for which its 'nW' is ontick's, or 0 if it has no 'L', 'W' or '#'


# At the end of a short month, Spring's 'W' moves on into the next one, and Quartz's can run for a date that
# the month lacks.
_QUARTZ = _Grammar(range(1, 8), sunday=1, wraps=True, last_w=28)
_SPRING = _Grammar(range(8), sunday=7, last_w=27)
_KUBERNETES = _Grammar(range(7), sunday=0)


def translate(text: str, dialect: Dialect) -> Translation:
    """The schedule that a system would keep for the text, or a `CronError` that says why there is none."""
    if len(text) > MAX_LENGTH:
        raise CronError(f"it has more than {MAX_LENGTH:,} characters")
    if quotable_length(text) < len(text):
        raise CronError("it has text that is no part of one, which is not shown in case it holds a password")
    return _READERS[dialect](" ".join(split(text)))


def default_zone(dialect: Dialect) -> str | None:
    """Java runs in its host's zone. EventBridge runs in UTC, as a cluster's controller mostly does."""
    return "UTC" if dialect in ("aws", "kubernetes") else None


def _quartz(text: str) -> Translation:
    words = text.lower().split()
    if len(words) not in (6, 7):
        raise _miscounted(words, "second, minute, hour, date, month, weekday and an optional year")
    *_, date, month, weekday = fields = words[:6]
    if (date == "?") == (weekday == "?"):
        raise CronError("exactly one of the date and the weekday must be '?'")
    if words[6:] not in ([], ["*"], ["*/1"]):
        raise CronError(
            f"ontick has no year field for {words[6]!r}; "
            "leave the year as '*' only if you limit the job with start_at and end_at"
        )
    if re.search(r"[a-z]/", f"{month} {weekday}"):
        raise CronError("a step after a name is ignored by Quartz; write numbers, or leave the step out")
    if ("," in date and "w" in date) or ("," in weekday and re.search("[l#]", weekday)):
        raise CronError("a date with 'W', or a weekday with 'L' or '#', cannot be one of a list")
    fields[5] = "sat" if weekday == "l" else weekday
    return Translation(_joined(_fields([re.sub(r"(^|,)/", r"\1*/", field) for field in fields], _QUARTZ)))


def _aws(text: str) -> Translation:
    call = re.fullmatch(r"(cron|rate|at) ?\( ?(.*?) ?\)", text.lower())
    kind, inside = call.groups() if call else ("cron", text)
    if kind == "rate":
        if not (rate := re.fullmatch(r"([1-9][0-9]*) (minute|hour|day)s?", inside)):
            raise CronError("a rate is a whole number of minutes, hours or days, as in 'rate(5 minutes)'")
        return Translation(f"@every {rate[1]}{rate[2][0]}")
    if kind == "at":
        if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}t[0-9]{2}:[0-9]{2}:[0-9]{2}", inside):
            raise CronError("a date is written as in 'at(2027-03-04T09:00:00)'")
        return Translation(inside.upper())
    if len(inside.split()) != 6:
        raise _miscounted(inside.split(), "minute, hour, date, month, weekday and year")
    return _quartz(f"0 {inside}")


def _spring(text: str) -> Translation:
    words = text.lower().split()
    if text.startswith("@"):
        return _preset(text)
    if text == "-":
        raise CronError("'-' turns a Spring job off, and names no time")
    if len(words) != 6:
        raise _miscounted(words, "second, minute, hour, date, month and weekday")
    # Spring's '*' starts on Monday, and its ranges take a Sunday at their start for 0.
    words[5] = re.sub(r"(^|,)(?:7|sun)-", r"\g<1>0-", words[5].replace("*/", "1/"))
    *_, date, _, weekday = fields = _fields(words, _SPRING)
    return Translation(_joined(fields), "either" if "*" in (date, weekday) else "both")


def _kubernetes(text: str) -> Translation:
    zone = None
    if prefix := re.match(r"(?:CRON_)?TZ=(\S+) ", text, re.IGNORECASE):
        zone, text = prefix[1], text[prefix.end() :]
    words = text.lower().replace("?", "*").split()
    if words[:1] == ["@every"] and isinstance(interval := parse(text, "either"), Every):
        return Translation(f"@every {to_text(max(1, interval.period // MICROSECONDS))}", zone=zone)
    if text.startswith("@"):
        return _preset(text)._replace(zone=zone)
    if len(words) != 5:
        raise _miscounted(words, "minute, hour, date, month and weekday")
    fields = _fields(["0", *words], _KUBERNETES)
    # Either day field may match unless one has a bare star, and so even one that lists every value.
    has_star = {"*", "*/1"} & {*words[2].split(","), *words[4].split(",")}
    if not has_star and (DayField(DATE, fields[3]).is_full or DayField(WEEKDAY, fields[5]).is_full):
        fields[3] = fields[5] = "*"
    return Translation(_joined(fields), zone=zone)


_READERS: dict[str, Callable[[str], Translation]] = {
    "quartz": _quartz,
    "spring": _spring,
    "aws": _aws,
    "kubernetes": _kubernetes,
}


def _preset(text: str) -> Translation:
    if text.lower() not in _PRESETS:
        near = did_you_mean(text, _PRESETS) or f"; the presets are {', '.join(_PRESETS)}"
        raise CronError(f"there is no such preset{near}")
    return Translation(text.lower())


def _miscounted(words: list[str], fields: str) -> CronError:
    return CronError(f"it has {len(words)} field{'s' * (len(words) != 1)}, and needs {fields}")


def _joined(fields: list[str]) -> str:
    return " ".join(fields[1:] if fields[0] == "0" else fields)


def _fields(words: list[str], grammar: _Grammar) -> list[str]:
    fields = []
    for unit, word in zip(UNITS, words, strict=True):
        try:
            if word == "*" or (word == "?" and unit in (DATE, WEEKDAY)):
                fields.append("*")
            else:
                fields.append(",".join(_item(unit, item, grammar) for item in word.split(",")))
        except CronError as error:
            raise CronError(f"in the {unit.name} field, {error}") from None
    return fields


def _item(unit: Unit, item: str, grammar: _Grammar) -> str:
    """One item of a list. It stays as it is where ontick reads it alike, but weekdays always become names."""
    if grammar.last_w and (special := _special(unit, item, grammar)):
        return special
    if not (match := re.fullmatch(r"(?:\*|([0-9]+|[a-z]+)(?:-([0-9]+|[a-z]+))?)(?:/([0-9]+))?", item)):
        raise CronError(f"{item!r} is not a value, a range or a step")
    start, end, step = match.groups()
    numbers = _numbers(unit, grammar)
    first = _number(unit, start, grammar) if start else numbers[0]
    last = _number(unit, end, grammar) if end else first if start and not step else numbers[-1]
    if first > last and not grammar.wraps:
        raise CronError(f"the range {item!r} runs backwards")
    if step and not int(step):
        raise CronError("a step must be above zero")
    values = range(first, last + 1 + unit.size * (first > last), int(step or 1))
    if unit is WEEKDAY:
        return _listed([(value - grammar.sunday) % 7 for value in values], _DAYS.__getitem__)
    if first <= last and values.step <= unit.size:
        return item
    return _listed([(value - unit.low) % unit.size + unit.low for value in values], str)


def _special(unit: Unit, item: str, grammar: _Grammar) -> str | None:
    if unit is WEEKDAY and (match := re.fullmatch(r"([0-9]+|[a-z]{3})(l|#[1-5])", item)):
        return _DAYS[(_number(unit, match[1], grammar) - grammar.sunday) % 7] + match[2].upper()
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


def _numbers(unit: Unit, grammar: _Grammar) -> range:
    return grammar.weekdays if unit is WEEKDAY else range(unit.low, unit.high + 1)


def _number(unit: Unit, text: str, grammar: _Grammar) -> int:
    numbers = _numbers(unit, grammar)
    if text in unit.names:
        return (
            unit.names[text] if unit is MONTH else (unit.names[text] + grammar.sunday % 7 or grammar.sunday)
        )
    if not text.isdigit() or int(text) not in numbers:
        kind = f"a {unit.name} name or " if unit.names else ""
        raise CronError(f"{text!r} is not {kind}a number from {numbers[0]} to {numbers[-1]}")
    return int(text)


def _listed(values: list[int], name: Callable[[int], str]) -> str:
    """The values in their order, with each run of consecutive ones as a range."""
    runs: list[list[int]] = []
    for value in dict.fromkeys(values):
        if runs and value == runs[-1][-1] + 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return ",".join(f"{name(run[0])}-{name(run[-1])}" if run[1:] else name(run[0]) for run in runs)
