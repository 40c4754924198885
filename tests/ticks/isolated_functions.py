"""Functions for `test_isolated`, in a module that a new process imports quickly."""

import asyncio
import ctypes
import functools
import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time

from ontick import ShellCommand, current_run


def describe_run(*args):
    run = current_run()
    return run.job, run.id, run.scheduled_at, os.getpid(), args


async def job_name():
    await asyncio.sleep(0)
    return current_run().job


def fail():
    try:
        {}["inner"]
    except KeyError as error:
        raise ValueError("outer") from error


class NeedsTwo(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


def raise_unloadable():
    raise NeedsTwo(1, 2)


def raise_unpicklable():
    raise ValueError(threading.Lock())


def return_unpicklable():
    return threading.Lock()


def return_generator():
    return (number for number in range(3))


def talk():
    print("one")
    print("two é", file=sys.stderr)
    logging.getLogger("shop").info("three %s", "args", extra={"lock": threading.Lock()})
    logging.getLogger("shop").debug("below the level")
    ShellCommand("echo four")()
    print("five", end="")


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print("last words")
    ctypes.string_at(0)


def be_killed():
    print(os.posix_spawnp("sleep", ["sleep", "600"], os.environ))
    os.kill(os.getpid(), signal.SIGKILL)


def hold_the_gil(ignore_term=False):
    if ignore_term:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(os.getpid(), os.posix_spawnp("sleep", ["sleep", "600"], os.environ))
    ctypes.PyDLL(None).sleep(600)


def die_of(number):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background ignores it
    signal.raise_signal(number)


def print_pid():
    print(os.getpid())


def leave_a_thread():
    threading.Thread(target=time.sleep, args=(600,)).start()
    return os.getpid()


def use_a_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(abs, [-1, -2])


def doubled(function):
    return functools.wraps(function)(lambda: 2 * function())


@doubled
def one():
    return 1
