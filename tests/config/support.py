import sys

import pytest

from ontick import ShellCommand
from ontick.ticks.shell import output_to

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell and accounts")


def output_of(config):
    """The lines that the job's command prints."""
    lines = []
    with output_to(lambda stream, line: lines.append(line)):
        ShellCommand.parse(config.on_tick)()
    return lines
