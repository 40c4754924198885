"""A backlog that is spread over many locks, keys, task names, priorities or queues, beside one of 1,000."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

from benchmarks import ours
from benchmarks.harness import apart, milliseconds, scaled
from benchmarks.report import Result, detail, rate

FEW = scaled(1000)
SECONDS = 5


class Figures(NamedTuple):
    runs_a_second: float
    problems_ms: float
    ticks_lost: int


def connect(url):
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"))
    import psycopg

    return psycopg.connect(url)


def open_scheduler(url, kind, count, function=ours.nothing):
    scheduler = ours.open_scheduler(url, function)
    if kind == "task names":
        for n in range(count):
            scheduler.task(f"work-{n}")(function)
    return scheduler


def fill(url, kind, count):
    """Returns how many runs it added: two for each, but one for each key, as two would merge."""
    scheduler, two = open_scheduler(url, kind, count), [None, None]
    with closing(connect(url)) as connection:
        for n in range(count):
            match kind:
                case "locks":
                    scheduler.enqueue_many("work", two, lock=f"customer:{n}", connection=connection)
                case "task names":
                    scheduler.enqueue_many(f"work-{n}", two, connection=connection)
                case "priorities":
                    scheduler.enqueue_many("work", two, priority=101 + n, connection=connection)
                case "queues":
                    scheduler.enqueue_many("work", two, queue=f"queue-{n}", connection=connection)
                case "keys":
                    scheduler.enqueue("work", key=f"order:{n}", connection=connection)
            if n % 500 == 499:
                connection.commit()
        connection.commit()
    if kind == "keys":
        return count
    return 2 * count


def work_off(url, kind, count, runs):
    tally = ours.Tally(runs)
    scheduler = open_scheduler(url, kind, count, tally.function)
    scheduler.add("* * * * * *", ours.nothing, name="bystander", priority=1)
    problems_ms = milliseconds(scheduler.problems)
    runs_a_second = ours.rate_for(SECONDS, scheduler, tally)
    lost = [run for run in scheduler.history("bystander") if run.outcome in ("missed", "overlapped")]
    return Figures(runs_a_second, problems_ms, len(lost))


def trial(url, kind, count):
    runs = apart(fill, url, kind, count)
    return apart(work_off, url, kind, count, runs)


def compare(store, new_url, kind, count):
    few, many = trial(new_url(), kind, FEW), trial(new_url(), kind, count)
    work, baseline = f"{store}, {count:,} {kind}", f"with {FEW:,}"
    yield rate(f"{work}: drain", many.runs_a_second, {baseline: few.runs_a_second}, times=0.5)
    yield detail(Result(f"{work}: `problems()`", "ms", many.problems_ms, {baseline: few.problems_ms}))
    if many.ticks_lost:
        yield Result(f"{work}: another job lost", "ticks", many.ticks_lost, {}, "none", False)
