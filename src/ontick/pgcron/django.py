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
from ontick.pgcron import scripts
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
        return re.sub(r"\W", "_", self.change.title)

    def __repr__(self) -> str:
        hint = "" if self.reversible else ", which has no revert_to_version,"
        return f"{type(self).__name__}({self.change.arguments()}){hint}"


class CreateCronJob(_CronJobOperation):
    """Schedule a job, by default from version 1."""

    action = "create"


class UpdateCronJob(_CronJobOperation):
    """Replace a job that must exist. Reversible if given `revert_to_version`."""

    action = "update"


class DropCronJob(_CronJobOperation):
    """Unschedule a job. Reversible if given `revert_to_version`."""

    action = "drop"


def _apply(change: Change, app_label: str, schema_editor: BaseDatabaseSchemaEditor) -> None:
    connection = schema_editor.connection
    if not router.allow_migrate(connection.alias, app_label, cron_job=change.name):
        return
    if schema_editor.collect_sql:  # sqlmigrate
        schema_editor.collected_sql.append(scripts.migration(change, connection.vendor, **options()))
    else:
        PgCron(connection, **options()).apply(change)


def options() -> dict[str, Any]:
    try:
        directory = Path(getattr(settings, "BASE_DIR", ""), DIRECTORY)
    except (ImproperlyConfigured, ImportError) as error:
        raise CronError(f"set DJANGO_SETTINGS_MODULE to the project's settings ({error})") from None
    return {"directory": directory, **getattr(settings, "ONTICK_PGCRON", {})}


def write_migration(change: Change, app_label: str) -> Path:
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
    kind = {"create": CreateCronJob, "update": UpdateCronJob, "drop": DropCronJob}[change.action]
    versions = {"version": change.version, "revert_to_version": change.revert_to_version}
    given: dict[str, Any] = {key: number for key, number in versions.items() if number is not None}
    operation = kind(name=change.name, **given)
    last = MigrationAutodetector.parse_number(leaves[0][1]) if leaves else None
    migration = migrations.Migration(f"{(last or 0) + 1:04}_{operation.migration_name_fragment}", app_label)
    migration.dependencies = leaves
    migration.operations = [operation]
    writer = MigrationWriter(migration)
    path = Path(writer.path)
    path.parent.mkdir(exist_ok=True)
    path.with_name("__init__.py").touch()
    path.write_text(writer.as_string(), encoding="utf-8")
    return path
