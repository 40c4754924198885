"""Commands as ticks: what to run, checked once, and the ways users write it down."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Self, TypeAlias

from ontick.durations import Duration, to_seconds
from ontick.errors import CronError, did_you_mean
from ontick.masking import remember_variables
from ontick.ticks import command_line
from ontick.ticks.base import Tick
from ontick.ticks.process.command import (
    Command,
    CommandError,
    CommandResult,
    CommandTimeoutError,
    run,
    system,
)
from ontick.ticks.process.output import output_to

__all__ = ["CommandError", "CommandResult", "CommandTimeoutError", "ShellCommand", "output_to"]

Word: TypeAlias = str | os.PathLike[str] | int | float

_KEYS = ("command", "args", "options")
_OPTIONS = ("cwd", "env", "shell", "timeout", "input", "user", "stdio")
_LONGEST_COMMAND = 131_072  # Linux passes no longer script or argument to a program
_LONGEST_TIMEOUT_MS = 10**12
# A long crontab makes thousands of commands, and a union or an abstract class is slow to check against.
_PATH = (str, os.PathLike)
_MAPPING = (dict, Mapping)


class ShellCommand(Tick):
    """A command to run as a tick. Calling it runs the command and waits for it to end.

        CronJob("0 3 * * *", ShellCommand("pg_dump shop | gzip > shop.gz", shell=True, timeout="1h"))

    Args:
        command: A command line, split as a shell would split it. With `args`, or as a `Path`, it is just
            the program. Under `shell` it is a script. It may have up to 131,072 characters.
        args: The program's arguments. Each stays one argument, also under `shell`.
        cwd: The working directory.
        env: Variables laid over this process's environment. A value of None removes one.
        shell: True for the system's shell, or the path of a shell.
        timeout: How long the command may run, as a `timedelta` or text such as "90s".
        input: Text (sent as UTF-8) or bytes for stdin, which is otherwise empty.
        user: The name of the user to run as, which takes root. The command then starts in their home,
            with a clean environment in place of this process's.
    """

    __slots__ = ("_command",)

    def __init__(
        self,
        command: str | os.PathLike[str],
        args: Iterable[Word] | None = None,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, Word | None] | None = None,
        shell: bool | str | os.PathLike[str] = False,
        timeout: Duration | None = None,
        input: str | bytes | None = None,
        user: str | None = None,
    ) -> None:
        label, argv = _label_and_argv(command, args, shell)
        self._command = Command(
            label=label,
            argv=argv,
            cwd=None if cwd is None else _text(cwd, "cwd"),
            env=_environment(env),
            input=_input_bytes(input),
            timeout=None if timeout is None else to_seconds(timeout, "timeout"),
            user=_user_name(user),
        )

    @classmethod
    def parse(cls, value: str | Mapping[str, Any] | Self) -> Self:
        """Read node-cron's forms of a command.

        Args:
            value: A command line, or a mapping of `command`, `args` and `options`.
        """
        if isinstance(value, cls):
            return value
        if isinstance(value, str):
            return cls(value)
        if not isinstance(value, _MAPPING):
            raise CronError(f"a command must be text or a mapping, not {type(value).__name__}")
        for key in value:
            if key in _OPTIONS:
                raise CronError(f"a command's {key!r} belongs in its 'options'")
        _refuse_unknown(value, _KEYS, "key")
        if "command" not in value:
            raise CronError("a command's mapping needs the key 'command'")
        return cls(value["command"], value.get("args"), **_spawn_options(value.get("options")))

    @property
    def uses_window(self) -> bool:
        """Whether its words, its variables or its input name `ONTICK_PREVIOUS_SCHEDULED_AT`."""
        command = self._command
        written = f"{command.argv} {list(command.env.values())} {command.input!r}"
        return "ONTICK_PREVIOUS_SCHEDULED_AT" in written.upper()  # Windows ignores a variable's case

    def __call__(self) -> CommandResult:
        """Run the command. Raises `CommandError` unless it exits with code 0."""
        argv = self._command.argv
        remember_variables([argv] if isinstance(argv, str) else argv, self._command.env)
        return run(self._command)

    # Arguments and variables often hold passwords, so only the program's name is ever shown.
    def __str__(self) -> str:
        return self._command.label

    def __repr__(self) -> str:
        return f"<ShellCommand {self._command.label}>"


def _label_and_argv(
    command: str | os.PathLike[str], args: Iterable[Word] | None, shell: bool | str | os.PathLike[str]
) -> tuple[str, list[str] | str]:
    """What to call a command, and what to give the system to start it."""
    text = _command_text(command)
    words = _arguments(args)
    if shell is False:
        is_command_line = args is None and isinstance(command, str)
        words = command_line.split(text, system.ESCAPE) if is_command_line else [text, *words]
        return command_line.program_name(words[0]), system.directly(words)
    label = command_line.first_program(text) or "shell"
    if isinstance(command, str):
        return label, system.through_shell(text, words, _shell_path(shell))
    return label, system.through_shell("", [text, *words], _shell_path(shell))  # a path is no script


def _command_text(command: object) -> str:
    if not isinstance(command, _PATH):
        raise CronError(f"command must be text or a path, not {type(command).__name__}; arguments go in args")
    text = _text(command, "command")
    if len(text) > _LONGEST_COMMAND:
        raise CronError(
            f"command has {len(text):,} characters, and the limit is {_LONGEST_COMMAND:,}; "
            "put a script in a file, and data in input"
        )
    if not text.strip():
        raise CronError("command is empty")
    return text


def _shell_path(shell: object) -> str | None:
    """None stands for the system's shell."""
    if shell is True:
        return None
    if not (isinstance(shell, _PATH) and shell):
        raise CronError(f"shell must be True, False or the path of a shell, not {shell!r}")
    return os.fsdecode(shell)


