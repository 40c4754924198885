"""`ontick dashboard`, and the options that serve the dashboard from `ontick run`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from ontick.cli.store_options import Command, open_store, store_options
from ontick.errors import needs_extra

if TYPE_CHECKING:
    from ontick.dashboard.server import Server
    from ontick.scheduler import Scheduler

DASHBOARD = ("dashboard", "dashboard_host", "dashboard_port")

_HOST, _PORT = "127.0.0.1", 8425
_PORTS = click.IntRange(0, 65535)


@click.command()
@store_options
@click.option(
    "--host", metavar="ADDRESS", help=f"Listen here. The default, {_HOST}, is for this machine only."
)
@click.option("--port", type=_PORTS, metavar="N", help=f"The default is {_PORT}; 0 takes any that is free.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option("-z", "--time-zone", metavar="ZONE", help="The timeline's. The default is the system's.")
def dashboard(
    store: str | None,
    namespace: str | None,
    host: str | None,
    port: int | None,
    read_only: bool,
    time_zone: str | None,
) -> None:
    """Serve a web dashboard of a store's jobs and runs. It runs none of them.

    It prints a link with a random token, without which no page opens. ONTICK_DASHBOARD_TOKEN fixes the token.

    \b
    Examples:
      ontick dashboard --store sqlite:///jobs.db
      ontick dashboard --store postgresql://localhost/app --port 9000 --read-only
    """
    import logging

    # Saving the new schedule of a stored command needs this. The scheduler is never started, so runs nothing.
    scheduler = open_store(store, namespace, time_zone=time_zone, allow_stored_commands=True)
    server = _announced(scheduler, host, port, read_only)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("ontick").setLevel(logging.INFO)
    server.run()


def dashboard_options(command: Command) -> Command:
    """Give a command the parameters that `DASHBOARD` names."""
    wanted = click.option("--dashboard", is_flag=True, help="Serve the web dashboard, and print its link.")
    host = click.option("--dashboard-host", metavar="ADDRESS", help=f"The default is {_HOST}.")
    port = click.option("--dashboard-port", type=_PORTS, metavar="N", help=f"The default is {_PORT}.")
    return wanted(host(port(command)))


@contextmanager
def serving(scheduler: "Scheduler", is_wanted: bool, host: str | None, port: int | None) -> Iterator[None]:
    """Serve the dashboard in the background, as `dashboard_options` ask."""
    if not is_wanted:
        if (host, port) != (None, None):
            raise click.UsageError("--dashboard-host and --dashboard-port go with --dashboard")
        yield
        return
    with _announced(scheduler, host, port, read_only=False).in_background():
        yield


def _announced(scheduler: "Scheduler", host: str | None, port: int | None, read_only: bool) -> "Server":
    with needs_extra("dashboard"):
        from ontick.dashboard.server import Server

    server = Server(scheduler, host or _HOST, _PORT if port is None else port, read_only=read_only)
    # `ontick run` takes over sys.stderr, and would mask the token.
    click.echo(f"The dashboard is at {server.link}", sys.__stderr__)
    return server
