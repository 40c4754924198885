"""The parts of one crontab line. No syntax marks where its schedule ends and its command begins."""

import re
from random import Random
from typing import NamedTuple

from ontick.errors import CronError
from ontick.schedule import validate_cron_expression
from ontick.schedule.crontab_dialects import CrontabDialect
from ontick.ticks.command_line import first_program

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
_CLAUSE = re.compile(
    r"on\s+\S+\s+workdays\b|(?:from|until)\s+\d{4}-\d\d-|(?:except|and)\s+[\d*@]"
    r"|(?:day|week|month|year)s?\s+from\s",
    re.IGNORECASE,
)
_EVERY_FEW_SECONDS = re.compile(r"\*(?:/\d+)?(?:\s+\*){5}")
_SECONDS_HINT = (
    "the first of six fields is read as seconds, though supercronic reads minutes there; "
    "add a seventh * to say that you mean seconds"
)
_BOUNDS = ((0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6))  # of each field, from seconds to weekdays
_RANDOM_RANGE = re.compile(r"(?<![^,])([0-9]{0,2})~([0-9]{0,2})(?![^,])")
_GUARD = re.compile(r"""(?:if|test|\[|command -v) (?:[^'"]|'[^']*'|"[^"]*")*(?:then|&&|\|\|) [{( ]*""")


class Parts(NamedTuple):
    schedule: str
    command: str
    hint: str | None = None  # This says how the line may have been misread.


def split_entry(line: str, dialect: CrontabDialect | None) -> Parts:
    """Find where the schedule ends. A seventh field, the year, must be `*`."""
    entry = _ENTRY.fullmatch(line)
    if line.upper().startswith(("DTSTART", "RRULE")) or (entry and _CLAUSE.match(entry["command"])):
        raise CronError(
            "a crontab line takes no clauses, 'and' or RRULE; put this job in a TOML or JSON file"
        )
    if entry is None or line[0].isalpha():
        raise CronError("a line is five time fields and a command, NAME=value, or a # comment")
    schedule, sixth, every_year, command = entry.groups()
    if _ONE_MORE_FIELD.match(command):
        raise CronError("the schedule has too many fields: the only year that it can have is a seventh *")
    if dialect == "supercronic" and sixth and not every_year:
        if sixth not in ("*", "?"):
            raise CronError(
                "to supercronic the sixth of six fields is the year, which can only be * here; "
                "add a seventh * if the first is seconds"
            )
        return Parts(schedule[:-1].rstrip(), command)
    # To supercronic, six fields are the usual five and a year.
    may_end_in_year = sixth and sixth.startswith("*") and command and not every_year
    if not may_end_in_year:
        return Parts(schedule, command)
    if _EVERY_FEW_SECONDS.fullmatch(schedule):  # Whoever writes this means seconds.
        return Parts(schedule, command, None if dialect else _SECONDS_HINT)
    six = " ".join(schedule.split())
    five = six.rpartition(" ")[0]
    if validate_cron_expression(five):
        seconds = f", or '{six} *' if the first is seconds" if validate_cron_expression(six) else ""
        raise CronError(
            f"the last of six fields is a year to supercronic, and the weekday here; "
            f"write '{five}' if it is a year{seconds}"
        )
    return Parts(schedule, command)


def pick_in_ranges(schedule: str, seed: str) -> str:
    """The schedule with a number for each of cronie's random ranges, such as `0~30`.

    The seed decides, so that a job keeps its time through reloads and restarts, and hosts agree on it.
    """
    if schedule.startswith("@"):
        return schedule
    words = schedule.split()
    random = Random(seed.encode(errors="replace"))

    def pick(field: str, least: int, most: int) -> str:
        def number(found: re.Match[str]) -> str:
            low = int(found[1] or least)
            high = int(found[2] or most)
            highest = 7 if most == 6 else most  # Sunday is also 7.
            if not least <= low <= high <= highest:
                raise CronError(f"the random range {found[0]} must go upwards, within {least}-{most}")
            return str(low + int(random.random() * (high - low + 1)))  # `randint` may change with Python

        picked = _RANDOM_RANGE.sub(number, field)
        if re.search(r"\w~|~\w", picked):
            raise CronError("a random range is two numbers with a ~ between them and no step, such as 0~30")
        return picked

    bounds = _BOUNDS[-len(words) :]
    return " ".join(pick(word, least, most) for word, (least, most) in zip(words, bounds, strict=True))


def label_of(command: str) -> str:
    """The program that a command is about, which may come after a test that it is installed."""
    guard = _GUARD.match(command)
    guarded = first_program(command[guard.end() :]) if guard else None
    return guarded or first_program(command) or "job"
