"""`ontick run`."""

import signal
import time
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ontick.cli.dashboard import DASHBOARD, dashboard_options, serving
from ontick.cli.init import serve_as_init
from ontick.cli.monitoring import MONITORING, monitored, monitoring_options
from ontick.cli.once import run_once
from ontick.cli.store_options import given_scheduler, store_options, was_typed
from ontick.cli.targets import (
    dialect_option,
    import_scheduler,
    is_import_path,
    open_provider,
    user_column_option,
)
from ontick.durations import to_seconds
from ontick.words import plural

if TYPE_CHECKING:
    from ontick.cli.console import Console
    from ontick.scheduler import Scheduler, Status

_FOR_READING = ("database", "dialect", "user_column", "overlap", "time_zone")
_SET_IN_CODE = (*_FOR_READING, "store", "namespace", "allow_stored_commands")
_NOT_WITH_ONCE = (
    "store",
    "namespace",
    "allow_stored_commands",
    "queues",
    "worker_count",
    "worker_priorities",
    "grace",
    "duration",
    *MONITORING,
    *DASHBOARD,
)


def _priorities(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int | None] | None:
    if text is None:
        return None
    try:
        return [None if word.strip().lower() == "any" else int(word) for word in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list such as 10,30,any") from None


@click.command()
@click.argument("target", required=False, type=click.Path())
@store_options
@click.option("--allow-stored-commands", is_flag=True, help="Run commands, SQL and functions from the store.")
@click.option("--database", metavar="URL", help="Where pg_cron definitions are run.")
@click.option("--queue", "queues", metavar="NAME", multiple=True, help="Run only this queue. Repeatable.")
@click.option("--worker-count", type=int, metavar="N", help="The most ticks to run at once.")
@click.option(
    "--worker-priorities", metavar="LIST", callback=_priorities, help="Reserve workers, as in 10,30,any."
)
@click.option("-z", "--time-zone", metavar="ZONE", help="For jobs that name no zone.")
@click.option("--overlap", is_flag=True, help="Let a crontab's job start while it is still running.")
@dialect_option
@user_column_option
@click.option("--grace", metavar="DURATION", help="How long a shutdown waits for ticks. The default is 25s.")
@click.option("--for", "duration", metavar="DURATION", help="Shut down after this long, such as 10s.")
@monitoring_options
@dashboard_options
@click.option("--once", metavar="NAME", help="Run this job of the file now, and exit with its code.")
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="json: an object a line."
)
@click.option("-q", "--quiet", is_flag=True, help="Print only the output of jobs, and trouble.")
def run(
    target: str | None, duration: str | None, once: str | None, log_format: str, quiet: bool, **options: Any
) -> None:
    """Run a crontab, a job file or a Scheduler.

    TARGET is a crontab, a cron.d directory, a .toml or .json job file, a directory of pg_cron definitions,
    or module:attribute naming a Scheduler. With a store it may be left out. An edited file is reloaded
    within seconds, or at once on SIGHUP. SIGTERM or Ctrl-C lets running ticks finish, and a second one
    cancels them.

    The default zone is the system's, or UTC for pg_cron definitions. A crontab's MAILTO is not acted on.

    \b
    Examples:
      ontick run crontab
      ontick run crontab --once backup
      ontick run jobs.toml --store sqlite:///jobs.db --log-format json
      ontick run db/cron --database postgresql://localhost/app
      ontick run app.jobs:scheduler --queue mail --worker-count 4
    """
    seconds = inf if duration is None else to_seconds(duration, "--for")
    if once is not None:
        _refuse(_NOT_WITH_ONCE, "with --once")
    serve_as_init()
    import logging
    from threading import Thread

    from ontick.cli.console import Console

    console = Console(as_json=log_format == "json", quiet=quiet)
    scheduler: Scheduler | None = None
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: scheduler.reload() if scheduler else None)
    with console.capturing():
        logger = logging.getLogger("ontick")
        logger.setLevel(logging.WARNING if quiet else logging.INFO)
        logger.addHandler(console)
        if once is not None:
            raise SystemExit(run_once(target, once, console, **_pick(options, *_FOR_READING)))
        scheduler, names = _load(target, options)
        scheduler.configure(
            queues=options["queues"] or None,
            around=[console.around],
            **_pick(options, "worker_count", "worker_priorities", "grace"),
        )
        # The root logger is set up only now, so that an application can do so first as it is imported.
        logger.removeHandler(console)
        logging.basicConfig(handlers=[console])
        console.make_room_for(names)
        scheduler.add_listener(console.finished)
        with (
            monitored(scheduler, **_pick(options, *MONITORING)),
            serving(scheduler, *_pick(options, *DASHBOARD).values()),
        ):
            console.progress(None, f"starting with {plural(len(names), 'job')} from {target or 'the store'}")
            watch = partial(_watch, scheduler, scheduler.status(), console, seconds)
            Thread(target=watch, name="ontick-run", daemon=True).start()
            scheduler.run()
        console.progress(None, "stopped")


