"""How `ontick run` is watched: `--alert`, `--on-failure`, `--metrics`, and its report to `ontick health`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import click

from ontick.cli.store_options import Command
from ontick.errors import CronError

if TYPE_CHECKING:
    from ontick.scheduler import Scheduler

MONITORING = ("alerts", "on_failure", "metrics")  # the parameters that `monitoring_options` gives
_ADDRESS = re.compile(r"(?:(?P<host>[\w.-]+):|\[(?P<ipv6>[\w:.%]+)\]:)?(?P<port>[0-9]{1,5})", re.ASCII)


def _address(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    found = _ADDRESS.fullmatch(text)
    if not (found and 0 < int(found["port"]) < 65536):
        raise click.BadParameter(f"{text!r} is not a port or an address, such as 9090 or 0.0.0.0:9090")
    return found["host"] or found["ipv6"] or "127.0.0.1", int(found["port"])


def monitoring_options(command: Command) -> Command:
    alert = click.option(
        "--alert", "alerts", metavar="URL", multiple=True, help="Send problems to an Apprise URL. Repeatable."
    )
    on_failure = click.option(
        "--on-failure", metavar="COMMAND", multiple=True, help="Run this when a problem begins or ends."
    )
    metrics = click.option(
        "--metrics",
        metavar="[HOST:]PORT",
        callback=_address,
        help="Serve Prometheus metrics. The default host is 127.0.0.1.",
    )
    return alert(on_failure(metrics(command)))


@contextmanager
def monitored(
    scheduler: "Scheduler",
    alerts: tuple[str, ...],
    on_failure: tuple[str, ...],
    metrics: tuple[str, int] | None,
) -> Iterator[None]:
    """Wrap the scheduler's run."""
    from ontick.cli.heartbeat import reporting
    from ontick.monitoring.receivers import for_command

    scheduler.configure(alerts=[*alerts, *(for_command(line) for line in on_failure)])
    with ExitStack() as stack:
        if metrics:
            stack.enter_context(_serving_metrics(scheduler, *metrics))
        stack.enter_context(reporting(scheduler))
        yield


@contextmanager
def _serving_metrics(scheduler: "Scheduler", host: str, port: int) -> Iterator[None]:
    from ontick.prometheus import SchedulerCollector  # first, as it says which extra to install

    # isort: split
    from prometheus_client import REGISTRY, start_http_server

    with suppress(ValueError):  # the app has registered a collector of its own
        REGISTRY.register(SchedulerCollector(scheduler))
    try:
        server, _ = start_http_server(port, host)
    except (OSError, UnicodeError) as error:
        raise CronError(f"--metrics cannot listen on {host}, port {port}: {error}") from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
