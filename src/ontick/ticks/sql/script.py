"""SQL text, cut into statements and grouped into transactions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from ontick.errors import CronError

Params: TypeAlias = Sequence[Any] | Mapping[str, Any]

RUN_TIMES = {"scheduled_at": "timestamptz", "previous_scheduled_at": "timestamptz", "scheduled_date": "date"}
"""The parameters that each run fills in without their being in `params`, and the type of each."""

_ONLY_ROWS = {"SELECT", "WITH", "FROM", "VALUES", "INSERT", "UPDATE", "DELETE", "MERGE"}
_BEGINS = re.compile(r"BEGIN\b|START TRANSACTION\b")
_ENDS = re.compile(r"(?:COMMIT|END|ABORT|ROLLBACK)\b(?!.*\b(?:TO|PREPARED)\b)|PREPARE TRANSACTION\b")
_COMMITS = re.compile(r"(?:COMMIT|END)(?: WORK| TRANSACTION)?")
_COMMON_TEXT = r"""--[^\r\n]*|/\*|'[^']*(?:'|\Z)|"[^"]*(?:"|\Z)"""
POSTGRES_TEXT = (
    r"(?<![\w$])[Ee]'(?:[^'\\]++|\\.|'')*+'?"
    r"|(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)"
    f"|{_COMMON_TEXT}"
)
SQLITE_TEXT = rf"/\*.*?(?:\*/|\Z)|`[^`]*`?|\[[^\]]*\]?|{_COMMON_TEXT}"


class Dialect(NamedTuple):
    """The patterns by which one engine's SQL is read."""

    text: str
    """A comment, a string or a quoted name. A bare `/*` opens a comment that can nest."""
    placeholder: str
    """A parameter, with its `name` or its `number` if it has one."""
    alone: str
    """The start of a statement that cannot run inside a transaction."""
    opens_block: str = "(?!)"
    """The start of a statement whose body holds statements of its own, up to an END."""
    needs_client: str = "(?!)"
    """The start of a statement that would wait for the client to send or take data."""
    casts_times: bool = False
    """Whether each of the `RUN_TIMES` is cast to its type, so that even a NULL has one."""


class Statement(NamedTuple):
    text: str
    code: str
    """`text` with comments and quoted text blanked out, each character still in its place."""
    words: str
    """`code` in capitals with single spaces, for matching."""
    verb: str
    params: Params | None = None
    run_times: tuple[str, ...] = ()
    """The `RUN_TIMES` that it names, and that each run adds to `params`."""

    @property
    def only_touches_rows(self) -> bool:
        return self.verb in _ONLY_ROWS


BEGIN = Statement("BEGIN", "BEGIN", "BEGIN", "BEGIN")
COMMIT = Statement("COMMIT", "COMMIT", "COMMIT", "COMMIT")


def plan(sql: str, params: Params | None, dialect: Dialect) -> list[list[Statement]]:
    """Group a script into batches, each one statement or one transaction from its BEGIN to its end.

    Statements outside the script's own transactions share one of ours, which is broken only by a statement
    that the engine would refuse there.
    """
    statements = list(split(sql, dialect))
    if not statements:
        raise CronError("the SQL has no statement in it")
    batches: list[list[Statement]] = []
    batch: list[Statement] = []
    in_own_transaction = False  # one that the script began

    def close_batch() -> None:
        if len(batch) > 1:
            batches.append([BEGIN, *batch, COMMIT])
        elif batch:
            batches.append(batch.copy())
        batch.clear()

    for statement in _bind(statements, params, dialect):
        if re.match(dialect.needs_client, statement.words):
            raise CronError("scheduled SQL has no STDIN or STDOUT to COPY with; name a file instead")
        if not in_own_transaction and _COMMITS.fullmatch(statement.words):
            close_batch()
        elif _ENDS.match(statement.words) and not statement.words.endswith("AND CHAIN"):
            if not in_own_transaction:
                batch.insert(0, BEGIN)
            batches.append([*batch, statement])
            batch.clear()
            in_own_transaction = False
        elif in_own_transaction:
            batch.append(statement)
        elif _BEGINS.match(statement.words):
            close_batch()
            batch.append(statement)
            in_own_transaction = True
        elif re.match(dialect.alone, statement.words):
            close_batch()
            batches.append([statement])
        else:
            batch.append(statement)
    if in_own_transaction:
        raise CronError("the SQL begins a transaction and never ends it; add COMMIT")
    close_batch()
    return batches


def split(sql: str, dialect: Dialect) -> Iterator[Statement]:
    """Cut a script at each semicolon that is outside any quotes, comment, parentheses or block."""
    sql += "\n"  # ends a comment on the last line, which would swallow the COMMIT that we put after it
    code = blank(sql, dialect.text)
    start = after_semicolon = 0
    in_block = False
    for end in _possible_ends(code):
        words = _words(code[after_semicolon:end])
        after_semicolon = end + 1
        if in_block:
            in_block = words != "END"
        elif re.match(dialect.opens_block, words):
            in_block = True
        if in_block and end < len(code):
            continue
        words = _words(code[start:end])
        if words:
            verb = re.split(r"\W", words.lstrip("( "), maxsplit=1)[0]
            yield Statement(sql[start:end], code[start:end], words, verb)
        start = end + 1


def _possible_ends(code: str) -> Iterator[int]:
    """Where each semicolon outside parentheses is, and then where the code ends."""
    depth = 0
    for mark in re.finditer(r"[();]", code):
        if mark[0] == "(":
            depth += 1
        elif mark[0] == ")":
            depth = max(0, depth - 1)
        elif not depth:
            yield mark.start()
    yield len(code)


def _words(code: str) -> str:
    return " ".join(code.upper().split())


def blank(sql: str, text: str) -> str:
    """Turn comments into spaces and quoted text into quote marks, so that patterns see only code."""
    pattern = re.compile(text, re.DOTALL)
    pieces = []
    position = 0
    while found := pattern.search(sql, position):
        end = _end_of_comment(sql, found.start()) if found[0] == "/*" else found.end()
        pieces += [sql[position : found.start()], _filler_for(found[0]) * (end - found.start())]
        position = end
    return "".join([*pieces, sql[position:]])


def _filler_for(text: str) -> str:
    if text.startswith(("--", "/*")):
        return " "
    if text.startswith(('"', "`", "[")):  # a quoted name
        return '"'
    return "'"


def names_parameter(sql: str, name: str) -> bool:
    """Whether SQL has a placeholder with this name, as any of the engines writes one."""
    if name not in sql:
        return False
    with suppress(CronError):  # only SQLite can read it, and there comments do not nest
        sql = blank(sql, POSTGRES_TEXT)
    return bool(re.search(rf"(?:%\(|[$:@]){name}\b", sql))


def unquoted(string: str) -> str:
    """What a PostgreSQL string holds, such as the body of a DO."""
    tag = re.match(r"\$\w*\$", string)
    if tag:
        return string[tag.end() : -tag.end()]
    return string.lstrip("Ee")[1:-1].replace("''", "'")


def _end_of_comment(sql: str, start: int) -> int:
    depth = 0
    for mark in re.compile(r"/\*|\*/").finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise CronError("the SQL has a /* comment that is never closed")


def _bind(statements: list[Statement], params: Params | None, dialect: Dialect) -> Iterator[Statement]:
    """Give each statement its share of the parameters: those it names, or the next ones in order."""
    used = 0
    params = params or {}
    for statement in statements:
        places = list(re.finditer(dialect.placeholder, statement.code))
        names = [place["name"] for place in places if place["name"]]
        numbers = [int(place["number"]) for place in places if place["number"]]
        given = params if isinstance(params, Mapping) else {}
        run_times = tuple(name for name in RUN_TIMES if name in names and name not in given)
        share: Params
        if not params and not run_times:
            share = ()  # what looks like a placeholder may be the database's own, as in PREPARE
        elif isinstance(params, Mapping) or len(places) == len(names) > 0:
            if len(names) < len(places):
                raise CronError(
                    "the SQL has a placeholder with no name; name them all, or make params a list"
                )
            missing = [name for name in names if name not in given and name not in run_times]
            if missing:
                where = "which is not in params" if given is params else "so params must be a mapping"
                raise CronError(f"the SQL uses the parameter {missing[0]!r}, {where}")
            share = {name: given[name] for name in names if name in given}
        elif names:
            raise CronError(f"the SQL uses the parameter {names[0]!r}, so params must be a mapping")
        elif numbers:
            share = params[: max(numbers)]
            used = max(used, *numbers)
        else:
            share = params[used : used + len(places)]
            used += len(places)
        bound = statement._replace(params=share or None, run_times=run_times)
        if dialect.casts_times:
            bound = _with_casts(bound, places)
        yield bound
    if not isinstance(params, Mapping) and used != len(params):
        raise CronError(f"the SQL has placeholders for {used} values, but params has {len(params)}")


def _with_casts(statement: Statement, places: list[re.Match[str]]) -> Statement:
    """The statement with a cast after each placeholder of one of its `run_times`."""
    text, code = statement.text, statement.code
    for place in reversed(places):
        if place["name"] in statement.run_times:
            cast, end = f"::{RUN_TIMES[place['name']]}", place.end()
            text = text[:end] + cast + text[end:]
            code = code[:end] + cast + code[end:]
    return statement._replace(text=text, code=code)
