"""The output of `ontick run`: what jobs print, what is logged and how runs end, each line with its job."""

import inspect
import io
import json
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any, TextIO

import ontick
from ontick.cli.output import paint, to_cell, to_json
from ontick.errors import summarise
from ontick.masking import mask
from ontick.run import Outcome, Run, current_run, output_writer
from ontick.ticks.process.output import Lines, output_to
from ontick.ticks.sql.result import SqlResult
from ontick.words import plural

_STREAMS = ("stdout", "stderr")
_COLOURS = {"info": "dim", "warning": "yellow", "error": "red", "critical": "red"}
_RUN_FIELDS = ("outcome", "scheduled_at", "attempt", "duration")
_RECORD_FIELDS = ("run_id", *_RUN_FIELDS, "repeats", "error")
_PACKAGE = Path(ontick.__file__).parent
_WIDEST_NAME = 30


class Console(logging.Handler):
    """As text, only what jobs write to their stdout goes to ours. As JSON, everything does."""

    def __init__(self, *, as_json: bool, quiet: bool) -> None:
        super().__init__()
        self._as_json, self._quiet = as_json, quiet
        self._streams: dict[str, TextIO] = {"stdout": sys.stdout, "stderr": sys.stderr}
        self._terminals = {stream for stream in self._streams.values() if stream.isatty()}
        self._writing = RLock()
        self._width = len("ontick")
        # For each run under way, and None for ontick itself: the line that is being printed on each stream.
        self._unfinished: dict[Run | None, dict[str, Lines]] = {None: {}}

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Take over `sys.stdout` and `sys.stderr`, to show and keep a function's prints as its run's."""
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(
                _Tap(partial(self._printed, name), self._streams[name]),
                encoding="utf-8",
                errors="backslashreplace",
                write_through=True,
            )
            for name in _STREAMS
        )
        try:
            yield
        finally:
            sys.stdout, sys.stderr = self._streams.values()
            _finish(self._unfinished[None])

    def make_room_for(self, names: list[str]) -> None:
        self._width = min(max([self._width, *map(len, names)]), _WIDEST_NAME)

    def around(self, run: Run) -> AbstractContextManager[None]:
        cutters: dict[str, Lines] = {}
        is_new = self._unfinished.setdefault(run, cutters) is cutters  # an awaited result is wrapped again
        if is_new and not self._quiet:
            self.progress(
                run.job, "started", run_id=run.id, scheduled_at=run.scheduled_at, attempt=run.attempt
            )
        return output_to(partial(self._output, run.job))

    def finished(self, run: Run) -> None:
        """Give each start its end. The library logs why a run failed, but only counts the repeats."""
        if (cutters := self._unfinished.pop(run, None)) is None:
            return
        if cutters:
            with self._writing:
                _finish(cutters)
        if self._quiet:
            return
        fields = {"run_id": run.id} | {field: getattr(run, field) for field in _RUN_FIELDS}
        if run.outcome is Outcome.succeeded:
            count = run.result.row_count if isinstance(run.result, SqlResult) else None
            rows = "" if count is None or count < 0 else f", {plural(count, 'row')}"
            self.progress(run.job, f"succeeded in {to_cell(run.duration)}{rows}", **fields)
        else:
            if run.error is not None:
                fields["error"] = summarise(run.error)
            self.progress(run.job, f"ended in {to_cell(run.duration)}: {run.outcome}", **fields)

    def progress(self, job: str | None, message: str, **fields: object) -> None:
        if not self._quiet:
            self._write(job, mask(message), level="info", **fields)

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_printed_elsewhere(record):
            return
        try:
            run = current_run()
            job = getattr(record, "job", None) if record.name == "ontick" else None
            message = mask(record.getMessage().removeprefix(f"Job {job!r} "))
            fields = {
                field: getattr(record, field) for field in _RECORD_FIELDS if job and hasattr(record, field)
            }
            if record.exc_info and (error := record.exc_info[1]):
                fields["error"] = summarise(error)
                if trace := _users_traceback(error):
                    fields["traceback"] = mask(trace)
            self._write(job or (run.job if run else None), message, level=record.levelname.lower(), **fields)
        except Exception:
            self.handleError(record)

    def _is_printed_elsewhere(self, record: logging.LogRecord) -> bool:
        """Whether one of the application's handlers also writes it to our streams, as Django's does."""
        streams = (*self._streams.values(), sys.stdout, sys.stderr)
        for handler in _handlers_of(logging.getLogger(record.name)):
            shares_stream = isinstance(handler, logging.StreamHandler) and handler.stream in streams
            if shares_stream and record.levelno >= handler.level and handler.filter(record):
                return True
        return False

    def _printed(self, stream: str, data: bytes) -> None:
        run = current_run()
        if (keep := output_writer()) and not _is_logging():
            keep(data.decode(errors="replace"))
        with self._writing:
            cutters = self._unfinished.get(run)
            cutter = (cutters or {}).get(stream) or Lines(
                stream, partial(self._output, run.job if run else None)
            )
            if cutters is None:  # a thread that has outlived its run
                cutter(data.removesuffix(b"\n"))
                cutter(b"")
            else:
                cutters.setdefault(stream, cutter)(data)

    def _output(self, job: str | None, stream: str, line: str) -> None:
        self._write(job, mask(line), stream=stream)

    def _write(self, job: str | None, message: str, **fields: Any) -> None:
        now = datetime.now().astimezone()
        if self._as_json:
            stream = self._streams["stdout"]
            time = now.isoformat(timespec="milliseconds")
            text = (
                json.dumps({"time": time, "job": job, "message": message, **fields}, default=to_json) + "\n"
            )
        else:
            stream = self._streams[fields.get("stream", "stderr")]
            text = self._as_text(now, job or "ontick", message, fields, stream in self._terminals)
        with self._writing, suppress(OSError):  # jobs go on when nobody reads their output
            stream.write(text)
            stream.flush()

    def _as_text(self, now: datetime, job: str, message: str, fields: dict[str, Any], in_colour: bool) -> str:
        time, name = now.isoformat(" ", "seconds")[:19], job.ljust(self._width)
        level = fields.get("level")
        if level not in (None, "info"):
            message = f"{level}: {message}"
        if "traceback" in fields:
            message += f"\n{fields['traceback']}"
        elif "error" in fields and "outcome" not in fields:  # the record of a run names its error itself
            message += f": {fields['error']}"
        lines = message.splitlines() or [""]
        if in_colour:
            time, name = paint(time, "dim"), paint(name, "cyan")
            lines = [paint(line, _COLOURS.get(level or "")) for line in lines]
        return "".join(f"{time} {name} {':' if level else '|'} {line}\n" for line in lines)


class _Tap(io.RawIOBase):
    """Hands on what is written to it. A child process that is given it writes to the real stream."""

    name = "<ontick>"
    keeps_output = True  # so that a tick which keeps its own need not

    def __init__(self, receive: Callable[[bytes], None], real: TextIO) -> None:
        self._receive, self._real = receive, real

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


def _finish(cutters: dict[str, Lines]) -> None:
    for cutter in cutters.values():
        cutter(b"")


def _users_traceback(error: BaseException) -> str | None:
    """None unless the error came through the user's own Python code."""
    trace = error.__traceback__
    while trace and (path := Path(trace.tb_frame.f_code.co_filename)).is_relative_to(_PACKAGE):
        is_ours = path.parent.name == "sql" or path.name == "shell.py"
        trace = None if is_ours else trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace)).rstrip() if trace else None
