"""Jobs and enqueued work when PostgreSQL is 30 ms away."""

import logging
import statistics
import time

from benchmarks import ours, peers
from benchmarks.delay import far_away
from benchmarks.harness import apart, postgres, scaled
from benchmarks.report import Result, rate
from ontick import Scheduler
from ontick.store import migrate

ROUND_TRIP_MS = 30
JOBS, SECONDS, BACKLOG = 30, 12, scaled(20_000)


def different_functions(count):
    """Each has code of its own, as an application's jobs have. Closures would share theirs."""
    for number in range(count):
        names = {}
        exec(compile(f"def job_{number}(): pass", f"module_{number}", "exec"), names)
        yield names[f"job_{number}"]


def every_second(url):
    """The percentage of ticks that were skipped, and the others' median lateness in milliseconds."""
    logging.disable()
    scheduler = Scheduler(store=url)
    for function in different_functions(JOBS):
        scheduler.add("* * * * * *", function)
    with scheduler:
        began = time.time()
        time.sleep(SECONDS)
    seconds = range(int(began) + 1, int(began) + SECONDS - 1)  # those that it had time to run
    succeeded = scheduler.history(outcome="succeeded", limit=10_000)
    runs = [run for run in succeeded if int(run.scheduled_at.timestamp()) in seconds]
    lateness = statistics.median((run.started_at - run.scheduled_at).total_seconds() for run in runs)
    return 100 - 100 * len(runs) / (JOBS * len(seconds)), lateness * 1000


def measure():
    with postgres() as cluster, far_away(cluster, ROUND_TRIP_MS / 1000) as detour:

        def new_store():
            url = cluster.new_database()
            migrate(url)
            return url

        skipped, lateness = apart(every_second, detour(new_store()))
        work = f"{JOBS} jobs due every second, {ROUND_TRIP_MS} ms away"
        yield Result(f"{work}: ticks skipped", "%", skipped, {}, "none", skipped == 0)
        yield Result(f"{work}: median lateness ({lateness / ROUND_TRIP_MS:.1f} round trips)", "ms", lateness)

        others = peers.graphile_drain(cluster.new_database, BACKLOG, detour)
        others["pgqueuer"] = peers.pgqueuer_drain(cluster.new_database, BACKLOG, detour)
        url = new_store()
        apart(ours.fill, url, BACKLOG)
        yield rate(
            f"drain a backlog, {ROUND_TRIP_MS} ms away", apart(ours.work_off, detour(url), BACKLOG), others
        )

        theirs = peers.run(peers.pgqueuer_wake, detour(cluster.new_database()), ours.WAKES)
        wait = apart(ours.wake, detour(new_store()))
        yield Result(
            f"from `enqueue` to its start, {ROUND_TRIP_MS} ms away", "ms", wait, {"pgqueuer": theirs}
        )
