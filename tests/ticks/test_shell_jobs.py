"""Commands through `CronJob`, from the tick to the end of the process."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest

from ontick import CronError, CronJob, Outcome, Scheduler, ShellCommand
from ontick.testing import VirtualClock
from ontick.ticks.shell import output_to
from tests.support import start_python, wait_until
from tests.ticks.test_shell import is_gone

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX programs and signals")

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "form",
    [
        lambda text: f"echo '{text}'",
        lambda text: {"command": "echo", "args": [text]},
        lambda text: ShellCommand("echo", [text]),
    ],
    ids=["text", "mapping", "object"],
)
def test_on_tick_and_on_complete_take_each_form(form, capfd):
    with VirtualClock(START) as clock:
        job = CronJob("* * * * *", form("a  tick"), form("the  end"), start=True)
        clock.advance(minutes=2)
        job.stop()
    assert capfd.readouterr().out == "a  tick\na  tick\nthe  end\n"
    assert job.last_run.outcome == Outcome.succeeded


def test_a_bad_command_is_refused_when_the_job_is_made():
    with pytest.raises(CronError, match="shell=True"):
        CronJob("* * * * *", "ls | wc")


@pytest.mark.parametrize(
    ("command", "outcome", "exit_code", "stderr"),
    [
        ("sh -c 'echo broken >&2; exit 7'", Outcome.failed, 7, "broken"),
        ("./absent", Outcome.failed, None, ""),
        ({"command": "sleep 600", "options": {"timeout": 50}}, Outcome.timed_out, -signal.SIGTERM, ""),
    ],
)
def test_a_failure_reaches_the_error_handler(command, outcome, exit_code, stderr):
    errors = []
    job = CronJob("@daily", command, error_handler=errors.append)
    job.fire_on_tick()
    assert [(error.exit_code, error.stderr) for error in errors] == [(exit_code, stderr)]
    assert job.last_run.outcome == outcome


def test_an_unnamed_jobs_log_has_the_program_and_no_secret(caplog):
    with VirtualClock(START) as clock:
        command = ShellCommand("false --password=hunter2", env={"A": "hunter2"})
        job = CronJob("* * * * *", command, start=True, error_handler=lambda error: None)
        clock.advance(minutes=1)
        job.stop()
    assert job.last_run.job == "false"
    assert "false exited with code 1" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_time_limit_ends_the_command():
    job = CronJob("* * * * * *", "sleep 600", time_limit="100ms", start=True, wait_for_completion=True)
    try:
        wait_until(lambda: job.last_run and job.last_run.outcome == Outcome.timed_out)
    finally:
        job.stop()
    assert not job.is_callback_running
    assert "sleep" not in [child.name() for child in psutil.Process().children()]


def test_around_can_label_each_line_with_its_job():
    lines = []

    def labelled(run):
        return output_to(lambda stream, line: lines.append(f"{run.job} {stream} {line}"))

    with Scheduler(around=[labelled]) as scheduler:
        scheduler.add("@yearly", "echo hello", name="greet")
        scheduler.trigger("greet")
        wait_until(lambda: lines)
    assert lines == ["greet stdout hello"]


ENDINGS = {
    "sys.exit()": ("input(); sys.exit(3)", []),
    "an uncaught exception": ("input(); 1 / 0", []),
    "Ctrl-C after the last line": ("pass", [signal.SIGINT]),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_child_is_left_when_the_process_ends(ending):
    last_line, signals = ENDINGS[ending]
    source = f"""
        import signal, sys
        from ontick import CronJob, ShellCommand
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stubborn = ShellCommand("trap '' TERM; sleep 600 & echo $$ $!; wait", shell=True)
        for _ in range(4):
            CronJob("* * * * * *", stubborn, start=True, wait_for_completion=True)
        {last_line}
    """
    with start_python(source, stdin=subprocess.PIPE) as parent:
        try:
            pids = [pid for _ in range(4) for pid in parent.stdout.readline().split()]
            print(file=parent.stdin, flush=True)
            for number in signals:
                parent.send_signal(number)
            parent.wait(30)
        finally:
            parent.kill()
    survivors = [int(pid) for pid in pids if not is_gone(pid)]
    for pid in survivors:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert (len(pids), survivors) == (8, [])
