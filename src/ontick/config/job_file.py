"""Job files: TOML or JSON with a list of `jobs`, each with `JobConfig`'s keys, and shared `defaults`."""

import json
import re
import tomllib
from collections import Counter
from datetime import date
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ontick.config.file_provider import FileProvider
from ontick.config.job_config import JobConfig, Plain, steps_of
from ontick.config.listing import LARGEST, Listing, name_for
from ontick.config.option_faults import KEYS, RIVALS, option_fault, option_name
from ontick.config.positions import Positions, Table
from ontick.errors import CronError, did_you_mean
from ontick.schedule import find_faults

SUFFIXES = (".toml", ".json")
DEEPEST_KEY = 16  # `tomllib` needs time and memory in the square of a dotted key's parts

_SECTIONS = ("defaults", "jobs")
_TICKS = ("on_tick", "on_complete")
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"?+|'[^'\n]*+'?+)"""
_TOML_TOKEN = re.compile(
    rf"""\#.*
    | "{{3}}(?:[^"\\]|\\[\s\S]|"(?!""))*+"{{0,5}}
    | '{{3}}(?:[^']|'(?!''))*+'{{0,5}}
    | (?P<too_deep>{_PART}(?:[ \t]*+\.[ \t]*+{_PART}){{{DEEPEST_KEY}}})
    | {_PART}""",
    re.VERBOSE,
)


class JobFileProvider(FileProvider):
    """The jobs of a TOML or JSON file, kept in step with edits.

        scheduler = Scheduler(config_provider=JobFileProvider("jobs.toml"))

    Args:
        path: A file whose name ends in .toml or .json.
        tasks: Whether a job may name a `task`, which only a scheduler made in code can have.
    """

    def __init__(self, path: str | PathLike[str], *, tasks: bool = True) -> None:
        super().__init__(path)
        self._tasks = tasks
        if self.path.suffix.lower() not in SUFFIXES:
            raise CronError(f"a job file's name ends in .toml or .json, and {self.path} does not")

    def _parse(self, content: bytes) -> Listing:
        listing = _JobFile(str(self.path), self._location.parent, is_json=self.path.suffix.lower() == ".json")
        listing.read(content)
        return listing

    def _check_ticks(self, listing: Listing) -> None:
        for name, config in listing.until_full(listing.configs.items()):
            try:
                for doubt in _check_databases(config.on_tick):
                    listing.remark_on(name, doubt, is_error=False)
                if config.task is None:
                    self._check_functions(listing, config)
                elif not self._tasks:
                    raise CronError("only a Scheduler in your code has tasks; name a function in on_tick")
            except (CronError, ModuleNotFoundError) as error:
                listing.remark_on(name, f"job {name!r}: {error}")


def _check_databases(tick: Plain | None) -> list[str]:
    """Raise for a database that cannot be used. Returns a hint for each that may not be."""
    steps = [step for step in steps_of(tick or []) if isinstance(step, dict) and "sql" in step]
    if not steps:
        return []
    from ontick.ticks.sql.databases import check_usable

    return list(filter(None, (check_usable(step["database"]) for step in steps)))


