"""Reading a command line without a shell. Messages never quote the line, which may hold a password."""

import os
import re
import shlex
from functools import lru_cache

from ontick.errors import CronError

# A lone & or ; inside a word is left alone: URLs and connection strings have them. So is the # of '#tag'.
_SHELL_SYNTAX = re.compile(r"\|\|?|&&|>>?|<|`|\$\(|[&;](?!\S)|(?<!\S)[&;]|(?<!\S)#(?!\S)|\n")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SIMPLE_WORD = r"""(?:[^\s'"\\`(){}]|'[^']*'|"[^"\\`(]*")*+"""
_FIRST_PROGRAM = re.compile(
    rf"\s*(?:(?:\w+={_SIMPLE_WORD}|cd\s+{_SIMPLE_WORD}\s*&&|exec)\s+)*+([\w./\\:~+-]+)(?![^\s;|&<>])"
)


def split(line: str, escape: str) -> list[str]:
    """Split at unquoted spaces, refusing what only a shell could carry out."""
    line = line.strip()
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", escape
    try:
        words = list(lexer)
    except ValueError as error:
        raise CronError(f"the command cannot be split into words: {str(error).lower()}") from None
    quoted = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\[^\r\n]""" if escape else r"""'[^']*'|"[^"]*\""""
    if found := _SHELL_SYNTAX.search(re.sub(quoted, "_", line, flags=re.DOTALL)):
        raise CronError(
            f"the command has an unquoted {found[0]!r}, which only a shell understands; "
            "use ShellCommand(..., shell=True) or the option 'shell', or quote it to pass it as text"
        )
    if _ASSIGNMENT.match(line):
        raise CronError("the command starts by setting a variable; use ShellCommand's env, or shell=True")
    if not words[0].strip():
        raise CronError("command is empty")
    return words


@lru_cache(maxsize=1024)
def program_name(path: str) -> str:
    """A program's name without its directory."""
    return os.path.basename(path) or path  # noqa: PTH119 (a Path costs several times more)


def first_program(script: str) -> str | None:
    """The name of the program that a shell script begins with, if that is plain to see."""
    found = _FIRST_PROGRAM.match(script)
    return program_name(found[1]) if found else None
