"""Why text is not a schedule, in words for its author."""

import re

from ontick.errors import CronError
from ontick.schedule.fields import DATE, MONTH, UNITS, DayField, Field
from ontick.schedule.parser import parse
from ontick.schedule.plain_parser import MAX_LENGTH, Days, PartError, are_fields, split
from ontick.schedule.quoting import quotable, quotable_length, spans

_NOT_SHOWN = "is not shown, in case it is a command with a password; a command belongs in the job's tick"
_ENGLISH = (
    r"(?i)[^@*=]*\b(?:every|each|at|once|twice|noon|midnight|(?:hour|dai|night|week|month|year)ly|"
    r"(?:week|mon|tues|wednes|thurs|fri|satur|sun)days|weekends|the|[0-9]* ?[ap]m)\b[^*=]*"
)
_NOT_ENGLISH = (
    "a schedule is not written in English; write the minute, hour, date, month and weekday, as in "
    "'0 9 * * *' for every day at 09:00 or '30 17 * * mon-fri', or an interval, as in '@every 90m'"
)


class ExpressionError(CronError):
    """Text is not a schedule.

    Args:
        message: What is wrong. It never quotes a command that was pasted in with the schedule.
        span: Where the fault is: `text[span[0]:span[1]]`.
        field: The name of the field at fault, such as "hour", if it is one field.
    """

    def __init__(self, message: str, span: tuple[int, int] = (0, 0), field: str | None = None) -> None:
        super().__init__(message)
        self.span = span
        self.field = field


def find_faults(text: str, days: Days = "either") -> list[ExpressionError]:
    """Everything that is wrong with a schedule, from left to right. `CronTime` raises only the first.

    Args:
        text: Any text that might be given to `CronTime`.
        days: Whether "either" or "both" of the date and the weekday must match.
    """
    try:
        parse(text, days)
    except CronError as error:
        return faults_behind(error, text, days)
    return []


def whole_fault(text: str, reason: str, kind: str = "a schedule") -> ExpressionError:
    """A fault that lies in no one field."""
    shown = " ".join(split(quotable(text)))
    return ExpressionError(f"{shown!r} is not {kind}: {reason}", _whole_span(text))


def faults_behind(error: CronError, text: str, days: Days) -> list[ExpressionError]:
    """The faults of text for which `parse` has raised an error."""
    from ontick.schedule.foreign import recognise

    if len(text) > MAX_LENGTH:
        return [ExpressionError(str(error), (0, len(text)))]
    shown = text[: quotable_length(text)]
    if not isinstance(error, PartError):
        origin = recognise(text)
        if origin:
            return [whole_fault(text, origin)]
    suggestion = _suggestion(text, days)
    if not suggestion and re.fullmatch(_ENGLISH, text):
        return [ExpressionError(_NOT_ENGLISH, _whole_span(text))]
    if isinstance(error, PartError) and error.span[1] <= len(shown):
        return _part_faults(text, days, error, suggestion)
    if shown != text and not suggestion and (schedule := _leading_schedule(shown, days)):
        rest = spans(text)[len(split(schedule)) :]
        message = f"{schedule!r} is followed by text that is no part of a schedule. That {_NOT_SHOWN}"
        return [ExpressionError(message, (rest[0][0], rest[-1][1]))]
    if isinstance(error, PartError):  # whose own words might quote what is not to be shown
        return [whole_fault(text, suggestion or f"a word has no place in a schedule. It {_NOT_SHOWN}")]
    if are_fields(split(text)):
        return _field_faults(text, suggestion) or [_never_runs(text)]
    if shown != text:
        return [whole_fault(text, suggestion or f"{error}. The rest {_NOT_SHOWN}")]
    return [whole_fault(text, suggestion or str(error))]


def _part_faults(text: str, days: Days, error: PartError, suggestion: str | None) -> list[ExpressionError]:
    """The faults of one rule or clause of a combined schedule."""
    start, end = error.span
    if error.is_plain and not suggestion:
        return find_faults(" " * start + text[start:end], days)  # the spaces keep it in its place
    part = " ".join(split(text[start:end]))
    if suggestion and error.span != _whole_span(text):
        return [ExpressionError(f"invalid {part!r}: {suggestion}", error.span)]
    return [ExpressionError(f"invalid {part!r}: {error}", error.span)]


def _whole_span(text: str) -> tuple[int, int]:
    words = spans(text) or [(0, len(text))]
    return words[0][0], words[-1][1]


def _is_schedule(text: str, days: Days) -> bool:
    try:
        parse(text, days)
    except CronError:
        return False
    return True


def _leading_schedule(text: str, days: Days) -> str | None:
    """The longest schedule that the text opens with, if that ends within its last few words or its first."""
    words = split(text)
    counts = [count for count in range(len(words), 0, -1) if count <= 6 or count > len(words) - 3]
    openings = (" ".join(words[:count]) for count in counts)
    return next((opening for opening in openings if _is_schedule(opening, days)), None)


def _suggestion(text: str, days: Days) -> str | None:
    """The whole text without its typos, if that is a schedule."""
    from ontick.schedule.typos import corrected

    fixed = corrected(" ".join(split(text)))
    if fixed != text and _is_schedule(fixed, days):
        return f"did you mean {fixed!r}?"
    return None


def _field_faults(text: str, suggestion: str | None) -> list[ExpressionError]:
    words, shown = spans(text), quotable_length(text)
    faults = []
    for unit, (start, end) in zip(UNITS[-len(words) :], words, strict=True):
        try:
            Field(unit, text[start:end])
        except CronError as error:
            if end > shown:
                takes = f"{unit.low}-{unit.high}{' or a name' if unit.names else ''}"
                message = f"invalid {unit.name} field: it takes {takes}. The text {_NOT_SHOWN}"
            else:
                message = f"invalid {unit.name} field {text[start:end]!r}: {suggestion or error}"
            faults.append(ExpressionError(message, (start, end), unit.name))
            if suggestion or end > shown:
                break
    return faults


def _never_runs(text: str) -> ExpressionError:
    date, month, weekday = split(text)[-3:]
    if DayField(DATE, date).days & DayField(MONTH, month).days:
        reason = f"it never falls on weekday {weekday!r} in month {month!r}, and both must match"
    elif date.upper().endswith("B"):
        reason = f"month {month!r} never has that many working days; for the last of them, write 'LW'"
    else:
        reason = f"month {month!r} has no such date; for the last day of a month, write 'L'"
    message = f"invalid date field {date!r}: the schedule would never run, as {reason}"
    return ExpressionError(message, spans(text)[-3], DATE.name)
