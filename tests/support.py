"""Helpers for the tests that use real time and real processes."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode


def cancel_run(run):
    """Ask the tick of a run from `ontick.testing.running` to end, as a scheduler would."""
    for hook in run._control.cancel():
        hook()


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


@contextmanager
def serving(command, path, **options):
    """Run a web server that listens on a Unix socket. Gives its process, and kills what is left of it."""
    with subprocess.Popen(command, start_new_session=True, **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_listening(path), timeout=60)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def fetch(path, url, form=None, headers=()):
    """The status and the text of an answer from the web server on a Unix socket. A form makes it a POST."""
    with closing(HTTPConnection("localhost")) as client:
        client.sock = socket.socket(socket.AF_UNIX)
        client.sock.settimeout(60)
        client.sock.connect(str(path))
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        client.request("POST" if form else "GET", url, form and urlencode(form), kind | dict(headers))
        response = client.getresponse()
        return response.status, response.read().decode()
