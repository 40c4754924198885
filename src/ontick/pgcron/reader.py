"""Reads a call to one of pg_cron's functions, with sqlglot."""

from itertools import groupby
from typing import Any, NamedTuple

from ontick.errors import CronError, did_you_mean, needs_extra

with needs_extra("pgcron"):
    from sqlglot import Dialect, ParseError, TokenError, TokenType, exp

MAX_CHARACTERS = 2_000_000

_POSTGRES = Dialect.get_or_raise("postgres")
_FORM = "SELECT cron.schedule('name', '0 3 * * *', $job$...$job$)"
_PARAMETERS = {  # those that are required, and those that are not
    "schedule": (("job_name", "schedule", "command"), ()),
    "schedule_in_database": (("job_name", "schedule", "command", "database"), ("username", "active")),
    "unschedule": (("job_name",), ()),
    "alter_job": (("job_id",), ("schedule", "command", "database", "username", "active")),
}
_SAYS_NOTHING: dict[str, tuple[type[exp.Expr], ...]] = {
    "database": (exp.CurrentDatabase,),
    "username": (exp.Null, exp.CurrentUser),
}
_BOOLEANS = {"t": True, "true": True, "f": False, "false": False}


class Call(NamedTuple):
    """A function in the schema `cron`, and its arguments by parameter."""

    function: str
    arguments: dict[str, exp.Expr]


class Written(NamedTuple):
    """What a definition's text says, before it is checked."""

    job: str
    arguments: dict[str, Any] | None  # These are the rest of `Definition`'s, or None if it drops the job.


def read_call(sql: str) -> Written:
    """Read the one call that a definition holds."""
    match parse(sql.removeprefix("\N{BYTE ORDER MARK}"), select_only=True):
        case exp.Select(expressions=[column]) as select if clauses(select) == {"expressions"}:
            call = as_call(column.unalias())
        case _:
            raise CronError(f"a definition is one call and no other clause: {_FORM}")
    if call is None or call.function == "alter_job":
        raise CronError(f"no call to cron.schedule was found; write {_FORM}")
    values = constants(call.arguments)
    job = values.pop("job_name")
    if call.function == "unschedule":
        return Written(job, None)
    return Written(job, values)


def parse(sql: str, *, select_only: bool = False) -> object:
    """The syntax tree of the one statement in `sql`."""
    if len(sql) > MAX_CHARACTERS:
        raise CronError(f"a definition holds at most {MAX_CHARACTERS:,} characters")
    if "\0" in sql:
        raise CronError("the text holds a NUL character; save it as UTF-8")
    try:
        runs = groupby(_POSTGRES.tokenize(sql), lambda token: token.token_type is TokenType.SEMICOLON)
        statements = [list(run) for is_separator, run in runs if not is_separator]
        if not statements:
            raise CronError(f"there is no statement; write {_FORM}")
        if len(statements) > 1:
            raise CronError(
                f"line {statements[1][0].line}: a definition holds one statement;"
                " `ontick pgcron import` makes definitions from a file of several"
            )
        first = statements[0][0]
        if select_only and first.token_type is not TokenType.SELECT:
            raise CronError(
                f"line {first.line}: a definition starts with SELECT, not {first.text!r}: {_FORM}"
            )
        return _POSTGRES.parser().parse(statements[0], sql)[0]
    except TokenError as error:
        raise CronError(f"a quote or comment is not closed ({error.__cause__ or error})") from None
    except ParseError as error:  # its own text holds terminal escape codes
        at = error.errors[0]
        raise CronError(f"line {at['line']}: not valid SQL near {at['highlight'][:40]!r}") from None
    except RecursionError:
        raise CronError("not valid SQL: its brackets nest too deeply") from None


def clauses(statement: exp.Expr) -> set[str]:
    """sqlglot's names for the parts that a statement has."""
    return {name for name, value in statement.args.items() if value}


def as_call(node: exp.Expr) -> Call | None:
    """The call that an expression, or a function in FROM, is. None if it calls nothing of pg_cron's."""
    match node:
        case exp.Dot(this=schema, expression=exp.Anonymous() as called):
            schema = schema.name
        case exp.Table(db=schema, this=exp.Anonymous() as called):
            pass
        case _:
            return None
    function = called.name.lower()
    if schema.lower() != "cron" or function not in _PARAMETERS:
        return None
    return Call(function, _by_parameter(function, called.expressions))


def constants(arguments: dict[str, exp.Expr]) -> dict[str, Any]:
    """The arguments' values. The current database and the current role are None."""
    return {parameter: _constant(node, parameter) for parameter, node in arguments.items()}


def text(node: exp.Expr, parameter: str) -> str:
    """The value of a string constant."""
    if isinstance(node, exp.Cast) and node.is_type("text"):
        node = node.this
    match node:
        case exp.Literal(is_string=True) | exp.RawString() | exp.ByteString():  # '', $$ and E''
            return node.name
        case exp.Concat() if all(part.is_string for part in node.expressions):  # continued on the next line
            return "".join(part.name for part in node.expressions)
    raise CronError(f"{parameter} must be plain text, between straight single quotes or $job$ quotes")


def _constant(node: exp.Expr, parameter: str) -> str | bool | None:
    if isinstance(node, _SAYS_NOTHING.get(parameter, ())):
        return None
    if parameter != "active":
        return text(node, parameter)
    if isinstance(node, exp.Boolean):
        return bool(node.this)
    if node.is_string and node.name.lower() in _BOOLEANS:
        return _BOOLEANS[node.name.lower()]
    raise CronError("active must be true or false")


def _by_parameter(function: str, nodes: list[exp.Expr]) -> dict[str, exp.Expr]:
    required, optional = _PARAMETERS[function]
    parameters = required + optional
    arguments: dict[str, exp.Expr] = {}
    for parameter, node in zip(parameters, nodes, strict=False):
        if isinstance(node, exp.Kwarg | exp.PropertyEQ):
            parameter, node = node.this.name.lower(), node.expression
        if parameter not in parameters:
            raise CronError(f"cron.{function} has no {parameter!r}{did_you_mean(parameter, parameters)}")
        if parameter in arguments:
            raise CronError(f"{parameter} is given twice")
        arguments[parameter] = node
    if len(nodes) > len(parameters) or not arguments.keys() >= set(required):
        raise CronError(f"cron.{function} needs ({', '.join(required)}) but has {len(nodes)} argument(s)")
    return arguments
