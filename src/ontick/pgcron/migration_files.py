"""Walks through SQL migrations, and the DO blocks in them, for the statements that change pg_cron's jobs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ontick.errors import CronError
from ontick.pgcron.definition import DIALECT, Definition
from ontick.pgcron.files import StrPath, read_text
from ontick.pgcron.replay import Replay, Truth, all_hold, opposite
from ontick.ticks.sql.script import split, unquoted

MAX_BYTES = 64 * 1024 * 1024

_FLAGS = re.IGNORECASE | re.DOTALL
# A script for psql may hold its backslash commands and the rows of a COPY, which are passed over like text.
_SCRIPT = DIALECT._replace(text=rf"(?m:^\\[^\n]*|(?<=FROM stdin;)\n.*?^\\\.$)|{DIALECT.text}")
_UNDO_FILE = re.compile(r"(.*\.)?down\.sql|.*\.rollback\.sql|U[0-9._]+__.*", _FLAGS)
_UNDO_PART = re.compile(
    r"^--\s*(migrate:down|\+goose down|\+migrate down|down migration|-- create above / drop below)\b",
    re.IGNORECASE | re.MULTILINE,
)
_PSQL_CONDITION = re.compile(r"^\\if\b", re.MULTILINE)
_CHANGES_JOBS = re.compile(
    r'"?\bcron"?\s*\.\s*"?(schedule|schedule_in_database|unschedule|alter_job)"?\s*\('
    r'|\b(UPDATE|DELETE\s+FROM|INSERT\s+INTO|TRUNCATE(\s+TABLE)?|COPY)\s+(ONLY\s+)?"?cron"?\."?job\b'
    r'|\bDROP\s+EXTENSION\s+(IF\s+EXISTS\s+)?"?pg_cron\b',
    _FLAGS,
)
_ONLY_NAMES_THEM = re.compile(r"(GRANT|REVOKE|COMMENT|ALTER|RAISE)\b", _FLAGS)
_CONTROL = re.compile(
    r"\s*(?:<<\w+>>\s*)?(?:"
    r"(?P<word>IF|ELSE?IF|EXCEPTION|WHEN|CASE)\b(?P<condition>.*?)\bTHEN\b"
    r"|FOR\s+(?P<variable>\w+)\s+IN\s+(?P<query>SELECT\b.*?)\bLOOP\b"
    r"|(?:(?:FOR|FOREACH|WHILE)\b.*?\b)?LOOP\b"
    r"|(?P<bare>BEGIN|DECLARE|ELSE|END\b.*)\b)",
    _FLAGS,
)


class _Statement(NamedTuple):
    text: str
    code: str
    """`text` with comments as spaces and strings as quote marks, each character still in its place."""
    line: int

    def after(self, position: int) -> "_Statement":
        """The part from the first word at or after `position`."""
        start = len(self.code) - len(self.code[position:].lstrip(" \t\n\f\v'"))
        return _Statement(self.text[start:], self.code[start:], self.line + self.text.count("\n", 0, start))


def final_jobs(paths: Iterable[StrPath]) -> tuple[list[Definition], list[str]]:
    """The jobs that are left once the migrations have been applied, and what could not be followed."""
    replay = Replay()
    for path in (file for given in paths for file in _files(Path(given))):
        try:
            if path.stat().st_size > MAX_BYTES:
                raise CronError(f"the file is larger than {MAX_BYTES >> 20} MB")
            sql = _UNDO_PART.split(read_text(path), maxsplit=1)[0]
            replay.commit()
            runs = None if _PSQL_CONDITION.search(sql) else True
            for statement in _statements(sql, 1):
                if not _follow_session(statement, path, replay):
                    _follow(statement, runs, path, replay)
        except OSError as error:
            raise CronError(f"{path}: {error.strerror}") from None
        except CronError as error:
            raise CronError(f"{path}: {error}") from None
    return replay.result()


def _files(path: Path) -> list[Path]:
    """A directory's migrations, with numbers in names taken by value: V2 comes before V10."""
    if not path.is_dir():
        return [path]
    if any((each.parent / "deploy").is_dir() for each in path.rglob("revert")):
        raise CronError(f"{path} is a Sqitch project; give the files of its deploy/ in the order of its plan")
    files = [file for file in path.rglob("[!.]*.[sS][qQ][lL]") if not _undoes(file)]
    if not files:
        raise CronError(f"there is no .sql file in {path}")

    def order(file: Path) -> tuple[bool, list[str | int]]:
        name = file.relative_to(path).as_posix().replace("__", " ")  # so that V1__ comes before V1.1__
        parts = re.split("([0-9]+)", name.lower())
        repeatable = file.name.startswith("R__")  # Flyway applies these last
        return repeatable, [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(files, key=order)


def _undoes(file: Path) -> bool:
    """`2_scale_down.sql` is a migration like any other, unless there is a `2_scale_up.sql` beside it."""
    twin = re.sub(r"(?<=[-_])down(?=\.sql$)", "up", file.name)
    return bool(_UNDO_FILE.fullmatch(file.name)) or (twin != file.name and file.with_name(twin).exists())


def _statements(sql: str, line: int) -> Iterator[_Statement]:
    if "cron" not in sql.lower():
        return
    position = 0
    for statement in split(sql, _SCRIPT):
        start = sql.index(statement.text.rstrip(), position)  # split() ends the last with a newline
        line += sql.count("\n", position, start)
        yield _Statement(statement.text, statement.code, line).after(0)
        line += statement.text.count("\n")
        position = start + len(statement.text)


def _follow_session(statement: _Statement, path: Path, replay: Replay) -> bool:
    """Follow a statement that bears on those around it. False if it is of another kind."""
    words = statement.code.upper()
    place = f"{path}:{statement.line}"
    if re.match(r"(BEGIN|START\s+TRANSACTION|COMMIT|END)\b", words):
        replay.commit()
    elif re.match(r"ROLLBACK\b.*\bTO\b", words, re.DOTALL):
        replay.problems.append(f"{place}: a rollback to a savepoint is not followed")
    elif re.match(r"(ROLLBACK|ABORT)\b", words):
        replay.roll_back()
    elif re.match(r"SET\b.*\bsearch_path\b.*\bcron\b", statement.text, _FLAGS):
        replay.problems.append(
            f"{place}: with this search_path, calls that leave out 'cron.' are not followed"
        )
    else:
        return False
    return True


def _follow(statement: _Statement, runs: Truth, path: Path, replay: Replay) -> None:
    place = f"{path}:{statement.line}"
    # What stands in the code at each mention: a space in a comment, a quote mark in a string.
    marks = {statement.code[found.start()] for found in _CHANGES_JOBS.finditer(statement.text)} - {" "}
    if runs is False or _ONLY_NAMES_THEM.match(statement.code):
        return
    if not marks:
        if re.match(r"SELECT\b.*\bINTO\b", statement.code, _FLAGS):
            replay.remember(statement.text)
    elif re.match(r"DO\b", statement.code, _FLAGS):
        _follow_block(statement, runs, path, replay)
    elif marks == {"'"} or re.match(r"CREATE\b", statement.code, _FLAGS):
        replay.problems.append(f"{place}: a call in a function or in quoted text is not followed")
    else:
        select = re.sub(r"\A(PERFORM\b|\w+\s*:?=)", "SELECT ", statement.text, flags=_FLAGS)
        replay.carry_out(select, runs, place)


def _follow_block(block: _Statement, runs: Truth, path: Path, replay: Replay) -> None:
    """Follow the body of a DO statement, keeping for each open IF, loop or BEGIN whether it is entered."""
    body = max(re.finditer("'+|$", block.code), key=lambda found: len(found[0]))
    sql = unquoted(block.text[body.start() : body.end()])
    replay.forget_variables()
    branches = [_Branch(entered=runs, all_before_failed=False)]
    for statement in _statements(sql, block.line + block.text.count("\n", 0, body.start())):
        while control := _CONTROL.match(statement.code):
            _steer(branches, control, statement.text, replay)
            statement = statement.after(control.end())
        entered = all_hold(branch.entered for branch in branches)
        if re.match(r"RETURN\b", statement.code, _FLAGS):
            goes_on = all_hold([branches[0].entered, opposite(entered)])
            branches[0] = _Branch(entered=goes_on, all_before_failed=False)
        else:
            _follow(statement, entered, path, replay)


class _Branch(NamedTuple):
    entered: Truth
    all_before_failed: Truth
    """Whether an ELSIF or ELSE that comes next is reached."""


def _steer(branches: list[_Branch], control: re.Match[str], text: str, replay: Replay) -> None:
    """Open, switch or close a branch for one of PL/pgSQL's control words."""
    word = (control["word"] or control["bare"] or "LOOP").split()[0].upper()
    if word in ("END", "ELSIF", "ELSEIF", "ELSE", "EXCEPTION", "WHEN") and len(branches) > 1:
        reached = branches.pop().all_before_failed
    else:
        reached = True
    holds: Truth = None
    if word in ("IF", "ELSIF", "ELSEIF"):
        holds = replay.holds(text[control.start("condition") : control.end("condition")])
    elif word in ("BEGIN", "ELSE"):
        holds = True
    elif control["query"]:
        query = text[control.start("query") : control.end("query")]
        holds = replay.loop_over(control["variable"], query)
    if word not in ("END", "DECLARE"):  # no statement is taken to raise, so no handler is entered
        entered = all_hold([reached, holds])
        branches.append(_Branch(entered, all_before_failed=all_hold([reached, opposite(holds)])))
