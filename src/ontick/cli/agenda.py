"""`ontick agenda`."""

import shutil
from bisect import bisect_left
from datetime import datetime, tzinfo
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import click

from ontick.cli.dates import read_date
from ontick.cli.output import json_option, paint, print_json, width_of
from ontick.cli.targets import dialect_option, open_provider, user_column_option
from ontick.durations import to_text
from ontick.schedule.zones import resolve_zone
from ontick.timestamps import from_timestamp
from ontick.words import plural

if TYPE_CHECKING:
    from ontick.config.agenda import Agenda

_HOUR, _DAY = 3600, 86400
_CELL_MINUTES = (10, 15, 20, 30, 60, 120, 180, 240, 360)
_BUSIEST = 3
_NAMES_SHOWN = 5


@click.command()
@click.argument("file", type=click.Path())
@click.option("--week", is_flag=True, help="Show seven days instead of one.")
@click.option("-z", "--time-zone", metavar="ZONE", help="For the timeline, and for jobs that name no zone.")
@click.option("--after", metavar="DATE", help="Start from this date instead of now.")
@dialect_option
@user_column_option
@json_option
def agenda(
    file: str, week: bool, time_zone: str | None, after: str | None, as_json: bool, **reading: Any
) -> None:
    """Draw the coming day or week, and show where jobs pile up.

    FILE is a crontab, a cron.d directory, a job file or a directory of pg_cron definitions.

    \b
    Examples:
      ontick agenda crontab
      ontick agenda jobs.toml --week --time-zone UTC
    """
    from ontick.config.agenda import Agenda

    zone = resolve_zone(time_zone)
    start = read_date(after, zone)
    end = start.timestamp() + (7 if week else 1) * _DAY
    configs = open_provider(file, **reading).read().sound_configs()
    plan = Agenda(configs, start.timestamp(), end, zone)
    busiest = [(from_timestamp(minute, zone), names) for minute, names in plan.busiest(_BUSIEST)]
    if as_json:
        dates = {minute: from_timestamp(minute, zone).isoformat() for minute in plan.load}
        jobs = [{"name": name, "minutes": [dates[at] for at in each]} for name, each in plan.minutes.items()]
        piles = [{"minute": minute, "jobs": names} for minute, names in busiest]
        print_json({"start": start, "end": from_timestamp(end, zone), "jobs": jobs, "busiest": piles})
        return
    lines = _timeline(plan, start, end, zone)
    if busiest:
        lines += ["", paint("Busiest minutes", "bold")]
    for minute, names in busiest:
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if names[_NAMES_SHOWN:] else "")
        lines.append(f"{minute:%a %H:%M}  {len(names):,} jobs: {shown}")
    click.echo("\n".join(lines))


def _timeline(plan: "Agenda", start: datetime, end: float, zone: tzinfo) -> list[str]:
    total = "starting together"
    margin = max(map(width_of, [total, *plan.minutes])) + 2
    edges = _edges(start, end, shutil.get_terminal_size((120, 24)).columns - margin)
    cells = list(pairwise(edges))

    def row(name: str, marks: str) -> str:
        return name + " " * (margin - width_of(name)) + marks

    def marks(minutes: list[int]) -> str:
        cuts = [bisect_left(minutes, edge) for edge in edges]
        return "".join(run if low < high else idle for low, high in pairwise(cuts))

    run, idle = paint("#", "cyan"), paint(".", "dim")
    peaks = [max(plan.load[minute] for minute in range(low, high, 60)) for low, high in cells]
    highest = max(*peaks, 2)
    digits = (
        paint("+" if peak > 9 else str(peak), "red" if peak == highest else None) if peak else idle
        for peak in peaks
    )
    title = f"{plural(len(plan.minutes), 'job')} from {start:%a %Y-%m-%d %H:%M %Z}"
    return [
        f"{paint(title, 'bold')}; a column is {to_text(edges.step)}",
        row("", _axis([from_timestamp(low, zone) for low, _ in cells], edges.step)),
        *(row(name, marks(minutes)) for name, minutes in plan.minutes.items()),
        row(total, "".join(digits)),
    ]


def _edges(start: datetime, end: float, columns: int) -> range:
    """The finest round cells that fit. They are of equal length, also across a clock change."""
    length = end - start.timestamp()
    fitting = (minutes for minutes in _CELL_MINUTES if length / 60 / minutes + 2 <= columns)
    step = 60 * min(next(fitting, _CELL_MINUTES[-1]), 60 if length < 2 * _DAY else _CELL_MINUTES[-1])
    first = int(start.timestamp()) // 60 * 60 - (start.hour * _HOUR + start.minute * 60) % step
    return range(first, int(end) + step + 1, step)


def _axis(cells: list[datetime], step: int) -> str:
    """A label at each midnight, and for a single day at every few hours too."""
    hours = 24 if step > _HOUR else 6 if step == _HOUR else 3
    axis = ""
    for column, (before, cell) in enumerate(pairwise([cells[0], *cells])):
        is_round = cell.hour % hours == 0 and cell.minute == 0
        if (is_round or cell.day != before.day) and (column > len(axis) or not axis):
            axis = axis.ljust(column) + (f"|{cell:%H}" if cell.hour and hours < 24 else f"|{cell:%a}")
    return axis
