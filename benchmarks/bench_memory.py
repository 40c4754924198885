"""The most memory that a worker holds while it drains large payloads, or runs beside a long backlog."""

from benchmarks import ours, peers
from benchmarks.harness import apart, peak_megabytes, postgres, scaled
from benchmarks.report import Result, detail, rate

BATCH = [{"text": "x" * 900_000}] * 10
BATCHES = scaled(300)
RUNS = BATCHES * len(BATCH)
BACKLOG, FOR_NEXT_WEEK = scaled(100_000), scaled(1_000_000)
PGQUEUER_BATCH = 10  # its default


def fill(url):
    scheduler = ours.open_scheduler(url)
    for _ in range(BATCHES):
        scheduler.enqueue_many("work", BATCH)


def with_peak(trial, *args):
    return trial(*args), peak_megabytes()


def measure():
    with postgres() as cluster:
        url = cluster.new_database()
        peers.run(peers.pgqueuer_backlog, url, BATCH, BATCHES)
        their_rate, their_peak = apart(
            with_peak, peers.on_uvloop, peers.pgqueuer_work_off, url, RUNS, PGQUEUER_BATCH
        )
        url = cluster.new_database()
        apart(fill, url)
        our_rate, our_peak = apart(with_peak, ours.work_off, url, RUNS)
        work = f"drain {RUNS:,} payloads of 0.9 MB"
        yield Result(f"{work}: peak memory", "MB", our_peak, {"pgqueuer": their_peak})
        yield rate(work, our_rate, {"pgqueuer": their_rate})

        url = cluster.new_database()
        apart(ours.fill, url, FOR_NEXT_WEEK, "7d")
        apart(ours.fill, url, BACKLOG)
        our_rate, our_peak = apart(with_peak, ours.work_off, url, BACKLOG)
        work = f"drain a backlog beside {FOR_NEXT_WEEK:,} runs for next week"
        yield detail(Result(f"{work}: peak memory", "MB", our_peak))
        yield detail(rate(work, our_rate))