class _JobFile(Listing):
    """A job file being read. Its `sql_file` paths start from `directory`."""

    def __init__(self, file: str, directory: Path, *, is_json: bool) -> None:
        super().__init__(file)
        self._directory = directory
        self._is_json = is_json
        self._names: Counter[str] = Counter()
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
        for key in self.until_full(document):
            if key not in _SECTIONS:
                hint = "; put it under defaults" if key in KEYS else did_you_mean(key, _SECTIONS)
                message = f"a job file has jobs and defaults, and no {key!r}{hint}"
                self.error(self._positions.line(None, key), message)
        defaults = self._options("defaults", document.get("defaults", {}))
        for key in self._faulty_keys("defaults", defaults):
            del defaults[key]
        if len(repr(defaults)) * len(jobs) > LARGEST:
            self._error("defaults", None, f"counted once for each job, they are over {LARGEST >> 20} MB")
            return
        for index, job in self.until_full(enumerate(jobs)):
            self._read_job(index, job, defaults)

    def _document(self, content: bytes) -> dict[str, Any]:
        """The file's top-level table, or an empty one once its error has been listed."""
        try:
            self._text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            self.error(None, "the file is not UTF-8 text; save it as UTF-8")
            return {}
        try:
            document = json.loads(self._text, object_pairs_hook=_unique) if self._is_json else self._toml()
        except (ValueError, RecursionError) as error:
            line = re.search(r"line (\d+),? column", str(error))
            language = "JSON" if self._is_json else "TOML"
            self.error(int(line[1]) if line else None, f"not valid {language}: {error}")
            return {}
        if isinstance(document, dict):
            return document
        return {"jobs": document}

    def _toml(self) -> dict[str, Any]:
        line = _line_of_deep_key(self._text)
        if line:
            self.error(line, f"a dotted key may have at most {DEEPEST_KEY} parts")
            return {}
        return tomllib.loads(self._text)

    def _read_job(self, index: int, job: object, defaults: dict[str, Any]) -> None:
        own = self._options(index, job)
        overruled = {RIVALS.get(key) for key in own}
        options = {key: value for key, value in defaults.items() if key not in overruled} | own
        try:
            config = JobConfig.from_dict(options)
        except ValueError as error:
            # A key that could not be read has been reported, and may be why this one is missing.
            misread = not isinstance(job, dict) or len(own) < len(job)
            if not (self._faulty_keys(index, own) or misread):
                self._error(index, None, str(error))
            return
        if not options.get("name"):
            config = config.replace(name=name_for(_label_of(config), config.name, self._names))
        self.add(config, self._positions.line(index, "cron_time"))

    def _options(self, table: Table, given: object) -> dict[str, Any]:
        """The table under snake_case keys, without those that are unknown."""
        if not isinstance(given, dict):
            self._error(table, None, f"it must be a table of keys, not {type(given).__name__}")
            return {}
        options = {}
        for key, value in self.until_full(given.items()):
            try:
                name = option_name(key)
                if name in options:
                    raise CronError(f"{name} is given twice, once as {key!r}")
                if name in _TICKS:
                    value = self._with_sql(value)
                options[name] = value.isoformat() if type(value) is date else value
            except CronError as error:
                self._error(table, key, str(error))
        return options

    def _with_sql(self, tick: object) -> object:
        """The tick, or each of its steps, with the text of any `sql_file` as its `sql`."""
        if isinstance(tick, list):
            return [self._with_sql(step) for step in tick]
        if not isinstance(tick, dict):
            return tick
        sql = tick.get("sql")
        if isinstance(sql, str) and re.fullmatch(r"\S+\.sql", sql.strip(), re.IGNORECASE):
            raise CronError("sql is the name of a file, and not SQL; write sql_file")
        key = next((key for key in ("sql_file", "sqlFile") if key in tick), None)
        if key is None:
            return tick
        name = tick[key]
        if "sql" in tick:
            raise CronError("a tick has either sql or sql_file, not both")
        if not (isinstance(name, str) and name.isprintable()):
            raise CronError("sql_file must be the path of a file; SQL itself goes in sql")
        try:
            sql = self.include(self._directory / name, f"sql_file {name!r}").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise CronError(f"sql_file {name!r} is not UTF-8 text; save it as UTF-8") from None
        others = {each: value for each, value in tick.items() if each != key}
        return others | {"sql": sql.replace("\r\n", "\n")}

    def _faulty_keys(self, table: Table, options: dict[str, Any]) -> list[str]:
        """Report every bad value, where `JobConfig` stops at the first."""
        faulty = []
        for key, value in options.items():
            faults = _faults(key, value)
            for fault in faults:
                self._error(table, key, fault.message, fault.excerpt, fault.span)
            if faults:
                faulty.append(key)
        return faulty

    def _error(
        self,
        table: Table,
        key: str | None,
        message: str,
        excerpt: str | None = None,
        span: tuple[int, int] | None = None,
    ) -> None:
        self.error(self._positions.line(table, key), f"{self._title_of(table)}: {message}", excerpt, span)

    def _title_of(self, table: Table) -> str:
        if not isinstance(table, int):
            return table
        job = self._jobs[table]
        if isinstance(job, dict) and isinstance(job.get("name"), str) and job["name"]:
            return f"job {job['name']!r:.80}"
        return f"job {table + 1}"


def _label_of(config: JobConfig) -> str:
    """The first word of what a job runs: its task, its function, its program or its SQL's verb."""
    tick = re.sub(r"^task |^[\w.]+:", "", config.tick)
    first_word = re.split(r"\W+", tick)[0]
    return first_word.lower() or "job"


class _Fault(NamedTuple):
    """Something that is wrong with a value. For a schedule, it has the text and the span to mark."""

    message: str
    excerpt: str | None = None
    span: tuple[int, int] | None = None


def _faults(key: str, value: object) -> list[_Fault]:
    if key == "cron_time" and isinstance(value, str):
        faults = [_Fault(str(fault), value, fault.span) for fault in find_faults(value)]
        if faults:
            return faults
    message = option_fault(key, value)
    return [_Fault(message)] if message else []


def _line_of_deep_key(toml: str) -> int | None:
    """The line of the first dotted key with too many parts. Strings and comments are stepped over."""
    for token in _TOML_TOKEN.finditer(toml):
        if token["too_deep"]:
            return toml.count("\n", 0, token.start()) + 1
    return None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common()[0]
        raise ValueError(f"the key {repeated!r} is given twice")
    return table
