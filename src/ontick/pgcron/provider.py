"""A directory of pg_cron definitions as a `ConfigProvider`, for running them where there is no pg_cron."""

from ontick.config.at_start import AT_START
from ontick.config.file_provider import FileProvider
from ontick.config.job_config import JobConfig
from ontick.config.listing import Listing, Remark, read_bytes
from ontick.errors import CronError
from ontick.pgcron.definition import Definition
from ontick.pgcron.files import StrPath, latest_definitions
from ontick.schedule.zones import Zone, resolve_zone
from ontick.ticks.sql.databases import check_usable


class DefinitionsProvider(FileProvider):
    """The latest version of each active job, run as pg_cron would run it, with no overlap.

    Args:
        directory: Where the definitions are. They must all be for one database.
        database: The URL on which their commands run.
        time_zone: Stands for the server's `cron.timezone`.
    """

    def __init__(self, directory: StrPath, database: str, *, time_zone: Zone = "UTC") -> None:
        super().__init__(directory)
        resolve_zone(time_zone)
        self._database = database
        self._time_zone = time_zone

    def _content(self) -> bytes:
        paths = sorted(self._location.glob("[!.]*.[sS][qQ][lL]"))
        files = {path.name: read_bytes(path, str(self.path / path.name)) for path in paths}
        return repr(files).encode() if files else b""

    def _parse(self, content: bytes) -> Listing:
        listing = Listing(str(self.path))
        try:
            definitions = [each for each in latest_definitions(self._location) if each.active]
            _check_one_database(definitions)
            for definition in definitions:
                listing.add(self._config(definition), None)
        except CronError as error:
            problems = str(error).replace(str(self._location), str(self.path)).splitlines()
            listing.remarks += [Remark(None, None, problem) for problem in problems]
        return listing

    def _check_ticks(self, listing: Listing) -> None:
        doubt = check_usable(self._database) if listing.configs else None
        if doubt:
            listing.hint(None, doubt)

    def _config(self, definition: Definition) -> JobConfig:
        timing = AT_START
        if definition.source is not None:
            timing = {"cron_time": definition.source, "days": definition.days}
        tick = {"sql": definition.command, "database": self._database}
        return JobConfig(on_tick=tick, name=definition.name, time_zone=self._time_zone, **timing)

    def _schedule_hints(self, config: JobConfig) -> list[str]:
        """The usual hints without their remedies, which pg_cron would not accept."""
        return [f"job {config.name!r}: {hint.partition(';')[0]}" for hint in super()._schedule_hints(config)]

    def _refuse_fragment(self, content: bytes, earlier: bytes) -> None:
        if earlier and not content:
            raise CronError(f"{self.path} has no definitions any more, as if half-copied")


def _check_one_database(definitions: list[Definition]) -> None:
    """One URL stands in for the jobs' database, so a job meant for another would run in the wrong place."""
    for other in definitions:
        if other.database != definitions[0].database:
            raise CronError(
                f"{other.path}: this job and {definitions[0].name!r} name different databases, but would both"
                " run on the one URL; keep each database's definitions in a directory of their own"
            )
