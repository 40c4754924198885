"""Functions to isolate, in a module that a new process imports quickly."""

import ctypes
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

from ontick import current_run

SLEEPER = (
    "import os, pathlib, sys, time; pathlib.Path(sys.argv[1]).write_text(str(os.getpid())); time.sleep(600)"
)


def talk(word):
    print(word)
    logging.getLogger("shop").warning("logged")
    return current_run().job, os.getpid()


def fail():
    raise KeyError("order")


def crash():
    access_violation = ctypes.c_uint(0xC0000005)
    ctypes.windll.kernel32.ExitProcess(access_violation)


def hang_with_a_child(folder):
    subprocess.Popen([sys.executable, "-c", SLEEPER, Path(folder, "child")])
    Path(folder, "own").write_text(str(os.getpid()))
    time.sleep(600)
