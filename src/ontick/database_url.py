"""Database URLs: reading them, filling in `${NAME}`, and keeping their passwords out of every message.

In a malformed URL there is no telling which part is the password, so no error here quotes any of it.
"""

import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote

from ontick.errors import CronError, needs_extra
from ontick.masking import remember

if TYPE_CHECKING:
    import psycopg

_LONGEST = 65536
_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_URL = re.compile(
    r"(?P<engine>[A-Za-z]\w*)(?:\+(?P<driver>\w+))?://"
    r"(?:(?P<user>[^:/@?]*)(?::(?P<password>(?:(?!\?\w+=)[^/@])*))?@)?"
    r"(?P<hosts>[^/?]*)(?:/(?P<path>[^?]*))?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::[0-9]{0,5})?")
_MAY_HOLD_AT = re.compile(r"(?:user|password|host|passfile|application_name|ssl[a-z]+)=")
_PUBLIC_OPTIONS = ("host", "port", "dbname", "user")
_FILE_ENGINES = ("sqlite", "duckdb")
_ESCAPING = "special characters in a password must be percent-encoded, or supplied as ${NAME}"


class DatabaseUrl:
    """A URL as the user wrote it. Its form is checked at once; variables are read at each `expand()`."""

    __slots__ = ("_fixed", "_text")

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise CronError(f"a database URL must be text, not {type(text).__name__}")
        self._text = text = text.strip()
        self._fixed = None
        if len(text) > _LONGEST:
            raise _malformed(f"it is longer than {_LONGEST} characters")
        if "${" not in text:
            self._fixed = ParsedUrl(text)
        elif "${" in _VARIABLE.sub("", text):
            raise _malformed("a variable must be written ${NAME}, with letters, digits and underscores")
        elif not text.startswith("${"):
            ParsedUrl(_VARIABLE.sub("0", text))  # a stand-in that is valid anywhere, even as a port

    @property
    def has_variables(self) -> bool:
        return self._fixed is None

    @property
    def unset_variables(self) -> list[str]:
        return [name for name in _VARIABLE.findall(self._text) if name not in os.environ]

    def expand(self) -> "ParsedUrl":
        """The URL with the environment's present values filled in."""
        return self._fixed or ParsedUrl(_VARIABLE.sub(self._value_of, self._text).strip())

    def _value_of(self, variable: re.Match[str]) -> str:
        value = os.environ.get(variable[1])
        if value is None:
            raise CronError(f"the database URL uses {variable[0]}, which is not set in the environment")
        remember(value, variable[1])
        # What stands before the variable says which part of the URL it is in, and so what to escape.
        before, after = self._text[: variable.start()], self._text[variable.end() :]
        if re.search(r"[?&]\w+=[^&]*\Z", before) or re.search(r":///[^?]*\Z", before):
            return quote(value, safe="/:")
        if re.search(r"://[^/@]*\Z", before) and re.match(r"[^/@]*@", after):
            if ":" not in before.partition("://")[2]:
                return quote(value, safe=":")
            remember(value, "password")
            return quote(value, safe="")
        if value.startswith("/") and before.endswith(("@", "://")):
            return quote(value, safe="")  # a socket's directory, as the host
        return value

    def __str__(self) -> str:
        if self._fixed:
            return str(self._fixed)
        if _VARIABLE.fullmatch(self._text):
            return self._text
        return "***" if self._text.startswith("${") else _without_secrets(self._text)

    def __repr__(self) -> str:
        return f"DatabaseUrl({str(self)!r})"


class ParsedUrl:
    """A well-formed URL with no variables left in it. Only `reveal()` and `options` give away secrets."""

    __slots__ = ("_rest", "driver", "engine", "hosts", "options", "path")

    def __init__(self, text: str) -> None:
        parts = _URL.fullmatch(text)
        if not parts or not text.isprintable():
            raise _malformed("it must look like postgresql://user@host/name or sqlite:///file")
        engine = parts["engine"].lower()
        self.engine = "postgresql" if engine == "postgres" else engine
        self.driver: str | None = parts["driver"]
        self.hosts = unquote(parts["hosts"])
        self.path = unquote(parts["path"] or "")
        self.options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
        self._rest = text.partition("://")[2]
        if self.engine in _FILE_ENGINES:
            if self._rest and not self._rest.startswith(("/", "?")):
                raise _malformed(f"write {engine}:///relative/path or {engine}:////absolute/path")
            return
        # A stray @ further on is the sign of a password that has spilt into the host and beyond.
        if (
            not all(_HOST.fullmatch(host) for host in parts["hosts"].split(","))
            or "@" in (parts["path"] or "")
            or any("@" in pair and not _MAY_HOLD_AT.match(pair) for pair in (parts["query"] or "").split("&"))
        ):
            raise _malformed(f"its host or port cannot be read; {_ESCAPING}")
        if parts["path"] is None and parts["query"]:  # else libpq would take an @ in an option for the user's
            self._rest = f"{self._rest[: -len(parts['query']) - 1]}/?{parts['query']}"

    def reveal(self, scheme: str | None = None) -> str:
        """The whole URL, password included, to hand to a driver; `scheme` replaces its own."""
        own = f"{self.engine}+{self.driver}" if self.driver else self.engine
        return f"{scheme or own}://{self._rest}"

    def __str__(self) -> str:
        return _without_secrets(self.reveal())

    def __repr__(self) -> str:
        return f"ParsedUrl({str(self)!r})"


def redact(text: str) -> str:
    """Any text that was meant as a URL, in a form that is safe to show. Never raises."""
    try:
        return str(DatabaseUrl(text))
    except CronError:
        return "***"


def connect(url: DatabaseUrl | ParsedUrl | str, **options: Any) -> "psycopg.Connection[Any]":
    """Open a PostgreSQL connection, whichever `+driver` the URL names. `options` go to psycopg."""
    with needs_extra("postgres"):
        import psycopg

    if not isinstance(url, DatabaseUrl | ParsedUrl):
        url = DatabaseUrl(url)
    if isinstance(url, DatabaseUrl):
        url = url.expand()
    if url.engine != "postgresql":
        raise CronError(f"this needs a postgresql:// URL, not {url}")
    if "connect_timeout" not in url.options and "PGCONNECT_TIMEOUT" not in os.environ:
        options.setdefault("connect_timeout", 10)
    options.setdefault("prepare_threshold", None)  # prepared statements collide behind PgBouncer
    failure: Exception
    try:
        return psycopg.connect(url.reveal("postgresql"), **options)
    except (psycopg.ProgrammingError, UnicodeError):
        failure = _malformed(f"it has an unknown option, a space or a stray % sign; {_ESCAPING}")
    except psycopg.OperationalError as error:
        failure = type(error)(str(error))
    # Raised out here so that it has no link to the driver's error, whose text or `pgconn` has the password.
    raise failure


def _without_secrets(text: str) -> str:
    """Keep the parts that say where the database is. Any other option could be a key or a token."""
    parts = _URL.fullmatch(text)
    if not parts:
        return "***"
    if parts["query"] is not None:
        pairs = parts["query"].split("&")
        public = [pair for pair in pairs if pair.partition("=")[0] in _PUBLIC_OPTIONS]
        text = text[: parts.start("query")] + "&".join(public if public == pairs else [*public, "***"])
    if parts["password"] is not None:
        text = f"{text[: parts.start('password')]}***{text[parts.end('password') :]}"
    return text


def _malformed(reason: str) -> CronError:
    return CronError(f"the database URL is malformed: {reason}")
