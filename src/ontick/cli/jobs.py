"""`ontick jobs`: listing and changing the jobs in a store."""

from typing import TYPE_CHECKING, Any

import click

from ontick.cli.new_runs import report_new
from ontick.cli.output import Coloured, json_option, note, print_json, print_table, to_cell
from ontick.cli.run_options import payload_option, wait_option
from ontick.cli.run_text import outcome_cell
from ontick.cli.store_options import check_name, open_store, store_options
from ontick.errors import CronError

if TYPE_CHECKING:
    from ontick.job import CronJob

_STATE_COLOURS = {"active": "green", "paused": "yellow", "finished": None, "orphaned": "red"}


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
@click.argument("search", required=False, callback=check_name)
@click.option("--state", type=click.Choice(list(_STATE_COLOURS)), help="Only jobs in this state.")
@click.option("-n", "--limit", type=click.IntRange(1), default=100, metavar="N", help="The default is 100.")
@click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="Pass over this many.")
@store_options
@json_option
def list_jobs(
    search: str | None, limit: int, store: str | None, namespace: str | None, as_json: bool, **page: Any
) -> None:
    """List the jobs, or those with SEARCH in their names.

    An orphaned job is one that no live process can run.
    """
    scheduler = open_store(store, namespace)
    found = scheduler.find_jobs(search, limit=limit + 1, **page)
    listed = [_fields_of(job) for job in found[:limit]]
    if as_json:
        print_json(listed)
    elif listed:
        for job in listed:
            job["state"] = Coloured(job["state"], _STATE_COLOURS[job["state"]])
            job["last_outcome"] = outcome_cell(job["last_outcome"])
        print_table([key.replace("_", " ") for key in listed[0]], (list(job.values()) for job in listed))
    else:
        note("No job matches." if search or any(page.values()) else "The store has no jobs.")
    if len(found) > limit:
        note(f"There are more. For the next page, add: --offset {page['offset'] + limit}")
    paused = scheduler.paused_tasks
    if paused:
        note(f"These tasks are paused: {', '.join(paused)}")


def _fields_of(job: "CronJob") -> dict[str, Any]:
    from ontick.summary import summary_of

    last_run = job.last_run
    return summary_of(job)._asdict() | {"last_outcome": last_run.outcome if last_run else None}


@jobs.command()
@click.argument("name", callback=check_name)
@click.argument("schedule")
@click.option("--task", metavar="NAME", help="Run a task that a Scheduler has registered.")
@click.option("--function", metavar="MODULE:NAME", help="Run a function.")
@payload_option
@click.option("--command", metavar="LINE", help="Run a command.")
@click.option("--shell", is_flag=True, help="Have the shell run the command.")
@click.option("--sql", metavar="SQL", help="Run SQL on --database.")
@click.option("--database", metavar="URL", help="Stored as written, so give a password as '${NAME}'.")
@click.option("-z", "--time-zone", metavar="ZONE", help="The default is this system's.")
@click.option("--queue", metavar="NAME", help="Run it in this queue.")
@click.option("--priority", type=int, metavar="N", help="Lower goes first. The default is 100.")
@click.option("--retries", type=int, metavar="N", help="Try a failed tick again this many times.")
@click.option("--time-limit", metavar="DURATION", help="Cancel a tick that takes longer.")
@click.option("--concurrency", type=int, metavar="N", help="The most runs of what it runs, in one process.")
@click.option("--lock", metavar="NAME", help="Never run together with another run that has this lock.")
@click.option("--isolate", is_flag=True, default=None, help="Run the task or function in a child process.")
@click.option("--ping-url", metavar="URL", help="Tell it of each start and end. Stored as written.")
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

    tick = _take_tick(options)
    config = JobConfig.from_dict({"cron_time": schedule, "on_tick": tick, **options})
    scheduler = open_store(store, namespace, may_create=True, allow_stored_commands=True)
    if not replace and scheduler.get(config.name):
        raise CronError(f"there is already a job named {config.name!r}; pass --replace to replace it")
    job = scheduler.get(scheduler.register(config))
    click.echo(f"Saved {config.name}; next due {to_cell(job and job.next_date())}")
    if config.needs_trust and job and job.is_orphaned:
        note("No live process can run it yet. Start one with: ontick run --allow-stored-commands")


def _take_tick(options: dict[str, Any]) -> dict[str, Any] | None:
    """Remove the options that make up `on_tick`, and return it as a job file has it. A task needs none."""
    function = options.pop("function")
    command = options.pop("command")
    shell = options.pop("shell")
    sql = options.pop("sql")
    database = options.pop("database")
    if sum(each is not None for each in (options["task"], function, command, sql)) != 1:
        raise click.UsageError("give one of --task, --function, --command and --sql")
    if (sql is None) != (database is None):
        raise click.UsageError("--sql and --database go together")
    if shell and command is None:
        raise click.UsageError("--shell goes with --command")
    if function is not None:
        return {"function": function}
    if shell:
        return {"command": command, "options": {"shell": True}}
    if command is not None:
        return {"command": command}
    if sql is not None:
        return {"sql": sql, "database": database}
    return None


@jobs.command()
@click.argument("name", callback=check_name)
@store_options
def remove(name: str, store: str | None, namespace: str | None) -> None:
    """Remove a job. One declared in code returns when that code next starts."""
    open_store(store, namespace).remove(name)
    click.echo(f"Removed {name}")


@jobs.command()
@click.argument("name", callback=check_name)
@store_options
def pause(name: str, store: str | None, namespace: str | None) -> None:
    """Hold a job, or a task's enqueued runs, on every host."""
    open_store(store, namespace).pause(name)
    click.echo(f"Paused {name}")


@jobs.command()
@click.argument("name", callback=check_name)
@store_options
def resume(name: str, store: str | None, namespace: str | None) -> None:
    """Let a paused job or task run again."""
    open_store(store, namespace).resume(name)
    click.echo(f"Resumed {name}")


@jobs.command()
@click.argument("name", callback=check_name)
@click.option("--scheduled-at", metavar="DATE", help="The time that the run is for, in the job's zone.")
@wait_option
@store_options
@json_option
def trigger(
    name: str, scheduled_at: str | None, wait: bool, store: str | None, namespace: str | None, as_json: bool
) -> None:
    """Have a job run once now.

    \b
    Examples:
      ontick jobs trigger backup --wait
      ontick jobs trigger report --scheduled-at "2027-03-04 03:00"
    """
    scheduler = open_store(store, namespace)
    report_new(scheduler, scheduler.trigger(name, scheduled_at), "Triggered", wait=wait, as_json=as_json)
