"""Cancelling 100,000 runs that wait, and running again 100,000 that were given up."""

from benchmarks import ours
from benchmarks.harness import apart, databases, scaled, timed
from benchmarks.report import Result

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


def measure():
    with databases() as kinds:
        for store, new_url in kinds.items():
            url = new_url()
            apart(ours.fill, url, RUNS)
            apart(fail_all, url)
            for method in ("rerun_all", "cancel_all"):  # the second cancels the runs that the first added
                yield Result(f"{store}: `{method}` of {RUNS:,} runs", "s", apart(seconds_for, url, method))
