"""`ontick health`."""

import click
from click.core import ParameterSource

from ontick.cli.output import Exit, json_option, paint, print_json, to_cell
from ontick.cli.store_options import given_scheduler, open_store, store_options
from ontick.words import plural

_MOST_PRINTED = 20


@click.command()
@click.option("--alive", is_flag=True, help="Check only that `ontick run` on this host can start ticks.")
@store_options
@json_option
@click.pass_context
def health(ctx: click.Context, alive: bool, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Exit with 1 if a job has a problem, or no process is alive.

    With a store it checks every host. Without one it checks the `ontick run` on this host or in this
    container.

    \b
    Examples:
      ontick health
      ontick health --store postgresql://localhost/app --json
    """
    if alive and ctx.get_parameter_source("store") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--alive checks this host alone, so it takes no --store")
    if not alive and (store or given_scheduler()):
        scheduler = open_store(store, namespace)
        processes, problems = len(scheduler.processes()), [each._asdict() for each in scheduler.problems()]
        troubles = [] if processes else ["No process is alive on the store"]
    else:
        from ontick.cli.heartbeat import read_reports

        reports = read_reports()
        processes, problems = len(reports), [] if alive else [p for each in reports for p in each.problems]
        troubles = [
            f"Process {each.pid} cannot start ticks: {each.trouble}" for each in reports if each.trouble
        ]
        if not reports:
            troubles = [
                "No `ontick run` is alive on this host" + ("" if alive else "; for a store, give --store")
            ]
    faults = [*troubles, *(problem["message"] for problem in problems)]
    if as_json:
        shown = [{key: each[key] for key in ("kind", "job", "since", "message")} for each in problems]
        print_json({"healthy": not faults, "processes": processes, "troubles": troubles, "problems": shown})
    elif faults:
        click.echo("\n".join(paint(to_cell(fault), "red") for fault in faults[:_MOST_PRINTED]))
        if len(faults) > _MOST_PRINTED:
            click.echo(f"and {plural(len(faults) - _MOST_PRINTED, 'more problem')}; --json lists them all")
    else:
        count = "1 process is" if processes == 1 else f"{processes:,} processes are"
        click.echo(f"Healthy: {count} alive" + ("" if alive else ", and no job has a problem"))
    ctx.exit(Exit.FOUND_FAULTS if faults else 0)
