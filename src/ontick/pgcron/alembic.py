"""Alembic operations. Importing this module adds `op.create_cron_job`, `update_cron_job` and `drop_cron_job`.

In env.py, `context.configure(..., ontick_pgcron={...})` gives them `PgCron`'s keyword arguments.
"""

import re
from argparse import Namespace
from inspect import signature
from pathlib import Path
from typing import Any, Literal

from alembic.config import Config
from alembic.operations import MigrateOperation, Operations
from alembic.script import ScriptDirectory
from alembic.util import CommandError, rev_id

from ontick.errors import CronError
from ontick.pgcron import messages, offline
from ontick.pgcron.change import Change
from ontick.pgcron.files import StrPath
from ontick.pgcron.manager import PgCron


class CronJobOp(MigrateOperation):
    """What each of the three operations hands to Alembic.

    Args:
        change: What to do.
    """

    def __init__(self, change: Change) -> None:
        self.change = change

    def reverse(self) -> "CronJobOp":
        """The operation that undoes this one."""
        return CronJobOp(self.change.reversed())


def _register(action: Literal["create", "update", "drop"]) -> None:
    """Add one operation to `op`. Alembic takes it from the class method of the same name."""

    def statement(
        cls: type[CronJobOp],
        operations: Operations,
        name: str,
        *,
        version: int | None = None,
        sql_definition: str | None = None,
        revert_to_version: int | None = None,
        reverse: bool = False,
    ) -> Any:
        """As the method of this name on `ontick.pgcron.PgCron`."""
        operation = cls(Change(action, name, version, sql_definition, revert_to_version))
        return operations.invoke(operation.reverse() if reverse else operation)

    method = f"{action}_cron_job"
    statement.__name__ = method
    setattr(CronJobOp, method, classmethod(statement))
    Operations.register_operation(method)(CronJobOp)


_register("create")
_register("update")
_register("drop")


@Operations.implementation_for(CronJobOp)
def _apply(operations: Operations, operation: CronJobOp) -> bool:
    # The usual env.py calls fileConfig(), which silences every logger that was imported before it.
    messages.log.disabled = False
    context = operations.get_context()
    options = context.opts.get("ontick_pgcron", {})
    if not context.as_sql:
        return PgCron(operations.get_bind(), **options).apply(operation.change)
    # Not op.execute(), which would rewrite the colons, percent signs and tabs in a job's command.
    context.impl.static_output(offline.migration(operation.change, context.dialect.name, **options))
    return context.dialect.name == "postgresql"


def write_revision(ini: StrPath, changes: list[Change], title: str) -> Path:
    """Write a revision that makes `changes`, in the project whose alembic.ini is `ini`."""
    if not Path(ini).is_file():
        raise CronError(
            f"there is no {ini}; run `alembic init` first, or give the path of the project's file"
        )
    reads_toml = "toml_file" in signature(Config).parameters  # from Alembic 1.16
    toml: dict[str, Any] = {"toml_file": Path(ini).with_name("pyproject.toml")} if reads_toml else {}
    config = Config(ini, cmd_opts=Namespace(quiet=True), **toml)
    calls = [f"op.{change.action}_cron_job({change.arguments()}" for change in changes]
    parts: dict[str, Any] = {
        "imports": "import ontick.pgcron.alembic  # noqa: F401",
        "upgrades": "\n    ".join(f"{call})" for call in calls),
        "downgrades": "\n    ".join(f"{call}, reverse=True)" for call in reversed(calls)),
    }
    try:
        script = ScriptDirectory.from_config(config).generate_revision(
            rev_id(),
            re.sub(r'["\\]', "_", title),  # the template puts it in a docstring as it is
            config=config,  # templates may use it, as under `alembic revision`
            **parts,
        )
    except CommandError as error:
        raise CronError(f"Alembic could not write the migration: {error}") from None
    assert script is not None
    path = Path(script.path)
    # A template may leave parts out, as that for several databases does. A hook may have reformatted them.
    source = path.read_bytes()
    if b"ontick.pgcron.alembic" not in source or source.count(b"_cron_job(") < 2 * len(changes):
        path.unlink()
        raise CronError(
            "script.py.mako lacks ${imports}, ${upgrades} or ${downgrades}; generate the definition alone,"
            " and put these in a revision of your own:\n  "
            + "\n  ".join(parts.values()).replace("\n    ", "\n  ")
        )
    return path
