"""Finding one run by its payload among a million on PostgreSQL. Most of the time goes on running them."""

from functools import partial

from benchmarks import ours
from benchmarks.harness import apart, milliseconds, postgres, scaled
from benchmarks.report import Result

RUNS = scaled(1_000_000)


def time_search(method, state):
    """Only one run matches, so every row is read in the search for more."""
    search = partial(method, "work", matching={"n": RUNS // 2})
    assert len(search()) == 1
    work, took = f"`{method.__name__}(matching=)` in {RUNS:,} {state} runs", milliseconds(search)
    return Result(work, "ms", took, {}, "under 1 s", took < 1000)


def measure():
    with postgres() as cluster:
        url = cluster.new_database()
        apart(ours.fill, url, RUNS)
        scheduler = ours.open_scheduler(url)
        yield time_search(scheduler.in_progress, "waiting")
        apart(ours.work_off, url, RUNS)
        yield time_search(scheduler.history, "finished")
