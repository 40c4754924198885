"""Whether a PostgreSQL `CALL` or `DO` commits, told from its source.

Trying it in a transaction would also tell, but then whatever a rollback cannot undo would happen twice.
PL/pgSQL lets no dynamic SQL commit, so the source shows it. A commit that is overlooked all the same does no
harm: the server refuses it and the script is rolled back.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ontick.ticks.sql.script import POSTGRES_TEXT, blank, unquoted

DEFINITIONS = """
    SELECT lanname::text, prosrc
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang, parse_ident($1) AS parts
    WHERE prokind = 'p' AND proname = parts[cardinality(parts)]::name AND CASE cardinality(parts)
        WHEN 1 THEN pg_function_is_visible(pg_proc.oid)
        ELSE pronamespace = to_regnamespace(quote_ident(parts[cardinality(parts) - 1]))
    END
"""
"""The language and source of each procedure that a name could mean."""

_COMMITS = re.compile(
    r"(?i)(?:;|\b(?:BEGIN|THEN|ELSE|LOOP)\b)\s*(?:COMMIT|ROLLBACK)\s*(?:;|AND\s+(?:NO\s+)?CHAIN\b)"
    r"|\b(?:plpy\.|spi_)(?:commit|rollback)\b"
)
_CALL = re.compile(r'(?i)\bCALL\b\s*([\w$".]+)\s*\(')
_DO = re.compile(r"(?i)\bDO\s*(?:LANGUAGE\s+\S+\s+)?('+)")


def commits(sql: str, definitions_of: Callable[[str], Sequence[tuple[Any, ...]]]) -> bool:
    """Look through `sql`, the blocks in it and every procedure that they lead to."""
    sources = [sql]
    seen: set[str] = set()
    while sources:
        source = sources.pop()
        code = blank(source, POSTGRES_TEXT)
        if _COMMITS.search(code):
            return True
        sources += [unquoted(source[block.start(1) : block.end(1)]) for block in _DO.finditer(code)]
        called = {source[call.start(1) : call.end(1)] for call in _CALL.finditer(code)}
        for name in called - seen:
            seen.add(name)
            for language, body in definitions_of(name):
                if language == "c":  # It cannot be read, but an extension has a procedure in order to commit.
                    return True
                sources.append(body)
    return False
