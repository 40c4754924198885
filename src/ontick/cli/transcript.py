"""Printing what a run's attempts wrote and why they failed, as it stands or until the run ends."""

import json
import time
from typing import TYPE_CHECKING

import click

from ontick.cli.output import note, paint, plain_text, print_json, printable
from ontick.cli.run_text import all_fields_of, data_of, describe, error_of
from ontick.errors import UnknownRunError
from ontick.masking import mask
from ontick.run import Run, State

if TYPE_CHECKING:
    from ontick.scheduler import Scheduler

_POLL_EVERY = 0.25
_LONGEST_DATA = 1000


def show(scheduler: "Scheduler", id: str, *, follow: bool, as_json: bool) -> Run:
    """Print a run, and return its last attempt. As JSON, one that is followed is printed when it ends."""
    transcript = _Transcript()
    while True:
        attempts = scheduler.attempts(id)
        if not attempts:
            raise UnknownRunError(id)
        is_last_look = attempts[-1].is_final or not follow
        if not as_json:
            for run in attempts[transcript.ended :]:
                transcript.add(run, is_last_look=is_last_look)
        if is_last_look:
            if as_json:
                print_json([all_fields_of(run) for run in attempts])
            return attempts[-1]
        time.sleep(_POLL_EVERY)


class _Transcript:
    """Prints what is new in each look at an attempt: its text on stdout, and how it stands on stderr."""

    def __init__(self) -> None:
        self.ended = 0  # how many attempts have been printed in full
        self._heading = ""
        self._output = ""

    def add(self, run: Run, *, is_last_look: bool) -> None:
        has_ended = run.state is State.finished
        if not (has_ended and self._output):
            self._head(run)
        # A line that is still being written may change, once all of a secret in it is there to be masked.
        output = run.output
        if not (has_ended or is_last_look):
            output = output[: output.rfind("\n") + 1]
        if output:
            seen = overlap(self._output, output)
            if self._output and not seen:
                note("(some output was written too fast to be kept)")
            _print(output[seen:])
            self._output = output
        if has_ended:
            self._head(run)
            _print(run.traceback or error_of(run) or "")
            self.ended += 1
            self._output = ""

    def _head(self, run: Run) -> None:
        heading = describe(run)
        if heading != self._heading:
            note(paint(heading, "bold"))
            if not self._heading:
                _note_data(run)
            self._heading = heading


def _note_data(run: Run) -> None:
    for name, data in data_of(run).items():
        if data:
            text = json.dumps(data, ensure_ascii=False)
            if len(text) > _LONGEST_DATA:
                text = f"{text[:_LONGEST_DATA]}... (--json has all of it)"
            note(f"{name}: {printable(text)}")


def overlap(old: str, new: str) -> int:
    """How much of the start of `new` repeats the end of `old`. A run keeps only the end of its output."""
    start = old.find(new[:1])
    while start >= 0 and not new.startswith(old[start:]):
        start = old.find(new[:1], start + 1)
    return 0 if start < 0 else len(old) - start


def _print(text: str) -> None:
    if text:
        click.echo(mask(plain_text(text)).removesuffix("\n"))
