"""Text as SQL that stays text.

Statements carry their values as literals, not parameters: the same SQL then suits every driver's
placeholder style, and a script that is run later by psql.
"""

from ontick.errors import CronError


def literal(text: str) -> str:
    """A string constant that means the same whatever `standard_conforming_strings` is."""
    if "\0" in text:  # drivers would end the statement there
        raise CronError(f"PostgreSQL text cannot hold a NUL character, as {text[:40]!r} does")
    quoted = text.replace("'", "''")
    escaped = quoted.replace("\\", "\\\\").replace("\r", "\\r").replace("\n", "\\n")
    return f"'{quoted}'" if escaped == quoted else f"E'{escaped}'"


def dollar_quoted(text: str, tag: str = "job") -> str:
    """A string constant in which SQL stays readable."""
    if "\r" in text or "\0" in text:  # editors and git rewrite a bare carriage return
        return literal(text)
    while f"${tag}" in text:  # without the last $, which the closing quote could supply
        tag += "_"
    return f"${tag}${text}${tag}$"


def identifier(name: str) -> str:
    """A quoted name."""
    return '"' + name.replace('"', '""') + '"'
