"""`ontick next`."""

from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import date, datetime
from itertools import islice

import click

from ontick.cli.dates import read_date
from ontick.cli.output import Coloured, json_option, note, paint, print_json, print_table
from ontick.cli.translation import seed_option, translation_data, translation_text
from ontick.schedule import CronTime, Days, moved_from, timeline_of
from ontick.schedule.clock_changes import clock_change, is_repeated
from ontick.schedule.crontab_dialects import CRONTAB_DIALECTS, day_rule_hints, read_schedule, to_dialect
from ontick.schedule.days_off import DayOff, day_of, days_off
from ontick.schedule.dialects import SYSTEMS, Dialect


@click.command("next")
@click.argument("expression", nargs=-1, required=True, metavar="EXPRESSION")
@click.option("-z", "--time-zone", metavar="ZONE", help="Such as Europe/Paris. The default is the system's.")
@click.option("-n", "--count", type=click.IntRange(0, 100_000), default=5, metavar="N", help="How many runs.")
@click.option("--after", metavar="DATE", help="Start from this date instead of now.")
@click.option(
    "--days",
    type=click.Choice(["either", "both"]),
    help="Whether either (the default) or both of the date and the weekday must match.",
)
@click.option(
    "--dialect",
    type=click.Choice([*CRONTAB_DIALECTS, *SYSTEMS], case_sensitive=False),
    help="Read it as that system does, and show how to write it here.",
)
@seed_option
@json_option
def next_runs(
    expression: tuple[str, ...],
    time_zone: str | None,
    count: int,
    after: str | None,
    days: Days | None,
    dialect: Dialect | None,
    seed: str | None,
    as_json: bool,
) -> None:
    """Explain a schedule and list its coming runs.

    \b
    Examples:
      ontick next "*/15 9-17 * * mon-fri"
      ontick next "30 2 * * *" --time-zone America/New_York --after "12 March 2027"
      ontick next "0 8 25 * * on US workdays else before"
      ontick next "cron(0 9 ? * 2-6 *)" --dialect aws
    """
    if len(expression) > 1:
        raise click.UsageError('put the expression in quotes, as in: ontick next "0 9 * * *"')
    if dialect and days:
        raise click.UsageError("a dialect has its own rule for the date and the weekday; leave --days out")
    [text] = expression
    cron_time = _read(text, time_zone, days, dialect, seed)
    hints = cron_time.hints()
    if not (dialect or days):
        hints = hints + day_rule_hints(text)
    zone = timeline_of(cron_time).zone
    start = read_date(after, zone)
    runs = list(islice(cron_time.iter_from(start), count))
    closed = days_off(cron_time, start, runs)
    zone_label = getattr(zone, "key", None) or datetime.now(zone).tzname()
    if as_json:
        data: dict[str, object] = {
            "expression": text,
            "description": cron_time.describe(),
            "time_zone": zone_label,
        }
        if dialect:
            data["translation"] = translation_data(cron_time)
        data["hints"] = hints
        data["runs"] = [_run_data(cron_time, run) for run in runs]
        data["days_off"] = [_day_off_data(each) for each in closed]
        print_json(data)
        return
    click.echo(f"{paint(cron_time.describe(), 'bold')} ({zone_label})")
    if dialect:
        click.echo(translation_text(cron_time))
    print_table(None, _rows(cron_time, runs, closed))
    if len(runs) < count:
        note("It has no more runs.")
    for hint in hints:
        note(f"{paint('hint', 'yellow')}: {hint}")


def _read(
    text: str, time_zone: str | None, days: Days | None, dialect: Dialect | None, seed: str | None
) -> CronTime:
    if dialect is None:
        return CronTime(text, time_zone, days=days or "either")
    if str(dialect) in CRONTAB_DIALECTS:
        return read_schedule(text, to_dialect(dialect), time_zone)
    return CronTime.from_dialect(text, dialect, time_zone, seed=seed)


def _rows(cron_time: CronTime, runs: list[datetime], closed: list[DayOff]) -> Iterator[tuple[object, ...]]:
    """A row for each run, and one for each holiday on which a run is left out."""
    left_out = deque(each for each in closed if each.moved_to is None)
    moved: dict[date | None, list[DayOff]] = defaultdict(list)
    for each in sorted(closed, key=lambda each: each.day):
        moved[each.moved_to].append(each)
    for run in runs:
        day = day_of(cron_time, run)
        while left_out and left_out[0].day < day:
            holiday = left_out.popleft()
            remark = Coloured(f"no run: {holiday.reason()}", "yellow")
            yield f"{holiday.day:%a}", holiday.day.isoformat(), "", remark
        remarks = [f"moved from {each.day:%a} {each.day} ({each.reason()})" for each in moved.pop(day, [])]
        remarks.append(clock_change(cron_time, run))
        yield f"{run:%a}", run, run.tzname(), Coloured("; ".join(filter(None, remarks)), "yellow")


def _run_data(cron_time: CronTime, run: datetime) -> dict[str, object]:
    return {"at": run, "moved_from": moved_from(cron_time, run), "is_repeated_time": is_repeated(run)}


def _day_off_data(day_off: DayOff) -> dict[str, str | None]:
    return {
        "date": day_off.day.isoformat(),
        "holiday": day_off.holiday,
        "moved_to": day_off.moved_to.isoformat() if day_off.moved_to else None,
    }
