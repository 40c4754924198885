"""Finding one run by its payload among a million on PostgreSQL. Most of the time goes on running them."""

from functools import partial

from benchmarks import ours
from benchmarks.harness import apart, milliseconds, postgres, scaled
from benchmarks.report import Result

RUNS = scaled(1_000_000)


def searches(method, state):
    for wanted, which in ((RUNS // 2, "one matches"), (-1, "none matches")):
        search = partial(method, "work", matching={"n": wanted})
        assert len(search()) == (wanted >= 0)
        yield Result(
            f"`{method.__name__}(matching=)` in {RUNS:,} {state} runs: {which}", "ms", milliseconds(search)
        )


def measure():
    with postgres() as cluster:
        url = cluster.new_database()
        apart(ours.fill, url, RUNS)
        scheduler = ours.open_scheduler(url)
        yield from searches(scheduler.in_progress, "waiting")
        apart(ours.work_off, url, RUNS)
        yield from searches(scheduler.history, "finished")
