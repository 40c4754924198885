"""Functions for `test_isolation`, in a module that a new process imports quickly."""

import ctypes
import os
import time
from pathlib import Path

from ontick import GiveUp, RetryLater, current_run


def describe(text="no payload"):
    print(f"got {text}")
    return [current_run().job, current_run().id, os.getpid()]


def fail():
    raise ValueError("boom")


def segfault():
    ctypes.string_at(0)


def hang(pid_file):
    Path(pid_file).write_text(f"{os.getpid()}\n")
    time.sleep(60)


def postpone_once():
    if current_run().attempt == 1:
        raise RetryLater("10ms")


def give_up():
    raise GiveUp("no such customer")
