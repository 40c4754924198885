"""Where cron and supercronic read one schedule or command differently."""

import re
from typing import Literal, TypeAlias, get_args

from ontick.errors import CronError, did_you_mean
from ontick.schedule import CronTime, vixie_cron_time

Dialect: TypeAlias = Literal["cron", "supercronic"]

HOW_TO_CHOOSE = (
    "choose with --dialect, or with the comment '# ontick: dialect=cron' or '# ontick: dialect=supercronic'"
)

_UP_TO_PERCENT = re.compile(r"((?:[^\\%]++|\\.?)*+)(?:%(.*))?")
_QUOTING = re.compile(r"""\$\(|[\\'"`()]""")
_OPENER = {")": "(", '"': '"', "`": "`", "'": "'"}


def to_dialect(name: object) -> Dialect:
    """The name, checked."""
    dialects: tuple[Dialect, ...] = get_args(Dialect)
    for dialect in dialects:
        if str(name).lower() == dialect:
            return dialect
    raise CronError(
        f"a crontab's dialect is cron or supercronic, not {name!r:.40}{did_you_mean(str(name), dialects)}"
    )


def read_schedule(text: str, dialect: Dialect | None) -> CronTime:
    """The schedule under the dialect's rule for a date with a weekday. With no dialect, that is cron's."""
    words = text.split()
    if dialect != "supercronic" or len(words) not in (5, 6) or text[0] == "@":
        return vixie_cron_time(text)
    *times, date, month, weekday = words
    if re.search(r"(?<!\d)0-7", weekday):
        raise CronError("supercronic reads the weekdays 0-7 as Sunday alone; write 0 for that, or else *")
    if _is_wildcard(date) or _is_wildcard(weekday) or "*" not in (date[0], weekday[0]):
        return vixie_cron_time(text)
    # Supercronic takes `*/2` as the range that it stands for, and cron's rule for ranges is its own.
    date, weekday = re.sub(r"^\*", "1-31", date), re.sub(r"^\*", "0-6", weekday)
    return vixie_cron_time(" ".join([*times, date, month, weekday]))


def day_rule_hint(text: str) -> str | None:
    """For a schedule such as `0 9 */2 * 1`, which cron and supercronic run on different days."""
    words = text.split()
    if len(words) not in (5, 6) or text[0] == "@":
        return None
    date, weekday = words[-3], words[-1]
    if "*" not in (date[0], weekday[0]) or _is_wildcard(date) or _is_wildcard(weekday):
        return None
    return (
        "as in cron, both the date and the weekday must match, since one of them starts with *, "
        f"where supercronic runs when either does; {HOW_TO_CHOOSE}"
    )


def split_at_percent(text: str) -> tuple[str, str | None]:
    r"""The command and its input, as cron has them: each further % is a newline, and `\%` is a plain %."""
    found = _UP_TO_PERCENT.fullmatch(text)
    assert found
    command, stdin = (
        part and re.sub(r"\\.|%", lambda each: {"\\%": "%", "%": "\n"}.get(each[0], each[0]), part)
        for part in found.groups()
    )
    return command, stdin and stdin.removesuffix("\n") + "\n"


def percent_difference(command: str) -> str | None:
    """How cron and supercronic differ over the command's percent signs, without quoting any of it."""
    if split_at_percent(command)[1] is not None:
        return (
            "cron ends the command at its first % and gives it the rest as input, "
            "where supercronic passes it whole to the shell"
        )
    if _has_quoted_escape(command):
        return r"cron reads \% between quotes as %, where supercronic keeps the backslash"
    return None


def _is_wildcard(field: str) -> bool:
    return not {"*", "?"}.isdisjoint(field.split(","))


def _has_quoted_escape(command: str) -> bool:
    r"""Whether some `\%` is between quotes. Anywhere else a shell drops the backslash, just as cron does."""
    unclosed, at = [""], 0
    while found := _QUOTING.search(command, at):
        mark, at, inside = found[0], found.end(), unclosed[-1]
        if mark == "\\":
            if inside in ("'", '"') and command.startswith("%", at):
                return True
            at += inside != "'"
        elif inside == _OPENER.get(mark):
            unclosed.pop()
        elif inside != "'" and mark in (("$(", "`") if inside == '"' else ("$(", "`", "(", "'", '"')):
            unclosed.append(mark[-1])
    return False
