"""Commands as real Windows processes."""

import json
import os
import sys

import psutil
import pytest

from ontick import CronError, ShellCommand
from ontick.testing import running
from ontick.ticks.shell import CommandError, CommandTimeoutError, output_to
from tests.windows.functions import SLEEPER
from tests.windows.support import python_command, script, wait_for_end, wait_for_pid

# The middle process exits, so no chain of parents leads from the command to the sleeper.
LEAVE_AN_ORPHAN = f"""
import subprocess, sys
middle = "import subprocess, sys; subprocess.Popen(sys.argv[1:], close_fds=False)"
subprocess.run([sys.executable, "-c", middle, sys.executable, "-c", {SLEEPER!r}, sys.argv[1]])
"""
AND_HANG = "import time; print('left', flush=True); time.sleep(600)"


def printed(command):
    lines = []
    with output_to(lambda stream, line: lines.append(line)):
        command()
    return lines


def test_each_argument_arrives_as_it_was_given():
    args = ["two words", 'a "quote"', "C:\\ends in\\", "", "%PATH% & | ^", "é漢"]
    (line,) = printed(python_command("import json, sys; print(json.dumps(sys.argv[1:]))", *args))
    assert json.loads(line) == args


def test_a_command_line_keeps_its_backslashes():
    line = rf'"{sys.executable}" -c "import sys; print(sys.argv[1])" C:\data\new'
    assert printed(ShellCommand(line)) == [r"C:\data\new"]


def test_the_shell_is_cmd(tmp_path):
    command = ShellCommand(
        "echo %Word%> out.txt&& type out.txt", shell=True, env={"word": "hi"}, cwd=tmp_path
    )
    assert printed(command) == ["hi"]
    assert (tmp_path / "out.txt").exists()


@pytest.mark.parametrize("shell", [False, True])
def test_a_batch_file_gets_its_arguments_and_gives_its_exit_code(tmp_path, shell):
    batch = tmp_path / "my tools" / "night run.bat"
    batch.parent.mkdir()
    batch.write_text("@echo %~1/%~2\n@exit /b 7\n")
    with pytest.raises(CommandError, match=r"exited with code 7: two words/three$"):
        printed(ShellCommand(batch, ["two words", "three"], shell=shell))
    with pytest.raises(CronError, match="would act on the '&'"):
        ShellCommand(batch, ["a&b"], shell=shell)


def test_variables_replace_and_remove_in_any_case(monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.setenv("SIZE", "large")
    source = "import os; print(*map(os.environ.get, ['COLOUR', 'SIZE', 'ONTICK_JOB']))"
    with running() as run:
        assert printed(python_command(source, env={"Colour": "blue", "size": None})) == [
            f"blue None {run.job}"
        ]


def test_more_input_and_output_than_a_pipe_holds():
    lines = [f"line {number}" for number in range(20_000)]
    echo = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)"
    assert printed(python_command(echo, input="\r\n".join(lines))) == lines


@pytest.mark.parametrize(
    ("command", "cwd", "reason"),
    [
        ("no-such-program", None, "was not found; write a .bat or .cmd file with its extension"),
        ("cmd /c exit", r"C:\no\such\folder", "its working directory .* does not exist"),
    ],
)
def test_a_command_that_cannot_start_says_why(command, cwd, reason):
    with pytest.raises(CommandError, match=reason):
        ShellCommand(command, cwd=cwd)()


def test_a_timeout_ends_a_command():
    with pytest.raises(CommandTimeoutError, match="timed out after 1s and exited"):
        python_command("import time; time.sleep(600)", timeout="1s")()


def test_ending_a_command_ends_its_orphans_too(tmp_path):
    def fail_once_the_orphan_runs(stream, line):
        wait_for_pid(tmp_path / "orphan")
        raise LookupError(line)

    with output_to(fail_once_the_orphan_runs), pytest.raises(LookupError, match="left"):
        python_command(LEAVE_AN_ORPHAN + AND_HANG, tmp_path / "orphan")()
    wait_for_end(wait_for_pid(tmp_path / "orphan"))


def test_what_a_finished_command_left_in_the_background_keeps_running(tmp_path):
    python_command(LEAVE_AN_ORPHAN, tmp_path / "orphan")()
    orphan = wait_for_pid(tmp_path / "orphan")
    assert orphan in psutil.pids()
    os.kill(orphan, 9)


def test_commands_die_with_a_process_that_is_killed(tmp_path):
    source = f"""
        import os, sys
        from pathlib import Path
        from ontick import ShellCommand
        Path("scheduler").write_text(str(os.getpid()))
        ShellCommand(sys.executable, ["-c", {LEAVE_AN_ORPHAN + AND_HANG!r}, "orphan"])()
    """
    with script(tmp_path, source):
        orphan = wait_for_pid(tmp_path / "orphan")
        os.kill(wait_for_pid(tmp_path / "scheduler"), 9)
        wait_for_end(orphan)
