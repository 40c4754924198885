"""What more processes add to the rate, and to PostgreSQL's commits for each run.

The commits are all those of the workers, from their start to their exit, and of the looks at their progress.
"""

import time
from typing import NamedTuple

import psycopg

from benchmarks import ours
from benchmarks.fleet import fleet, wait_until_empty
from benchmarks.harness import apart, payloads, postgres, scaled
from benchmarks.report import Result, detail, rate

BACKLOG, TRICKLE, A_SECOND = scaled(100_000), scaled(2000), 200
MANY = 16


class Figures(NamedTuple):
    """The two counts are those of `commits`, for each thousand runs."""

    runs_a_second: float
    sent: float
    counted: float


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
    """The transactions that ontick has made, which each begin with its settings, and PostgreSQL's own count.

    That has one more for each notification that is handed to each process. A connection's count is added when
    it closes, so this waits a moment for those that just have.
    """
    time.sleep(0.5)
    query = """
        SELECT (SELECT sum(calls) FROM pg_stat_statements WHERE dbid = datid AND query LIKE '%set_config%'),
            xact_commit
        FROM pg_stat_database WHERE datname = current_database()
    """
    with psycopg.connect(url) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
        return [int(count) for count in connection.execute(query).fetchone()]


def produce(url, enqueue):
    producer = ours.open_scheduler(url)
    own_commits = enqueue(producer)
    wait_until_empty(producer)
    return own_commits


def trial(url, processes, enqueue):
    apart(ours.fill, url, 0)
    before = commits(url)
    with fleet(url, processes) as starts:
        own_commits = apart(produce, url, enqueue)
    made = (after - earlier - own_commits for after, earlier in zip(commits(url), before, strict=True))
    return Figures(len(starts) / (starts[-1] - starts[0]), *(1000 * count / len(starts) for count in made))


def measure():
    with postgres(shared_preload_libraries="pg_stat_statements") as cluster:
        new = cluster.new_database
        one, many = trial(new(), 1, all_at_once), trial(new(), MANY, all_at_once)
        yield rate(f"{MANY} processes: drain", many.runs_a_second, {"with one": one.runs_a_second})
        yield from compare_commits("a backlog", one, many)
        one, many = trial(new(), 1, one_by_one), trial(new(), MANY, one_by_one)
        yield from compare_commits(f"{A_SECOND} runs enqueued a second", one, many)


def compare_commits(load, one, many):
    work, is_met = f"{MANY} processes, {load}: for each 1,000 runs", many.sent <= 2 * one.sent
    yield Result(work, "commits", many.sent, {"with one": one.sent}, "at most twice", is_met)
    yield detail(Result(f"{work}, with notifications", "commits", many.counted, {"with one": one.counted}))
