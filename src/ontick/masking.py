"""Keeping secrets out of the text that ontick logs, stores, shows or sends."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from ontick.spellings import replace_spellings

MASK = "***"

_SHORTEST_SECRET = 4  # hiding anything shorter would shred ordinary text
_SHORTEST_VALUE = 6  # a port, `app`, `prod` and `false` are shorter
_LONGEST_WORD = 12
_LONGEST_USER_NAME = 20  # a longer one is a token

# These stay text, so that `re` compiles each on first use and not at import.
_SECRET_NAME = r"(?i)pass|pw|secret|token|key|credential"
_SECRET_KEY = r"""(?ix)
    (?: password s? | passwd | passphrase | (?<![a-z]) (?:pass|pwd) | secret s? | token | credential s?
      | authorization | (?:api|access|private|secret) .? key
    ) \d* \Z"""
_IN_A_SECRET_KEY = ("pass", "pwd", "secret", "token", "credential", "authorization", "key")
# A word stands alone after a flag such as -p, an escape such as \n or %20, or a terminal's colour code.
_WORD_START = r"(?:(?<![^\W_])|(?<=-\w)|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[\[\d]m))"
_WORD_END = r"(?![^\W_])"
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

# These are only added to or copied, each in one step, so threads, signal handlers and forks need no lock.
_remembered: set[str] = set()
_from_variables: set[str] = set()  # those of them that came from the environment


def mask(text: str, also: Collection[str] = ()) -> str:
    """The text without its URLs' credentials, settings such as `password=...`, or any remembered value.

    Args:
        text: What is about to be shown or kept.
        also: More values to hide, such as those that `secrets_in` finds in a run's payload.
    """
    if _remembered or also:
        text = hide(text, _remembered.copy().union(also))
    if "@" in text:
        text = re.sub(_URL, _without_credentials, text)
    if "=" in text:
        text = re.sub(_QUERY_VALUE, _without_value, text)
        text = re.sub(_SETTING, _without_value, text)
    return text


def masked_data(value: Any, also: Collection[str] = ()) -> Any:
    """JSON data for display, in the same shape, with its text masked and `***` under secret-named keys.

    Args:
        value: A payload, `meta` or a result.
        also: As for `mask`.
    """
    secrets = {*also, *_secrets_of(value)}

    def masked(leaf: object, is_secret: bool) -> object:
        if leaf is None or leaf == "" or isinstance(leaf, bool):
            return leaf
        if is_secret:
            return MASK
        text = mask(str(leaf), secrets)
        if text == str(leaf):
            return leaf
        return text

    return _map_leaves(value, masked)


def hide_variables(value: Any) -> Any:
    """JSON data with `***` for each known `${NAME}` value in its strings, and nothing else changed."""
    if not _from_variables:
        return value
    secrets = _from_variables.copy()

    def hidden(leaf: object, is_secret: bool) -> object:
        if isinstance(leaf, str):
            return hide(leaf, secrets)
        return leaf

    return _map_leaves(value, hidden)


def secrets_in(*json_texts: str | None) -> Collection[str]:
    """The values under secret-named keys, such as `password`, at any depth of some JSON texts."""
    secrets: set[str] = set()
    for text in json_texts:
        if text and _may_have_secret_key(text):
            import json

            secrets.update(_secrets_of(json.loads(text)))
    return secrets


def remember(value: str, name: str = "") -> None:
    """Have `mask` hide a value from now on, however it is quoted or escaped.

    Args:
        value: A secret. If it is a URL, its password is also hidden wherever that is alone.
        name: The variable that it came from, if any. Unless it is one like `DB_PASSWORD`, a directory or a
            value of under six characters is taken for an ordinary setting, and stays visible.
    """
    if value in _from_variables:
        return
    is_setting = len(value) < _SHORTEST_VALUE or (os.path.isabs(value) and os.path.isdir(value))  # noqa: PTH112, PTH117
    if is_setting and not re.search(_SECRET_NAME, name):
        return
    secrets = _secret_parts(value)
    _remembered.update(secrets)
    if name:
        _from_variables.update(secrets)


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
    for value in sorted(values, key=len, reverse=True):
        if len(value) < _SHORTEST_SECRET:
            break
        if len(value) <= _LONGEST_WORD and (value.isalpha() or value.isdigit()):
            text = replace_spellings(text, value, MASK, _WORD_START, _WORD_END)
        else:
            text = replace_spellings(text, value, MASK)
    return text


def _secret_parts(value: str) -> set[str]:
    """A secret, and each part of it that may be shown without the rest."""
    parts = {value, value.strip()}
    # Output is shown a line at a time, so each long line of a value such as a private key is a secret too.
    parts.update(line.strip() for line in value.splitlines() if len(line.strip()) > _LONGEST_WORD)
    _, separator, rest = value.partition("://")
    url = re.match(_USER_AND_PASSWORD, separator + rest)
    if url and url[2]:
        from urllib.parse import unquote

        parts.update([url[2], unquote(url[2])])
    return {part for part in parts if len(part) >= _SHORTEST_SECRET}


def _may_have_secret_key(json_text: str) -> bool:
    """Most payloads have none, and plain searches show that many times faster than a pattern does."""
    lower = json_text.lower()
    return any(word in lower for word in _IN_A_SECRET_KEY)


def _is_secret_key(key: object) -> bool:
    return isinstance(key, str) and bool(re.search(_SECRET_KEY, key))


def _secrets_of(data: object) -> Iterator[str]:
    """The text and the numbers that are under secret-named keys in JSON data."""
    unread = [(data, False)]
    while unread:
        part, is_secret = unread.pop()
        if isinstance(part, dict):
            unread += [(item, is_secret or _is_secret_key(key)) for key, item in part.items()]
        elif isinstance(part, list | tuple):
            unread += [(item, is_secret) for item in part]
        elif is_secret and part is not None and not isinstance(part, bool):
            yield from _secret_parts(str(part))


def _map_leaves(data: object, change: Callable[[object, bool], object], is_secret: bool = False) -> object:
    """JSON data with `change(leaf, is_under_a_secret_key)` in place of each key and each plain value."""
    if isinstance(data, list | tuple):
        return [_map_leaves(item, change, is_secret) for item in data]
    if not isinstance(data, dict):
        return change(data, is_secret)
    changed: dict[object, object] = {}
    for key, item in data.items():
        new_key = change(key, False)
        if new_key in changed:  # two keys differ only in a secret
            new_key = f"{new_key} ({len(changed) + 1})"
        changed[new_key] = _map_leaves(item, change, is_secret or _is_secret_key(key))
    return changed


def _without_credentials(url: re.Match[str]) -> str:
    found = re.match(_USER_AND_PASSWORD, url[0])
    if not found:
        return url[0]
    user, password = found.groups()
    is_http = url.string.endswith(("http", "https"), 0, url.start())
    if len(user) > _LONGEST_USER_NAME or (user and is_http and not password):
        user = _hidden(user)
    rest = url[0][found.end() :]
    if password is None:
        return f"://{user}@{rest}"
    return f"://{user}:{_hidden(password)}@{rest}"


def _without_value(setting: re.Match[str]) -> str:
    return setting[1] + _hidden(setting[2])


def _hidden(secret: str) -> str:
    """A `${NAME}` that has not been filled in gives nothing away, and tells the reader where to look."""
    if not secret or re.fullmatch(_VARIABLE, secret):
        return secret
    return MASK
