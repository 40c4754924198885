"""What the providers that read files share: noticing an edit, and not being fooled by half of one."""

import logging
import time
from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from threading import Lock

from ontick.config.at_start import is_at_start
from ontick.config.job_config import JobConfig
from ontick.config.listing import Listing, Remark, schedule_hints
from ontick.errors import CronError

log = logging.getLogger("ontick")

LARGEST = 64 * 1024 * 1024
SETTLE_FOR = 0.3  # seconds for which an edited file must stay the same before it is believed


class FileProvider(ABC):
    """A `ConfigProvider` whose jobs are changed by editing a file. A file with any error changes nothing."""

    is_trusted = True

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._location = self.path.absolute()  # a tick may change the working directory
        self._is_pipe = self._location.is_fifo() or self._location.is_char_device()
        self._lock = Lock()
        self._seen: bytes | None = None  # by content: a file's time and size can survive an edit
        self._problem: CronError | None = None
        self._accepted: bytes | None = None
        self._configs: dict[str, JobConfig] = {}
        self._hints: set[str] = set()

    def get_configs(self) -> list[JobConfig]:
        with self._lock:
            content = self._content()
            if content != self._seen and self._has_settled(content):
                try:
                    self._accept(content)
                    self._problem = None
                except CronError as error:
                    self._problem = error
                self._seen = content
            if self._problem:
                raise self._problem.with_traceback(None)
            return list(self._configs.values())

    def register_cron_job(self, config: JobConfig) -> str:
        raise CronError(f"job {config.name!r} cannot be registered: to add or change it, edit {self.path}")

    def unregister_cron_job(self, name: str) -> None:
        raise CronError(f"job {name!r} cannot be unregistered: to remove it, edit {self.path}")

    def read(self) -> Listing:
        """The file as it is now. Errors in it are among the listing's remarks, and are not raised."""
        return self._parse(self._content())

    def check(self) -> Listing:
        """Like `read()`, with all that would keep a job from running, and hints on suspect schedules."""
        listing = self.read()
        self._check_ticks(listing)
        for name, config in listing.configs.items():
            for hint in () if is_at_start(config) else self._schedule_hints(config):
                listing.hint(listing.lines[name], hint)
        listing.remarks.sort(key=_position)
        return listing

    @abstractmethod
    def _parse(self, content: bytes) -> Listing: ...

    def _check_ticks(self, listing: Listing) -> None:  # noqa: B027
        """Add an error for each job that is well written, but cannot run in this process."""

    def _schedule_hints(self, config: JobConfig) -> list[str]:
        return schedule_hints(config.timing(None)[0])

    def _refuse_fragment(self, content: bytes, earlier: bytes) -> None:
        if self._configs and not content.strip():
            raise CronError(f"{self.path} is empty, as if half-written; to stop every job, leave a comment")

    def _content(self) -> bytes:
        if self._is_pipe and self._seen is not None:
            return self._seen
        return read_bytes(self._location, str(self.path))

    def _has_settled(self, content: bytes) -> bool:
        if self._seen is None:
            return True
        time.sleep(SETTLE_FOR)
        return self._content() == content

    def _accept(self, content: bytes) -> None:
        if self._accepted is not None:
            self._refuse_fragment(content, self._accepted)
        listing = self._parse(content)
        self._check_ticks(listing)
        configs = {config.name: self._carry_over(config) for config in listing.sound_configs()}
        hints = {remark.message: remark for remark in reversed(listing.remarks)}
        for message in reversed(hints):
            if message not in self._hints:
                log.warning("%s", hints[message])
        if self._accepted is not None:
            old = self._configs
            changed = sum(old.get(name, config) is not config for name, config in configs.items())
            counts = len(configs.keys() - old), changed, len(old.keys() - configs)
            log.info("Reloaded %s: %d added, %d changed, %d removed", self.path, *counts)
        self._accepted, self._configs, self._hints = content, configs, set(hints)

    def _carry_over(self, config: JobConfig) -> JobConfig:
        """An unchanged job stays the same object. An `@reboot` job that an edit brings does not run."""
        old = self._configs.get(config.name)
        if self._accepted is not None and is_at_start(config) and not (old and old.run_on_init):
            config = config.replace(run_on_init=False)
        return old if old and old == config else config


def read_bytes(path: Path, shown_as: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
    except OSError as error:
        raise CronError(f"{shown_as} cannot be read: {error.strerror}") from None
    if len(content) > LARGEST:
        raise CronError(f"{shown_as} is larger than {LARGEST >> 20} MB")
    return content


def _position(remark: Remark) -> tuple[str, int]:
    return remark.file or "", remark.line or 0
