"""The other queues: pgqueuer (on asyncpg and uvloop), procrastinate and Graphile Worker.

The first two keep a record of finished work, as ontick does. Graphile Worker keeps none.
"""

import asyncio
import json
import logging
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.harness import apart, payloads, scaled

GRAPHILE_VERSION = "0.17.3"  # the last that runs on Node 20


def run(trial, *args):
    """Make one of the trials below, in a process of its own."""
    return apart(on_uvloop, trial, *args)


def on_uvloop(function, *args):
    import uvloop

    logging.disable()
    return uvloop.run(function(*args))


# pgqueuer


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


async def pgqueuer_backlog(url, given, times=1):
    async with pgqueuer(url) as queries:
        for _ in range(times):
            await pgqueuer_fill(queries, given)


async def pgqueuer_work_off(url, count, batch_size):
    from pgqueuer import QueueManager

    async with pgqueuer(url, install=False) as queries:
        manager, seen = QueueManager(queries), []

        @manager.entrypoint("work")
        async def work(job):
            json.loads(job.payload)
            seen.append(None)
            if len(seen) == count:
                manager.shutdown.set()

        began = time.perf_counter()
        await manager.run(batch_size=batch_size)
        return count / (time.perf_counter() - began)


def pgqueuer_drain(new_url, count, detour=str):
    """Runs a second at the best of three batch sizes. `detour` changes the URL that the worker is given."""
    rates = []
    for batch_size in (100, 1000, 4000):
        url = new_url()
        run(pgqueuer_backlog, url, payloads(count))
        rates.append(run(pgqueuer_work_off, detour(url), count, batch_size))
    return max(rates)


async def pgqueuer_bulk(url, count):
    async with pgqueuer(url) as queries:
        given = payloads(count)
        began = time.perf_counter()
        await pgqueuer_fill(queries, given)
        return count / (time.perf_counter() - began)


async def pgqueuer_singles(url, count):
    async with pgqueuer(url) as queries:
        began = time.perf_counter()
        for n in range(count):
            await queries.enqueue("work", json.dumps({"n": n}).encode())
        return count / (time.perf_counter() - began)


async def pgqueuer_wake(url, count):
    from pgqueuer import QueueManager

    async with pgqueuer(url) as queries, pgqueuer(url, install=False) as producer:
        manager, starts, waits = QueueManager(queries), [], []

        @manager.entrypoint("work")
        async def work(job):
            starts.append(time.perf_counter())

        running = asyncio.create_task(manager.run())
        await asyncio.sleep(0.5)
        for n in range(count):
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
    """Runs a second, by the kind of work."""
    import procrastinate

    app, count = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url)), scaled(1000)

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
    return {
        "singles": count / (times[1] - times[0]),
        "drain": count / (times[2] - times[1]),
        "bulk": 10 * count / (times[3] - times[2]),
    }


# Graphile Worker


def graphile_drain(new_url, count, detour=str):
    """Its runs a second in the better of two turns, under its name. Without Node it is left out."""
    npm = shutil.which("npm")
    if not npm:
        print("Graphile Worker is left out, as Node is not installed.")
        return {}
    with tempfile.TemporaryDirectory() as folder:
        package = f"graphile-worker@{GRAPHILE_VERSION}"
        subprocess.run([npm, "install", "--silent", "--prefix", folder, package], check=True)
        env = os.environ | {"NODE_PATH": str(Path(folder, "node_modules"))}
        script = Path(__file__).with_name("graphile_worker.cjs")
        seconds = []
        for url in new_url(), new_url():
            subprocess.run(["node", script, "fill", url, str(count)], env=env, check=True)
            drain = ["node", script, "drain", detour(url), str(count)]
            seconds.append(float(subprocess.check_output(drain, env=env)))
    return {"Graphile Worker": count / min(seconds)}
