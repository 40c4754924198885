"""The build triggers of Jenkins, in which `H` is a value that it chooses from the job's name."""

import re

from ontick.errors import CronError
from ontick.schedule.dialects.grammar import Fields, Grammar, miscounted, preset_of, read_fields, words_of
from ontick.schedule.dialects.translation import Translation, to_translation
from ontick.schedule.fields import DATE, UNITS, WEEKDAY, Unit

_GRAMMAR = Grammar(range(8), sunday=0)
_PRESETS = {
    "@yearly": "h h h h *",
    "@annually": "h h h h *",
    "@monthly": "h h h * *",
    "@weekly": "h h * * h",
    "@daily": "h h * * *",
    "@midnight": "h h(0-2) * * *",
    "@hourly": "h * * * *",
}
_PLAIN = re.compile(r"[0-9]+|(?:\*|[0-9]+-[0-9]+)(?:/[0-9]+)?")
_HASHED = re.compile(r"h(?:\((?P<first>[0-9]+)-(?P<last>[0-9]+)\))?(?:/(?P<step>[0-9]+))?")
_LAST_HASHED = {DATE: 28, WEEKDAY: 6}  # a date that every month has, and Sunday only once


def read_jenkins(text: str, seed: str | None) -> Translation:
    """Read a trigger of any number of lines. The first may name a zone, and others may be comments."""
    lines = [line.strip() for line in text.splitlines()]
    zone = None
    if lines and re.fullmatch(r"TZ=[\w/+-]+", lines[0]):
        zone = lines.pop(0).removeprefix("TZ=")
    # All the lines draw from one sequence, so that two alike run at different times.
    chooser = None if seed is None else _Chooser(seed)
    rules = [_read_line(line, chooser) for line in lines if line and not line.startswith("#")]
    if not rules:
        raise CronError("it has no line with a schedule")
    return to_translation(rules, "both", zone=zone)


class _Chooser:
    """The numbers that Jenkins draws for a job: those of `java.util.Random`, seeded by its name's MD5."""

    _MULTIPLIER, _INCREMENT, _MODULUS = 0x5DEECE66D, 11, 2**48

    def __init__(self, seed: str) -> None:
        from hashlib import md5

        digest = md5(seed.encode(errors="replace"), usedforsecurity=False).digest()
        folded = int.from_bytes(digest[:8]) ^ int.from_bytes(digest[8:])
        self._state = (folded ^ self._MULTIPLIER) % self._MODULUS

    def below(self, bound: int) -> int:
        if bound.bit_count() == 1:  # for a power of two, Java takes the high bits
            return bound * self._next_31_bits() >> 31
        fair_limit = 2**31 - 2**31 % bound
        while True:
            bits = self._next_31_bits()
            if bits < fair_limit:
                return bits % bound

    def _next_31_bits(self) -> int:
        self._state = (self._state * self._MULTIPLIER + self._INCREMENT) % self._MODULUS
        return self._state >> 17


def _read_line(line: str, chooser: _Chooser | None) -> Fields:
    words = words_of(line)
    if line.startswith("@"):
        words = _PRESETS[preset_of(words)].split()
    if len(words) != 5:
        raise miscounted(words, "minute, hour, date, month and weekday")
    fields = [
        ",".join(_without_h(unit, item, chooser) for item in word.split(","))
        for unit, word in zip(UNITS[1:], words, strict=True)
    ]
    return read_fields(["0", *fields], _GRAMMAR)


def _without_h(unit: Unit, item: str, chooser: _Chooser | None) -> str:
    """An item of a field's list, with the values that Jenkins chooses in place of any `H`."""
    if _PLAIN.fullmatch(item):
        return item
    hashed = _HASHED.fullmatch(item)
    if not hashed:
        raise CronError(f"in the {unit.name} field, {item!r} is not a number, a range, '*' or 'H'")
    if chooser is None:
        raise CronError("Jenkins chooses its times from the job's full name, so give that as the seed")
    first = int(hashed["first"] or unit.low)
    last = int(hashed["last"] or _LAST_HASHED.get(unit, unit.high))
    step = int(hashed["step"] or 1)
    if not unit.low <= first <= last <= unit.high:
        raise CronError(f"in the {unit.name} field, H's range must go upwards, within {unit.low}-{unit.high}")
    count = last - first + 1
    if not 1 <= step <= count:
        raise CronError(f"in the {unit.name} field, H's step must be from 1 to {count}")
    if step == 1:  # which Jenkins takes for no step at all
        return str(first + chooser.below(count))
    return f"{first + chooser.below(step)}-{last}/{step}"
