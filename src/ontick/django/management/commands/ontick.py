"""`manage.py ontick`: the `ontick` command, on the project's scheduler."""

import sys
from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser, call_command

from ontick.cli import main
from ontick.django.project import get_scheduler


class Command(BaseCommand):
    help = "Run the project's jobs and tasks, and inspect them."

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        return super().create_parser(prog_name, subcommand, add_help=False, **kwargs)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("-h", "--help", action="store_true")
        parser.add_argument("args", nargs=REMAINDER)

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.handle(help=True)

    def handle(self, *args: str, **options: Any) -> None:
        scheduler = get_scheduler()
        arguments = ["--help"] if options["help"] or not args else _without_djangos_options(args)
        options_typed = {argument.partition("=")[0] for argument in arguments[1:]}
        if arguments[:1] == ["migrate"] and "--version" in options_typed and "--store" not in options_typed:
            raise CommandError("Django chooses the version here, as in: manage.py migrate ontick zero")
        with (
            redirect_stdout(options.get("stdout") or sys.stdout),
            redirect_stderr(options.get("stderr") or sys.stderr),
        ):
            if arguments == ["migrate"]:
                call_command("migrate", "ontick", database=scheduler.database.alias)
                return
            try:
                main(arguments, prog_name="manage.py ontick", obj=scheduler)
            except SystemExit as exit:  # click exits on success too, which `call_command` must survive
                if exit.code:
                    raise


def _without_djangos_options(args: tuple[str, ...]) -> list[str]:
    """`manage.py` has already acted on these, wherever they stand."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    return parser.parse_known_args(args)[1]
