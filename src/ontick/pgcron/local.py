"""Running a definition in this process, where there is no pg_cron."""

from datetime import UTC, datetime
from typing import Any

from ontick import CronJob, SqlCommand, clock
from ontick.pgcron.definition import Definition, parse_definition
from ontick.pgcron.files import StrPath, read_definition


def local_job(definition: Definition | StrPath, database: Any, **options: Any) -> CronJob:
    """A job that means what the definition does to pg_cron: UTC, its day rule, and no overlap.

        local_job("db/cron/purge_sessions_v01.sql", "sqlite:///dev.db", start=True)

    Args:
        definition: A file's path, its text, or a `Definition`.
        database: Where the command runs, as for `SqlCommand`, whichever database the definition names.
        **options: Keyword arguments for `CronJob`. `start` does not start a definition that is inactive.
    """
    if isinstance(definition, str) and "(" in definition and not definition.lower().endswith(".sql"):
        definition = parse_definition(definition)
    elif not isinstance(definition, Definition):
        definition = read_definition(definition)
    if options.get("time_zone") is None and options.get("utc_offset") is None:
        options["time_zone"] = "UTC"
    options = {"name": definition.name, "wait_for_completion": True, "days": definition.days, **options}
    if not definition.active:
        options["start"] = False
    command = SqlCommand(definition.command, database)
    if definition.source is None:
        # The threshold keeps a stall within start() from putting the date too far in the past to be started.
        return _RebootJob(_now(), command, **{"threshold": 3_600_000, "missed": "run_once", **options})
    return CronJob(definition.source, command, **options)


class _RebootJob(CronJob):
    """Runs once each time that it is started."""

    def start(self) -> None:
        if not self.is_active:
            self.set_time(_now())
        super().start()


def _now() -> datetime:
    return datetime.fromtimestamp(clock.now(), UTC)
