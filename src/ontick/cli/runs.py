"""`ontick ps`, `history`, `logs` and `wait`: looking at the runs in a store."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from ontick import clock
from ontick.cli import transcript
from ontick.cli.output import Exit, json_option, note, plain_text, print_json, print_table
from ontick.cli.run_options import Match, matching_option, since_option
from ontick.cli.run_text import describe, error_of, fields_of, outcome_cell, rest_of_stretch, waiting_for
from ontick.cli.store_options import check_name, is_known, open_store, refuse_unknown, store_options
from ontick.errors import CronError, UnknownRunError
from ontick.run import Outcome, Run, State

if TYPE_CHECKING:
    from ontick.scheduler import Scheduler

_WIDEST_ERROR = 100


@click.command()
@click.argument("name", required=False, callback=check_name)
@matching_option
@click.option("-n", "--limit", type=click.IntRange(1), default=100, metavar="N", help="The default is 100.")
@click.option("--after", metavar="ID", help="Show the page that follows this run.")
@store_options
@json_option
def ps(
    name: str | None,
    matching: Match,
    limit: int,
    after: str | None,
    store: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Show the runs that are running, then those that wait.

    \b
    Examples:
      ontick ps --store sqlite:///jobs.db
      ontick ps send_receipt --matching '{"order_id": 7}' --json
    """
    scheduler = open_store(store, namespace)
    last_seen = None if after is None else _run_in_progress(scheduler, after)
    found = scheduler.in_progress(name, limit + 1, matching=matching, after=last_seen)
    page = found[:limit]
    if not page:
        refuse_unknown(scheduler, name)
    if as_json:
        print_json([fields_of(run) for run in page])
    elif page:
        headings = ["id", "job", "scheduled at", "state", "attempt", "host", "started", "for", "waits for"]
        print_table(headings, map(_in_progress_row, page))
    elif matching or after:
        note("No run in progress matches.")
    else:
        note("Nothing is running or waiting.")
    if len(found) > limit:
        note(f"There are more. For the next page, add: --after {page[-1].id}")


def _run_in_progress(scheduler: "Scheduler", id: str) -> Run:
    run = scheduler.get_run(id)
    if run is None:
        raise UnknownRunError(id)
    if run.state is State.finished:
        raise CronError(f"run {id} has ended, so no page follows it; leave out --after")
    return run


def _in_progress_row(run: Run) -> list[object]:
    age = None
    if run.started_at:
        age = timedelta(seconds=round(clock.now() - run.started_at.timestamp()))
    where = [run.host or None, run.started_at, age, waiting_for(run)]
    return [run.id, run.job, run.scheduled_at, run.state, run.attempt, *where]


@click.command()
@click.argument("name", required=False, callback=check_name)
@click.option(
    "--outcome", type=click.Choice([str(each) for each in Outcome]), help="Only runs that ended so."
)
@click.option("--given-up", is_flag=True, help="Only runs that were given up, and that nobody has rerun.")
@matching_option
@since_option
@click.option("--before", metavar="DATE", help="Only runs that finished earlier.")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, metavar="N", help="The default is 20.")
@store_options
@json_option
def history(
    name: str | None,
    outcome: str | None,
    given_up: bool,
    limit: int,
    store: str | None,
    namespace: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Show the latest finished runs, newest first.

    \b
    Examples:
      ontick history --given-up --since 12h
      ontick history send_receipt --matching 70043
      ontick history backup --limit 100 --json
    """
    if given_up and outcome:
        raise click.UsageError("give either --given-up or --outcome")
    scheduler = open_store(store, namespace)
    if given_up:
        runs = scheduler.given_up(name, limit, **filters)
    else:
        runs = scheduler.history(name, limit, outcome=outcome, **filters)
    if not runs:
        refuse_unknown(scheduler, name)
    if as_json:
        print_json([fields_of(run) for run in runs])
    elif runs:
        headings = ["id", "job", "scheduled at", "outcome", "duration", "attempt", "error"]
        print_table(headings, map(_finished_row, runs))
    else:
        is_filtered = given_up or outcome or any(filters.values())
        nothing = "No finished run matches." if is_filtered else "No run has finished yet."
        if scheduler.in_progress(name, 1, matching=filters["matching"]):
            nothing += " Some are in progress; see: ontick ps"
        note(nothing)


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
    """Show what a run was given and wrote, and why it failed.

    For the name of a job or a task, that is its running run, or else the last that ran. The run's text goes
    to stdout, without escape sequences, and its headings to stderr.

    \b
    Examples:
      ontick logs 1804129202140000041
      ontick logs backup --follow
    """
    scheduler = open_store(store, namespace)
    if is_id is None:
        is_id = _is_id(scheduler, name_or_id)
    id = name_or_id if is_id else _latest_id(scheduler, name_or_id, follow=follow)
    if id is not None:
        transcript.show(scheduler, id, follow=follow, as_json=as_json)
        return
    refuse_unknown(scheduler, name_or_id)
    if as_json:
        print_json([])
    else:
        note(f"{name_or_id} has not run yet.")


def _is_id(scheduler: "Scheduler", text: str) -> bool:
    is_name = is_known(scheduler, text)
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


@click.command()
@click.argument("id")
@click.option("--timeout", metavar="DURATION", help="Stop waiting after this long, and exit with 124.")
@store_options
@json_option
def wait(id: str, timeout: str | None, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Wait until a run is over; exit with 1 unless it succeeded.

    \b
    Example:
      ontick wait 1804129202140000041 --timeout 10m && echo done
    """
    scheduler = open_store(store, namespace)
    try:
        run = scheduler.wait_for(id, timeout)
    except TimeoutError as error:
        note(f"Error: {error}")
        raise click.exceptions.Exit(Exit.TIMED_OUT) from None
    if as_json:
        print_json([fields_of(run)])
    else:
        click.echo(describe(run))
    if run.outcome is not Outcome.succeeded:
        raise click.exceptions.Exit(Exit.FOUND_FAULTS)
