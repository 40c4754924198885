"""Enqueued work beside pgqueuer (on asyncpg and uvloop) and procrastinate, with default durability.

All three keep a record of finished work. Each trial has a process and a database of its own.
"""

import asyncio
import json
import logging
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from multiprocessing import get_context

import psutil

from benchmarks.bench_store import apart, databases
from benchmarks.report import Result

BACKLOG, BULK, SINGLES, WAKES = 100_000, 100_000, 2000, 60
PGQUEUER_BATCHES = (100, 1000, 4000)


def payloads(count):
    return [{"n": n} for n in range(count)]


# ontick


def ontick(url, function=lambda n: None):
    from ontick import Scheduler

    logging.disable()
    scheduler = Scheduler(store=url)
    scheduler.task("work")(function)
    scheduler.history()
    return scheduler


def counter(count, kind):
    """A task, and the event that its last call sets."""
    seen, done = [], threading.Event()

    def work(n):
        seen.append(None)
        if len(seen) == count:
            done.set()

    async def coroutine(n):
        work(n)

    return {"function": work, "coroutine": coroutine, "sleep": lambda n: time.sleep(0.05) or work(n)}[
        kind
    ], done


def ontick_drain(url, kind="function", count=BACKLOG, for_next_week=0):
    """Runs a second, until the last is in history, and the megabytes that the process then holds."""
    function, done = counter(count, kind)
    scheduler = ontick(url, function)
    apart(ontick_fill, url, count, for_next_week)
    began = time.perf_counter()
    with scheduler:
        done.wait()
    return count / (time.perf_counter() - began), psutil.Process().memory_info().rss / 1e6


def ontick_fill(url, count, for_next_week=0):
    scheduler = ontick(url)
    scheduler.enqueue_many("work", payloads(for_next_week), at="7d")
    scheduler.enqueue_many("work", payloads(count))


def ontick_worker(url, start):
    scheduler = ontick(url)
    time.sleep(start - time.time())
    with scheduler:
        while scheduler.in_progress(limit=1):
            time.sleep(0.1)
    return time.time() - start


def ontick_drain_by_four(url):
    ontick_fill(url, 2 * BACKLOG)
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        return 2 * BACKLOG / max(pool.map(ontick_worker, [url] * 4, [time.time() + 4] * 4))


def ontick_bulk(url):
    scheduler, given = ontick(url), payloads(BULK)
    began = time.perf_counter()
    scheduler.enqueue_many("work", given)
    return BULK / (time.perf_counter() - began)


def ontick_singles(url):
    scheduler = ontick(url)
    began = time.perf_counter()
    for n in range(SINGLES):
        scheduler.enqueue("work", {"n": n})
    return SINGLES / (time.perf_counter() - began)


def ontick_wake(url):
    """The median milliseconds from the call that commits to the task's start."""
    starts, waits = [], []
    with ontick(url, lambda n: starts.append(time.perf_counter())):
        producer = ontick(url)  # another scheduler, so that only the database can wake the worker
        for n in range(WAKES):
            time.sleep(0.04)
            began = time.perf_counter()
            producer.enqueue("work", {"n": n})
            while len(starts) <= n:
                time.sleep(0.01)
            waits.append(starts[n] - began)
    return statistics.median(waits) * 1000


# pgqueuer


def on_uvloop(function, *args):
    import uvloop

    logging.disable()
    return uvloop.run(function(*args))


@asynccontextmanager
async def pgqueuer(url, *, install=True):
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries

    connection = await asyncpg.connect(url)
    queries = Queries(AsyncpgDriver(connection))
    if install:
        await queries.install()
    yield queries
    await connection.close()


async def pgqueuer_fill(queries, given):
    for first in range(0, len(given), 10_000):
        encoded = [json.dumps(payload).encode() for payload in given[first : first + 10_000]]
        await queries.enqueue(["work"] * len(encoded), encoded, [0] * len(encoded))


