"""From `--store` and `--namespace` to the `Scheduler` through which a command acts on a store.

A program that embeds the command can give a `Scheduler` of its own as click's `obj`, in place of both:
`main(arguments, obj=scheduler)`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from ontick.checks import identifier
from ontick.errors import CronError, unknown_job

if TYPE_CHECKING:
    from ontick.scheduler import Scheduler

Command = TypeVar("Command", bound=Callable[..., Any])


def store_options(command: Command) -> Command:
    """Give a command the parameters `store` and `namespace`, either of which may be None."""
    store = click.option(
        "--store", metavar="URL", envvar="ONTICK_STORE", show_envvar=True, help="The store's database."
    )
    namespace = click.option(
        "--namespace",
        metavar="NAME",
        envvar="ONTICK_NAMESPACE",
        show_envvar=True,
        help="The app, where several share a database.",
    )
    return store(namespace(command))


def check_name(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    """Refuse an argument that cannot be a name, as the store's driver may fail on such text."""
    return text and identifier(text, param.human_readable_name)


def was_typed(parameter: str) -> bool:
    """Whether it was on the command line, and did not come from the environment or a default."""
    return click.get_current_context().get_parameter_source(parameter) is ParameterSource.COMMANDLINE


def given_scheduler() -> "Scheduler | None":
    """The scheduler of the program that embeds the command, unless `--store` was typed."""
    from ontick.scheduler import Scheduler

    scheduler = click.get_current_context().find_object(Scheduler)
    if scheduler is None or was_typed("store"):
        return None
    if was_typed("namespace"):
        raise click.UsageError("--namespace goes with --store here, as the app's scheduler has its own")
    return scheduler


def need_store(store: str | None) -> str:
    if not store:
        raise click.UsageError("give --store URL, or set ONTICK_STORE")
    return store


def open_store(
    store: str | None, namespace: str | None, *, may_create: bool = False, **settings: Any
) -> "Scheduler":
    """A scheduler on the store, which is not started. `settings` are further arguments for it.

    A database with no store is refused unless `may_create`, as a mistyped URL would look like an empty
    store. So is an older store, as upgrading it would stop the processes that are running on it.
    """
    from ontick.scheduler import Scheduler

    scheduler = given_scheduler()
    if scheduler:
        return scheduler
    url = need_store(store)
    import logging

    # A command says what it has done, and with no handler Python would print the library's record of it too.
    logging.getLogger("ontick").addHandler(logging.NullHandler())
    from ontick.store import LATEST, db_version

    version = db_version(url, namespace=namespace)
    if not (version or may_create):
        advice = f" for {namespace!r}; check the URL and the namespace" if namespace else "; check the URL"
        raise CronError(f"that database has no ontick store in it{advice}, or run: ontick migrate")
    if 0 < version < LATEST:
        raise CronError(
            "that store is from an older ontick, whose processes may still be running on it; "
            "to upgrade it, run `ontick migrate` or start a scheduler"
        )
    return Scheduler(store=url, namespace=namespace, **settings)


def is_known(scheduler: "Scheduler", name: str) -> bool:
    """Whether it names a job or a task, or runs that are left of one."""
    is_named = scheduler.get(name) or name in scheduler.task_names
    return bool(is_named or scheduler.history(name, 1) or scheduler.in_progress(name, 1))


def refuse_unknown(scheduler: "Scheduler", name: str | None) -> None:
    """Call it before giving an empty answer, which about a mistyped name would pass for good news."""
    if name is not None and not is_known(scheduler, name):
        names = [job.name or "" for job in scheduler.find_jobs(limit=1001)]
        raise unknown_job(name, names + scheduler.task_names)
