"""`ontick jobs`, `ontick history` and `ontick migrate`: the commands that act on a store."""

import json
from typing import Any

import click

from ontick.cli.output import Coloured, json_option, note, print_json, print_table, to_cell
from ontick.cli.store_options import need_store, open_store, store_options
from ontick.errors import CronError
from ontick.run import Outcome

_STATE_COLOURS = {"active": "green", "paused": "yellow", "orphaned": "red"}
_OUTCOME_COLOURS = {Outcome.succeeded: "green", Outcome.failed: "red", Outcome.timed_out: "red"}
_RUN_FIELDS = (
    *("job", "scheduled_at", "last_scheduled_at", "started_at", "finished_at"),
    *("outcome", "duration", "attempt", "error", "host"),
)
_WIDEST_ERROR = 100


@click.group()
def jobs() -> None:
    """List and change the jobs in a store.

    \b
    Examples:
      export ONTICK_STORE=sqlite:///jobs.db
      ontick jobs add backup "0 3 * * *" --command "pg_dump -f shop.sql shop"
      ontick jobs list
      ontick jobs trigger backup
    """


@jobs.command("list")
@store_options
@json_option
def list_jobs(store: str | None, namespace: str | None, as_json: bool) -> None:
    """List the jobs. An orphaned one is one that no live process can run."""
    from ontick.summary import Summary, summarise

    listed = sorted(map(summarise, open_store(store, namespace).jobs), key=lambda job: job.name)
    if as_json:
        print_json([job._asdict() for job in listed])
    elif listed:
        rows = (
            job._asdict() | {"state": Coloured(job.state, _STATE_COLOURS.get(job.state))} for job in listed
        )
        print_table([key.replace("_", " ") for key in Summary._fields], (list(row.values()) for row in rows))
    else:
        note("The store has no jobs.")


def _from_json(ctx: click.Context, param: click.Parameter, text: str | None) -> object:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None


@jobs.command()
@click.argument("name")
@click.argument("schedule")
@click.option("--task", metavar="NAME", help="Run a task that a Scheduler has registered.")
@click.option("--function", metavar="MODULE:NAME", help="Run a function.")
@click.option("--payload", metavar="JSON", callback=_from_json, help="The task's or function's arguments.")
@click.option("--command", metavar="LINE", help="Run a command.")
@click.option("--shell", is_flag=True, help="Have the shell run the command.")
@click.option("--sql", metavar="SQL", help="Run SQL on --database.")
@click.option("--database", metavar="URL", help="Stored as written, so give a password as '${NAME}'.")
@click.option("-z", "--time-zone", metavar="ZONE", help="The default is this system's.")
@click.option("--queue", metavar="NAME", help="Run it in this queue.")
@click.option("--priority", type=int, metavar="N", help="Lower goes first. The default is 100.")
@click.option("--retries", type=int, metavar="N", help="Try a failed tick again this many times.")
@click.option("--time-limit", metavar="DURATION", help="Cancel a tick that takes longer.")
@click.option("--replace", is_flag=True, help="Replace the job if there is one of this name.")
@store_options
def add(schedule: str, store: str | None, namespace: str | None, replace: bool, **options: Any) -> None:
    """Add a job, or replace one.

    \b
    Examples:
      ontick jobs add acme "0 8 * * mon" --task report --payload '{"tenant": "acme"}'
      ontick jobs add vacuum @daily --sql VACUUM --database '${DATABASE_URL}'
    """
    from ontick import JobConfig

    shell, database = options.pop("shell"), options.pop("database")
    tick = {key: value for key in ("function", "command", "sql") if (value := options.pop(key)) is not None}
    if len(tick) + (options["task"] is not None) != 1:
        raise click.UsageError("give one of --task, --function, --command and --sql")
    if ("sql" in tick) != (database is not None):
        raise click.UsageError("--sql and --database go together")
    if shell and "command" not in tick:
        raise click.UsageError("--shell goes with --command")
    tick |= {"options": {"shell": True}} if shell else {"database": database} if "sql" in tick else {}
    config = JobConfig.from_dict({"cron_time": schedule, "on_tick": tick or None, **options})
    scheduler = open_store(store, namespace, may_create=True, allow_stored_commands=True)
    if not replace and scheduler.get(config.name):
        raise CronError(f"there is already a job named {config.name!r}; pass --replace to replace it")
    job = scheduler.get(scheduler.register(config))
    click.echo(f"Saved {config.name}; next due {to_cell(job and job.next_date())}")
    if config.needs_trust and job and job.is_orphaned:
        note("No live process can run it yet. Start one with: ontick run --allow-stored-commands")


