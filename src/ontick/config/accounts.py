"""Telling the user column of a system crontab from the first word of a command."""

import getpass
import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path

_NAME_AND_MORE = re.compile(r"([A-Za-z_][\w.-]*)[ \t]+((\S+).*)")
_BEGINS_A_SCRIPT = re.compile(r"(?:if|for|while|cd|\[\[?|\{|\.|test(?= +[-!])|command(?= +-))\s|\(|\w+=\$\(")
_SHELL_WORDS = {
    *("case", "cd", "command", "eval", "exec", "export", "for", "if", "set", "source"),
    *("time", "trap", "ulimit", "umask", "unset", "until", "while"),
}
_NEVER_PROGRAMS = {"root", "www-data", "nobody"}


class Accounts:
    """Remembers its look-ups, so make one for each reading of a file."""

    def __init__(self, crontab: Path) -> None:
        self._is_system_file = crontab.parent.name == "cron.d" or crontab == Path("/etc/crontab")
        self._exists = cache(_exists)
        self._which = cache(shutil.which)

    def leading_user(self, command: str, search_path: str | None) -> str | None:
        """The first word, if it may well be a user. Some words, such as `postgres`, are programs too."""
        found = _NAME_AND_MORE.match(command)
        if not found or found[1] in _SHELL_WORDS:
            return None
        word, rest, second = found.groups()
        if self._is_system_file or word in _NEVER_PROGRAMS:
            return word
        is_account, is_program = self._exists(word), bool(self._which(word, path=search_path))
        if is_account != is_program:
            return word if is_account else None
        return word if _BEGINS_A_SCRIPT.match(rest) or self._which(second, path=search_path) else None


def own_account() -> str:
    if sys.platform == "win32":
        return getpass.getuser()
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container may run under a number that has no name
        return str(os.geteuid())


def _exists(account: str) -> bool:
    if sys.platform == "win32":
        return False
    import pwd

    try:
        return bool(pwd.getpwnam(account))
    except KeyError:
        return False
