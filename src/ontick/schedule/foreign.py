"""Recognising other systems' schedules when no dialect is named, for errors and hints."""

import re
from collections.abc import Iterator

from ontick.errors import CronError
from ontick.schedule.describe import describe
from ontick.schedule.dialects import SYSTEMS, Dialect, Translation, default_zone, translate
from ontick.schedule.parser import parse, split

_WEEKDAY_DIFFERENCES: dict[Dialect, str] = {
    "quartz": "counts weekdays from 1 for Sunday",
    "spring": "reads these weekdays otherwise",
}
_DAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
# A systemd calendar: a keyword; or weekdays or a date, then a time; or a date alone; or a list of times.
_SYSTEMD = (
    rf"oncalendar=.*|quarterly|semiannually"
    rf"|(?:{_DAY}(?:(?:,|\.\.|-){_DAY})* (?:\S+ )?|\S*\*\S*[-~]\S+ )[\d*]\S*:\S+(?: \S+)?"
    rf"|(?:{_DAY}\S* )?\*-\S+|[\d*,./]*[*,./][\d*,./]*:\S+|\d+:\d+[,./]\S+"
)


def recognise(text: str) -> str | None:
    """For text that ontick refuses: whose it looks like, and what to do about that."""
    words = split(text.lower())
    phrase = " ".join(words)
    if dialect := _dialect_of(phrase, words):
        return _in_dialect(text, dialect)
    if len(words) == 5 and any(re.match(r"h(?:$|[(/,])", word) for word in words):
        return (
            "'H' is Jenkins's, which picks a value from the job's name; "
            "write the value that Jenkins shows for the job, or spread runs with the jitter option"
        )
    if phrase == "weekly":
        return "write '0 0 * * mon' for systemd's weekly, or '@weekly' for cron's, which is on Sunday"
    if len(phrase) < 200 and re.fullmatch(_SYSTEMD, phrase):
        return (
            "it looks like a systemd calendar, which ontick does not read. Write it as fields, "
            "such as '30 9 * * mon-fri' for 'Mon..Fri 09:30', with days='both' if it has a date and a weekday"
        )
    if len(words) < 8 and re.search(r"\bTZ=|\bCRON_TZ=|\s(?:UTC|GMT|[A-Z][a-z]{3,}/[A-Z][\w/]+)\s*$", text):
        return "give the zone as time_zone, apart from the expression"
    return None


def _dialect_of(phrase: str, words: list[str]) -> Dialect | None:
    if re.match(r"(?:cron|rate|at) ?\(", phrase):
        return "aws"
    if re.match(r"(?:cron_)?tz=", phrase):
        return "kubernetes" if len(words) == 6 or " @" in phrase else None
    # Both AWS and Quartz need a '?' in the date or the weekday, so its place tells them apart.
    marks = [index for index, word in enumerate(words) if word == "?"]
    ends_in_year = bool(re.match(r"\*|[0-9]{4}", words[-1] if words else ""))
    if len(words) == 6 and marks in ([2], [4]) and ends_in_year:
        return "aws"
    if marks in ([3], [5]) and (len(words) == 6 or (len(words) == 7 and ends_in_year)):
        # Six such fields are ontick's too, so Quartz is named only for what is Quartz's alone.
        return "quartz" if len(words) == 7 or re.search(r"l-[0-9]+w", phrase) or _is_quartz(phrase) else None
    return None


def _is_quartz(text: str) -> bool:
    try:
        parse(translate(text, "quartz").source, "either")
    except CronError:
        return False
    return True


def _in_dialect(text: str, dialect: Dialect) -> str:
    origin = f"it looks like one from {SYSTEMS[dialect]}"
    try:
        source, days, zone = translate(text, dialect)
        parse(source, days)
    except CronError as error:
        return f"{origin}, but {error}"
    return f"{origin}; write {Translation(source, days, zone or default_zone(dialect))}"


def other_readings(text: str) -> Iterator[str]:
    """For six fields that ontick accepts: a remark if Quartz or Spring would read the weekdays otherwise."""
    if len(split(text)) != 6:
        return
    for dialect, difference in _WEEKDAY_DIFFERENCES.items():
        try:
            translation = translate(text, dialect)
            theirs, ours = parse(translation.source, "both"), parse(text, "both")
        except CronError:
            continue
        if theirs != ours:
            meaning = describe(theirs)
            yield (
                f"{SYSTEMS[dialect]} {difference}, and would run it {meaning[0].lower()}{meaning[1:]}; "
                f"if it comes from there, write {translation}"
            )
