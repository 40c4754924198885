"""What reading a file of jobs gives: the jobs, and what there is to say about its lines."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

from ontick.config.job_config import JobConfig
from ontick.errors import CronError
from ontick.masking import mask
from ontick.schedule import CronTime, find_faults, hints_for, quotable
from ontick.schedule.crontab_dialects import day_rule_hints, read_schedule, to_dialect

Item = TypeVar("Item")

LARGEST = 64 * 1024 * 1024
MOST_ERRORS = 200

_MOST_IN_A_MESSAGE = 20
_LONGEST_MESSAGE = 1000


class Place(NamedTuple):
    """Where a job is written."""

    file: str | None
    line: int | None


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
        """`file:line`, or as much of that as is known."""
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
    """What was read from a file of jobs.

    Attributes:
        file: The name of the file or directory, as it was given.
        configs: The sound jobs, by name.
        places: The file and the line of each of those jobs.
        remarks: The errors and the hints. Reading stops at `MOST_ERRORS` errors.
        included: The content of each further file that was read, or None if it could not be.
    """

    def __init__(self, file: str | None) -> None:
        self.file = file
        self.configs: dict[str, JobConfig] = {}
        self.places: dict[str, Place] = {}
        self.remarks: list[Remark] = []
        self.included: dict[Path, bytes | None] = {}
        self._included_size = 0
        self._error_count = 0
        self._hints: set[Remark] = set()

    def add(self, config: JobConfig, line: int | None, file: str | None = None) -> None:
        """Add the job on this line, unless its name is taken. `file` is needed only in a directory."""
        place = Place(file or self.file, line)
        if config.name not in self.configs:
            self.configs[config.name] = config
            self.places[config.name] = place
            return
        first_file, first_line = self.places[config.name]
        where = ""
        if first_file != place.file:
            where = f" in {first_file}"
        elif first_line:
            where = f" on line {first_line}"
        self.remark(Remark(*place, f"there is already a job named {config.name!r}{where}"))

    def error(
        self, line: int | None, message: str, excerpt: str | None = None, span: tuple[int, int] | None = None
    ) -> None:
        """Add an error on a line, perhaps about the `span` of a schedule, which is the `excerpt`."""
        if excerpt:
            excerpt = quotable(excerpt)
        self.remark(Remark(self.file, line, message, is_error=True, excerpt=excerpt, span=span))

    def hint(self, line: int | None, message: str) -> None:
        """Add a hint on a line."""
        self.remark(Remark(self.file, line, message, is_error=False))

    def remark_on(self, job: str, message: str, *, is_error: bool = True) -> None:
        """Add an error, or else a hint, at the place of a job that has been added."""
        self.remark(Remark(*self.places[job], message, is_error))

    def remark(self, remark: Remark) -> None:
        """Add a remark, with its secrets masked. A hint is kept once, however often it is given."""
        if self._error_count >= MOST_ERRORS or remark in self._hints:
            return
        self.remarks.append(remark._replace(message=mask(remark.message)[:_LONGEST_MESSAGE]))
        if not remark.is_error:
            self._hints.add(remark)
            return
        self._error_count += 1
        if self._error_count == MOST_ERRORS:
            message = f"reading stopped at {MOST_ERRORS} errors"
            self.remarks.append(Remark(self.file, None, message, is_error=False))

    def until_full(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, for as long as there is room for more errors."""
        return takewhile(lambda _: self._error_count < MOST_ERRORS, items)

    def include(self, path: Path, shown_as: str) -> bytes:
        """Read a further file, whose edits then count as edits of this one. Errors call it `shown_as`."""
        if self._included_size <= LARGEST:
            self.included[path] = None  # It is watched even if it cannot be read.
            content = read_bytes(path, shown_as)
            self.included[path] = content
            self._included_size += len(content)
        if self._included_size > LARGEST:
            raise CronError(f"with {shown_as}, the files read for {self.file} are over {LARGEST >> 20} MB")
        return content

    def merge(self, part: "Listing") -> None:
        """Add the jobs and the remarks of one file of this directory."""
        for remark in part.remarks:
            self.remark(remark)
        for name, (file, line) in part.places.items():
            self.add(part.configs[name], line, file)

    @property
    def errors(self) -> list[Remark]:
        """The remarks that keep the file from being used."""
        return [remark for remark in self.remarks if remark.is_error]

    def sound_configs(self) -> list[JobConfig]:
        """All of the jobs, or a `FileError`."""
        if self.errors:
            raise FileError(self.errors)
        return list(self.configs.values())


def read_bytes(path: Path, shown_as: str) -> bytes:
    """A file's content, or a `CronError` that calls it `shown_as`."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
    except OSError as error:
        raise CronError(f"{shown_as} cannot be read: {error.strerror}") from None
    if len(content) > LARGEST:
        raise CronError(f"{shown_as} is larger than {LARGEST >> 20} MB")
    return content


def check_expression(text: str, dialect: str | None = None) -> Listing:
    """The remarks on a schedule that stands in no file, read as the program `dialect` would read it."""
    listing = Listing(None)
    for fault in find_faults(text):
        listing.error(None, str(fault), text, fault.span)
    if listing.remarks:
        return listing
    try:
        if dialect:
            hints = schedule_hints(read_schedule(text.strip(), to_dialect(dialect)))
        else:
            hints = schedule_hints(CronTime(text)) + day_rule_hints(text)
    except CronError as error:
        listing.error(None, str(error))
        return listing
    for hint in hints:
        listing.hint(None, hint)
    return listing


def schedule_hints(cron_time: CronTime, start_at: float | None = None) -> list[str]:
    """What is suspect about a valid schedule, and about the `start_at` of its job."""
    if cron_time == CronTime("@never", cron_time.time_zone, cron_time.utc_offset):
        return []
    try:
        cron_time.send_at()
    except CronError as error:  # its runs are all in the past
        return [str(error)]
    return hints_for(cron_time, start_at)


def name_for(label: str, content: str, made: Counter[str]) -> str:
    """A name for a job that has none, which stays the same while the rest of its file changes.

    `made` counts the names made so far, so that identical jobs are numbered.
    """
    digest = hashlib.blake2s(content.encode(errors="replace"), digest_size=4).hexdigest()
    name = f"{label[:40]}-{digest}"
    made[name] += 1
    if made[name] == 1:
        return name
    return f"{name}-{made[name]}"
