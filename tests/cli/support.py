"""Running the `ontick` command as a real process."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner

from tests.support import wait_until

COMMAND = [sys.executable, "-m", "ontick"]
EXAMPLES = Path(__file__).parents[2] / "examples"
UNSET = ("ONTICK_STORE", "ONTICK_NAMESPACE", "NO_COLOR")


def environment(**changes):
    kept = {name: value for name, value in os.environ.items() if name not in UNSET}
    return kept | {"TZ": "UTC", "COLUMNS": "80"} | changes


def ontick(*arguments, code=0, env=None, input="", cwd=None):
    """Run it to its end, and check its exit code."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=environment(**env or {}),
        input=input,
        cwd=cwd,
        timeout=60,
    )
    assert result.returncode == code, result.stderr
    assert code == 0 or "Traceback" not in result.stderr
    return result


def cli_runner():
    """For running the command in this process, with its two streams apart."""
    runner = CliRunner()
    runner.mix_stderr = False  # click 8.1 mixes them by default
    return runner


def data(*arguments, **options):
    return json.loads(ontick(*arguments, "--json", **options).stdout)


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    def records(self, job=..., starting=""):
        records = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [
            each for each in records if job in (..., each["job"]) and each["message"].startswith(starting)
        ]

    def wait_for(self, job, starting):
        return wait_until(lambda: self.records(job, starting), timeout=40)[0]


@contextmanager
def running(directory, *arguments, prefix=()):
    """`ontick run`, with its JSON log at hand. Every line of its output must be JSON."""
    log = directory / "log"
    command = [*prefix, *COMMAND, "run", *map(str, arguments), "--log-format", "json", "--for", "100s"]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, cwd=directory, env=environment()) as process,
    ):
        try:
            yield Running(process, log)
        finally:
            process.kill()
