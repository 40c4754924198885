"""`ontick rerun`, `ontick backfill` and `ontick enqueue`: the commands that add runs."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from ontick.cli import transcript
from ontick.cli.output import Exit, json_option, note, print_json, print_table, to_cell
from ontick.cli.run_options import (
    Match,
    all_option,
    matching_option,
    need_all_for,
    payload_option,
    read_json,
    since_option,
    wait_option,
)
from ontick.cli.run_text import fields_of, rest_of_stretch, waiting_for
from ontick.cli.store_options import check_name, open_store, refuse_unknown, store_options
from ontick.run import Outcome, Run
from ontick.words import plural

if TYPE_CHECKING:
    from ontick.scheduler import Scheduler


def report_new(scheduler: "Scheduler", run: Run, verb: str, *, wait: bool, as_json: bool) -> None:
    """Say that a run has been added, or follow it to its end. Exit with 1 if that is not success."""
    if wait:
        run = transcript.show(scheduler, run.id, follow=True, as_json=as_json)
    elif as_json:
        print_json([fields_of(run)])
    elif not run.is_final:
        click.echo(f"{verb} {to_cell(run.job)} as run {run.id}")
        now = scheduler.get_run(run.id)
        if now and now.waits_for not in (None, "a worker"):
            note(to_cell(f"It waits for {waiting_for(now)}."))
    if run.outcome is Outcome.overlapped:
        note(f"{to_cell(run.job)} was not run, as an earlier run of it is in progress; see: ontick ps")
    if run.outcome not in (None, Outcome.succeeded):
        raise click.exceptions.Exit(Exit.FOUND_FAULTS)


@click.command()
@click.argument("id", required=False)
@all_option("Rerun every run of this job or task that was given up.")
@matching_option
@since_option
@wait_option
@store_options
@json_option
def rerun(
    id: str | None,
    name: str | None,
    matching: Match,
    since: str | None,
    wait: bool,
    store: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Run a finished run again, with its time, payload, meta and key.

    --all reruns each run once, so it is safe to repeat. To see which it would rerun, give
    `ontick history --given-up` the same name and filters.

    \b
    Examples:
      ontick rerun 1804129202140000041 --wait
      ontick rerun --all send_receipt --since 12h
    """
    if (id is None) == (name is None):
        raise click.UsageError("give the id of a run, or else --all NAME")
    if wait and name is not None:
        raise click.UsageError("--wait follows one run, so it does not go with --all")
    need_all_for("matching", "since")
    scheduler = open_store(store, namespace)
    if id is not None:
        _rerun_one(scheduler, id, wait=wait, as_json=as_json)
    elif name is not None:
        _rerun_all(scheduler, name, matching, since, as_json=as_json)


def _rerun_all(
    scheduler: "Scheduler", name: str, matching: Match, since: str | None, *, as_json: bool
) -> None:
    count = scheduler.rerun_all(name, matching=matching, since=since)
    if not count:
        refuse_unknown(scheduler, name)
    if as_json:
        print_json({"rerun": count})
    else:
        click.echo(f"Rerunning {plural(count, 'run')} of {name}")


def _rerun_one(scheduler: "Scheduler", id: str, *, wait: bool, as_json: bool) -> None:
    old = scheduler.get_run(id)
    rest = rest_of_stretch(old) if old else None
    if rest:
        note(f"This runs one tick, which was missed along {rest}; for the others, use: ontick backfill")
    report_new(scheduler, scheduler.rerun(id), "Rerunning", wait=wait, as_json=as_json)


@click.command()
@click.argument("name", callback=check_name)
@click.argument("start")
@click.argument("end", required=False)
@click.option("--rerun", is_flag=True, help="Also run the ticks that have succeeded.")
@click.option("--dry-run", is_flag=True, help="Only list the ticks.")
@store_options
@json_option
def backfill(
    name: str,
    start: str,
    end: str | None,
    store: str | None,
    namespace: str | None,
    as_json: bool,
    **how: bool,
) -> None:
    """Run a job's past ticks, oldest first and in turn.

    START and END are included, and are in the job's zone. END is by default now, and a date alone includes
    its day. A backfill covers at most 10,000 ticks.

    \b
    Examples:
      ontick backfill report 2027-03-01 2027-03-07 --dry-run
      ontick backfill report "2027-03-04 03:00"
    """
    scheduler = open_store(store, namespace)
    ticks = scheduler.backfill(name, start, datetime.now(UTC) if end is None else end, **how)
    if as_json:
        print_json(ticks)
    else:
        print_table(None, [[tick] for tick in ticks])
    if not ticks:
        passed_over = "are in progress" if how["rerun"] else "have succeeded or are in progress"
        note(f"There is nothing to run in that range. Ticks that {passed_over} are passed over.")
    elif how["dry_run"]:
        note(f"{plural(len(ticks), 'tick')} would be run.")
    else:
        note(f"Added {plural(len(ticks), 'run')}; to watch, use: ontick ps")
    job = scheduler.get(name)
    if job and job.is_orphaned and not job.is_paused:
        note(
            f"No live process can run {name}. The ticks since one last could are left to its `missed` "
            "option, so start one and backfill again."
        )


@click.command()
@click.argument("task")
@payload_option
@click.option("--at", metavar="WHEN", help="A date, or a duration from now such as 10m.")
@click.option("--key", metavar="KEY", help="Add no run while one with this key is waiting.")
@click.option(
    "--replace", is_flag=True, help="Give the run that waits with --key this time, payload and meta."
)
@click.option(
    "--meta", metavar="JSON", callback=read_json, help="Data for the run that its task is not given."
)
@wait_option
@store_options
@json_option
def enqueue(
    task: str, wait: bool, store: str | None, namespace: str | None, as_json: bool, **run: Any
) -> None:
    """Have a task run once, now or later.

    \b
    Examples:
      ontick enqueue send_receipt --payload '{"order_id": 7}' --meta '{"tenant": "acme"}' --wait
      ontick enqueue reindex --at 5m --key catalogue --replace
    """
    scheduler = open_store(store, namespace)
    report_new(scheduler, scheduler.enqueue(task, **run), "Enqueued", wait=wait, as_json=as_json)
