"""Commands die with a parent that is killed outright."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support import start_python, wait_until
from tests.ticks.test_shell import is_gone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and GNU programs")


@contextmanager
def killed_parent(source, *args, lines=1):
    """Run a script, kill its whole group once it has printed some lines of process ids, and give those."""
    prelude = """
        import os, sys, threading, time
        from ontick.ticks.shell import ShellCommand, output_to
        def sh(script):
            with output_to(lambda _, line: os.write(1, f"{line}\\n".encode())):
                ShellCommand(script, shell=True)()
    """
    with start_python(prelude + source, *args, start_new_session=True) as parent:
        pids = [int(pid) for _ in range(lines) for pid in parent.stdout.readline().split()]
        os.killpg(parent.pid, signal.SIGKILL)
    try:
        assert pids
        yield pids
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def test_commands_die_with_all_that_they_started(tmp_path):
    source = """
        for script in sys.argv[1:]:
            threading.Thread(target=sh, args=(script,)).start()
        threading.Event().wait()
    """
    scripts = [
        "sleep 600 & echo $$ $!; wait",
        "trap '' TERM; sleep 600 & echo $$ $!; wait",
        "timeout 600 sh -c 'echo $$; exec sleep 600'; true",
        f"trap 'touch {tmp_path}/tidied; exit' TERM; sleep 600 & echo $$; wait",
    ]
    with killed_parent(source, *scripts, lines=4) as pids:
        wait_until(lambda: all(map(is_gone, pids)))
    assert (tmp_path / "tidied").exists()


def test_a_command_dies_although_its_parent_had_yet_to_learn_its_id():
    source = """
        import subprocess
        from ontick.testing import running
        class Stalled(subprocess.Popen):
            def __init__(self, *args, **options):
                super().__init__(*args, **options)
                print(self.pid)
                time.sleep(600)
        sh("true")
        subprocess.Popen = Stalled
        with running():
            ShellCommand("sleep 600")()
    """
    with killed_parent(source) as [pid]:
        wait_until(lambda: is_gone(pid))


def test_what_a_finished_command_left_in_the_background_lives_on():
    source = """
        sh("sleep 600 >/dev/null 2>&1 & echo $!")
        sh("trap '' TERM; echo $$; exec sleep 600")
    """
    with killed_parent(source, lines=2) as (left, running):
        wait_until(lambda: is_gone(running))
        assert not is_gone(left)


def test_a_forked_process_does_not_keep_its_parents_commands_alive():
    source = """
        sh("true")
        if not (pid := os.fork()):
            time.sleep(600)
        os.setpgid(pid, pid)
        sh(f"echo {pid} $$; exec sleep 600")
    """
    with killed_parent(source) as (forked, command):
        wait_until(lambda: is_gone(command))
        assert not is_gone(forked)


def watchdog_of(pid):
    """The shell that reads from one of the process's pipes."""
    pipes = {os.readlink(fd.path) for fd in os.scandir(f"/proc/{pid}/fd")}  # noqa: PTH115
    for process in psutil.process_iter(["cmdline"]):
        with suppress(OSError):
            is_watchdog = (process.info["cmdline"] or [])[-1:] == ["watchdog"]
            if is_watchdog and os.readlink(f"/proc/{process.pid}/fd/0") in pipes:  # noqa: PTH115
                return process
    return None


def test_a_watchdog_that_was_killed_is_replaced_and_the_last_one_leaves():
    source = """
        from ontick import ShellCommand
        for _ in range(2):
            ShellCommand("true")()
            print("ran")
            input()
    """
    with start_python(source, stdin=subprocess.PIPE) as parent:
        parent.stdout.readline()
        first = wait_until(lambda: watchdog_of(parent.pid))
        first.kill()
        wait_until(lambda: is_gone(first.pid))
        print(file=parent.stdin, flush=True)
        parent.stdout.readline()
        second = wait_until(lambda: watchdog_of(parent.pid))
        parent.communicate("\n")
    wait_until(lambda: is_gone(second.pid))
