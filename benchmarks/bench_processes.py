"""What more processes add to the rate, and to PostgreSQL's commits for each run."""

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
    """The two counts are for each thousand runs."""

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


def commits_sent(url):
    """The transactions that ontick has made, each of which begins with its settings."""
    query = "SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE '%set_config%'"
    with psycopg.connect(url) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
        return int(connection.execute(query).fetchone()[0])


def commits_counted(url):
    """PostgreSQL's own count, which has one more for each notification that it hands to each process.

    A connection's count is only complete when it closes, so this waits a moment for those that just have.
    """
    time.sleep(0.5)
    with psycopg.connect(url) as connection:
        query = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
        return connection.execute(query).fetchone()[0]


def produce(url, enqueue):
    """Its own commits, and the others that are sent from the first `enqueue` until all is done."""
    producer = ours.open_scheduler(url)
    before = commits_sent(url)
    own = enqueue(producer)
    wait_until_empty(producer)
    return own, commits_sent(url) - before - own


def trial(url, processes, enqueue):
    apart(ours.fill, url, 0)
    before = commits_counted(url)
    with fleet(url, processes) as starts:
        own, sent = apart(produce, url, enqueue)
    counted = commits_counted(url) - before - own
    thousands = len(starts) / 1000
    return Figures(len(starts) / (starts[-1] - starts[0]), sent / thousands, counted / thousands)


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