@jobs.command()
@click.argument("name")
@store_options
def remove(name: str, store: str | None, namespace: str | None) -> None:
    """Remove a job. One declared in code returns when that code next starts."""
    open_store(store, namespace).remove(name)
    click.echo(f"Removed {name}")


@jobs.command()
@click.argument("name")
@store_options
def pause(name: str, store: str | None, namespace: str | None) -> None:
    """Hold a job, on every host."""
    open_store(store, namespace).pause(name)
    click.echo(f"Paused {name}")


@jobs.command()
@click.argument("name")
@store_options
def resume(name: str, store: str | None, namespace: str | None) -> None:
    """Let a paused job run again."""
    open_store(store, namespace).resume(name)
    click.echo(f"Resumed {name}")


@jobs.command()
@click.argument("name")
@store_options
def trigger(name: str, store: str | None, namespace: str | None) -> None:
    """Have a job run once now. This does not wait for it."""
    scheduler = open_store(store, namespace)
    scheduler.trigger(name)
    click.echo(f"Triggered {name}")
    if (job := scheduler.get(name)) and job.is_orphaned:
        note("No live process can run it, so the tick waits for one.")


@click.command()
@click.argument("name", required=False)
@click.option("-n", "--limit", type=click.IntRange(1), default=20, metavar="N", help="The default is 20.")
@store_options
@json_option
def history(name: str | None, limit: int, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Show the latest runs in a store, newest first.

    \b
    Examples:
      ontick history --store sqlite:///jobs.db
      ontick history backup --limit 100 --json
    """
    from ontick.errors import unknown_job

    scheduler = open_store(store, namespace)
    runs = scheduler.history(name, limit)
    if name is not None and not runs and scheduler.get(name) is None:
        raise unknown_job(name, [job.name or "" for job in scheduler.find_jobs(limit=1000)])
    if as_json:
        print_json([{field: getattr(run, field) for field in _RUN_FIELDS} for run in runs])
    elif runs:
        rows = (
            (
                run.job,
                run.scheduled_at,
                Coloured(run.outcome, _OUTCOME_COLOURS.get(run.outcome or Outcome.missed, "yellow")),
                run.duration,
                run.attempt,
                _shorten(to_cell(run.error)),
            )
            for run in runs
        )
        print_table(["job", "scheduled at", "outcome", "duration", "attempt", "error"], rows)
    else:
        note("There are no runs yet.")


def _shorten(text: str) -> str:
    return text if len(text) <= _WIDEST_ERROR else f"{text[: _WIDEST_ERROR - 3]}..."


@click.command()
@click.option("--version", type=int, metavar="N", help="The default is the latest. 0 removes the store.")
@click.option("--yes", is_flag=True, help="Go down a version without asking.")
@store_options
def migrate(version: int | None, yes: bool, store: str | None, namespace: str | None) -> None:
    """Create, upgrade or remove a store's tables.

    \b
    Examples:
      ontick migrate --store postgresql://localhost/app
      ontick migrate --version 0 --yes
    """
    import ontick.store

    url = need_store(store)
    found = ontick.store.db_version(url, namespace=namespace)
    wanted = ontick.store.LATEST if version is None else version
    if 0 <= wanted < found <= ontick.store.LATEST and not yes:
        loss = "every job and all history" if wanted == 0 else "what that version cannot hold"
        click.confirm(f"Going down to version {wanted} deletes {loss}. Go on?", abort=True, err=True)
    ontick.store.migrate(url, wanted, namespace=namespace)
    change = f"is at version {found}" if found == wanted else f"went from version {found} to {wanted}"
    click.echo(f"The store {change}.")
