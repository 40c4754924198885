"""Keeping secrets out of the text that ontick logs, stores, shows or sends."""

import os
import re
from collections.abc import Iterable, Mapping

MASK = "***"

_SHORTEST_SECRET = 4  # hiding anything shorter would shred ordinary text
_SHORTEST_VALUE = 6  # a port, `app`, `prod` and `false` are shorter
_LONGEST_WORD = 12
_LONGEST_USER_NAME = 20  # a longer one is a token

# These stay text, so that `re` compiles each on first use and not at import.
_SECRET_NAME = r"(?i)pass|pw|secret|token|key|credential"
_VARIABLE = r"\$\{\w+\}"
_ASSIGNMENT = r"""(?<![\w-])([A-Z_][A-Z0-9_]*+)=(?:'([^']*+)'|"([^"$]*+)"|([^\s'"$;&|`]++))"""
_URL = r"://(?:[^\s\"<>:]++|:(?!//))*+"  # it ends where the next begins, which keeps the search linear
_USER_AND_PASSWORD = r"""(?x) ://([^:/?\#\[]*)
    (?: :(?!\d+[/?\#,'])  # not a port
        ([^@]*+ (?:@[^@/?']*+(?=@))*)  # people leave a password's / and @ unescaped
    )? @"""
_QUERY_VALUE = r"""(?ix)
    ([?&;] (?=[\w.-]*?(?:pass|password|passwd|pwd|secret|token|key|sig|signature|auth)=) [\w.-]++=)
    ([^\s&'"]+)"""
_SETTING = r"""(?ix)
    (= (?: (?<=password=) | (?<=passwd=) | (?<=secret=) | (?<=token=) | (?<=password\ =)\ *+ ))
    (?! (?:\*\*\*|\$\{\w+\})& )  # in a query, and dealt with as such
    ( '(?:[^'\\\n]|\\.)*+'? | "(?:[^"\\\n]|\\.)*+"? | [^\s'"=][^\s'"]* )"""

# Only ever added to or copied, each in one step, so threads, signal handlers and forks need no lock.
_remembered: set[str] = set()


def mask(text: str) -> str:
    """The text without its URLs' credentials, settings such as `password=...`, or any remembered value."""
    if _remembered:
        text = hide(text, _remembered.copy())
    if "@" in text:
        text = re.sub(_URL, _without_credentials, text)
    if "=" in text:
        text = re.sub(_SETTING, _without_value, re.sub(_QUERY_VALUE, _without_value, text))
    return text


def remember(value: str, name: str = "") -> None:
    """Have `mask` hide a value from now on, also where it is percent-encoded or escaped.

    Args:
        value: What a `${NAME}` stood for. If it is a URL, its password is also hidden wherever that is alone.
        name: The variable's name. Unless it is one like `DB_PASSWORD`, a directory or a value of under six
            characters is taken for an ordinary setting, and stays visible.
    """
    if value in _remembered:
        return
    is_setting = len(value) < _SHORTEST_VALUE or (os.path.isabs(value) and os.path.isdir(value))  # noqa: PTH112, PTH117
    if is_setting and not re.search(_SECRET_NAME, name):
        return
    from urllib.parse import quote, quote_plus, unquote

    found = re.match(_USER_AND_PASSWORD, "".join(value.partition("://")[1:]))
    password = (found and found[2]) or ""
    # Output is shown a line at a time, so each long line of a value such as a private key is a secret too.
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) > _LONGEST_WORD]
    for secret in {value, value.strip(), password, unquote(password), *lines}:
        if len(secret) >= _SHORTEST_SECRET:
            raw = os.fsencode(secret)
            _remembered.update([secret, repr(secret)[1:-1], quote(raw), quote(raw, safe=""), quote_plus(raw)])


def remember_variables(words: Iterable[str], env: Mapping[str, str | None]) -> None:
    """Have `mask` hide the variables named like secrets that a command is given, sets or uses."""
    script = " ".join(words)
    used = [(name, os.environ.get(name)) for name in re.findall(r"\$\{?(\w+)", script)]
    assigned = [(name, "".join(forms)) for name, *forms in re.findall(_ASSIGNMENT, script)]
    for name, value in (*env.items(), *used, *assigned):
        if value and name not in ("PWD", "OLDPWD") and re.search(_SECRET_NAME, name):
            remember(value, name)


def hide(text: str, values: Iterable[str]) -> str:
    """The text without these values, apart from any of under four characters.

    A plain word or number is hidden only where it stands alone or follows a flag, as in `-pswordfish`. So the
    password `postgres` leaves `postgresql://` as it is.
    """
    found = [value for value in values if value in text and len(value) >= _SHORTEST_SECRET]
    for value in sorted(found, key=len, reverse=True):
        if len(value) <= _LONGEST_WORD and (value.isalpha() or value.isdigit()):
            text = re.sub(rf"(?:(?<![^\W_])|(?<=-\w)){value}(?![^\W_])", MASK, text)
        else:
            text = text.replace(value, MASK)
    return text


def _without_credentials(url: re.Match[str]) -> str:
    found = re.match(_USER_AND_PASSWORD, url[0])
    if not found:
        return url[0]
    user, password = found.groups()
    is_http = url.string.endswith(("http", "https"), 0, url.start())
    if len(user) > _LONGEST_USER_NAME or (user and is_http and not password):
        user = _hidden(user)
    return f"://{user}{'' if password is None else ':' + _hidden(password)}@{url[0][found.end() :]}"


def _without_value(setting: re.Match[str]) -> str:
    return setting[1] + _hidden(setting[2])


def _hidden(secret: str) -> str:
    """A `${NAME}` that has not been filled in gives nothing away, and tells the reader where to look."""
    return secret if not secret or re.fullmatch(_VARIABLE, secret) else MASK
