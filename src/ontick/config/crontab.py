"""`CrontabProvider`: a crontab, or a directory of them such as /etc/cron.d."""

import os
import re
import stat
import sys
from collections import Counter
from functools import cache
from os import PathLike
from pathlib import Path

from ontick.config.crontab_reader import IF_NO_COLUMN, CrontabReader
from ontick.config.file_provider import FileProvider, refuse_cut_line
from ontick.config.job_config import JobConfig
from ontick.config.listing import Listing, Remark
from ontick.errors import CronError
from ontick.schedule.crontab_dialects import CrontabDialect, to_dialect
from ontick.ticks.process.account import look_up

_RUN_BY_EVERY_CRON = re.compile(r"[A-Za-z0-9_-]+")
_RUN_BY_NO_CRON = re.compile(r"[.#].*|.*(?:~|\.rpm(?:save|orig|new)|\.(?:dpkg|ucf)-\w+)")


class CrontabProvider(FileProvider):
    """The jobs of a crontab, or of each crontab in a directory, kept in step with edits.

        scheduler = Scheduler(config_provider=CrontabProvider("crontab", dialect="supercronic"))

    Args:
        path: A crontab, or a directory of system crontabs such as /etc/cron.d.
        dialect: `"cron"` or `"supercronic"`. With None, and no `# ontick: dialect=...` in the file, a line
            whose command or zone they read differently is refused.
        user_column: Whether a user's name comes before each command. With None it does in /etc/crontab and
            in a `cron.d`, and elsewhere a line that seems to have one is refused. Only root can run the
            lines of other users.
        overlap: Whether a job may start while its last run is still going.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        dialect: CrontabDialect | None = None,
        user_column: bool | None = None,
        overlap: bool = False,
    ) -> None:
        super().__init__(path)
        self._dialect = None if dialect is None else to_dialect(dialect)
        self._user_column = user_column
        self._overlap = overlap
        self._is_directory = self._location.is_dir()
        self._is_system_file = (
            self._is_directory
            or self._location.parent.name == "cron.d"
            or self._location == Path("/etc/crontab")
        )

    def _content(self) -> bytes:
        """For a directory, a line for each of its files, with the size that shows whether it is growing."""
        if not self._is_directory:
            return super()._content()
        try:
            files = [path for path in sorted(self._location.iterdir()) if path.is_file()]
            return b"".join(b"%d %b\0" % (path.stat().st_size, os.fsencode(path.name)) for path in files)
        except OSError as error:
            raise CronError(f"{self.path} cannot be read: {error.strerror}") from None

    def _parse(self, content: bytes) -> Listing:
        listing = Listing(str(self.path))
        names: Counter[str] = Counter()
        if not self._is_directory:
            self._reader(listing, names).read(content)
            return listing
        for record in listing.until_full(content.split(b"\0")[:-1]):
            _size, _, encoded_name = record.partition(b" ")
            name = os.fsdecode(encoded_name)
            part = Listing(str(self.path / name))
            if _RUN_BY_EVERY_CRON.fullmatch(name):
                try:
                    self._reader(part, names).read(listing.include(self._location / name, "the file"))
                except CronError as error:
                    part.error(None, str(error))
            elif not _RUN_BY_NO_CRON.fullmatch(name):
                part.hint(None, "it is left out, as by Debian's cron; name it with letters, digits, _ and -")
            listing.merge(part)
        return listing

    def _reader(self, listing: Listing, names: Counter[str]) -> CrontabReader:
        return CrontabReader(
            listing,
            names,
            dialect=self._dialect,
            user_column=self._user_column,
            is_system_file=self._is_system_file,
            overlap=self._overlap,
        )

    def _check_ticks(self, listing: Listing) -> None:
        for config in listing.until_full(listing.configs.values()):
            if config.error_handler or config.on_complete:
                self._check_functions(listing, config)

    def _check_host(self, listing: Listing) -> None:
        fault_of = cache(_user_fault)
        for name, config in listing.configs.items():
            assert isinstance(config.on_tick, dict)
            user = config.on_tick["options"].get("user")
            fault = fault_of(user) if user else None
            if fault:
                listing.remark_on(name, fault)
        for path in filter(_others_can_write, listing.included):
            message = "cron would not run it, since users other than root can write to it; chown and chmod it"
            listing.remark(Remark(str(self.path / path.name), None, message))

    def _schedule_hints(self, config: JobConfig) -> list[str]:
        hints = super()._schedule_hints(config)
        return [hint.replace("set days to 'both'", "put '# ontick: days=both' above it") for hint in hints]

    def _refuse_fragment(self, content: bytes, earlier: bytes) -> None:
        if not self._is_directory:
            super()._refuse_fragment(content, earlier)
            refuse_cut_line(self.path, content, earlier)


def _user_fault(user: str) -> str | None:
    try:
        look_up(user)
    except OSError as error:
        return f"{error}{IF_NO_COLUMN}"
    return None


def _others_can_write(path: Path) -> bool:
    """Whether running this file of a directory as root would give root's rights to someone else."""
    if sys.platform == "win32" or os.geteuid() != 0 or not path.exists():
        return False
    status = path.stat()
    return status.st_uid != 0 or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
