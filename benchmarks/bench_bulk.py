"""Cancelling 100,000 runs that wait, and running again 100,000 that were given up."""

import logging
import time

from benchmarks import ours
from benchmarks.harness import apart, databases, scaled, timed
from benchmarks.report import Result, detail
from ontick import Scheduler, current_run

RUNS = scaled(100_000)


def fail_all(url):
    tally = ours.Tally(RUNS)

    def fail(n):
        tally.function()
        raise KeyError(n)

    with ours.open_scheduler(url, fail):
        tally.done.wait()


def seconds_for(url, method):
    scheduler = ours.open_scheduler(url)
    seconds, count = timed(lambda: getattr(scheduler, method)("work"))
    assert count == RUNS, count
    return seconds


def beside_ticks(url, method):
    """The seconds that it takes, and how late the latest tick of another process is meanwhile."""
    logging.disable()
    scheduler, late = Scheduler(store=url), []

    def tick():
        late.append(time.time() - current_run().scheduled_at.timestamp())

    scheduler.add("@every 100ms", tick, name="bystander", wait_for_completion=False)
    with scheduler:
        seconds = apart(seconds_for, url, method)
        time.sleep(0.5)
    return seconds, max(late)


def measure():
    with databases() as kinds:
        for store, new_url in kinds.items():
            url = new_url()
            apart(ours.fill, url, RUNS)
            apart(fail_all, url)
            for method in ("rerun_all", "cancel_all"):  # the second cancels the runs that the first added
                seconds, late = beside_ticks(url, method)
                work = f"{store}: `{method}` of {RUNS:,} runs"
                yield Result(work, "s", seconds)
                yield detail(Result(f"{work}: the latest tick", "ms", late * 1000, {}, "under 1 s", late < 1))
