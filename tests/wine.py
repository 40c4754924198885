"""Run tests on Windows's own build of Python, under Wine: `python -m tests.wine [PYTEST ARGUMENTS]`.

It needs Wine and PostgreSQL, and micromamba and uv to fetch Python and the packages. What it makes is kept
in .nox/wine for the next run.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from threading import Thread

from tests.postgres import Cluster

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".nox" / "wine"
PREFIX, CONDA, VENV = HOME / "prefix", HOME / "conda", HOME / "venv"
PYTHON = VENV / "Scripts" / "python.exe"
PYTHON_VERSION = "3.11"  # 3.12 calls a function that Wine 8 lacks
QUICK_PART = ["tests/windows", "README.md"]


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


ENVIRONMENT = os.environ | {
    "WINEPREFIX": str(PREFIX),
    "WINEPATH": windows_path(CONDA / "Library" / "bin"),  # where conda keeps SQLite and OpenSSL
    "WINEDEBUG": "-all",
    # Wine is to offer no .NET or browser, open no debugger at a crash, and prefer Microsoft's C library.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
    "DISPLAY": "",
    "LC_ALL": "C.UTF-8",
    # Bytecode holds the paths of its sources, so it must not be shared with this system's Python.
    "PYTHONPYCACHEPREFIX": windows_path(HOME / "bytecode"),
    "PYTHONDONTWRITEBYTECODE": "",
}


def wine(*command, **variables):
    """Run a Windows program, and then end whatever it left running in our prefix.

    Its streams are pipes, because Python under Wine cannot start with a file in their place.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *command], cwd=ROOT, env=ENVIRONMENT | variables, **pipes) as process:
        process.stdin.close()
        relay = Thread(target=show, args=(process.stdout,))
        relay.start()
        try:
            process.wait()
        finally:
            subprocess.run(["wineserver", "--kill"], env=ENVIRONMENT)
            subprocess.run(["wineserver", "--wait"], env=ENVIRONMENT)
            relay.join()
    if process.returncode:
        sys.exit(process.returncode)


def show(pipe):
    while data := pipe.read1():
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def make_windows():
    """A Windows 10 with Python and a virtual environment. One that was left half made is made again."""
    finished = HOME / "finished"
    if finished.exists():
        return
    shutil.rmtree(HOME, ignore_errors=True)
    PREFIX.mkdir(parents=True)
    create = ["micromamba", "create", "-y", "-q", "-p", CONDA, "--platform", "win-64", "-c", "conda-forge"]
    subprocess.run([*create, f"python={PYTHON_VERSION}"], check=True)
    wine("winecfg", "-v", "win10")
    wine(CONDA / "python.exe", "-m", "venv", windows_path(VENV))
    finished.touch()


def install():
    """uv fetches the dependencies. Windows's own pip installs the wheel, and so makes ontick.exe."""
    for_windows = ["--python-platform", "windows", "--python-version", PYTHON_VERSION, "--only-binary=:all:"]
    wanted = ["-r", "pyproject.toml", "--all-extras", "--group", "test-base"]
    target = ["--target", VENV / "Lib" / "site-packages"]
    subprocess.run(["uv", "pip", "install", "-q", *for_windows, *wanted, *target], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["uv", "build", "-q", "--wheel", "--out-dir", folder], cwd=ROOT, check=True)
        (wheel,) = Path(folder).glob("*.whl")
        options = ["--no-index", "--no-deps", "--no-compile", "--no-warn-script-location"]
        wine(
            PYTHON,
            "-m",
            "pip",
            "--isolated",
            "install",
            "-q",
            "--force-reinstall",
            *options,
            windows_path(wheel),
        )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def main(arguments):
    if missing := [program for program in ("wine", "micromamba", "uv") if not shutil.which(program)]:
        sys.exit(
            f"Install {' and '.join(missing)} first. On Debian 12, Wine is the packages wine and wine64."
        )
    make_windows()
    install()
    port = free_port()
    with Cluster(pg_cron=True, listen_addresses="127.0.0.1", port=port):
        server = f"127.0.0.1:{port}"
        wine(PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, ONTICK_TEST_SERVER=server)


if __name__ == "__main__":
    main(sys.argv[1:] or QUICK_PART)
