"""Finds the pg_cron call in a definition's SQL, with sqlglot."""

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
    match _only_statement(sql):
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


def is_only_comments(sql: str) -> bool:
    try:
        return all(token.token_type is TokenType.SEMICOLON for token in _POSTGRES.tokenize(sql))
    except TokenError:  # there is more than comments, and it is the database's to judge
        return False


def _only_statement(sql: str) -> object:
    if len(sql) > MAX_CHARACTERS:
        raise CronError(f"a definition holds at most {MAX_CHARACTERS:,} characters")
    if "\0" in sql:
        raise CronError("the text holds a NUL character; save it as UTF-8")
    try:
        tokens = _POSTGRES.tokenize(sql)
        statements = [index for index, token in enumerate(tokens) if _starts_statement(tokens, index)]
        if not statements:
            raise CronError(f"there is no statement; write {_FORM}")
        if len(statements) > 1:
            raise CronError(f"line {tokens[statements[1]].line}: a definition holds one statement: {_FORM}")
        first = tokens[statements[0]]
        if first.token_type is not TokenType.SELECT:
            raise CronError(
                f"line {first.line}: a definition starts with SELECT, not {first.text!r}: {_FORM}"
            )
        return _POSTGRES.parser().parse(tokens[statements[0] :], sql)[0]
    except TokenError as error:
        raise CronError(f"a quote or comment is not closed ({error.__cause__ or error})") from None
    except ParseError as error:  # its own text holds terminal escape codes
        at = error.errors[0]
        raise CronError(f"line {at['line']}: not valid SQL near {at['highlight'][:40]!r}") from None


def _starts_statement(tokens: list[Token], index: int) -> bool:
    after_end = index == 0 or tokens[index - 1].token_type is TokenType.SEMICOLON
    return after_end and tokens[index].token_type is not TokenType.SEMICOLON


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
