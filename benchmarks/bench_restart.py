"""Starting, restarting and idling with 100,000 stored jobs."""

import time

from benchmarks import ours
from benchmarks.harness import apart, databases, scaled
from benchmarks.report import Result, detail
from ontick import Scheduler

JOBS = scaled(100_000)


def start(url):
    """The seconds to declare the jobs and start, and the CPU milliseconds of each idle second after that."""
    began = time.perf_counter()
    scheduler = Scheduler(store=url, time_zone="America/New_York")
    for number in range(JOBS):
        scheduler.add(f"{number % 60} {number % 24} 29 2 *", ours.nothing, name=f"job-{number}")
    with scheduler:
        seconds = time.perf_counter() - began
        time.sleep(2)
        cpu = time.process_time()
        time.sleep(4)
        return seconds, (time.process_time() - cpu) / 4 * 1000


def measure():
    with databases() as kinds:
        for store, new_url in kinds.items():
            url, work = new_url(), f"{store}, {JOBS:,} jobs"
            first, _ = apart(start, url)
            again, idle = apart(start, url)
            yield Result(f"{work}: declare and start", "s", first)
            yield Result(f"{work}: restart with no change", "s", again, {}, "2 s", again <= 2)
            yield detail(Result(f"{work}: CPU in an idle second", "ms", idle))
