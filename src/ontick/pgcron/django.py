"""Django migration operations. The setting `ONTICK_PGCRON` gives them `PgCron`'s keyword arguments."""

import re
from pathlib import Path
from typing import Any, ClassVar, Literal

import django
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import migrations, router
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.autodetector import MigrationAutodetector
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ProjectState
from django.db.migrations.writer import MigrationWriter

from ontick.errors import CronError
from ontick.pgcron import offline
from ontick.pgcron.change import Change
from ontick.pgcron.files import DIRECTORY
from ontick.pgcron.manager import PgCron

__all__ = ["CreateCronJob", "DropCronJob", "UpdateCronJob"]


class _CronJobOperation(Operation):
    action: ClassVar[Literal["create", "update", "drop"]]

    # No argument is keyword-only, as Django before 5.1 leaves those out of the migrations that it writes.
    def __init__(
        self,
        name: str,
        version: int | None = None,
        sql_definition: str | None = None,
        revert_to_version: int | None = None,
    ) -> None:
        self.change = Change(self.action, name, version, sql_definition, revert_to_version)
        # With this off, Django refuses before it has undone any of the migration.
        self.reversible = self.change.is_reversible  # type: ignore[misc]

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        """A job is no part of the models' state."""

    def database_forwards(
        self, app_label: str, schema_editor: BaseDatabaseSchemaEditor, from_state: Any, to_state: Any
    ) -> None:
        _apply(self.change, app_label, schema_editor)

    def database_backwards(
        self, app_label: str, schema_editor: BaseDatabaseSchemaEditor, from_state: Any, to_state: Any
    ) -> None:
        _apply(self.change.reversed(), app_label, schema_editor)

    def describe(self) -> str:
        return self.change.title[0].upper() + self.change.title[1:]

    @property
    def migration_name_fragment(self) -> str:
        return _as_name(self.change.title)

    def __repr__(self) -> str:
        hint = "" if self.reversible else ", which has no revert_to_version,"
        return f"{type(self).__name__}({self.change.arguments()}){hint}"


class CreateCronJob(_CronJobOperation):
    """Schedule a job, replacing any of the same name.

        operations = [CreateCronJob("purge_sessions", version=1)]

    Args:
        name: The job.
        version: The file to apply. The default is 1.
        sql_definition: A definition's text, in place of `version`.
        revert_to_version: The file that migrating backwards applies. Without it, that drops the job.
    """

    action = "create"


class UpdateCronJob(_CronJobOperation):
    """Replace a job that must exist.

    Args:
        name: The job.
        version: The file to apply.
        sql_definition: A definition's text, in place of `version`.
        revert_to_version: The file that migrating backwards applies. Without it, that is refused.
    """

    action = "update"


class DropCronJob(_CronJobOperation):
    """Unschedule a job.

    Args:
        name: The job.
        version: The job's present file, which is only checked.
        sql_definition: A definition's text, in place of `version`.
        revert_to_version: The file that migrating backwards applies. Without it, that is refused.
    """

    action = "drop"


def _apply(change: Change, app_label: str, schema_editor: BaseDatabaseSchemaEditor) -> None:
    connection = schema_editor.connection
    if not router.allow_migrate(connection.alias, app_label, cron_job=change.name):
        return
    if schema_editor.collect_sql:  # sqlmigrate
        schema_editor.collected_sql.append(offline.migration(change, connection.vendor, **options()))
    else:
        PgCron(connection, **options()).apply(change)


def options() -> dict[str, Any]:
    """`PgCron`'s keyword arguments, from the project's settings."""
    try:
        directory = Path(getattr(settings, "BASE_DIR", ""), DIRECTORY)
    except (ImproperlyConfigured, ImportError) as error:
        raise CronError(f"set DJANGO_SETTINGS_MODULE to the project's settings ({error})") from None
    return {"directory": directory, **getattr(settings, "ONTICK_PGCRON", {})}


def write_migration(app_label: str, changes: list[Change], title: str) -> Path:
    """Write a migration that makes `changes`, after the app's last."""
    if not apps.ready:
        django.setup()
    try:
        apps.get_app_config(app_label)
    except LookupError as error:
        raise CronError(str(error)) from None
    leaves = MigrationLoader(None, ignore_no_migrations=True).graph.leaf_nodes(app_label)
    if len(leaves) > 1:
        raise CronError(
            f"the migrations of {app_label} conflict; run `manage.py makemigrations --merge` first"
        )
    last = MigrationAutodetector.parse_number(leaves[0][1]) if leaves else None
    migration = migrations.Migration(f"{(last or 0) + 1:04}_{_as_name(title)}", app_label)
    migration.dependencies = leaves
    migration.operations = [_operation(change) for change in changes]
    writer = MigrationWriter(migration)
    path = Path(writer.path)
    path.parent.mkdir(exist_ok=True)
    path.with_name("__init__.py").touch()
    path.write_text(writer.as_string(), encoding="utf-8")
    return path


def _operation(change: Change) -> Operation:
    kind = {"create": CreateCronJob, "update": UpdateCronJob, "drop": DropCronJob}[change.action]
    versions = {"version": change.version, "revert_to_version": change.revert_to_version}
    given: dict[str, Any] = {key: number for key, number in versions.items() if number is not None}
    return kind(name=change.name, **given)


def _as_name(title: str) -> str:
    return re.sub(r"\W", "_", title)
