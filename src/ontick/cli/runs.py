"""`ontick ps`, `ontick history` and `ontick logs`: looking at the runs in a store."""

from datetime import timedelta
from typing import TYPE_CHECKING

import click

from ontick import clock
from ontick.checks import to_date
from ontick.cli import transcript
from ontick.cli.output import json_option, note, plain_text, print_json, print_table
from ontick.cli.run_text import error_of, fields_of, outcome_cell, rest_of_stretch, waiting_for
from ontick.cli.store_options import check_name, open_store, store_options
from ontick.durations import is_duration
from ontick.errors import CronError, unknown_job
from ontick.run import Outcome, Run, State

if TYPE_CHECKING:
    from ontick.scheduler import Scheduler

_WIDEST_ERROR = 100


@click.command()
@click.argument("name", required=False, callback=check_name)
@click.option("-n", "--limit", type=click.IntRange(1), default=100, metavar="N", help="The default is 100.")
@store_options
@json_option
def ps(name: str | None, limit: int, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Show the runs that are running, then those that wait.

    \b
    Examples:
      ontick ps --store sqlite:///jobs.db
      ontick ps backup --json
    """
    scheduler = open_store(store, namespace)
    found = scheduler.in_progress(name, limit + 1)
    if not found:
        _refuse_unknown(scheduler, name)
    if as_json:
        print_json([fields_of(run) for run in found[:limit]])
    elif found:
        headings = ["id", "job", "scheduled at", "state", "attempt", "host", "started", "for", "waits for"]
        print_table(headings, map(_in_progress_row, found[:limit]))
    else:
        note("Nothing is running or waiting.")
    if len(found) > limit:
        note(f"There are more than these {limit:,}; raise --limit to see them.")


def _in_progress_row(run: Run) -> list[object]:
    age = run.started_at and timedelta(seconds=round(clock.now() - run.started_at.timestamp()))
    where = [run.host or None, run.started_at, age, waiting_for(run)]
    return [run.id, run.job, run.scheduled_at, run.state, run.attempt, *where]


def _check_since(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    try:
        if not (text is None or is_duration(text)):
            to_date(text, "--since")
    except CronError:
        raise click.BadParameter(
            f"{text!r} is neither a duration such as 12h nor a date such as 2030-01-31"
        ) from None
    return text


@click.command()
@click.argument("name", required=False, callback=check_name)
@click.option(
    "--outcome", type=click.Choice([str(each) for each in Outcome]), help="Only runs that ended so."
)
@click.option("--since", metavar="WHEN", callback=_check_since, help="A duration such as 12h, or a date.")
@click.option("--before", metavar="DATE", help="Only runs that finished earlier.")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, metavar="N", help="The default is 20.")
@store_options
@json_option
def history(
    name: str | None, limit: int, store: str | None, namespace: str | None, as_json: bool, **only: str | None
) -> None:
    """Show the latest finished runs, newest first.

    \b
    Examples:
      ontick history --outcome failed --since 12h
      ontick history backup --limit 100 --json
    """
    scheduler = open_store(store, namespace)
    runs = scheduler.history(name, limit, **only)
    if not runs:
        _refuse_unknown(scheduler, name)
    if as_json:
        print_json([fields_of(run) for run in runs])
    elif runs:
        headings = ["id", "job", "scheduled at", "outcome", "duration", "attempt", "error"]
        print_table(headings, map(_finished_row, runs))
    else:
        nothing = "No finished run matches." if any(only.values()) else "No run has finished yet."
        note(nothing + (" Some are in progress; see: ontick ps" if scheduler.in_progress(name, 1) else ""))


def _finished_row(run: Run) -> list[object]:
    error = plain_text(error_of(run) or rest_of_stretch(run) or "-").partition("\n")[0]
    if len(error) > _WIDEST_ERROR:
        error = f"{error[: _WIDEST_ERROR - 3]}..."
    return [run.id, run.job, run.scheduled_at, outcome_cell(run.outcome), run.duration, run.attempt, error]


@click.command()
@click.argument("name_or_id", callback=check_name)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run has ended.")
@click.option("--id/--name", "is_id", default=None, help="Say which it is, for a job named like an id.")
@store_options
@json_option
def logs(
    name_or_id: str, follow: bool, is_id: bool | None, store: str | None, namespace: str | None, as_json: bool
) -> None:
    """Show what a run wrote, and why it failed.

    For the name of a job or a task, that is its running run, or else the last that ran.

    \b
    Examples:
      ontick logs 1042
      ontick logs backup --follow
    """
    scheduler = open_store(store, namespace)
    if is_id is None:
        is_id = _is_id(scheduler, name_or_id)
    id = name_or_id if is_id else _latest_id(scheduler, name_or_id, follow=follow)
    if id is not None:
        transcript.show(scheduler, id, follow=follow, as_json=as_json)
        return
    _refuse_unknown(scheduler, name_or_id)
    if as_json:
        print_json([])
    else:
        note(f"{name_or_id} has not run yet.")


def _is_id(scheduler: "Scheduler", text: str) -> bool:
    is_name = _is_known(scheduler, text)
    if scheduler.get_run(text) is None:  # A mistyped id is still to be refused as an id.
        return not is_name and text.removeprefix("r").isdigit()
    if is_name:
        raise click.UsageError(f"{text} is both a run's id and a job's name; add --id or --name")
    return True


def _latest_id(scheduler: "Scheduler", name: str, *, follow: bool) -> str | None:
    """A waiting run has nothing to show yet, and nor has a tick that was skipped, so those come last."""
    current = scheduler.in_progress(name, 1)
    if current and (follow or current[0].state is State.running):
        return current[0].id
    finished = scheduler.history(name)
    candidates = [run for run in finished if run.started_at] or finished or current
    return candidates[0].id if candidates else None


def _is_known(scheduler: "Scheduler", name: str) -> bool:
    is_named = scheduler.get(name) or name in scheduler.task_names
    return bool(is_named or scheduler.history(name, 1) or scheduler.in_progress(name, 1))


def _refuse_unknown(scheduler: "Scheduler", name: str | None) -> None:
    """An empty answer about a mistyped name would pass for good news."""
    if name is not None and not _is_known(scheduler, name):
        names = [job.name or "" for job in scheduler.find_jobs(limit=1001)]
        raise unknown_job(name, names + scheduler.task_names)
