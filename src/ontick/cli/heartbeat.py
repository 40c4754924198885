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

_PREFIX = "ontick-health-"
_FILE = "report.json"
# In seconds: how often a report is renewed, how long it is believed, and when it is deleted as litter.
_EVERY = 2.0
_AT_LEAST_EVERY = 10.0
_STALE_AFTER = 30.0
_LITTER_AFTER = 3600.0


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
    """The reports of this user's live processes. Root gets those of every user."""
    reports = []
    for file, age in _files():
        with suppress(OSError, ValueError, TypeError):  # Its process has just left, or is of another version.
            report = Report(**json.loads(file.read_bytes()))
            if abs(age) < _STALE_AFTER and _exists(report.pid):
                reports.append(report)
    return sorted(reports, key=lambda report: report.pid)


def problems_as_data(scheduler: "Scheduler") -> list[dict[str, Any]]:
    """A scheduler's problems as `ontick health --json` gives them."""
    problems = [problem._asdict() for problem in scheduler.problems()]
    for problem in problems:
        del problem["ended_at"]  # Only an alert has one.
    return problems


def _beat(scheduler: "Scheduler", directory: Path, is_over: Event) -> None:
    _delete_litter()
    wait = 0.02  # until the scheduler has started
    while not is_over.wait(wait):
        if not scheduler.status().running:
            continue
        began = time.thread_time()
        text = json.dumps(_report(scheduler)._asdict(), default=to_json)
        if is_over.is_set():
            return
        with suppress(OSError):  # On a full disk the report goes stale, and so the check fails.
            _save(text, directory)
        # With thousands of problems, it rests longer so as to take a hundredth of the processor.
        cost = time.thread_time() - began
        wait = min(max(_EVERY, 100 * cost), _AT_LEAST_EVERY)


def _delete_litter() -> None:
    """Delete the reports of processes that were killed."""
    for file, age in _files():
        with suppress(OSError):
            if age > _LITTER_AFTER and _is_own(file.parent):
                file.unlink()
                file.parent.rmdir()


def _save(text: str, directory: Path) -> None:
    directory.mkdir(0o700, exist_ok=True)  # Something may have tidied the temporary directory.
    if _is_own(directory):
        (directory / "new").write_text(text)
        (directory / "new").replace(directory / _FILE)


def _report(scheduler: "Scheduler") -> Report:
    status = scheduler.status()
    if status.running and not status.healthy:
        return Report(os.getpid(), status.trouble or "its timer has stalled", [])
    try:
        return Report(os.getpid(), None, problems_as_data(scheduler))
    except (CronError, OSError) as error:
        return Report(os.getpid(), summarise(error), [])


def _files() -> Iterator[tuple[Path, float]]:
    """Each report, with its age."""
    is_root = sys.platform != "win32" and os.getuid() == 0
    with suppress(FileNotFoundError):  # There is no temporary directory.
        for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            file = directory / _FILE
            with suppress(OSError):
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
