"""The output of `ontick run`: what jobs print, what is logged and how runs end, each line with its job."""

import inspect
import io
import json
import logging
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import RLock
from types import TracebackType
from typing import Any, TextIO

import ontick
from ontick.cli.output import paint, to_cell, to_json
from ontick.errors import summarise
from ontick.masking import mask
from ontick.run import Outcome, Run, current_run, output_writer, record_of
from ontick.ticks.process.output import Lines, current_secrets, output_to
from ontick.ticks.sql.result import SqlResult
from ontick.words import plural

_COLOURS = {"info": "dim", "warning": "yellow", "error": "red", "critical": "red"}
_RUN_FIELDS = ("outcome", "scheduled_at", "attempt", "duration")
_RECORD_FIELDS = ("run_id", *_RUN_FIELDS, "repeats", "error")
_PACKAGE = Path(ontick.__file__).parent
_WIDEST_NAME = 30


class Console(logging.Handler):
    """Prints each line with its time and its job.

    As text, only what jobs write to their stdout goes to ours, and the rest to stderr. As JSON, every line
    goes to stdout.
    """

    def __init__(self, *, as_json: bool, quiet: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._quiet = quiet
        self._streams: dict[str, TextIO] = {"stdout": sys.stdout, "stderr": sys.stderr}
        self._terminals = {stream for stream in self._streams.values() if stream.isatty()}
        self._writing = RLock()
        self._width = len("ontick")
        # For each run under way, and None for ontick itself: the line that is being printed on each stream.
        self._unfinished: dict[Run | None, dict[str, Lines]] = {None: {}}

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Take over `sys.stdout` and `sys.stderr`, to show and keep a function's prints as its run's."""
        sys.stdout = self._tap("stdout")
        sys.stderr = self._tap("stderr")
        try:
            yield
        finally:
            sys.stdout = self._streams["stdout"]
            sys.stderr = self._streams["stderr"]
            _finish(self._unfinished[None])

    def make_room_for(self, names: list[str]) -> None:
        self._width = min(max([self._width, *map(len, names)]), _WIDEST_NAME)

    def around(self, run: Run) -> AbstractContextManager[None]:
        """Announce a run, and show what its commands write. A tick that returns an awaitable enters twice."""
        if run not in self._unfinished:
            self._unfinished[run] = {}
            self.progress(
                run.job, "started", run_id=run.id, scheduled_at=run.scheduled_at, attempt=run.attempt
            )
        return output_to(partial(self._output, run.job, ()))

    def finished(self, run: Run) -> None:
        """Say how each run that was announced has ended. The library's own log leaves out repeats."""
        if run not in self._unfinished:
            return
        with self._writing:
            _finish(self._unfinished.pop(run))
        if self._quiet:
            return
        fields = {"run_id": run.id} | {field: getattr(run, field) for field in _RUN_FIELDS}
        if run.error is not None:
            fields["error"] = summarise(run.error, record_of(run).secrets())
        self.progress(run.job, _ending_of(run), **fields)

    def progress(self, job: str | None, message: str, **fields: object) -> None:
        if not self._quiet:
            self._write(job, mask(message), level="info", **fields)

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_printed_elsewhere(record):
            return
        try:
            self._log(record)
        except Exception:
            self.handleError(record)

    def _log(self, record: logging.LogRecord) -> None:
        job = _job_of(current_run())
        message = record.getMessage()
        fields: dict[str, object] = {"level": record.levelname.lower()}
        if record.name == "ontick" and hasattr(record, "job"):
            job = record.job
            for noun in ("Job ", "Task ", ""):
                message = message.removeprefix(f"{noun}{job!r} ")
            fields |= {field: getattr(record, field) for field in _RECORD_FIELDS if hasattr(record, field)}
        if record.exc_info:
            fields |= _error_fields(record.exc_info[1])
        self._write(job, mask(message, current_secrets()), **fields)

    def _is_printed_elsewhere(self, record: logging.LogRecord) -> bool:
        """Whether one of the application's handlers also writes it to our streams, as Django's does."""
        streams = (*self._streams.values(), sys.stdout, sys.stderr)
        for handler in _handlers_of(logging.getLogger(record.name)):
            shares_stream = isinstance(handler, logging.StreamHandler) and handler.stream in streams
            if shares_stream and record.levelno >= handler.level and handler.filter(record):
                return True
        return False

    def _tap(self, stream: str) -> TextIO:
        tap = _Tap(partial(self._printed, stream), self._streams[stream])
        return io.TextIOWrapper(
            tap, encoding="utf-8", errors="backslashreplace", newline="\n", write_through=True
        )

    def _printed(self, stream: str, data: bytes) -> None:
        run = current_run()
        keep = output_writer()
        if keep and not _is_logging():
            keep(data.decode(errors="replace"))
        show = partial(self._output, _job_of(run), current_secrets())
        with self._writing:
            if run in self._unfinished:
                streams = self._unfinished[run]
                if stream not in streams:
                    streams[stream] = Lines(stream, show)
                streams[stream](data)
            else:  # This thread has outlived its run, so nothing would finish a partial line later.
                lines = Lines(stream, show)
                lines(data.removesuffix(b"\n"))
                lines(b"")

    def _output(self, job: str | None, secrets: Collection[str], stream: str, line: str) -> None:
        self._write(job, mask(line, secrets), stream=stream)

    def _write(self, job: str | None, message: str, **fields: Any) -> None:
        now = datetime.now().astimezone()
        if self._as_json:
            stream = self._streams["stdout"]
            line = {"time": now.isoformat(timespec="milliseconds"), "job": job, "message": message, **fields}
            text = json.dumps(line, default=to_json) + "\n"
        else:
            stream = self._streams[fields.get("stream", "stderr")]
            text = self._as_text(now, job or "ontick", message, fields, stream in self._terminals)
        with self._writing, suppress(OSError):  # jobs go on when nobody reads their output
            stream.write(text)
            stream.flush()

    def _as_text(self, now: datetime, job: str, message: str, fields: dict[str, Any], in_colour: bool) -> str:
        time = f"{now:%Y-%m-%d %H:%M:%S}"
        name = job.ljust(self._width)
        level = fields.get("level")
        if level not in (None, "info"):
            message = f"{level}: {message}"
        if "traceback" in fields:
            message += f"\n{fields['traceback']}"
        elif "error" in fields and "outcome" not in fields:  # the record of a run names its error itself
            message += f": {fields['error']}"
        lines = message.splitlines() or [""]
        if in_colour:
            time = paint(time, "dim")
            name = paint(name, "cyan")
            lines = [paint(line, _COLOURS.get(level or "")) for line in lines]
        separator = ":" if level else "|"
        return "".join(f"{time} {name} {separator} {line}\n" for line in lines)


class _Tap(io.RawIOBase):
    """Hands on what is written to it. A child process that is given it writes to the real stream."""

    name = "<ontick>"
    keeps_output = True  # This tells `ManagementCommand` not to add the same text to the run's output.

    def __init__(self, receive: Callable[[bytes], None], real: TextIO) -> None:
        self._receive = receive
        self._real = real

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._real.fileno()

    def write(self, data: Any) -> int:
        if data:
            self._receive(bytes(data))
        return len(data)


def _handlers_of(logger: logging.Logger) -> Iterator[logging.Handler]:
    yield from logger.handlers
    if logger.propagate and logger.parent:
        yield from _handlers_of(logger.parent)


def _is_logging() -> bool:
    """Whether one of the application's log handlers is writing. A run's output has its records already."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not logging.Handler.handle.__code__:
        frame = frame.f_back
    return frame is not None


def _finish(streams: dict[str, Lines]) -> None:
    """Show what was printed with no newline after it."""
    for lines in streams.values():
        lines(b"")


def _job_of(run: Run | None) -> str | None:
    return None if run is None else run.job


def _ending_of(run: Run) -> str:
    duration = to_cell(run.duration)
    if run.outcome is not Outcome.succeeded:
        return f"ended in {duration}: {run.outcome}"
    if isinstance(run.result, SqlResult) and run.result.row_count is not None and run.result.row_count >= 0:
        return f"succeeded in {duration}, {plural(run.result.row_count, 'row')}"
    return f"succeeded in {duration}"


def _error_fields(error: BaseException | None) -> dict[str, str]:
    """An error's summary, with its traceback if it came through the user's own Python code."""
    if error is None:
        return {}
    fields = {"error": summarise(error, current_secrets())}
    trace = _first_frame_of_user(error)
    if trace:
        text = "".join(traceback.format_exception(type(error), error, trace))
        fields["traceback"] = mask(text.rstrip(), current_secrets())
    return fields


def _first_frame_of_user(error: BaseException) -> TracebackType | None:
    trace = error.__traceback__
    while trace:
        path = Path(trace.tb_frame.f_code.co_filename)
        if not path.is_relative_to(_PACKAGE):
            return trace
        if path.parent.name == "sql" or path.name == "shell.py":  # What lies below is a driver's or Python's.
            return None
        trace = trace.tb_next
    return None
