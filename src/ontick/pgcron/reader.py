"""Finds the pg_cron call in a definition's SQL, with sqlglot."""

from itertools import groupby

from ontick.errors import CronError, did_you_mean, needs_extra

with needs_extra("pgcron"):
    from sqlglot import Dialect, ParseError, TokenError, TokenType, exp
    from sqlglot.tokenizer_core import Token

MAX_CHARACTERS = 2_000_000

_POSTGRES = Dialect.get_or_raise("postgres")
_FORM = "SELECT cron.schedule('name', '0 3 * * *', $job$...$job$)"
_PARAMETERS = {"schedule": ("job_name", "schedule", "command"), "unschedule": ("job_name",)}


def read_call(sql: str) -> tuple[str, tuple[str, ...]]:
    """The function's name, "schedule" or "unschedule", and its arguments in order."""
    match _only_statement(sql.removeprefix("\N{BYTE ORDER MARK}")):
        case exp.Select(expressions=[column]) as select if _clauses(select) == {"expressions"}:
            call = column.unalias()
        case _:
            raise CronError(f"a definition is one call and no other clause: {_FORM}")
    if not (isinstance(call, exp.Dot) and isinstance(call.expression, exp.Anonymous)):
        raise CronError(f"no call to cron.schedule was found; write {_FORM}")
    schema, function = call.this.name.lower(), call.expression.name.lower()
    if schema != "cron" or function not in _PARAMETERS:
        raise CronError(f"a definition calls cron.schedule, not {schema}.{function}; write {_FORM}")
    return function, _arguments(function, call.expression.expressions)


def statements_in(command: str) -> list[str] | None:
    """A command's statements, in capitals and without comments. None if only the database can tell."""
    try:
        tokens = _POSTGRES.tokenize(command)
    except TokenError:
        return None
    return [" ".join(token.text for token in statement).upper() for statement in _split(tokens)]


def _only_statement(sql: str) -> object:
    if len(sql) > MAX_CHARACTERS:
        raise CronError(f"a definition holds at most {MAX_CHARACTERS:,} characters")
    if "\0" in sql:
        raise CronError("the text holds a NUL character; save it as UTF-8")
    try:
        statements = _split(_POSTGRES.tokenize(sql))
        if not statements:
            raise CronError(f"there is no statement; write {_FORM}")
        if len(statements) > 1:
            raise CronError(f"line {statements[1][0].line}: a definition holds one statement: {_FORM}")
        first = statements[0][0]
        if first.token_type is not TokenType.SELECT:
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


def _split(tokens: list[Token]) -> list[list[Token]]:
    runs = groupby(tokens, lambda token: token.token_type is TokenType.SEMICOLON)
    return [list(run) for is_separator, run in runs if not is_separator]


def _clauses(select: exp.Select) -> set[str]:
    return {name for name, value in select.args.items() if value}


def _arguments(function: str, nodes: list[exp.Expr]) -> tuple[str, ...]:
    parameters = _PARAMETERS[function]
    if len(nodes) != len(parameters):
        raise CronError(
            f"cron.{function} needs ({', '.join(parameters)}) but has {len(nodes)} argument(s); write {_FORM}"
        )
    values: dict[str, str] = {}
    for parameter, node in zip(parameters, nodes, strict=True):
        if isinstance(node, exp.Kwarg | exp.PropertyEQ):
            parameter, node = node.this.name.lower(), node.expression
        if parameter not in parameters:
            raise CronError(f"cron.{function} has no {parameter!r}{did_you_mean(parameter, parameters)}")
        if parameter in values:
            raise CronError(f"{parameter} is given twice")
        values[parameter] = _text(node, parameter)
    return tuple(values[parameter] for parameter in parameters)


def _text(node: exp.Expr, parameter: str) -> str:
    if isinstance(node, exp.Cast) and node.is_type("text"):
        node = node.this
    match node:
        case exp.Literal(is_string=True) | exp.RawString() | exp.ByteString():  # '', $$ and E''
            return node.name
        case exp.Concat() if all(part.is_string for part in node.expressions):  # continued on the next line
            return "".join(part.name for part in node.expressions)
    raise CronError(f"{parameter} must be plain text, between straight single quotes or $job$ quotes")
