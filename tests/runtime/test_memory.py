"""Memory stays flat, measured in the interpreter's blocks, in a process that does nothing else."""

import pytest

from tests.support import run_python

pytestmark = pytest.mark.timeout(600)  # These do much work, which takes long on a busy machine.

MEASURE = """
import gc, logging, sys
from ontick import CronJob, Scheduler
from ontick.testing import VirtualClock
logging.getLogger("ontick").addHandler(logging.NullHandler())

def growth(step, steps):
    '''How much higher the peak is in the last quarter of the steps than in the first.'''
    blocks = []
    for _ in range(steps):
        step()
        blocks.append(sys.getallocatedblocks())
    print(max(blocks[-steps // 4:]) - max(blocks[:steps // 4]))
"""


def growth(body):
    result = run_python(MEASURE + body, timeout=590)
    assert result.stderr == ""
    return int(result.stdout)


def test_over_a_million_ticks_of_which_a_tenth_fail():
    body = """
with VirtualClock() as clock, Scheduler() as scheduler:
    for number in range(1000):
        scheduler.add("@every 1s", int if number % 10 else lambda: 1 / 0, error_handler=id)
    growth(lambda: clock.advance("1s"), 1000)
"""
    assert growth(body) < 10_000  # one block for each failure would be 75,000


@pytest.mark.parametrize(
    ("cycle", "count"),
    [
        ("job.start(); job.stop()", 100_000),
        ("CronJob('@daily', int, start=True).stop()", 20_000),
        ("scheduler.start(); scheduler.stop()", 2_000),
    ],
)
def test_over_start_and_stop_cycles(cycle, count):
    body = f"""
import psutil, time
job, scheduler = CronJob("@daily", int), Scheduler()
scheduler.add("@daily", int)
def cycles():
    for _ in range({count // 20}):
        {cycle}
    while psutil.Process().num_threads() > 2:  # the timers of stopped schedulers are on their way out
        time.sleep(0.001)
    gc.collect()
growth(cycles, 20)
"""
    assert growth(body) < 1000
