"""`ontick run FILE --once NAME`."""

from typing import TYPE_CHECKING, Any

from ontick.cli.output import Exit, as_shell_reports
from ontick.cli.targets import is_import_path, open_provider
from ontick.errors import CronError, did_you_mean

if TYPE_CHECKING:
    from ontick.cli.console import Console
    from ontick.config.job_config import JobConfig
    from ontick.run import Run


def run_once(target: str | None, name: str, console: "Console", **reading: Any) -> int:
    """Make one attempt at the named job now, on a scheduler of its own. Returns the code to exit with."""
    from ontick.config.providers import MemoryConfigProvider
    from ontick.scheduler import Scheduler

    if not target or is_import_path(target):
        raise CronError("--once needs a file of jobs; for a job in a store, use `ontick jobs trigger`")
    job = _find(open_provider(target, **reading).get_configs(), name)
    job = job.replace(start=True, run_on_init=True, retries=0, jitter=None)
    job = job.replace(start_at=None, end_at="1971-01-01")  # This leaves it no tick but the one at start.
    scheduler = Scheduler(
        config_provider=MemoryConfigProvider([job]),
        time_zone=reading["time_zone"],
        around=[console.around],
        grace="0s",
    )
    runs: list[Run] = []

    def finish(run: "Run") -> None:
        console.finished(run)
        runs.append(run)
        scheduler.stop()

    console.make_room_for([job.name])
    scheduler.add_listener(finish)
    scheduler.run()
    return _exit_code(runs[0]) if runs else Exit.INTERRUPTED


def _find(configs: "list[JobConfig]", name: str) -> "JobConfig":
    by_name = {config.name: config for config in configs}
    if name not in by_name:
        listed = "; `ontick agenda FILE` lists their names"
        raise CronError(f"the file has no job named {name!r}{did_you_mean(name, by_name) or listed}")
    return by_name[name]


def _exit_code(run: "Run") -> int:
    from ontick.run import Outcome
    from ontick.ticks.shell import CommandError

    if run.outcome is Outcome.succeeded:
        return 0
    if run.outcome is Outcome.timed_out:
        return Exit.TIMED_OUT
    if run.outcome is Outcome.postponed:
        return Exit.POSTPONED
    if run.outcome is Outcome.cancelled:
        return Exit.INTERRUPTED
    if isinstance(run.error, CommandError) and run.error.exit_code:
        return as_shell_reports(run.error.exit_code)
    return 1
