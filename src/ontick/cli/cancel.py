"""`ontick cancel`."""

import logging

import click

from ontick.cli.output import Exit, json_option, note, print_json
from ontick.cli.run_text import describe, fields_of
from ontick.cli.store_options import open_store, store_options
from ontick.errors import UnknownRunError
from ontick.masking import mask
from ontick.run import Outcome, Run


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@store_options
@json_option
def cancel(ids: tuple[str, ...], store: str | None, namespace: str | None, as_json: bool) -> None:
    """End waiting or running runs for good, on any host.

    \b
    Examples:
      ontick ps
      ontick cancel 1042 1043
    """
    scheduler = open_store(store, namespace)
    logging.getLogger("ontick").addHandler(logging.NullHandler())  # or Python prints each cancel's record too
    runs = []
    for id in ids:
        try:
            scheduler.cancel(id)
        except UnknownRunError as error:  # the others are still to be cancelled
            note(f"Error: {mask(str(error))}")
        if run := scheduler.get_run(id):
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
    return "" if run.outcome is Outcome.cancelled else "; it had already ended"
