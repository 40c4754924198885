"""The percent signs of a crontab's command, which cron acts on and supercronic does not."""

import re

_UP_TO_PERCENT = re.compile(r"((?:[^\\%]++|\\.?)*+)(?:%(.*))?")
_QUOTING = re.compile(r"""\$\(|[\\'"`()]""")
_MEANINGS = {"\\%": "%", "%": "\n"}
_OPENS_WITHIN = {"'": (), '"': ("$(", "`")}  # what can begin a nested part between these quotes
_OPENS_ELSEWHERE = ("$(", "`", "(", "'", '"')
_OPENER = {")": "(", '"': '"', "`": "`", "'": "'"}


def split_at_percent(text: str) -> tuple[str, str | None]:
    r"""The command and its input, as cron has them: each further % is a newline, and `\%` is a plain %."""
    found = _UP_TO_PERCENT.fullmatch(text)
    assert found
    command, stdin = found.groups()
    if stdin:
        stdin = _unescaped(stdin).removesuffix("\n") + "\n"
    return _unescaped(command), stdin


def _unescaped(text: str) -> str:
    return re.sub(r"\\.|%", lambda found: _MEANINGS.get(found[0], found[0]), text)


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


def _has_quoted_escape(command: str) -> bool:
    r"""Whether some `\%` is between quotes. Anywhere else a shell drops the backslash, just as cron does."""
    unclosed = [""]
    at = 0
    while found := _QUOTING.search(command, at):
        mark = found[0]
        at = found.end()
        inside = unclosed[-1]
        if mark == "\\":
            if inside in ("'", '"') and command.startswith("%", at):
                return True
            if inside != "'":
                at += 1  # past the character that it escapes
        elif inside == _OPENER.get(mark):
            unclosed.pop()
        elif mark in _OPENS_WITHIN.get(inside, _OPENS_ELSEWHERE):
            unclosed.append(mark[-1])
    return False
