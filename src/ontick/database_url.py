"""Database URLs: from what the user wrote to what a driver takes, with passwords kept out of every message.

In a malformed URL there is no telling which part is the password, so no error here quotes any of it.
"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlencode

from ontick.errors import CronError, did_you_mean, needs_extra
from ontick.masking import remember

if TYPE_CHECKING:
    import psycopg

CONNECT_TIMEOUT = 10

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
# Without these, a connection to a host that has vanished would hang for two hours, and not half a minute.
KEEPALIVES = {
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
# Options in a SQLAlchemy URL that tune the application's own driver, and mean nothing to ours.
_FOR_OTHER_DRIVERS = {
    "postgresql": (
        "async_fallback", "command_timeout", "max_cacheable_statement_size", "max_cached_statement_lifetime",
        "prepare_threshold", "prepared_statement_cache_size", "statement_cache_size", "timeout",
    ),
    "sqlite": ("async_fallback", "cached_statements", "check_same_thread", "detect_types", "isolation_level"),
}  # fmt: skip


class DatabaseUrl:
    """A URL as the user wrote it. Its form is checked at once; variables are read at each `expand()`."""

    __slots__ = ("_fixed", "_text")

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise CronError(f"a database URL must be text, not {type(text).__name__}")
        text = text.strip()
        self._text = text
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
        before = self._text[: variable.start()]
        after = self._text[variable.end() :]
        is_in_option = re.search(r"[?&]\w+=[^&]*\Z", before)
        is_in_file_path = re.search(r":///[^?]*\Z", before)
        if is_in_option or is_in_file_path:
            return quote(value, safe="/:")
        is_in_login = re.search(r"://[^/@]*\Z", before) and re.match(r"[^/@]*@", after)
        if is_in_login:
            is_password = ":" in before.partition("://")[2]
            if not is_password:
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
    """A well-formed URL with no variables left in it. `reveal()`, `query` and `options` give away secrets."""

    __slots__ = ("_rest", "driver", "engine", "hosts", "options", "path", "query")

    def __init__(self, text: str) -> None:
        parts = _URL.fullmatch(text)
        if not parts or not text.isprintable() or "%00" in text:
            raise _malformed("it must look like postgresql://user@host/name or sqlite:///file")
        engine = parts["engine"].lower()
        self.engine = "postgresql" if engine == "postgres" else engine
        self.driver: str | None = parts["driver"]
        self.hosts = unquote(parts["hosts"])
        self.path = unquote(parts["path"] or "")
        self.query = parts["query"] or ""
        self.options = self._read_options(self.query)
        self._rest = text.partition("://")[2]
        if self.engine in _FILE_ENGINES:
            if self._rest and not self._rest.startswith(("/", "?")):
                raise _malformed(f"write {engine}:///relative/path or {engine}:////absolute/path")
            return
        has_valid_hosts = all(_HOST.fullmatch(host) for host in parts["hosts"].split(","))
        if not has_valid_hosts or _has_stray_at(parts["path"] or "", self.query):
            raise _malformed(f"its host or port cannot be read; {_ESCAPING}")
        # With no slash before the options, libpq would take an @ in one of them for the end of the login.
        if parts["path"] is None and self.query:
            address = self._rest.removesuffix(f"?{self.query}")
            self._rest = f"{address}/?{self.query}"

    def _read_options(self, query: str) -> dict[str, str]:
        options: dict[str, str] = {}
        for name, _, value in (pair.partition("=") for pair in query.split("&") if pair):
            # SQLAlchemy writes a space as +, which libpq takes literally. No server option starts with -c+.
            is_libpq = self.engine == "postgresql" and not self.driver and not value.startswith("-c+")
            value = unquote(value) if is_libpq else unquote_plus(value)
            if name in ("host", "port") and name in options:  # SQLAlchemy repeats what libpq lists
                value = f"{options[name]},{value}"
            if name not in _FOR_OTHER_DRIVERS.get(self.engine, ()):
                options[name] = value
        return options

    def reveal(self, scheme: str | None = None) -> str:
        """The whole URL, password included, to hand to a driver; `scheme` replaces its own."""
        own = f"{self.engine}+{self.driver}" if self.driver else self.engine
        return f"{scheme or own}://{self._rest}"

    def __str__(self) -> str:
        return _without_secrets(self.reveal())

    def __repr__(self) -> str:
        return f"ParsedUrl({str(self)!r})"


def _has_stray_at(path: str, query: str) -> bool:
    """An @ after the host is the sign of a password that has spilt over, unless its option may hold one."""
    return "@" in path or any("@" in pair and not _MAY_HOLD_AT.match(pair) for pair in query.split("&"))


def from_sqlalchemy(url: Any) -> str:
    """A SQLAlchemy URL as text. Its own rendering leaves spaces, and in some versions %, unescaped."""
    login = quote(url.username or "", safe="")
    if url.password is not None:
        login += ":" + quote(str(url.password), safe="")
    host = f"[{url.host}]" if ":" in (url.host or "") else quote(url.host or "", safe=",")
    server = host
    if url.port:
        server = f"{server}:{url.port}"
    if login:
        server = f"{login}@{server}"
    query = urlencode(url.query, doseq=True, safe="/:", quote_via=quote)
    return f"{url.drivername}://{server}/{quote(url.database or '', safe='/:')}?{query}".removesuffix("?")


def redact(text: str) -> str:
    """Any text that was meant as a URL, in a form that is safe to show. Never raises."""
    try:
        return str(DatabaseUrl(text))
    except CronError:
        return "***"


def connect(url: DatabaseUrl | ParsedUrl | str, **options: Any) -> "psycopg.Connection[Any]":
    """Open a PostgreSQL connection, whichever `+driver` the URL names. `options` override the URL's."""
    with needs_extra("postgres"):
        import psycopg
        from psycopg.conninfo import conninfo_to_dict, make_conninfo

    if not isinstance(url, DatabaseUrl | ParsedUrl):
        url = DatabaseUrl(url)
    if isinstance(url, DatabaseUrl):
        url = url.expand()
    if url.engine != "postgresql":
        raise CronError(f"this needs a postgresql:// URL, not {url}")
    # Prepared statements collide behind PgBouncer.
    defaults: dict[str, Any] = {**KEEPALIVES, "prepare_threshold": None}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = CONNECT_TIMEOUT
    address = url.reveal("postgresql").removesuffix(url.query).replace(" ", "%20")
    failure: Exception
    try:
        parameters = conninfo_to_dict(make_conninfo(address, **_libpq_options(url)))
        return psycopg.connect(**{**defaults, **parameters, **options})
    except (psycopg.ProgrammingError, UnicodeError):
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        # An option is named only if it could not be the rest of a password that has an unescaped ? or &.
        may_be_secret = "@" in url.query or "password" in url.query.lower()
        unknown = [] if may_be_secret else sorted(_libpq_options(url).keys() - known)
        cause = f"libpq has no option {unknown[0]!r:.40}" if unknown else ""
        failure = _malformed(cause or f"it has an unknown option or a stray % sign; {_ESCAPING}")
    except psycopg.OperationalError as error:
        failure = type(error)(str(error))
    # Raised out here so that it has no link to the driver's error, whose text or `pgconn` has the password.
    raise failure


