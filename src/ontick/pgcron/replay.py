"""Works out what statements would do to `cron.job`, with no server."""

import glob
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from ontick.errors import CronError, needs_extra
from ontick.pgcron import reader
from ontick.pgcron.definition import Definition

with needs_extra("pgcron"):
    from sqlglot import exp

Truth: TypeAlias = bool | None
"""None is what only the server could tell."""

_CATALOGS = ("pg_extension", "pg_available_extensions", "pg_namespace", "schemata")
_SETTINGS = {"schedule", "command", "database", "username", "active"}
_CONNECTION_SETTINGS = {"nodename", "nodeport"}  # These say how pg_cron connects, and are not imported.
_CANNOT_TELL = "only the server can tell which jobs this statement changes"


def all_hold(truths: Iterable[Truth]) -> Truth:
    """SQL's AND."""
    seen = set(truths)
    if False in seen:
        return False
    if None in seen:
        return None
    return True


def opposite(truth: Truth) -> Truth:
    """SQL's NOT."""
    return None if truth is None else not truth


@dataclass
class _Row:
    place: str
    settings: dict[str, Any] = field(default_factory=dict)
    doubt: str | None = None
    """Why the job cannot be known, until a later statement replaces or removes it."""


class Replay:
    """The jobs that the statements so far would leave. pg_cron is taken to be installed."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._rows: dict[str, _Row] = {}
        self._committed: dict[str, _Row] = {}
        self._variables: dict[str, list[str]] = {}  # PL/pgSQL variables, and the jobs whose ids they hold

    def result(self) -> tuple[list[Definition], list[str]]:
        """The jobs that are known and sound, by name, and a message for everything else."""
        definitions = []
        problems = self.problems.copy()
        for name, row in sorted(self._rows.items()):
            try:
                if row.doubt:
                    raise CronError(row.doubt)
                definitions.append(Definition(name, **row.settings))
            except CronError as error:
                problems.append(f"{row.place}: {name!r}: {error}")
        return definitions, problems

    def carry_out(self, sql: str, runs: Truth, place: str) -> None:
        """Apply a statement that changes jobs, or note why it cannot be followed."""
        try:
            if re.match(r"DROP\b|TRUNCATE\b", sql, re.IGNORECASE):
                self._change(list(self._rows), None, runs, place)
            elif re.match(r"(SELECT|UPDATE|DELETE)\b", sql, re.IGNORECASE):
                self._statement(reader.parse(sql), runs, place)
            else:
                raise CronError(_CANNOT_TELL)
        except CronError as error:
            self.problems.append(f"{place}: {error}")

    def commit(self) -> None:
        """Make the jobs as they are now the ones that `roll_back` returns to."""
        self._committed = dict(self._rows)

    def roll_back(self) -> None:
        self._rows = dict(self._committed)

    def holds(self, condition: str) -> Truth:
        """Whether the condition of an IF is true."""
        with suppress(CronError):
            match reader.parse(f"SELECT {condition}"):
                case exp.Select(expressions=[node]):
                    return self._holds(node)
        return None

    def remember(self, sql: str) -> None:
        """Note what `SELECT jobid INTO variable FROM cron.job` puts in the variable."""
        with suppress(CronError):
            select = reader.parse(sql)
            if isinstance(select, exp.Select) and select.args.get("into"):
                variable = select.args["into"].this.name.lower()
                self._variables.pop(variable, None)  # it stays unknown if the query cannot be followed
                self._variables[variable] = self._selected(select)

    def forget_variables(self) -> None:
        """Begin a new DO block."""
        self._variables.clear()

    def loop_over(self, variable: str, query: str) -> Truth:
        """Let a loop's variable stand for all the jobs that its query finds, and say if there are any."""
        self._variables.pop(variable.lower(), None)
        with suppress(CronError):
            names = self._selected(reader.parse(query))
            self._variables[variable.lower()] = names
            return bool(names)
        return None

    def _statement(self, statement: object, runs: Truth, place: str) -> None:
        match statement:
            case exp.Delete():
                self._change(self._matching(statement), None, runs, place)
            case exp.Update() if all(isinstance(each, exp.EQ) for each in statement.expressions):
                settings = {each.this.name.lower(): each.expression for each in statement.expressions}
                if settings.keys() - _CONNECTION_SETTINGS:
                    self._change(self._matching(statement), settings, runs, place)
            case exp.Select():
                self._select(statement, runs, place)
            case _:
                raise CronError(_CANNOT_TELL)

    def _select(self, select: exp.Select, runs: Truth, place: str) -> None:
        source = select.args.get("from_")
        rows = None
        if source and not reader.as_call(source.this):
            rows = self._matching(select)
            runs = all_hold([runs, bool(rows)])
        elif where := select.args.get("where"):
            runs = all_hold([runs, self._holds(where.this)])
        nodes = [column.unalias() for column in select.expressions]
        if source:
            nodes.append(source.this)
        calls = list(filter(None, map(self._as_call, nodes)))
        if len(calls) < len(select.expressions) or not calls:  # another column could hold a call too
            raise CronError(_CANNOT_TELL)
        if runs is False:
            return
        for call in calls:
            self._call(call, rows, runs, place)

    def _as_call(self, node: exp.Expr) -> reader.Call | None:
        match node:
            case exp.Dot(expression=exp.Anonymous(name=name, expressions=[_, _])) if (
                name.lower() == "schedule"
            ):  # a definition would schedule a second job beside it
                raise CronError("this job has no name; give it one on the server, and import from there")
        return reader.as_call(node)

    def _call(self, call: reader.Call, rows: list[str] | None, runs: Truth, place: str) -> list[str]:
        """Apply one call, and return the jobs that it is about. `rows` are those in the FROM clause."""
        settings = dict(call.arguments)
        job = settings.pop("job_id" if call.function == "alter_job" else "job_name")
        if call.function in ("schedule", "schedule_in_database"):
            names = [reader.text(job, "job_name")]
            self._schedule(names[0], settings, runs, place)
            return names
        inner = self._as_call(job)  # `ontick pgcron dump` writes one call inside another
        names = self._call(inner, rows, runs, place) if inner else self._named_by(job, rows)
        if call.function == "alter_job":
            changed = {key: node for key, node in settings.items() if not isinstance(node, exp.Null)}
            self._change(names, changed, runs, place)
        else:
            self._change(names, None, runs, place)
        return names

    def _schedule(self, name: str, settings: dict[str, exp.Expr], runs: Truth, place: str) -> None:
        before = self._rows.get(name)
        self._rows[name] = _Row(place)
        self._change([name], settings, runs, place)
        row = self._rows[name]
        if before and not before.doubt and not row.doubt:
            row.settings["active"] = before.settings.get("active", True)  # scheduling never changes that
            if before.settings.get("username") != row.settings.get("username"):
                row.doubt = f"it may now be a job of two roles; the other is at {before.place}"

    def _change(
        self, names: list[str], settings: dict[str, exp.Expr] | None, runs: Truth, place: str
    ) -> None:
        """Alter jobs, or with no settings remove them."""
        for name in names:
            if name not in self._rows:
                continue
            # A row is copied before it is changed, as the committed jobs may share it.
            row = replace(self._rows[name], settings=dict(self._rows[name].settings))
            self._rows[name] = row
            try:
                if not runs:
                    raise CronError("only the server can tell whether this statement runs")
                if settings is None:
                    del self._rows[name]
                elif unknown := settings.keys() - _SETTINGS - _CONNECTION_SETTINGS:
                    raise CronError(f"a change of {min(unknown)} is not followed")
                elif not row.doubt:
                    row.settings |= reader.constants(
                        {key: settings[key] for key in settings.keys() & _SETTINGS}
                    )
                    row.place = place
            except CronError as error:
                row.doubt = str(error)
                row.place = place

    def _named_by(self, node: exp.Expr, rows: list[str] | None) -> list[str]:
        """The jobs whose name or id an argument is."""
        match node:
            case exp.Subquery():
                return self._selected(node.this)
            case exp.Column() if rows is not None and node.name.lower() in ("jobid", "jobname"):
                return rows
            case exp.Column() if (variable := (node.table or node.name).lower()) in self._variables:
                return self._variables[variable]
        try:
            return [reader.text(node, "job_name")]
        except CronError:
            raise CronError(_CANNOT_TELL) from None

    def _selected(self, select: object) -> list[str]:
        """The jobs whose ids or names a query gives."""
        if isinstance(select, exp.Select) and all(
            isinstance(column, exp.Column | exp.Star) and column.name.lower() in ("jobid", "jobname", "*")
            for column in select.expressions
        ):
            return self._matching(select)
        raise CronError(_CANNOT_TELL)

    def _matching(self, statement: exp.Expr) -> list[str]:
        """The jobs that the WHERE clause of a statement on `cron.job` keeps."""
        table = statement.args.get("from_", statement).this
        is_jobs = isinstance(table, exp.Table) and (table.db.lower(), table.name.lower()) == ("cron", "job")
        if not is_jobs or reader.clauses(statement) & {"joins", "using", "group", "offset"}:
            raise CronError(_CANNOT_TELL)
        where = statement.args.get("where")
        kept: dict[str, Truth] = dict.fromkeys(self._rows, True)
        if where:
            kept = {name: self._holds(where.this, name) for name in self._rows}
        names = [name for name in kept if kept[name]]
        if None in kept.values() or (statement.args.get("limit") and len(names) > 1):
            raise CronError(_CANNOT_TELL)
        return names

    def _holds(self, node: exp.Expr, job: str | None = None) -> Truth:
        """Whether a condition is true; in a WHERE clause, of the job with the name `job`."""
        match node:
            case exp.Paren():
                return self._holds(node.this, job)
            case exp.Not():
                return opposite(self._holds(node.this, job))
            case exp.And():
                return all_hold(self._holds(part, job) for part in node.flatten())
            case exp.Or():
                return opposite(all_hold(opposite(self._holds(part, job)) for part in node.flatten()))
            case exp.Exists(this=exp.Select() as select):
                if any(table.name.lower() in _CATALOGS for table in select.find_all(exp.Table)):
                    return _is_in_catalog(select)
                with suppress(CronError):
                    return bool(self._matching(select))
            case exp.Is(this=subject, expression=exp.Null()):
                has_value = self._has_value(subject)
                return has_value if node.args.get("negate") else opposite(has_value)
            case exp.EQ() | exp.In() | exp.Like() if job is not None and node.this.name.lower() == "jobname":
                with suppress(CronError):
                    return _name_matches(node, job) != bool(node.args.get("negate"))
        return None

    def _has_value(self, node: exp.Expr) -> Truth:
        """SQL's IS NOT NULL."""
        name = node.name.lower()
        if isinstance(node, exp.Column) and name in self._variables:
            return bool(self._variables[name])
        if isinstance(node, exp.Anonymous) and name.startswith("to_reg"):
            return _is_in_catalog(node)
        return None


def _is_in_catalog(lookup: exp.Expr) -> Truth:
    """Only pg_cron is known to be there, and pg_net, which jobs on Supabase call."""
    if any(re.match(r"(pg_)?(cron|net)\b", each.name) for each in lookup.find_all(exp.Literal)):
        return True
    return None


def _name_matches(test: exp.EQ | exp.In | exp.Like, name: str) -> bool:
    match test:
        case exp.Like():
            parts = re.findall(r"\\.|.", reader.text(test.expression, "a pattern"), re.DOTALL)
            pattern = "".join({"%": "*", "_": "?"}.get(part) or glob.escape(part[-1]) for part in parts)
            return fnmatchcase(name, pattern)
        case exp.In(expressions=[_, *_] as choices):
            pass
        case exp.EQ(expression=exp.Any(this=exp.Paren(this=exp.Array(expressions=choices)))):
            pass
        case _:
            choices = [test.expression or test]
    return name in [reader.text(choice, "a name") for choice in choices]
