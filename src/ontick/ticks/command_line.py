"""Reading a command line without a shell. Messages never quote the line, which may hold a password."""

import os
import re
from functools import lru_cache

from ontick.errors import CronError

# A lone & or ; inside a word is left alone: URLs and connection strings have them. So is the # of '#tag'.
_SHELL_SYNTAX = re.compile(r"\|\|?|&&|>>?|<|`|\$\(|[&;](?!\S)|(?<!\S)[&;]|(?<!\S)#(?!\S)|\n")
_QUOTED = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_QUOTED_OR_ESCAPED = re.compile(r"""'[^']*+'|"(?:\\.|[^"\\])*+"|\\.""", re.DOTALL)
_PLAIN_PATH = re.compile(r"(?!.*://)[^\s=]+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SIMPLE_WORD = r"""(?:[^\s'"\\`(){}]|'[^']*'|"[^"\\`(]*")*+"""
_FIRST_PROGRAM = re.compile(
    rf"\s*+(?:(?:\w+={_SIMPLE_WORD}|cd\s++{_SIMPLE_WORD}\s*+&&|exec)\s+)*+([\w./\\:~+-]+)(?![^\s;|&<>])"
)


def split(line: str, escape: str) -> list[str]:
    """Split at unquoted spaces, refusing what only a shell could carry out.

    The words are those of `shlex.split`, whose time grows with the square of a word's length.
    """
    line = line.strip()
    quoted = _QUOTED_OR_ESCAPED if escape else _QUOTED
    _refuse_open_quote(line, quoted, escape)
    _refuse_shell_syntax(line, quoted)

    def unquote(found: re.Match[str]) -> str:
        text = found[0]
        if text[0] == escape:
            return text[1]
        if text[0] == '"' and escape:
            return re.sub(r'\\(["\\])', r"\1", text[1:-1])
        return text[1:-1]

    words = re.findall(rf"(?s)(?:{quoted.pattern}|[^ \t\r\n])++", line)
    words = [quoted.sub(unquote, word) for word in words]
    if not words[0].strip():
        raise CronError("command is empty")
    return words


def _refuse_open_quote(line: str, quoted: re.Pattern[str], escape: str) -> None:
    unread = re.sub(rf"(?s)\A(?:{quoted.pattern}|[^'\"{re.escape(escape)}])*+", "", line)
    if unread:
        lack = "escaped character" if unread == escape else "closing quotation"
        raise CronError(f"the command cannot be split into words: no {lack}")


def _refuse_shell_syntax(line: str, quoted: re.Pattern[str]) -> None:
    def placeholder(found: re.Match[str]) -> str:
        is_continuation = found[0] in ("\\\n", "\\\r")
        return "\n" if is_continuation else "_"

    syntax = _SHELL_SYNTAX.search(quoted.sub(placeholder, line))
    if syntax:
        raise CronError(
            f"the command has an unquoted {syntax[0]!r}, which only a shell understands; "
            "use ShellCommand(..., shell=True) or the option 'shell', or quote it to pass it as text"
        )
    if _ASSIGNMENT.match(line):
        raise CronError("the command starts by setting a variable; use ShellCommand's env, or shell=True")


def is_plain_path(program: str) -> bool:
    """False for what may be a command line, a variable or a URL that was given as a program by mistake."""
    return bool(_PLAIN_PATH.fullmatch(program))


@lru_cache(maxsize=1024)
def program_name(program: str) -> str:
    """A program's name without its directory, and without any arguments that were written into it."""
    if is_plain_path(program) or os.path.isfile(program):  # noqa: PTH113
        return os.path.basename(program) or program  # noqa: PTH119 (a Path costs several times more)
    return first_program(program) or "command"


def first_program(script: str) -> str | None:
    """The name of the program that a shell script begins with, if that is plain to see."""
    found = _FIRST_PROGRAM.match(script)
    if found and is_plain_path(found[1]):
        return program_name(found[1])
    return None
