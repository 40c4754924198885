"""Why text is not a schedule, in words for its author."""

from ontick.errors import CronError
from ontick.schedule.fields import DATE, MONTH, UNITS, DayField, Field
from ontick.schedule.parser import MAX_LENGTH, Days, are_fields, parse, split
from ontick.schedule.quoting import quotable, quotable_length, spans

_NOT_SHOWN = "is not shown, in case it is a command with a password; a command belongs in the job's tick"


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
        text: An expression, a preset, an interval or a one-off date.
        days: Whether "either" or "both" of the date and the weekday must match.
    """
    try:
        parse(text, days)
    except CronError as error:
        if len(text) > MAX_LENGTH:
            return [ExpressionError(str(error), (0, len(text)))]
        return _faults(text, days, str(error))
    return []


def whole_fault(text: str, reason: str, kind: str = "a schedule") -> ExpressionError:
    """A fault that lies in no one field."""
    words = spans(text) or [(0, len(text))]
    shown = " ".join(split(quotable(text)))
    return ExpressionError(f"{shown!r} is not {kind}: {reason}", (words[0][0], words[-1][1]))


def _faults(text: str, days: Days, reason: str) -> list[ExpressionError]:
    from ontick.schedule.foreign import recognise

    if origin := recognise(text):
        return [whole_fault(text, origin)]
    suggestion = _suggestion(text, days)
    shown = text[: quotable_length(text)]
    if shown != text and not suggestion and (schedule := _leading_schedule(shown, days)):
        rest = spans(text)[len(split(schedule)) :]
        message = f"{schedule!r} is followed by text that is no part of a schedule. That {_NOT_SHOWN}"
        return [ExpressionError(message, (rest[0][0], rest[-1][1]))]
    if are_fields(split(text)):
        return _field_faults(text, suggestion) or [_never_runs(text)]
    return [
        whole_fault(text, suggestion or (reason if shown == text else f"{reason}. The rest {_NOT_SHOWN}"))
    ]


def _is_schedule(text: str, days: Days) -> bool:
    try:
        parse(text, days)
    except CronError:
        return False
    return True


def _leading_schedule(text: str, days: Days) -> str | None:
    words = split(text)[:6]
    openings = (" ".join(words[:count]) for count in range(len(words), 0, -1))
    return next((opening for opening in openings if _is_schedule(opening, days)), None)


def _suggestion(text: str, days: Days) -> str | None:
    """The whole text without its typos, if that is a schedule."""
    from ontick.schedule.typos import corrected

    fixed = corrected(" ".join(split(text)))
    return f"did you mean {fixed!r}?" if _is_schedule(fixed, days) else None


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
    else:
        reason = f"month {month!r} has no such date; for the last day of a month, write 'L'"
    message = f"invalid date field {date!r}: the schedule would never run, as {reason}"
    return ExpressionError(message, spans(text)[-3], DATE.name)
