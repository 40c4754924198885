"""What reading a file of jobs gives: the jobs, and what there is to say about its lines."""

import hashlib
from collections.abc import Container
from itertools import count
from typing import NamedTuple

from ontick.config.job_config import JobConfig
from ontick.errors import CronError
from ontick.schedule import CronTime, find_faults

_MOST_IN_A_MESSAGE = 20


class Remark(NamedTuple):
    """An error, or else a hint. `span` is the part of `excerpt` that it is about.

    The excerpt is only ever a schedule, since the rest of a line may hold a password.
    """

    file: str | None
    line: int | None
    message: str
    is_error: bool = True
    excerpt: str | None = None
    span: tuple[int, int] | None = None

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line) if part)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class FileError(CronError):
    """A file of jobs has errors. `remarks` holds them all."""

    def __init__(self, remarks: list[Remark]) -> None:
        super().__init__(remarks)
        self.remarks = remarks

    def __str__(self) -> str:
        more = len(self.remarks) - _MOST_IN_A_MESSAGE
        shown = "\n".join(map(str, self.remarks[:_MOST_IN_A_MESSAGE]))
        return f"{shown}\nand {more:,} more" if more > 0 else shown


class Listing:
    """The sound jobs of one file by name, the lines that they are on, and remarks."""

    def __init__(self, file: str | None) -> None:
        self.file = file
        self.configs: dict[str, JobConfig] = {}
        self.lines: dict[str, int | None] = {}
        self.remarks: list[Remark] = []

    def add(self, config: JobConfig, line: int | None) -> None:
        if config.name in self.configs:
            where = f" on line {first}" if (first := self.lines[config.name]) else ""
            self.error(line, f"there is already a job named {config.name!r}{where}")
        else:
            self.configs[config.name], self.lines[config.name] = config, line

    def error(
        self, line: int | None, message: str, excerpt: str | None = None, span: tuple[int, int] | None = None
    ) -> None:
        self.remarks.append(Remark(self.file, line, message, True, excerpt, span))

    def hint(self, line: int | None, message: str) -> None:
        self.remarks.append(Remark(self.file, line, message, False))

    @property
    def errors(self) -> list[Remark]:
        return [remark for remark in self.remarks if remark.is_error]

    def sound_configs(self) -> list[JobConfig]:
        """All of the jobs, or a `FileError`."""
        if errors := self.errors:
            raise FileError(errors)
        return list(self.configs.values())


def check_expression(text: str) -> Listing:
    """The remarks on a schedule that stands in no file."""
    listing = Listing(None)
    for fault in find_faults(text):
        listing.error(None, str(fault), text, fault.span)
    for hint in () if listing.remarks else schedule_hints(CronTime(text)):
        listing.hint(None, hint)
    return listing


def schedule_hints(cron_time: CronTime) -> list[str]:
    try:
        cron_time.send_at()
    except CronError as error:  # a date that is past
        return [str(error)]
    return cron_time.hints()


def name_for(label: str, content: str, taken: Container[str]) -> str:
    """A name for a job that has none, which stays the same while the rest of its file changes."""
    digest = hashlib.blake2s(content.encode(errors="replace"), digest_size=4).hexdigest()
    name = f"{label[:40]}-{digest}"
    return name if name not in taken else next(twin for n in count(2) if (twin := f"{name}-{n}") not in taken)
