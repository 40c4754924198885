"""The options that several commands share, for choosing runs and for adding them."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from ontick.checks import to_date
from ontick.cli.store_options import Command, check_name, was_typed
from ontick.durations import is_duration
from ontick.errors import CronError

Match: TypeAlias = dict[str, Any] | str | None


def read_json(ctx: click.Context, param: click.Parameter, text: str | None) -> object:
    if text is None:
        return None
    try:
        return json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None


def _read_matching(ctx: click.Context, param: click.Parameter, text: str | None) -> object:
    if text and text.lstrip().startswith("{"):
        return read_json(ctx, param, text)
    return text


def _check_since(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    try:
        if not (text is None or is_duration(text)):
            to_date(text, "--since")
    except CronError:
        raise click.BadParameter(
            f"{text!r} is neither a duration such as 12h nor a date such as 2030-01-31"
        ) from None
    return text


payload_option = click.option(
    "--payload", metavar="JSON", callback=read_json, help="The task's or function's arguments."
)
wait_option = click.option(
    "--wait", is_flag=True, help="Show the run's output until it ends, and exit with 1 unless it succeeds."
)
matching_option = click.option(
    "--matching",
    metavar="JSON|TEXT",
    callback=_read_matching,
    help="Only runs whose payload or meta has this object's items, or this value under any key.",
)
since_option = click.option(
    "--since",
    metavar="WHEN",
    callback=_check_since,
    help="Only runs that finished within a duration such as 12h, or from a date.",
)


def all_option(help: str) -> Callable[[Command], Command]:
    """Give a command the parameter `name`, with which it acts on many runs in place of one."""
    return click.option("--all", "name", metavar="NAME", callback=check_name, help=help)


def need_all_for(*options: str) -> None:
    for option in options:
        if was_typed(option) and not was_typed("name"):
            raise click.UsageError(f"--{option} goes with --all")
