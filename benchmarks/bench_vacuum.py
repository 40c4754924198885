"""The store after 400,000 runs whose dead rows a long transaction elsewhere keeps vacuum from removing."""

import psycopg

from benchmarks import ours
from benchmarks.harness import apart, payloads, postgres, scaled
from benchmarks.report import Result, detail, rate

RUNS, BEHIND_ONE_LOCK = scaled(400_000), scaled(500)


def one_lock(url):
    tally = ours.Tally(BEHIND_ONE_LOCK)
    scheduler = ours.open_scheduler(url, tally.function)
    scheduler.enqueue_many("work", payloads(BEHIND_ONE_LOCK), lock="ledger")
    return ours.rate_for(5, scheduler, tally)


def measure():
    with postgres() as cluster:
        wait_before = apart(ours.wake, cluster.new_database())
        lock_before = apart(one_lock, cluster.new_database())
        url = cluster.new_database()
        with psycopg.connect(url) as report:
            report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            report.execute("SELECT 1")  # which takes the snapshot that it then keeps
            drained = ours.drain(url, RUNS)
            wait = apart(ours.wake, url)
            lock = apart(one_lock, url)
    yield detail(rate(f"drain {RUNS:,} runs while vacuum is held back", drained))
    behind = f"after {RUNS:,} runs behind a long transaction"
    work = f"{behind}: from `enqueue` to its start"
    yield Result(work, "ms", wait, {"before": wait_before}, "within 3x", wait <= 3 * wait_before)
    yield rate(f"{behind}: runs that share one lock", lock, {"before": lock_before}, times=1 / 3)
