"""One process of the soak: healthy, failing and hanging ticks of every kind, each due every second."""

import asyncio
import logging
import sys
import time

from ontick import Scheduler, ShellCommand, SqlCommand, current_run

RETRIES = 1


def healthy():
    time.sleep(0.01)
    return list(range(100))


async def healthy_coroutine():
    await asyncio.sleep(0.2)


def failing():
    ballast = bytearray(100_000)
    raise RuntimeError(f"as planned, holding {len(ballast)} bytes")


async def failing_coroutine():
    failing()


def hanging():
    while not current_run().is_cancelled:
        time.sleep(0.05)
    time.sleep(2)  # it goes on well past its limit


async def hanging_coroutine():
    await asyncio.Event().wait()


def workload(url):
    """Each job's name, tick and options. A name begins with the outcome that it should have."""
    fail, hang = {"retries": RETRIES, "retry_delay": "100ms"}, {"time_limit": "500ms"}
    kinds = [
        ("succeeded-function", 60, healthy, {}),
        ("succeeded-coroutine", 30, healthy_coroutine, {}),
        ("succeeded-command", 2, ShellCommand("true"), {}),
        ("succeeded-sql", 2, SqlCommand("SELECT count(*) FROM pg_class", url), {}),
        ("failed-function", 5, failing, fail),
        ("failed-coroutine", 5, failing_coroutine, fail),
        ("failed-command", 1, ShellCommand("false"), fail),
        ("failed-sql", 1, SqlCommand("SELECT 1 / 0", url), fail),
        ("timed_out-function", 2, hanging, hang),
        ("timed_out-coroutine", 2, hanging_coroutine, hang),
        ("timed_out-command", 1, ShellCommand("sleep 5"), hang),
        ("timed_out-sql", 1, SqlCommand("SELECT pg_sleep(5)", url), hang),
    ]
    return [(f"{kind}-{n}", tick, options) for kind, count, tick, options in kinds for n in range(count)]


if __name__ == "__main__":
    _, url, log = sys.argv
    logging.basicConfig(filename=log)
    scheduler = Scheduler(store=url, time_zone="America/New_York", lease="10s", keep_runs=100)
    for name, tick, options in workload(url):
        scheduler.add("* * * * * *", tick, name=name, **options)
    scheduler.run()
