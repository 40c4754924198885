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
_TOTAL = "starting together"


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
    if as_json:
        print_json({"start": start, "end": from_timestamp(end, zone), **_as_data(plan, zone)})
    else:
        click.echo("\n".join(_timeline(plan, start, end, zone) + _busiest(plan, zone)))


def _as_data(plan: "Agenda", zone: tzinfo) -> dict[str, object]:
    dates = {minute: from_timestamp(minute, zone).isoformat() for minute in plan.load}
    jobs = [{"name": name, "minutes": [dates[at] for at in each]} for name, each in plan.minutes.items()]
    busiest = [{"minute": dates[pile.minute], "jobs": pile.names} for pile in plan.busiest(_BUSIEST)]
    return {"jobs": jobs, "busiest": busiest}


def _timeline(plan: "Agenda", start: datetime, end: float, zone: tzinfo) -> list[str]:
    margin = max(map(width_of, [_TOTAL, *plan.minutes])) + 2
    edges = _edges(start, end, shutil.get_terminal_size((120, 24)).columns - margin)

    def row(name: str, marks: str) -> str:
        return name + " " * (margin - width_of(name)) + marks

    title = f"{plural(len(plan.minutes), 'job')} from {start:%a %Y-%m-%d %H:%M %Z}"
    return [
        f"{paint(title, 'bold')}; a column is {to_text(edges.step)}",
        row("", _axis([from_timestamp(edge, zone) for edge in edges[:-1]], edges.step)),
        *(row(name, _marks(minutes, edges)) for name, minutes in plan.minutes.items()),
        row(_TOTAL, _peaks(plan, edges)),
    ]


def _marks(minutes: list[int], edges: range) -> str:
    """One job's row, which has a mark in each cell in which the job starts."""
    run = paint("#", "cyan")
    idle = paint(".", "dim")
    cuts = [bisect_left(minutes, edge) for edge in edges]
    return "".join(run if low < high else idle for low, high in pairwise(cuts))


def _peaks(plan: "Agenda", edges: range) -> str:
    """The last row, which has the most jobs that start in one minute of each cell."""
    peaks = [max(plan.load[minute] for minute in range(low, high, 60)) for low, high in pairwise(edges)]
    highest = max(*peaks, 2)
    row = ""
    for peak in peaks:
        digit = "+" if peak > 9 else str(peak)
        if peak == 0:
            row += paint(".", "dim")
        elif peak == highest:
            row += paint(digit, "red")
        else:
            row += digit
    return row


def _busiest(plan: "Agenda", zone: tzinfo) -> list[str]:
    lines = []
    for minute, names in plan.busiest(_BUSIEST):
        shown = ", ".join(names[:_NAMES_SHOWN])
        if len(names) > _NAMES_SHOWN:
            shown += ", ..."
        lines.append(f"{from_timestamp(minute, zone):%a %H:%M}  {len(names):,} jobs: {shown}")
    if not lines:
        return []
    return ["", paint("Busiest minutes", "bold"), *lines]


def _edges(start: datetime, end: float, columns: int) -> range:
    """The finest round cells that fit. They are of equal length, also across a clock change."""
    length = end - start.timestamp()
    fitting = (minutes for minutes in _CELL_MINUTES if length / 60 / minutes + 2 <= columns)
    minutes = next(fitting, _CELL_MINUTES[-1])
    if length < 2 * _DAY:
        minutes = min(minutes, 60)
    step = 60 * minutes
    first_minute = int(start.timestamp()) // 60 * 60
    since_midnight = start.hour * _HOUR + start.minute * 60
    return range(first_minute - since_midnight % step, int(end) + step + 1, step)


def _axis(cells: list[datetime], step: int) -> str:
    """A label at each midnight, and for a single day at every few hours too."""
    if step > _HOUR:
        hours_apart = 24
    elif step == _HOUR:
        hours_apart = 6
    else:
        hours_apart = 3
    axis = ""
    for column, (before, cell) in enumerate(pairwise([cells[0], *cells])):
        is_round = cell.hour % hours_apart == 0 and cell.minute == 0
        has_room = column > len(axis) or not axis
        if has_room and (is_round or cell.day != before.day):
            label = f"{cell:%H}" if cell.hour and hours_apart < 24 else f"{cell:%a}"
            axis = f"{axis.ljust(column)}|{label}"
    return axis
