"""Programs in consoles of their own, at which a test can press Ctrl-C."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import psutil

from ontick import ShellCommand
from tests.support import wait_until

ONTICK = Path(sys.executable).with_name("ontick.exe")
PATIENCE = 60

# An event goes to every process of the sender's console, so the sender must first join that console.
PRESS_CTRL_C = """
import ctypes, sys
kernel32 = ctypes.windll.kernel32
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
assert kernel32.SetConsoleCtrlHandler(None, True)
assert kernel32.GenerateConsoleCtrlEvent(0, 0)
"""


def python_command(source, *args, **options):
    return ShellCommand(sys.executable, ["-c", textwrap.dedent(source), *args], **options)


def wait_for_pid(file):
    """The number that a process writes to a file."""
    return int(wait_until(lambda: file.exists() and file.read_text(), PATIENCE))


def wait_for_end(pid):
    wait_until(lambda: pid not in psutil.pids(), PATIENCE)


class Console:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def text(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def wait_for(self, words):
        wait_until(lambda: words in self.text or self.process.poll() is not None, PATIENCE)
        assert words in self.text

    def press_ctrl_c(self):
        press = [sys.executable, "-c", PRESS_CTRL_C, str(self.process.pid)]
        subprocess.run(press, check=True, capture_output=True)

    def exit_code(self):
        return self.process.wait(PATIENCE)


@contextmanager
def console(directory, *command):
    """Run a program in `directory`, with a console that has no window."""
    log = directory / f"console-{len(list(directory.glob('console-*')))}.log"
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        process = subprocess.Popen(
            command, cwd=directory, creationflags=subprocess.CREATE_NO_WINDOW, **streams
        )
    with process:
        try:
            yield Console(process, log)
        finally:
            process.kill()
            print(log.read_text(errors="replace"))  # pytest shows it if the test fails


def script(directory, source):
    (directory / "app.py").write_text(textwrap.dedent(source), encoding="utf-8")
    return console(directory, sys.executable, "-u", "app.py")