async def pgqueuer_drain(url, batch_size):
    from pgqueuer import QueueManager

    async with pgqueuer(url) as queries:
        await pgqueuer_fill(queries, payloads(count := BACKLOG // 2))
        manager, seen = QueueManager(queries), []

        @manager.entrypoint("work")
        async def work(job):
            seen.append(json.loads(job.payload))
            if len(seen) == count:
                manager.shutdown.set()

        began = time.perf_counter()
        await manager.run(batch_size=batch_size)
        return count / (time.perf_counter() - began)


async def pgqueuer_bulk(url):
    async with pgqueuer(url) as queries:
        given = payloads(BULK)
        began = time.perf_counter()
        await pgqueuer_fill(queries, given)
        return BULK / (time.perf_counter() - began)


async def pgqueuer_singles(url):
    async with pgqueuer(url) as queries:
        began = time.perf_counter()
        for n in range(SINGLES):
            await queries.enqueue("work", json.dumps({"n": n}).encode())
        return SINGLES / (time.perf_counter() - began)


async def pgqueuer_wake(url):
    from pgqueuer import QueueManager

    async with pgqueuer(url) as queries, pgqueuer(url, install=False) as producer:
        manager, starts, waits = QueueManager(queries), [], []

        @manager.entrypoint("work")
        async def work(job):
            starts.append(time.perf_counter())

        running = asyncio.create_task(manager.run())
        await asyncio.sleep(0.5)
        for n in range(WAKES):
            await asyncio.sleep(0.04)
            began = time.perf_counter()
            await producer.enqueue("work", json.dumps({"n": n}).encode())
            while len(starts) <= n:
                await asyncio.sleep(0.01)
            waits.append(starts[n] - began)
        manager.shutdown.set()
        await running
        return statistics.median(waits) * 1000


# procrastinate


async def procrastinate_rates(url):
    """Runs a second: enqueued one at a time, enqueued in bulk, and drained."""
    import procrastinate

    app, count = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url)), 1000

    @app.task(name="work")
    async def work(n):
        pass

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        times = [time.perf_counter()]
        for n in range(count):
            await work.defer_async(n=n)
        times.append(time.perf_counter())
        await app.run_worker_async(wait=False, concurrency=10, install_signal_handlers=False)
        times.append(time.perf_counter())
        await work.batch_defer_async(*payloads(10 * count))
        times.append(time.perf_counter())
    return count / (times[1] - times[0]), 10 * count / (times[3] - times[2]), count / (times[2] - times[1])


def rate(work, ours, peers=None, times=None):
    """Rates as microseconds a run, since lower is better in every table."""
    peers = {name: 1e6 / value for name, value in (peers or {}).items()}
    target = {None: "", 1: "ahead"}.get(times, f"{times}x")
    met = times and 1e6 / ours * times <= min(peers.values())
    return Result(f"{work} ({ours:,.0f} a second)", "µs", 1e6 / ours, peers, target, met)


def measure():
    with databases() as kinds:
        new, new_file = kinds["PostgreSQL"], kinds["SQLite"]
        singles, bulk, drain = apart(on_uvloop, procrastinate_rates, new())
        best = max(apart(on_uvloop, pgqueuer_drain, new(), size) for size in PGQUEUER_BATCHES)
        peers = {"pgqueuer": best, "procrastinate": drain}
        for kind in ("function", "coroutine"):
            yield rate(f"drain a backlog of {kind}s", apart(ontick_drain, new(), kind)[0], peers, 2)
        ours, megabytes = apart(ontick_drain, new(), "function", BACKLOG, 1_000_000)
        yield rate(f"the same beside a million runs for next week, in {megabytes:.0f} MB", ours)
        yield rate("the same by four processes", apart(ontick_drain_by_four, new()))
        yield rate("the same on SQLite", apart(ontick_drain, new_file())[0])
        yield rate("ticks that sleep 50 ms, 20 at a time", apart(ontick_drain, new(), "sleep", 2000)[0])
        peers = {"pgqueuer": apart(on_uvloop, pgqueuer_bulk, new()), "procrastinate": bulk}
        yield rate("enqueue in bulk", apart(ontick_bulk, new()), peers, 2)
        peers = {"pgqueuer": apart(on_uvloop, pgqueuer_singles, new()), "procrastinate": singles}
        yield rate("enqueue one at a time", apart(ontick_singles, new()), peers, 1)
        ours, theirs = apart(ontick_wake, new()), apart(on_uvloop, pgqueuer_wake, new())
        yield Result(
            "from `enqueue` to its start on an idle worker",
            "ms",
            ours,
            {"pgqueuer": theirs},
            "ahead",
            ours < theirs,
        )
