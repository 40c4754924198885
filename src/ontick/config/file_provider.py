"""What the providers that read files share: noticing an edit, and not being fooled by half of one."""

import logging
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from ontick.config.at_start import is_at_start
from ontick.config.builder import Builder
from ontick.config.job_config import JobConfig, checked_timing
from ontick.config.listing import Listing, Remark, read_bytes, schedule_hints
from ontick.errors import CronError

log = logging.getLogger("ontick")

SETTLE_FOR = 0.3  # seconds for which an edited file must stay the same before it is believed


class _Snapshot(NamedTuple):
    """A file and those it includes. Edits are found by content, as a time and a size can survive one."""

    content: bytes
    included: dict[Path, bytes | None]


class FileProvider(ABC):
    """A `ConfigProvider` whose jobs are changed by editing a file. A file with any error changes nothing.

    Args:
        path: The file or directory. A relative one starts from the working directory as it is now.
    """

    is_trusted = True

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._location = self.path.absolute()  # a tick may change the working directory
        self._is_pipe = self._location.is_fifo() or self._location.is_char_device()
        self._lock = Lock()
        self._seen: _Snapshot | None = None
        self._accepted: _Snapshot | None = None
        self._problem: CronError | None = None
        # The host may lack a user, for example. No edit mends that, so the file is then read at each poll.
        self._host_is_unfit = False
        self._configs: dict[str, JobConfig] = {}
        self._hints: set[str] = set()

    def get_configs(self) -> list[JobConfig]:
        """The file's jobs, read again if it has been edited. Raises `CronError` while it has errors."""
        with self._lock:
            now = self._snapshot()
            if self._needs_reading(now):
                self._seen = now
                self._problem = None
                self._host_is_unfit = False
                try:
                    self._accept(now.content)
                except CronError as error:
                    self._problem = error
            if self._problem:
                raise self._problem.with_traceback(None)
            return list(self._configs.values())

    def register_cron_job(self, config: JobConfig) -> str:
        """Raise `CronError`: a file's jobs are changed by editing it.

        Args:
            config: The job that is refused.
        """
        raise CronError(f"job {config.name!r} cannot be registered: to add or change it, edit {self.path}")

    def unregister_cron_job(self, name: str) -> None:
        """Raise `CronError`: a file's jobs are changed by editing it.

        Args:
            name: The job that stays.
        """
        raise CronError(f"job {name!r} cannot be unregistered: to remove it, edit {self.path}")

    def read(self) -> Listing:
        """The file as it is now. Errors in it are among the listing's remarks, and are not raised."""
        return _in_order(self._parse(self._content()))

    def check(self) -> Listing:
        """Read the file and import its jobs' functions. The result's `remarks` are its errors and hints."""
        listing = self.read()
        self._check_ticks(listing)
        for name, config in listing.configs.items():
            if is_at_start(config.cron_time, config.to_dict()):
                continue
            for hint in self._schedule_hints(config):
                listing.remark_on(name, hint, is_error=False)
        return _in_order(listing)

    @abstractmethod
    def _parse(self, content: bytes) -> Listing: ...

    def _check_ticks(self, listing: Listing) -> None:  # noqa: B027
        """Add an error for each job that is well written, but whose code or driver is not there."""

    def _check_host(self, listing: Listing) -> None:  # noqa: B027
        """Add an error for what this host or user cannot run. `check()` leaves this out."""

    def _check_functions(self, listing: Listing, config: JobConfig) -> None:
        """Add an error if a function that the job names cannot be imported, or does not fit its payload."""
        try:
            Builder(None, allow_stored_commands=True).build(config, trusted=True)
        except (CronError, ModuleNotFoundError) as error:
            listing.remark_on(config.name, f"job {config.name!r}: {error}")

    def _schedule_hints(self, config: JobConfig) -> list[str]:
        timing = checked_timing(config, None)
        return schedule_hints(timing.cron_time, timing.timeline.start_at)

    def _refuse_fragment(self, content: bytes, earlier: bytes) -> None:
        """Raise if the content seems half written. `earlier` is the content that was last accepted."""
        if self._configs:
            _refuse_empty(self.path, content)

    def _content(self) -> bytes:
        if self._is_pipe and self._seen is not None:
            return self._seen.content
        return read_bytes(self._location, str(self.path))

    def _snapshot(self) -> _Snapshot:
        included = dict.fromkeys(self._seen.included if self._seen else ())
        for path in included:
            with suppress(CronError):
                included[path] = read_bytes(path, str(path))
        return _Snapshot(self._content(), included)

    def _needs_reading(self, snapshot: _Snapshot) -> bool:
        """An edit counts only once the file has stopped changing."""
        if self._seen is None:
            return True
        if snapshot == self._seen:
            return self._host_is_unfit
        time.sleep(SETTLE_FOR)
        return self._snapshot() == snapshot

    def _accept(self, content: bytes) -> None:
        if self._accepted is not None:
            self._refuse_fragment(content, self._accepted.content)
        listing = self._parse(content)
        self._seen = _Snapshot(content, listing.included)
        if self._accepted is not None:
            _refuse_included_fragments(listing, self._accepted)
        self._check_ticks(listing)
        if not listing.errors:
            self._check_host(listing)
            self._host_is_unfit = bool(listing.errors)
        configs = {config.name: self._carry_over(config) for config in _in_order(listing).sound_configs()}
        self._log_new_hints(listing)
        if self._accepted is not None:
            self._log_reload(self._configs, configs)
        self._accepted = self._seen
        self._configs = configs

    def _log_reload(self, old: dict[str, JobConfig], new: dict[str, JobConfig]) -> None:
        added = len(new.keys() - old)
        removed = len(old.keys() - new)
        changed = sum(old[name] is not new[name] for name in old.keys() & new)
        log.info("Reloaded %s: %d added, %d changed, %d removed", self.path, added, changed, removed)

    def _log_new_hints(self, listing: Listing) -> None:
        """Log each hint once, at its first line, unless the last reading had it too."""
        first: dict[str, Remark] = {}
        for hint in listing.remarks:
            first.setdefault(hint.message, hint)
        for message, hint in first.items():
            if message not in self._hints:
                log.warning("%s", hint)
        self._hints = set(first)

    def _carry_over(self, config: JobConfig) -> JobConfig:
        """An unchanged job stays the same object. An `@reboot` job that an edit brings does not run."""
        old = self._configs.get(config.name)
        is_reload = self._accepted is not None
        ran_at_start = old is not None and old.run_on_init
        if is_reload and not ran_at_start and is_at_start(config.cron_time, config.to_dict()):
            config = config.replace(run_on_init=False)
        return old if old and old == config else config


def refuse_cut_line(path: Path, content: bytes, earlier: bytes) -> None:
    """Refuse a file that has lost its final newline: half of `rm -r /srv/app/cache` is a command too."""
    if earlier.endswith(b"\n") and content.rpartition(b"\n")[2].strip():
        raise CronError(f"{path} stops in mid-line, as if half-written; end it with a newline")


def _refuse_included_fragments(listing: Listing, accepted: _Snapshot) -> None:
    for path, earlier in accepted.included.items():
        now = listing.included.get(path)
        if now is not None and earlier and earlier.strip():
            _refuse_empty(path, now)
            refuse_cut_line(path, now, earlier)


def _refuse_empty(path: Path, content: bytes) -> None:
    if not content.strip():
        raise CronError(f"{path} is empty, as if half-written; to stop every job, leave a comment")


def _in_order(listing: Listing) -> Listing:
    listing.remarks.sort(key=lambda remark: (remark.file or "", remark.line or 0))
    return listing
