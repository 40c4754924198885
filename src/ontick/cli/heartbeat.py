"""The file through which `ontick run` tells `ontick health` how it is, with no store and no port."""

import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, NamedTuple

from ontick.cli.output import to_json
from ontick.errors import CronError, summarise

if TYPE_CHECKING:
    from ontick.scheduler import Scheduler

log = logging.getLogger("ontick")

_PREFIX, _FILE = "ontick-health-", "report.json"
_EVERY, _AT_LEAST_EVERY, _STALE_AFTER, _LITTER_AFTER = 2.0, 10.0, 30.0, 3600.0


class Report(NamedTuple):
    """How one `ontick run` is. `problems` are those of `Scheduler.problems()`, as JSON."""

    pid: int
    trouble: str | None
    problems: list[dict[str, Any]]


@contextmanager
def reporting(scheduler: "Scheduler") -> Iterator[None]:
    """Keep a report up to date, in a directory that only this user can read."""
    try:
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX))
    except OSError as error:
        log.info("`ontick health` will not see this process; give it a writable TMPDIR (%s)", error)
        yield
        return
    is_over = Event()
    thread = Thread(target=_beat, args=(scheduler, directory, is_over), name="ontick-health", daemon=True)
    thread.start()
    pid = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == pid:  # not in a child that a tick has forked
            is_over.set()
            thread.join(1)
            shutil.rmtree(directory, ignore_errors=True)


def read_reports() -> list[Report]:
    """Those of this user's live processes; for root, everyone's."""
    reports = []
    for file, age in _files():
        with suppress(OSError, ValueError, TypeError):  # its process has just left, or is of another version
            if abs(age) < _STALE_AFTER and _exists((report := Report(**json.loads(file.read_bytes()))).pid):
                reports.append(report)
    return sorted(reports, key=lambda report: report.pid)


def _beat(scheduler: "Scheduler", directory: Path, is_over: Event) -> None:
    for file, age in _files():
        with suppress(OSError):
            if age > _LITTER_AFTER and _is_own(file.parent):  # left by a process that was killed
                file.unlink()
                file.parent.rmdir()
    wait = 0.02  # until the scheduler has started
    while not is_over.wait(wait):
        if not scheduler.status().running:
            continue
        began = time.thread_time()
        text = json.dumps(_report(scheduler)._asdict(), default=to_json)
        with suppress(OSError):  # a full disk; the report goes stale, and so the check fails
            if not (directory.is_dir() or is_over.is_set()):  # something has tidied the temporary directory
                directory.mkdir(0o700)
            if _is_own(directory):
                (directory / "new").write_text(text)
                (directory / "new").replace(directory / _FILE)
        wait = min(max(_EVERY, 100 * (time.thread_time() - began)), _AT_LEAST_EVERY)


def _report(scheduler: "Scheduler") -> Report:
    status = scheduler.status()
    trouble = None if status.healthy or not status.running else status.trouble or "its timer has stalled"
    try:
        problems = [] if trouble else [problem._asdict() for problem in scheduler.problems()]
    except (CronError, OSError) as error:
        return Report(os.getpid(), summarise(error), [])
    return Report(os.getpid(), trouble, problems)


def _files() -> Iterator[tuple[Path, float]]:
    """Each report, with its age."""
    with suppress(FileNotFoundError):  # there is no temporary directory
        for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                file, is_root = directory / _FILE, sys.platform != "win32" and os.getuid() == 0
                if (is_root or _is_own(directory)) and file.is_file():
                    yield file, time.time() - file.stat().st_mtime


def _is_own(directory: Path) -> bool:
    return sys.platform == "win32" or directory.lstat().st_uid == os.getuid()


def _exists(pid: int) -> bool:
    if sys.platform != "win32":  # there, this would interrupt the process
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return True
