"""A management command as a tick."""

import io
import sys
from typing import Any, TextIO

from django.apps import apps
from django.core.management import call_command, get_commands

from ontick.errors import CronError, did_you_mean
from ontick.run import output_writer


class ManagementCommand:
    """Calls a command in this process. What it writes to `self.stdout` and `self.stderr` is the run's output.

    Example:
        scheduler.add("0 4 * * *", ManagementCommand("clearsessions"))

    Args:
        name: The command, which is also the default name of its job.
        *args: As for Django's `call_command`.
        **options: As for `call_command`.
    """

    def __init__(self, name: str, /, *args: object, **options: object) -> None:
        if apps.apps_ready and name not in get_commands():
            hint = "; give its arguments apart" if " " in name else did_you_mean(name, get_commands())
            raise CronError(f"there is no management command named {name!r}{hint}")
        self.name = name
        self._args = args
        self._options = options

    def __call__(self) -> None:
        options: dict[str, Any] = {"stdout": _Kept(sys.stdout), "stderr": _Kept(sys.stderr), **self._options}
        try:
            call_command(self.name, *self._args, **options)
        except SystemExit as exit:
            if exit.code:
                raise

    def __repr__(self) -> str:
        return f"ManagementCommand({self.name!r})"


class _Kept(io.TextIOBase):
    """A stream whose text is also added to the current run's output."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._keep = output_writer()
        if getattr(getattr(stream, "buffer", None), "keeps_output", False):  # `ontick run` keeps it already.
            self._keep = None

    def write(self, text: str) -> int:
        if self._keep:
            self._keep(text)
        return self._stream.write(text)