def hang_up(connection: "psycopg.Connection[Any]") -> None:
    """Cut a connection from another thread, which frees whoever is waiting for a server that is silent."""
    import socket

    with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line:
        line.shutdown(socket.SHUT_RDWR)


def _libpq_options(url: ParsedUrl) -> dict[str, str]:
    """A URL's options, with those in the forms of asyncpg and SQLAlchemy translated."""
    options = dict(url.options)
    ssl = options.pop("ssl", "").lower()
    if ssl:
        options.setdefault("sslmode", {"true": "require", "false": "disable"}.get(ssl, ssl))
    names = []
    ports = []
    for host in options.get("host", "").split(","):
        with_port = re.fullmatch("([^:]*):([0-9]+)", host)
        name, port = with_port.groups() if with_port else (host, "")
        names.append(name)
        ports.append(port)
    if any(ports):
        options |= {"host": ",".join(names), "port": ",".join(ports)}
    return options


class SqliteTarget(NamedTuple):
    """What a SQLite URL asks for."""

    file: Path | None
    """None for a database in memory."""
    uri: str
    """For `sqlite3.connect(uri, uri=True)`."""
    timeout: float


def sqlite_target(url: ParsedUrl, directory: Path, timeout: float) -> SqliteTarget:
    """Read a SQLite URL as SQLAlchemy would, with a relative path in `directory` and a default `timeout`."""
    options = dict(url.options)
    path = url.path
    try:
        timeout = float(options.pop("timeout", timeout))
    except ValueError:
        raise CronError("the timeout in a SQLite URL must be a number of seconds") from None
    if options.pop("uri", "").lower() in ("true", "yes", "on", "1"):
        path = re.sub(r"^file:(?://(?:localhost)?(?=/))?", "", path)
    elif options:
        hint = did_you_mean(next(iter(options)), ["timeout", "uri"])
        raise CronError(f"a SQLite URL takes only the option timeout, unless it has uri=true{hint}")
    query = urlencode(options, quote_via=quote)
    if path in ("", ":memory:") or options.get("mode") == "memory" or options.get("vfs") == "memdb":
        return SqliteTarget(None, f"file:{quote(path) or ':memory:'}?{query}", timeout)
    file = directory / path
    # Not `as_uri()`, whose form for a Windows share SQLite refuses.
    address = quote(os.fsencode(file.as_posix().removeprefix("/")), safe="/:")
    return SqliteTarget(file, f"file:///{address}?{query}", timeout)


def _without_secrets(text: str) -> str:
    """Keep the parts that say where the database is. Any other option could be a key or a token."""
    parts = _URL.fullmatch(text)
    if not parts:
        return "***"
    if parts["query"] is not None:
        pairs = parts["query"].split("&")
        public = [pair for pair in pairs if pair.partition("=")[0] in _PUBLIC_OPTIONS]
        if public != pairs:
            public.append("***")
        text = text[: parts.start("query")] + "&".join(public)
    if parts["password"] is not None:
        text = f"{text[: parts.start('password')]}***{text[parts.end('password') :]}"
    return text


def _malformed(reason: str) -> CronError:
    return CronError(f"the database URL is malformed: {reason}")
