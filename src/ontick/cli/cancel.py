"""`ontick cancel`."""

import click

from ontick.cli.output import Exit, json_option, note, print_json
from ontick.cli.run_options import Match, all_option, matching_option, need_all_for
from ontick.cli.run_text import describe, fields_of
from ontick.cli.store_options import open_store, refuse_unknown, store_options
from ontick.errors import UnknownRunError
from ontick.masking import mask
from ontick.run import Outcome, Run
from ontick.scheduler import Scheduler
from ontick.words import plural


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@all_option("Cancel every waiting run of this job or task.")
@matching_option
@store_options
@json_option
def cancel(
    ids: tuple[str, ...],
    name: str | None,
    matching: Match,
    store: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """End waiting or running runs for good, on any host.

    --all leaves the runs that are running. To see which it would cancel, give `ontick ps` the same name and
    --matching.

    \b
    Examples:
      ontick cancel 1804129202140000041
      ontick cancel --all send_receipt --matching '{"tenant": "acme"}'
    """
    if bool(ids) == (name is not None):
        raise click.UsageError("give the ids of runs, or else --all NAME")
    need_all_for("matching")
    scheduler = open_store(store, namespace)
    if name is None:
        _cancel_each(scheduler, ids, as_json=as_json)
    else:
        _cancel_all(scheduler, name, matching, as_json=as_json)


def _cancel_all(scheduler: Scheduler, name: str, matching: Match, *, as_json: bool) -> None:
    count = scheduler.cancel_all(name, matching=matching)
    if not count:
        refuse_unknown(scheduler, name)
    if as_json:
        print_json({"cancelled": count})
    else:
        click.echo(f"Cancelled {plural(count, 'waiting run')} of {name}")
    running, _ = scheduler.count_in_progress(name, matching=matching)
    if running:
        note(f"That leaves {running:,} running; for their ids, see: ontick ps")


def _cancel_each(scheduler: Scheduler, ids: tuple[str, ...], *, as_json: bool) -> None:
    runs = []
    for id in ids:
        try:
            scheduler.cancel(id)
        except UnknownRunError as error:  # The others are still to be cancelled.
            note(f"Error: {mask(str(error))}")
        run = scheduler.get_run(id)
        if run:
            runs.append(run)
            if not as_json:
                click.echo(describe(run) + _remark(run))
    if as_json:
        print_json([fields_of(run) for run in runs])
    if len(runs) < len(ids):
        raise click.exceptions.Exit(Exit.BAD_INPUT)


def _remark(run: Run) -> str:
    if not run.is_final:
        return "; it is being told to end"
    if run.outcome is not Outcome.cancelled:
        return "; it had already ended"
    return ""
