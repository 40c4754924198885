"""The `ontick` command: arguments in, text out."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from ontick.cli.output import Exit, plain_text
from ontick.errors import CronError

# A command's module is imported when it is called, so `ontick next` pays for no other.
_COMMANDS = {
    "next": "next:next_runs",
    "check": "check:check",
    "agenda": "agenda:agenda",
    "run": "run:run",
    "jobs": "jobs:jobs",
    "health": "health:health",
    "ps": "runs:ps",
    "history": "runs:history",
    "logs": "runs:logs",
    "wait": "runs:wait",
    "cancel": "cancel:cancel",
    "rerun": "new_runs:rerun",
    "backfill": "new_runs:backfill",
    "enqueue": "new_runs:enqueue",
    "dashboard": "dashboard:dashboard",
    "migrate": "migrate:migrate",
    "pgcron": "pgcron:pgcron",
}
_DRIVERS = ("psycopg", "sqlalchemy", "sqlite3")


def _without_passwords(message: str) -> str:
    """A URL that is given in the wrong place is quoted back as if it were a name."""
    for argument in sys.argv:
        if "://" in argument:
            from ontick.database_url import redact

            message = message.replace(repr(argument), repr(redact(argument)))  # its backslashes are doubled
            message = message.replace(argument, redact(argument))
    return message


class _Failure(click.ClickException):
    def __init__(self, message: str, exit_code: Exit) -> None:
        super().__init__(plain_text(_without_passwords(message)).strip())
        self.exit_code = exit_code  # type: ignore[misc]


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        """On Windows click would turn the stars of a schedule into file names, and fill in `${NAME}`."""
        return super().main(*args, windows_expand_args=False, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"ontick.cli.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Report what is no bug of ours in a line or two, with no traceback."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            error.message = _without_passwords(error.message)  # type: ignore[misc]
            raise
        except CronError as error:
            raise _Failure(str(error), Exit.BAD_INPUT) from None
        except KeyboardInterrupt:
            ctx.exit(Exit.INTERRUPTED)
        except BrokenPipeError:  # as under `| head`, which click ends quietly
            raise
        except Exception as error:
            from_driver = type(error).__module__.partition(".")[0] in _DRIVERS
            if not (from_driver or isinstance(error, ModuleNotFoundError | OSError)):
                raise
            # SQLAlchemy's own text adds the statement and its parameters.
            raise _Failure(str(getattr(error, "orig", None) or error), Exit.UNAVAILABLE) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="ontick", message="ontick %(version)s")
def main() -> None:
    """Explain schedules, run crontabs and job files, and inspect and steer jobs and their runs.

    \b
    Examples:
      ontick next "30 9 * * mon-fri"
      ontick check crontab
      ontick run jobs.toml

    \b
    Shell completion, for bash (or zsh_source) and for fish:
      eval "$(_ONTICK_COMPLETE=bash_source ontick)"
      _ONTICK_COMPLETE=fish_source ontick | source

    \b
    Exit codes:
      0    success, also for `run` after a shutdown in which jobs had failed
      1    a check found something wrong, a run was overlapped or did not succeed
           under --wait, or a question was answered with no
      2    bad arguments or input
      3    a database or an extra is unavailable
      130  Ctrl-C, other than in a running scheduler
    """
