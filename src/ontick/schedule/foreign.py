"""Recognising other systems' schedules when no dialect is named, for errors and hints."""

import re
from collections.abc import Iterator

from ontick.errors import CronError
from ontick.schedule.describe import describe
from ontick.schedule.dialects import SYSTEMS, Dialect, default_zone, translate
from ontick.schedule.parser import parse, split

_DIFFERENCES: dict[Dialect, str] = {
    "quartz": "counts weekdays from 1 for Sunday",
    "spring": "reads these weekdays otherwise",
    "croniter": "has the seconds last",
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
    if phrase == "weekly":
        return "write '0 0 * * mon' for systemd's weekly, or '@weekly' for cron's, which is on Sunday"
    if len(words) == 5 and any(re.match(r"h(?:$|[(/,])", word) for word in words):
        return (
            "'H' is Jenkins's, which picks a value from the job's name; read it with the dialect "
            "'jenkins' and that name as the seed, or spread runs with the jitter option"
        )
    dialect = _dialect_of(phrase, words)
    if dialect:
        return _in_dialect(text, dialect)
    if len(words) < 8 and re.search(r"\bTZ=|\bCRON_TZ=|\s(?:UTC|GMT|[A-Z][a-z]{3,}/[A-Z][\w/]+)\s*$", text):
        return "give the zone as time_zone, apart from the expression"
    return None


def _dialect_of(phrase: str, words: list[str]) -> Dialect | None:
    if re.match(r"(?:cron|rate|at) ?\(", phrase):
        return "aws"
    if re.match(r"(?:cron_)?tz=", phrase) and (len(words) == 6 or " @" in phrase):
        return "kubernetes"
    if len(phrase) < 200 and re.fullmatch(_SYSTEMD, phrase):
        return "systemd"
    # Both AWS and Quartz need a '?' in the date or the weekday, so its place tells them apart.
    marks = [index for index, word in enumerate(words) if word == "?"]
    ends_in_year = bool(re.search(r" (?:\*|[0-9]{4})\S*$", phrase))
    if len(words) == 6 and marks in ([2], [4]) and ends_in_year:
        return "aws"
    if len(words) == 7 and marks in ([3], [5]) and ends_in_year:
        return "quartz"
    if len(words) == 6 and marks in ([3], [5]):
        # Six such fields are ontick's too, so Quartz is named only for what is Quartz's alone.
        if re.search(r"l-[0-9]+w", phrase) or _runs_in(phrase, "quartz"):
            return "quartz"
    elif _may_end_in_seconds(words) and _runs_in(phrase, "croniter"):
        return "croniter"
    return None


def _may_end_in_seconds(words: list[str]) -> bool:
    """Whether six fields make more sense as croniter reads them, with the seconds last.

    Its date is mostly `*`, which would here be every hour. Few mean that only on Sundays, or in one month.
    """
    if len(words) != 6 or words[2] != "*":
        return False
    month, last = words[4:]
    is_in_some_months = re.fullmatch(r"[0-7,-]+", month) and re.fullmatch(r"[0-9]", last)
    return bool(is_in_some_months or re.fullmatch(r"0|[0-9]{2}|[*0]/[0-9]+", last))


def _runs_in(text: str, dialect: Dialect) -> bool:
    try:
        return translate(text, dialect).source != "@never"
    except CronError:
        return False


def _in_dialect(text: str, dialect: Dialect) -> str:
    origin = f"it looks like one from {SYSTEMS[dialect]}"
    if dialect == "croniter":
        origin += ", whose seconds come last"
    try:
        translation = translate(text, dialect)
        parse(translation.source, translation.days)
    except CronError as error:
        return f"{origin}, but {error}"
    return f"{origin}; write {translation._replace(zone=translation.zone or default_zone(dialect))}"


def other_readings(text: str) -> Iterator[str]:
    """For six fields that ontick accepts: a remark for each system that would run them at other times."""
    words = split(text)
    if len(words) != 6:
        return
    for dialect, difference in _DIFFERENCES.items():
        if dialect == "croniter" and not _may_end_in_seconds(words):
            continue
        try:
            translation = translate(text, dialect)
            theirs, ours = parse(translation.source, "both"), parse(text, "both")
        except CronError:
            continue
        if theirs != ours and translation.source != "@never":
            meaning = describe(theirs)
            yield (
                f"{SYSTEMS[dialect]} {difference}, and would run it {meaning[0].lower()}{meaning[1:]}; "
                f"if it comes from there, write {translation}"
            )
