"""Job files: TOML or JSON with a list of `jobs`, each with `JobConfig`'s keys, and shared `defaults`."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from datetime import date
from functools import cached_property
from os import PathLike
from typing import Any

from ontick.config.builder import Builder
from ontick.config.file_provider import FileProvider
from ontick.config.job_config import JobConfig, Plain
from ontick.config.listing import Listing, name_for
from ontick.config.positions import Positions, Table
from ontick.errors import CronError, did_you_mean
from ontick.runtime.options import read_options
from ontick.schedule import find_faults

SUFFIXES = (".toml", ".json")

_KEYS = {field.name for field in fields(JobConfig)}
_SECTIONS = ("defaults", "jobs")
_RIVALS = {"time_zone": "utc_offset", "utc_offset": "time_zone", "task": "on_tick", "on_tick": "task"}
_SOUND_JOB = {"name": "job", "cron_time": "@daily", "on_tick": {"function": "module:name"}}


class JobFileProvider(FileProvider):
    """The jobs of a .toml or .json file. `tasks=False` refuses those that name a registered task."""

    def __init__(self, path: str | PathLike[str], *, tasks: bool = True) -> None:
        super().__init__(path)
        self._tasks = tasks
        if self.path.suffix.lower() not in SUFFIXES:
            raise CronError(f"a job file's name ends in .toml or .json, and {self.path} does not")

    def _parse(self, content: bytes) -> Listing:
        listing = _JobFile(str(self.path), is_json=self.path.suffix.lower() == ".json")
        listing.read(content)
        return listing

    def _check_ticks(self, listing: Listing) -> None:
        builder = Builder(None, allow_stored_commands=True)
        for name, config in listing.configs.items():
            try:
                if config.task is None:
                    builder.build(config, trusted=True)
                elif not self._tasks:
                    raise CronError("only a Scheduler in your code has tasks; name a function in on_tick")
                if doubt := _check_database(config.on_tick):
                    listing.hint(listing.lines[name], doubt)
            except (CronError, ModuleNotFoundError) as error:
                listing.error(listing.lines[name], f"job {name!r}: {error}")


def _check_database(tick: Plain | None) -> str | None:
    if not (isinstance(tick, dict) and "sql" in tick):
        return None
    from ontick.ticks.sql.databases import check_usable

    return check_usable(tick["database"])


class _JobFile(Listing):
    def __init__(self, file: str, *, is_json: bool) -> None:
        super().__init__(file)
        self._is_json = is_json
        self._text = ""
        self._jobs: list[object] = []

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self._text, len(self._jobs), is_json=self._is_json)

    def read(self, content: bytes) -> None:
        document = self._document(content)
        jobs = document.get("jobs", [])
        if not isinstance(jobs, list):
            self.error(None, "jobs must be a list" + ("" if self._is_json else "; begin each with [[jobs]]"))
            return
        self._jobs = jobs
        for key in document:
            if key not in _SECTIONS:
                hint = "; put it under defaults" if key in _KEYS else did_you_mean(key, _SECTIONS)
                message = f"a job file has jobs and defaults, and no {key!r}{hint}"
                self.error(self._positions.line(None, key), message)
        defaults = self._options("defaults", document.get("defaults", {}))
        for key in self._faulty_keys("defaults", defaults):
            del defaults[key]
        for index, job in enumerate(jobs):
            self._read_job(index, job, defaults)
        self.remarks.sort(key=lambda remark: remark.line or 0)

    def _document(self, content: bytes) -> dict[str, Any]:
        try:
            text = self._text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
            document = json.loads(text, object_pairs_hook=_unique) if self._is_json else tomllib.loads(text)
        except UnicodeDecodeError:
            self.error(None, "the file is not UTF-8 text; save it as UTF-8")
        except (ValueError, RecursionError) as error:
            line = re.search(r"line (\d+),? column", str(error))
            self.error(line and int(line[1]), f"not valid {'JSON' if self._is_json else 'TOML'}: {error}")
        else:
            return document if isinstance(document, dict) else {"jobs": document}
        return {}

    def _read_job(self, index: int, job: object, defaults: dict[str, Any]) -> None:
        own = self._options(index, job)
        overruled = {_RIVALS.get(key) for key in own}
        options = {key: value for key, value in defaults.items() if key not in overruled} | own
        try:
            config = JobConfig.from_dict(options)
        except CronError as error:
            misread = not isinstance(job, dict) or len(own) < len(job)  # which may be why a key is missing
            if not (self._faulty_keys(index, own) or misread):
                self._error(index, None, str(error))
            return
        if not options.get("name"):
            label = re.split(r"\W+", config.tick.rpartition(":")[2].removeprefix("task "))[0].lower()
            config = config.replace(name=name_for(label or "job", config.name, self.configs))
        self.add(config, self._positions.line(index, "cron_time"))

    def _options(self, table: Table, given: object) -> dict[str, Any]:
        """The table under snake_case keys, without those that are unknown."""
        if not isinstance(given, dict):
            self._error(table, None, f"it must be a table of keys, not {type(given).__name__}")
            return {}
        options = {}
        for key, value in given.items():
            try:
                (name,) = read_options({key: True}, _KEYS)
                if name in options:
                    raise CronError(f"{name} is given twice, once as {key!r}")
                options[name] = value.isoformat() if type(value) is date else value
            except CronError as error:
                self._error(table, key, str(error))
        return options

    def _faulty_keys(self, table: Table, options: dict[str, Any]) -> list[str]:
        """Report every bad value, where `JobConfig` stops at the first."""
        faults = [(key, *fault) for key, value in options.items() for fault in _faults(key, value)]
        for key, message, span in faults:
            self._error(table, key, message, options[key] if span else None, span)
        return list(dict.fromkeys(key for key, _, _ in faults))

    def _error(
        self,
        table: Table,
        key: str | None,
        message: str,
        excerpt: str | None = None,
        span: tuple[int, int] | None = None,
    ) -> None:
        subject = "defaults"
        if isinstance(table, int):
            name = job.get("name") if isinstance(job := self._jobs[table], dict) else None
            subject = f"job {name!r:.80}" if name else f"job {table + 1}"
        self.error(self._positions.line(table, key), f"{subject}: {message}", excerpt, span)


def _faults(key: str, value: object) -> Iterator[tuple[str, tuple[int, int] | None]]:
    """What is wrong with one value, found by trying it in a job that is otherwise sound."""
    if key == "cron_time" and isinstance(value, str) and (faults := find_faults(value)):
        yield from ((str(fault), fault.span) for fault in faults)
        return
    try:
        JobConfig.from_dict(_SOUND_JOB | {_RIVALS.get(key, key): None, key: value})
    except CronError as error:
        if value is not None:
            yield str(error), None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common()[0][0]!r} is given twice")
    return table
