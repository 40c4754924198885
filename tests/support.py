"""Helpers for the tests that use real time and real processes."""

import socket
import subprocess
import sys
import textwrap
import time


def wait_until(condition, timeout=20):
    """Return the condition's first true value, or fail."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.01)
    return value


def is_listening(path):
    """Whether a server accepts connections on a Unix socket, whose file appears a moment earlier."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def start_python(source, *args, **options):
    """Start a Python script with its output captured as text."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def run_python(source, *args, timeout=30, **options):
    """Run a Python script to its end."""
    with start_python(source, *args, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
