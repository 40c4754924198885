"""`stop_all`. It runs in a process of its own, so that it stops no other test's jobs."""

import subprocess
import sys

import pytest

CELLS = """
import asyncio, threading
from ontick import CronJob, Scheduler, stop_all

async def cell(label):
    stop_all()
    bare, scheduled = threading.Event(), threading.Event()
    job = CronJob("* * * * * *", bare.set, on_complete=lambda: print(label, "complete"), start=True)
    scheduler = Scheduler()
    scheduler.add("* * * * * *", scheduled.set)
    scheduler.start()
    assert bare.wait(60) and scheduled.wait(60)
    return job, scheduler

def run(cell):
    if IN_A_LOOP:
        return asyncio.run(cell)
    try:
        cell.send(None)
    except StopIteration as end:
        return end.value

job, scheduler = run(cell("first"))
new_job, new_scheduler = run(cell("second"))
assert not job.is_active and not scheduler.status().running
assert new_job.is_active and new_scheduler.status().running
job.start()
scheduler.start()
assert job.is_active and scheduler.status().running
stop_all()
"""


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_it_stops_what_an_earlier_cell_started(in_a_loop):
    """A bare job that was left running would keep the process alive."""
    script = CELLS.replace("IN_A_LOOP", str(in_a_loop))
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=100)
    assert (printed.count("first"), printed.count("second")) == (2, 1)
