"""For the tests that need a process of their own."""

import os
import textwrap

import psutil
import pytest

from tests.support import run_python

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")

PRELUDE = """
import asyncio, os, signal, sys, threading, time
from ontick import CronJob, Scheduler, current_run
from ontick.interpreter.threads import stack_of
NEVER = "0 0 29 2 *"

def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\\n".encode())

def thrice(job, count=[]):
    count.append(1)
    if len(count) == 3:
        say("third tick")
        job.stop()

def script_has_ended():
    frame = stack_of(threading.main_thread().ident)
    return frame.f_code.co_filename.endswith("process.py")
"""


def script(body):
    return PRELUDE + textwrap.dedent(body)


def run(body, **options):
    result = run_python(script(body), **options)
    return result.returncode, result.stdout.splitlines()


def finish(process):
    process.wait(30)
    return process.returncode, process.stdout.read().splitlines()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