def _input_bytes(input: object) -> bytes:
    if input is None:
        return b""
    if isinstance(input, str):
        return input.encode(errors="surrogateescape")
    if not isinstance(input, bytes):
        raise CronError(f"input must be text or bytes, not {type(input).__name__}")
    return input


def _user_name(user: object) -> str | None:
    if user is None:
        return None
    if not (isinstance(user, str) and user):
        raise CronError("user must be a user's name, such as 'www-data'")
    return _text(user, "user")


def _text(value: object, what: str) -> str:
    if isinstance(value, (str, int, float)) and not isinstance(value, bool):
        text = str(value)
    elif isinstance(value, os.PathLike):
        text = os.fsdecode(value)
    else:
        raise CronError(f"{what} must be text, a path or a number, not {type(value).__name__}")
    if "\0" in text:
        raise CronError(f"{what} cannot hold a NUL character")
    if not text.isascii():
        try:
            os.fsencode(text)
        except UnicodeEncodeError as error:
            raise CronError(f"{what} holds a character that {error.encoding} cannot encode") from None
    return text


def _arguments(args: Iterable[Word] | None) -> list[str]:
    if args is None:
        return []
    if isinstance(args, str | bytes | Mapping | set) or not isinstance(args, Iterable):
        raise CronError(f"args must be a list with an item for each argument, not {type(args).__name__}")
    return [_text(arg, f"args[{index}]") for index, arg in enumerate(args)]


def _environment(env: Mapping[str, Word | None] | None) -> dict[str, str | None]:
    if env is None:
        return {}
    if not isinstance(env, _MAPPING):
        raise CronError(f"env must be a mapping of names to values, not {type(env).__name__}")
    variables = {}
    for name, value in env.items():
        if not (isinstance(name, str) and name and "=" not in name and "\0" not in name):
            raise CronError("each name in env must be text that is not empty and holds no '=' or NUL")
        variables[system.variable_name(name)] = None if value is None else _text(value, f"env[{name!r}]")
    return variables


def _spawn_options(options: object) -> dict[str, Any]:
    """Turn the options of Node's `child_process.spawn` into `ShellCommand`'s."""
    if options is None:
        return {}
    if not isinstance(options, _MAPPING):
        raise CronError(f"a command's options must be a mapping, not {type(options).__name__}")
    _refuse_unknown(options, _OPTIONS, "option")
    given = {key: value for key, value in options.items() if value is not None}
    if given.pop("stdio", "inherit") != "inherit":
        raise CronError("the option 'stdio' can only be 'inherit'; to redirect output, use a shell")
    timeout = given.get("timeout")
    if isinstance(timeout, (int, float)) and not isinstance(timeout, bool):
        if not 0 <= timeout <= _LONGEST_TIMEOUT_MS:
            raise CronError(f"timeout must be from 0 to {_LONGEST_TIMEOUT_MS:,} milliseconds, not {timeout}")
        given["timeout"] = timedelta(milliseconds=timeout) if timeout else None
    return given


def _refuse_unknown(given: Iterable[object], known: tuple[str, ...], kind: str) -> None:
    for key in given:
        if key not in known:
            hint = did_you_mean(str(key), known) or f"; it takes {', '.join(known)}"
            raise CronError(f"a command has no {kind} {key!r}{hint}")
