"""`ontick health`."""

from typing import Any, NamedTuple

import click

from ontick.cli.heartbeat import problems_as_data, read_reports
from ontick.cli.output import Exit, json_option, paint, print_json, to_cell
from ontick.cli.store_options import given_scheduler, open_store, store_options, was_typed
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
    if alive and was_typed("store"):
        raise click.UsageError("--alive checks this host alone, so it takes no --store")
    if not alive and (store or given_scheduler()):
        findings = _check_store(store, namespace)
    else:
        findings = _check_host(with_problems=not alive)
    faults = findings.troubles + [problem["message"] for problem in findings.problems]
    if as_json:
        print_json({"healthy": not faults, **findings._asdict()})
    elif faults:
        _print_faults(faults)
    else:
        count = "1 process is" if findings.processes == 1 else f"{findings.processes:,} processes are"
        click.echo(f"Healthy: {count} alive" + ("" if alive else ", and no job has a problem"))
    if faults:
        ctx.exit(Exit.FOUND_FAULTS)


class _Findings(NamedTuple):
    processes: int
    troubles: list[str]
    problems: list[dict[str, Any]]


def _check_store(store: str | None, namespace: str | None) -> _Findings:
    scheduler = open_store(store, namespace)
    processes = len(scheduler.processes())
    troubles = [] if processes else ["No process is alive on the store"]
    return _Findings(processes, troubles, problems_as_data(scheduler))


def _check_host(*, with_problems: bool) -> _Findings:
    reports = read_reports()
    if not reports:
        hint = "; for a store, give --store" if with_problems else ""
        return _Findings(0, [f"No `ontick run` is alive on this host{hint}"], [])
    findings = _Findings(len(reports), [], [])
    for report in reports:
        if report.trouble:
            findings.troubles.append(f"Process {report.pid} cannot start ticks: {report.trouble}")
        if with_problems:
            findings.problems.extend(report.problems)
    return findings


def _print_faults(faults: list[str]) -> None:
    for fault in faults[:_MOST_PRINTED]:
        click.echo(paint(to_cell(fault), "red"))
    if len(faults) > _MOST_PRINTED:
        click.echo(f"and {plural(len(faults) - _MOST_PRINTED, 'more problem')}; --json lists them all")
