"""What the commands share in how they print: tables, JSON, colour and exit codes.

Everything goes through `click.echo`, which drops colour unless it is writing to a terminal.
"""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

import click

from ontick.checks import is_name_text
from ontick.durations import to_text


class Exit(IntEnum):
    FOUND_FAULTS = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    POSTPONED = 75  # EX_TEMPFAIL, which means "try again later"
    TIMED_OUT = 124  # as from timeout(1)
    INTERRUPTED = 130


def as_shell_reports(exit_code: int) -> int:
    """Python gives a process that a signal has killed minus the signal's number, and a shell 128 plus it."""
    return exit_code if exit_code >= 0 else 128 - exit_code


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Coloured(NamedTuple):
    """A table cell in a colour."""

    value: object
    colour: str | None


def paint(text: str, colour: str | None) -> str:
    """`colour` is one of click's, or "bold" or "dim"."""
    if not (text and colour) or os.environ.get("NO_COLOR"):
        return text
    if colour == "bold":
        return click.style(text, bold=True)
    if colour == "dim":
        return click.style(text, dim=True)
    return click.style(text, fg=colour)


def note(text: str) -> None:
    """Say something that is not data, and so stays out of a pipe."""
    click.echo(text, err=True)


def print_json(data: object) -> None:
    """Dates become ISO 8601, durations seconds, and whatever else JSON lacks its text."""
    import json

    click.echo(json.dumps(data, indent=2, default=to_json))


def to_json(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value)


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. A cell is any value, or a `Coloured`; None is a dash."""
    if headings:
        rows = [[Coloured(heading.upper(), "bold") for heading in headings], *rows]
    table = [[_cell_of(value) for value in row] for row in rows]
    widths = [max(cell.width for cell in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        padded = [cell.text + " " * (width - cell.width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    if lines:
        click.echo("\n".join(lines))


class _Cell(NamedTuple):
    text: str  # with the codes for its colour
    width: int


def _cell_of(value: object) -> _Cell:
    colour = None
    if isinstance(value, Coloured):
        value, colour = value
    text = to_cell(value)
    return _Cell(paint(text, colour), width_of(text))


def to_cell(value: object) -> str:
    """A value on one line, with nothing in it that a terminal would act on."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, timedelta):
        return to_text(max(value.total_seconds(), 0))
    text = str(value)
    return text if is_name_text(text) else printable(" ".join(text.split()))


def plain_text(text: str) -> str:
    """Text of any number of lines, with nothing else in it that a terminal would act on."""
    lines = click.unstyle(text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


def printable(text: str) -> str:
    """The text, of the same length, with a space for each character that has no picture."""
    return "".join(character if character.isprintable() else " " for character in text)


def width_of(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    spacing = [each for each in text if not combining(each)]
    wide = [each for each in spacing if east_asian_width(each) in ("W", "F")]
    return len(spacing) + len(wide)
