"""How fast one process works off a backlog on a local database, beside other queues."""

import logging
import time
from datetime import UTC, datetime

from benchmarks import ours, peers
from benchmarks.harness import apart, databases, scaled
from benchmarks.report import detail, rate
from ontick import Scheduler

BACKLOG, JOBS = scaled(100_000), scaled(50_000)


def jobs_due_together(url):
    """Starts a second, from the instant at which all of the jobs are due until the last has started."""
    logging.disable()
    due = datetime.fromtimestamp(int(time.time() + 5 + JOBS / 5000), UTC)
    daily = f"{due.second} {due.minute} {due.hour} * * *"
    scheduler, tally = Scheduler(store=url, time_zone="UTC"), ours.Tally(JOBS)
    for number in range(JOBS):
        scheduler.add(daily, tally.function, name=f"job-{number}")
    with scheduler:
        assert time.time() < due.timestamp(), "the jobs came due before the scheduler had started"
        tally.done.wait()
    return JOBS / (tally.calls[-1] - due.timestamp())


def measure():
    with databases() as kinds:
        new = kinds["PostgreSQL"]
        pgqueuer = {"pgqueuer": peers.pgqueuer_drain(new, BACKLOG // 2)}
        others = peers.graphile_drain(new, BACKLOG) | pgqueuer
        others["procrastinate"] = peers.run(peers.procrastinate_rates, new())["drain"]
        for kind in ("function", "coroutine"):
            best = max(ours.drain(new(), BACKLOG, kind) for _ in range(2))
            yield rate(f"drain a backlog of {kind}s", best, others, times=2)
        work = f"start {JOBS:,} stored jobs that are due in one second, against a drain"
        yield rate(work, apart(jobs_due_together, new()), pgqueuer, times=2)
        yield rate("drain a backlog of functions on SQLite", ours.drain(kinds["SQLite"](), BACKLOG))
        yield detail(
            rate("drain runs that sleep 50 ms, 20 at a time", ours.drain(new(), scaled(2000), "sleeper"))
        )
