"""The users and programs that a crontab's lines name, looked up on this host."""

import os
import re
import shutil
import sys
from functools import cache

_NAME_AND_MORE = re.compile(r"([A-Za-z_][\w.-]*+)[ \t]+((\S+).*)")
_BEGINS_A_SCRIPT = re.compile(r"(?:if|for|while|cd|\[\[?|\{|\.|test(?= +[-!])|command(?= +-))\s|\(|\w+=\$\(")
_PROGRAM = re.compile(r"[\w/][\w./+-]*+(?![^\s;|&])")
_SHELL_WORDS = {
    *("alias", "builtin", "case", "cd", "command", "declare", "echo", "eval", "exec", "exit", "export"),
    *("false", "for", "function", "hash", "if", "kill", "let", "printf", "pushd", "pwd", "read", "set"),
    *("shopt", "source", "test", "time", "trap", "true", "type", "ulimit", "umask", "unset", "until"),
    *("wait", "while"),
}
_NEVER_PROGRAMS = {"root", "www-data", "nobody"}


class Host:
    """This host's users and programs. It remembers its look-ups, so make one for each reading of a file."""

    def __init__(self) -> None:
        self.has_user = cache(_has_user)
        self._which = cache(self._find)
        self._searched = cache(_existing_directories)

    def leading_user(self, command: str, search_path: str | None) -> str | None:
        """The first word, if it may well be a user. Some words, such as `postgres`, are programs too."""
        found = _NAME_AND_MORE.match(command)
        if not found or found[1] in _SHELL_WORDS:
            return None
        word, rest, second = found.groups()
        if word in _NEVER_PROGRAMS:
            return word
        is_user = self.has_user(word)
        is_program = bool(self._which(word, search_path))
        if is_user == is_program:  # It is both or neither, so what follows it must tell.
            is_user = bool(_BEGINS_A_SCRIPT.match(rest) or self._which(second, search_path))
        return word if is_user else None

    def missing_program(self, command: str, search_path: str | None) -> str | None:
        """The first word, if it is plainly the name or absolute path of a program that is not there."""
        found = _PROGRAM.match(command)
        if not found or os.name == "nt":
            return None
        program = found[0]
        is_relative_path = "/" in program and not program.startswith("/")
        if program in _SHELL_WORDS or is_relative_path or self._which(program, search_path):
            return None
        return program

    def _find(self, program: str, search_path: str | None) -> str | None:
        return shutil.which(program, path=self._searched(search_path))


def _existing_directories(search_path: str | None) -> str:
    """A PATH without what is not there, which would be tried again for each program."""
    directories = os.get_exec_path(None if search_path is None else {"PATH": search_path})
    return os.pathsep.join(filter(os.path.isdir, dict.fromkeys(directories)))


def _has_user(name: str) -> bool:
    if sys.platform == "win32":
        return False
    import pwd

    try:
        return bool(pwd.getpwnam(name))
    except (KeyError, UnicodeError):
        return False
