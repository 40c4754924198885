"""A directory of pg_cron definitions as a `ConfigProvider`, for running them where there is no pg_cron."""

from typing import Any

from ontick.config.file_provider import FileProvider, read_bytes
from ontick.config.job_config import JobConfig
from ontick.config.listing import AT_START, Listing, Remark
from ontick.errors import CronError
from ontick.pgcron.definition import Definition
from ontick.pgcron.files import StrPath, latest_definitions


class DefinitionsProvider(FileProvider):
    """The latest version of each job, run on the URL `database` as pg_cron would: in UTC, with no overlap."""

    def __init__(self, directory: StrPath, database: str) -> None:
        super().__init__(directory)
        self._database = database

    def _content(self) -> bytes:
        paths = sorted(self._location.glob("[!.]*.[sS][qQ][lL]"))
        files = {path.name: read_bytes(path, str(self.path / path.name)) for path in paths}
        return repr(files).encode() if files else b""

    def _parse(self, content: bytes) -> Listing:
        listing = Listing(str(self.path))
        try:
            for definition in latest_definitions(self._location):
                listing.add(self._config(definition), None)
        except CronError as error:
            problems = str(error).replace(str(self._location), str(self.path)).splitlines()
            listing.remarks += [Remark(None, None, problem) for problem in problems]
        return listing

    def _config(self, definition: Definition) -> JobConfig:
        timing: dict[str, Any] = AT_START
        if definition.source is not None:
            timing = {"cron_time": definition.source, "days": definition.days}
        tick = {"sql": definition.command, "database": self._database}
        return JobConfig(on_tick=tick, name=definition.name, time_zone="UTC", **timing)

    def _schedule_hints(self, config: JobConfig) -> list[str]:
        """Without their remedies, which pg_cron would not accept."""
        return [f"job {config.name!r}: {hint.partition(';')[0]}" for hint in super()._schedule_hints(config)]

    def _refuse_fragment(self, content: bytes, earlier: bytes) -> None:
        if earlier and not content:
            raise CronError(f"{self.path} has no definitions any more, as if half-copied")
