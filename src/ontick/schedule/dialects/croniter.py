"""The expressions of the croniter library, under its default options. Its seconds come last."""

import re
from binascii import crc32

from ontick.errors import CronError
from ontick.schedule.dialects.grammar import Grammar, miscounted, preset_of, read_fields, read_years, words_of
from ontick.schedule.dialects.translation import Translation, on_either_day, to_translation
from ontick.schedule.fields import DATE, HOUR, MINUTE, MONTH, SECOND, WEEKDAY, Unit

# croniter's 'W' runs in a month that lacks its date.
_GRAMMAR = Grammar(range(7), sunday=0, wraps=True, last_w=28)
_YEARS = range(1970, 2100)
_VALUES = (range(60), range(24), range(1, 32), range(1, 13), range(7), range(60), _YEARS)  # of each field
_HASHED = re.compile(r"h(?:\((?P<first>[0-9]+)-(?P<last>[0-9]+)\))?(?:/(?P<step>[0-9]+))?")
_HASHED_PRESETS = {
    "@yearly": "h h h(1-28) h * h",
    "@annually": "h h h(1-28) h * h",
    "@monthly": "h h h(1-28) * * h",
    "@weekly": "h h * * h h",
    "@daily": "h h * * * h",
    "@midnight": "h h(0-2) * * * h",
    "@hourly": "h * * * * h",
}


def read_croniter(text: str, seed: str | None) -> Translation:
    """`seed` is croniter's `hash_id`."""
    if re.search(r"(?i)(?<!\S)r(?![^\s(/])", text):
        raise CronError("'R' is another time whenever croniter reads it; write 'H', and give a seed")
    words = words_of(text)
    if text.startswith("@"):
        if seed is None:
            return Translation(preset_of(words))
        words = _HASHED_PRESETS[preset_of(words)].split()
    if not 5 <= len(words) <= 7:
        raise miscounted(words, "minute, hour, date, month and weekday, and then may have second and year")
    words = [_without_h(word, place, seed) for place, word in enumerate(words)]
    minute, hour, date, month, weekday, second, year = words + ["0", "*"][len(words) - 5 :]

    has_star = not {"*", "?"}.isdisjoint(f"{date},{weekday}".split(","))
    date, weekday = _plain_date(date), _plain_weekday(weekday)
    fields = {SECOND: second, MINUTE: minute, HOUR: hour, DATE: date, MONTH: month, WEEKDAY: weekday}
    rule = read_fields([_without_equal_ranges(unit, word) for unit, word in fields.items()], _GRAMMAR)
    years = read_years(year, _YEARS)
    if re.search("w", date) or re.search("[#l]", weekday):
        return to_translation([rule], "both", years)
    if not has_star:
        rule = on_either_day(rule)
    return to_translation([rule], "either", years)


def _without_h(word: str, place: int, seed: str | None) -> str:
    """The field at this place, with the values that croniter chooses if it is an `H`."""
    hashed = _HASHED.fullmatch(word)
    if not hashed:
        return word
    if seed is None:
        raise CronError("croniter chooses the value of 'H' from its hash_id, so give that as the seed")
    values = _VALUES[place]
    first, last = int(hashed["first"] or values[0]), int(hashed["last"] or values[-1])
    highest = 7 if values == range(7) else values[-1]  # Sunday is also 7
    if not values[0] <= first < last <= highest:
        raise CronError(f"the range of {word.upper()!r} must go upwards, within {values[0]}-{highest}")
    number = crc32(seed.encode(errors="replace")) >> place
    if not hashed["step"]:
        return str(first + number % (last - first + 1))
    step = int(hashed["step"])
    if not step:
        raise CronError("a step must be above zero")
    start = first + number % min(step, last - first + 1)
    if start == last:
        return str(start)
    return f"{start}-{last}/{step}"


def _plain_date(date: str) -> str:
    """The date field without croniter's own spellings, `W15` and `20-L`."""
    if "w" in date and "," in date:
        raise CronError("a date with 'W' cannot be one of a list")
    if re.search(r"lw|l-", date):
        raise CronError("croniter has no 'LW' and no days before 'L'")
    date = re.sub(r"^w([0-9]+)$", r"\1w", date)
    date = re.sub(r"\b31-l(?:/[0-9]+)?", "31", date)
    return date.replace("-l", "-31")


def _plain_weekday(weekday: str) -> str:
    """The weekday field with 0 for each Sunday, and without croniter's own spellings, `L5` and `1-5#2`."""
    if re.search(r"\wl", weekday):
        raise CronError("croniter writes the month's last Friday as 'L5'")
    items = re.sub(r"(?<![0-9/#])0*7(?![0-9])", "0", weekday).split(",")
    if len({bool(re.search("[#l]", item)) for item in items}) > 1:
        raise CronError("a list cannot have both plain weekdays and those with 'L' or '#'")
    plain = []
    for item in items:
        days, _, nth = item.partition("#")
        if nth and "-" in days:
            plain += [f"{day}#{nth}" for day in _weekdays_in(days)]
        else:
            plain.append(re.sub(r"^l([0-9]+)$", r"\1l", item))
    return ",".join(plain)


def _weekdays_in(span: str) -> list[int]:
    start, _, end = span.partition("-")
    first, last = _number(WEEKDAY, start), _number(WEEKDAY, end)
    if first is None or last is None or max(first, last) > 6:
        raise CronError(f"in the weekday field, {span!r} is not a range of weekdays")
    count = (last - first) % 7 + 1
    if first == last:
        count = 7
    return [(first + offset) % 7 for offset in range(count)]


def _without_equal_ranges(unit: Unit, word: str) -> str:
    """To croniter a range such as `5-5` goes all the way round, and so is the whole field."""

    def widen(span: re.Match[str]) -> str:
        first = _number(unit, span[1])
        if first is not None and unit.low <= first < unit.low + unit.size and first == _number(unit, span[2]):
            return "*"
        return span[0]

    return re.sub(r"(\w+)-(\w+)", widen, word)


def _number(unit: Unit, text: str) -> int | None:
    if text.isascii() and text.isdigit():
        return int(text)
    return unit.names.get(text)