def _refuse(names: tuple[str, ...], where: str) -> None:
    """Refuse any of these options that was typed. One from the environment is passed over."""
    for option in click.get_current_context().command.params:
        if option.name in names and was_typed(option.name):
            raise click.UsageError(f"{option.opts[0]} cannot be given {where}")


def _pick(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names}


def _load(target: str | None, options: dict[str, Any]) -> tuple["Scheduler", list[str]]:
    """The scheduler to run, and the names of its jobs."""
    from ontick.scheduler import Scheduler

    scheduler = _scheduler_from_code(target)
    if scheduler:
        return scheduler, _job_names(scheduler)
    provider = open_provider(target, **_pick(options, *_FOR_READING)) if target else None
    if options["database"] and not (target and Path(target).is_dir()):
        raise click.UsageError("--database is for a directory of pg_cron definitions; did you mean --store?")
    if not (target or options["store"]):
        raise click.UsageError("give a TARGET, or a --store whose jobs to run")
    settings = _pick(options, "store", "namespace", "time_zone", "allow_stored_commands")
    scheduler = Scheduler(config_provider=provider, **settings)
    if provider is None:
        return scheduler, _job_names(scheduler)
    # A broken file is to end the command. The scheduler would only log it, and wait for a better one.
    configs = provider.get_configs()
    scheduler.reload()  # so that `configure` has the file's jobs to check the workers against
    return scheduler, [config.name for config in configs]


def _scheduler_from_code(target: str | None) -> "Scheduler | None":
    """The one that the target names, or with no target, that of the program that embeds the command."""
    if target:
        if not is_import_path(target):
            return None
        _refuse(_SET_IN_CODE, "to a Scheduler made in code")
        return import_scheduler(target)
    scheduler = given_scheduler()
    if scheduler:
        _refuse(_SET_IN_CODE, "to the app's own scheduler")
    return scheduler


def _job_names(scheduler: "Scheduler") -> list[str]:
    return [job.name or "" for job in scheduler.jobs]


def _watch(scheduler: "Scheduler", before: "Status", console: "Console", seconds: float) -> None:
    """Stop the scheduler when it has run for long enough, and say so when a signal stops it first."""
    while not _has_started(scheduler.status(), before):
        time.sleep(0.01)
    deadline = time.monotonic() + seconds
    while scheduler.status().running:
        left = deadline - time.monotonic()
        if left <= 0:
            scheduler.stop()
            return
        time.sleep(min(left, 0.5))
    console.progress(None, "stopping when running ticks end; signal again to cancel them")


def _has_started(status: "Status", before: "Status") -> bool:
    """A signal can stop it before it is seen running, but its timer's last wake then shows that it ran."""
    return status.running or status.last_timer_wake != before.last_timer_wake
