"""PostgreSQL's SQL, whichever driver carries it."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ontick.masking import MASK
from ontick.ticks.sql import procedures
from ontick.ticks.sql.result import SqlResult
from ontick.ticks.sql.script import BEGIN, COMMIT, POSTGRES_TEXT, Dialect, Statement
from ontick.ticks.sql.session import Script, Session

_PROCEDURAL = ("CALL", "DO")
# Classes of SQLSTATE.
_BAD_VALUE = "22"
_REFUSED_ROW = ("23", "44")


class PostgresSession(Session):
    dialect = Dialect(
        text=POSTGRES_TEXT,
        placeholder=r"(?<!%)%(?:\((?P<name>[^()]+)\))?s\b|(?<![\w$])\$(?P<number>[0-9]{1,5})",
        alone=r"(?:VACUUM|DISCARD ALL|ALTER SYSTEM|(?:COMMIT|ROLLBACK) PREPARED"
        r"|(?:CREATE|DROP) (?:DATABASE|TABLESPACE|SUBSCRIPTION)|ALTER SUBSCRIPTION"
        r"|(?:CREATE|DROP) (?:UNIQUE )?INDEX CONCURRENTLY|ALTER TABLE .* DETACH PARTITION .* CONCURRENTLY"
        r"|REINDEX ?(?:\([^)]*\) ?)?(?:SCHEMA|DATABASE|SYSTEM)|REINDEX\b.*\bCONCURRENTLY"
        r"|ALTER DATABASE \S+ SET TABLESPACE|CLUSTER(?: VERBOSE)?$)\b",
        casts_times=True,
        needs_client=r"COPY\b.*\b(?:FROM|TO) STD(?:IN|OUT)\b",
        opens_block=r"CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE)\b.*\bBEGIN ATOMIC\b(?! END$)",
    )

    @abstractmethod
    def query(self, text: str, values: Sequence[Any] = ()) -> SqlResult | None:
        """Run SQL whose placeholders are the server's own: $1, $2, ..."""

    def run_together(self, batch: list[Statement]) -> SqlResult | None:
        """Run statements among which there is no procedure."""
        return super().run_batch(batch)

    def run_batch(self, batch: list[Statement]) -> SqlResult | None:
        if batch[0] is BEGIN and batch[-1] is COMMIT and any(each.verb in _PROCEDURAL for each in batch):
            return self._run_with_procedures(batch)
        return self.run_together(batch)

    def _run_with_procedures(self, batch: list[Statement]) -> SqlResult | None:
        """Keep the script atomic, except around a procedure that commits.

        Each is looked up just before it is called, as the script may have made it or set the search path.
        """
        result = None
        for statement in batch:
            part = [statement]
            if statement.verb in _PROCEDURAL and procedures.commits(statement.text, self._definitions_of):
                part = [COMMIT, statement, BEGIN]
            result = super().run_batch(part) or result
        return result

    def _definitions_of(self, name: str) -> Sequence[tuple[Any, ...]]:
        found = self.query(procedures.DEFINITIONS, [name])
        return found.rows if found else ()

    def execute(self, statement: Statement) -> SqlResult | None:
        if statement.params:
            return self.query(*self._numbered(statement))
        return self.query(statement.text)

    def without_rows(self, error: BaseException, script: Script) -> str:
        diagnosis = getattr(error, "diag", None)
        if diagnosis and diagnosis.sqlstate:
            if diagnosis.sqlstate.startswith(_REFUSED_ROW) and diagnosis.message_detail:
                return str(error).replace(diagnosis.message_detail, MASK)
            if diagnosis.sqlstate.startswith(_BAD_VALUE) and script.params:
                return str(diagnosis.message_primary)  # the other lines quote pieces of the value
        return str(error)

    def _numbered(self, statement: Statement) -> tuple[str, list[Any]]:
        """Rewrite psycopg's placeholders as the server's. psycopg itself would also do so inside quotes."""
        params = statement.params or ()
        names = list(params) if isinstance(params, Mapping) else []
        pieces = []
        position = count = 0
        for place in re.finditer(f"%%|{self.dialect.placeholder}", statement.code):
            if place[0] != "%%":
                count += 1
            if place[0] == "%%":
                new = "%"
            elif place["number"]:
                new = place[0]
            elif names:
                new = f"${names.index(place['name']) + 1}"
            else:
                new = f"${count}"
            pieces += [statement.text[position : place.start()], new]
            position = place.end()
        values = params.values() if isinstance(params, Mapping) else params
        return "".join([*pieces, statement.text[position:]]), list(values)
