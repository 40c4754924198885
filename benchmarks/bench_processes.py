"""What more processes add to the rate, and to PostgreSQL's commits for each run.

The commits are all those of the workers, from their start to their exit, and of the looks at their progress.
"""

import time

import psycopg

from benchmarks import ours
from benchmarks.fleet import fleet, wait_until_empty
from benchmarks.harness import apart, payloads, postgres, scaled
from benchmarks.report import Result, rate

BACKLOG, TRICKLE, A_SECOND = scaled(100_000), scaled(2000), 200
MANY = 16


def all_at_once(producer):
    producer.enqueue_many("work", payloads(BACKLOG))
    return 1


def one_by_one(producer):
    began = time.monotonic()
    for n in range(TRICKLE):
        time.sleep(max(began + n / A_SECOND - time.monotonic(), 0))
        producer.enqueue("work", {"n": n})
    return TRICKLE


def commits(url):
    """A connection's count is added when it closes, so this waits a moment for those that just have."""
    time.sleep(0.5)
    with psycopg.connect(url) as connection:
        query = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
        return connection.execute(query).fetchone()[0]


def produce(url, enqueue):
    producer = ours.open_scheduler(url)
    own_commits = enqueue(producer)
    wait_until_empty(producer)
    return own_commits


def trial(url, processes, enqueue):
    """Runs a second, and the workers' commits for each thousand runs."""
    apart(ours.fill, url, 0)
    before = commits(url)
    with fleet(url, processes) as starts:
        own_commits = apart(produce, url, enqueue)
    made = commits(url) - before - own_commits
    return len(starts) / (starts[-1] - starts[0]), 1000 * made / len(starts)


def measure():
    with postgres() as cluster:
        new = cluster.new_database
        one_rate, one_commits = trial(new(), 1, all_at_once)
        four_rate, _ = trial(new(), 4, all_at_once)
        many_rate, many_commits = trial(new(), MANY, all_at_once)
        yield rate("drain a backlog with 4 processes", four_rate, {"with one": one_rate})
        yield rate(f"drain a backlog with {MANY} processes", many_rate, {"with one": one_rate})
        yield compare_commits("a backlog", one_commits, many_commits)

        _, one_commits = trial(new(), 1, one_by_one)
        _, many_commits = trial(new(), MANY, one_by_one)
        yield compare_commits(f"{A_SECOND} runs enqueued a second", one_commits, many_commits)


def compare_commits(load, one, many):
    work = f"{load}, {MANY} processes: for each 1,000 runs"
    return Result(work, "commits", many, {"with one": one}, "at most twice", many <= 2 * one)
