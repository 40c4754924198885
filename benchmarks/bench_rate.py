"""How closely a task's `rate` is reached and kept across processes, and what it costs."""

import time
from bisect import bisect_left

from benchmarks import ours
from benchmarks.fleet import fleet
from benchmarks.harness import apart, payloads, postgres, scaled
from benchmarks.report import Result, detail, rate

BACKLOG, SECONDS, PROCESSES = scaled(50_000), max(scaled(8), 3), 4


def limited(url, limit):
    """The mean number of starts a second, and the most in any one second."""
    options = {"rate": f"{limit}/s"}
    producer = ours.open_scheduler(url, **options)
    with fleet(url, PROCESSES, options) as starts:
        producer.enqueue_many("work", payloads(2 * limit * SECONDS))
        time.sleep(SECONDS + 1)
    mean = bisect_left(starts, starts[0] + SECONDS) / SECONDS
    most = max(bisect_left(starts, start + 1) - index for index, start in enumerate(starts))
    return mean, most


def beside_a_limited_task(url):
    tally = ours.Tally(BACKLOG)
    scheduler = ours.open_scheduler(url, tally.function)
    scheduler.task("limited", rate="10/s")(ours.nothing)
    scheduler.enqueue_many("limited", payloads(2 * BACKLOG))
    scheduler.enqueue_many("work", payloads(BACKLOG))
    began = time.perf_counter()
    with scheduler:
        tally.done.wait()
    return BACKLOG / (time.perf_counter() - began)


def measure():
    with postgres() as cluster:
        new = cluster.new_database
        for limit in (10, 1000):
            mean, most = limited(new(), limit)
            work = f'`rate="{limit}/s"` on {PROCESSES} processes'
            yield Result(
                f"{work}: in an average second", "starts", mean, {}, "90% of it", mean >= 0.9 * limit
            )
            yield Result(f"{work}: in the busiest second", "starts", most, {}, "no more", most <= limit)

        plain = {"with no rate": ours.drain(new(), BACKLOG)}
        generous = ours.drain(new(), BACKLOG, options={"rate": f"{BACKLOG}/s"})
        yield detail(rate("drain a backlog under a rate that it never reaches", generous, plain))
        work = f"drain a backlog while {2 * BACKLOG:,} runs of another task wait for their rate"
        yield detail(rate(work, apart(beside_a_limited_task, new()), plain))
