"""Where the schedule of a crontab line ends and its command begins, which no syntax marks."""

import re

from ontick.errors import CronError
from ontick.schedule import ExpressionError, find_faults, validate_cron_expression

# A line has a seconds field when its sixth word is shaped like a weekday, valid or not.
_DAY = r"(?:sun|mon|tue|wed|thu|fri|sat)(?:s|sday|nesday|rs|rsday|urday|day)?"
_WEEKDAY = rf"[*?]\S*|(?:\d+|{_DAY})(?:L|[-,/\#][\w,/\#-]*)?"
_ENTRY = re.compile(
    rf"""(?P<schedule>
        @every\s+\d\S*(?:\s+\d+[wdhms]s?(?=\s))*
        | @\S+
        | \S+(?:\s+\S+){{4}}(?:\s+(?P<sixth>{_WEEKDAY})(?!\S))?
    )
    (?(sixth)(?P<every_year>\s+\*(?!\S))?)
    \s*(?P<command>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
_ONE_MORE_FIELD = re.compile(r"[\d*?,/-]+(?!\S)")
_EVERY_FEW_SECONDS = re.compile(r"\*(?:/\d+)?(?:\s+\*){5}")
_SECONDS_HINT = (
    "the first of six fields is read as seconds, though supercronic reads minutes there; "
    "add a seventh * to say that you mean seconds"
)


def split_entry(line: str) -> tuple[str, str, str | None]:
    """The schedule, the command, and perhaps a hint. A seventh field, the year, must be `*`."""
    entry = _ENTRY.fullmatch(line)
    if entry is None or line[0].isalpha():
        raise CronError("a line is five time fields and a command, NAME=value, or a # comment")
    schedule, sixth, every_year, command = entry.groups()
    if _ONE_MORE_FIELD.match(command):
        raise CronError("the schedule has too many fields: the only year that it can have is a seventh *")
    if not (sixth and sixth[0] == "*" and command) or every_year:
        return schedule, command, None
    # To supercronic, six fields are the usual five and a year.
    if _EVERY_FEW_SECONDS.fullmatch(schedule):  # nobody adds a year to this but in the hope of seconds
        return schedule, command, _SECONDS_HINT
    six = " ".join(schedule.split())
    five = six.rpartition(" ")[0]
    if validate_cron_expression(five):
        seconds = f", or '{six} *' if the first is seconds" if validate_cron_expression(six) else ""
        raise CronError(
            f"the last of six fields is a year to supercronic, and the weekday here; "
            f"write '{five}' if it is a year{seconds}"
        )
    return schedule, command, None


def quotable_faults(schedule: str) -> tuple[list[ExpressionError], str]:
    """The faults of a schedule, and as much of it as may be shown.

    With too few fields, the last ones are really the start of the command, which may hold a password. So
    only stars are shown after a faulty word that could be a program, which itself must be a plain name.
    """
    faults = find_faults(schedule) or find_faults(schedule, "both")
    for count, fault in enumerate(faults, 1):
        start, end = fault.span or (0, 0)
        if start and not re.match(r"[\d*?]", word := schedule[start:end]):
            if not re.fullmatch(r"[\w,#/.-]+", word):
                raise CronError("the command starts before the schedule has five fields")
            if schedule[end:].strip(" \t*"):
                return faults[:count], schedule[:end]
    return faults, schedule
