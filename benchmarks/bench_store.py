"""Runs a second through a store, beside APScheduler's SQLAlchemy store, and a store of 100,000 jobs.

Both databases keep their default durability. Each contender runs in a process of its own.
"""

import logging
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

from benchmarks.report import Result
from tests.postgres import Cluster

ZONE = "America/New_York"
WARM_UP, SECONDS = 3, 8
ticks = []


def tick():
    ticks.append(None)


def rate():
    time.sleep(WARM_UP)
    before, began = len(ticks), time.monotonic()
    time.sleep(SECONDS)
    return (len(ticks) - before) / (time.monotonic() - began)


def ontick_rate(url, jobs):
    """More is due than either contender can run, so this is the most that it gets through."""
    from ontick import Scheduler

    logging.disable()
    scheduler = Scheduler(store=url, time_zone=ZONE)
    for number in range(jobs):
        scheduler.add("* * * * * *", tick, name=f"job-{number}")
    with scheduler:
        return rate()


def apscheduler_rate(url, jobs):
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    logging.disable()
    store = SQLAlchemyJobStore(url.replace("postgresql:", "postgresql+psycopg:"))
    scheduler = BackgroundScheduler(jobstores={"default": store}, timezone=ZONE)
    scheduler.start(paused=True)
    for _ in range(jobs):
        scheduler.add_job(tick, "cron", second="*", misfire_grace_time=None, coalesce=True)
    scheduler.resume()
    try:
        return rate()
    finally:
        scheduler.shutdown(wait=False)


def registering(url, contender):
    """Milliseconds to save one tenant's job, as a web request would."""
    if contender == "ontick":
        from ontick import JobConfig, Scheduler

        scheduler = Scheduler(store=url, time_zone=ZONE)

        def save(number):
            scheduler.register(JobConfig(f"{number % 60} 3 * * *", task="tick", name=f"job-{number}"))
    else:
        from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
        from apscheduler.schedulers.background import BackgroundScheduler

        store = SQLAlchemyJobStore(url.replace("postgresql:", "postgresql+psycopg:"))
        scheduler = BackgroundScheduler(jobstores={"default": store}, timezone=ZONE)
        scheduler.start(paused=True)

        def save(number):
            scheduler.add_job(
                tick, "cron", minute=number % 60, hour=3, id=f"job-{number}", replace_existing=True
            )

    save(0)
    began = time.perf_counter()
    for number in range(1, 501):
        save(number)
    return (time.perf_counter() - began) * 2


def many_jobs(url, jobs):
    """Seconds for the first start and for a restart, and CPU milliseconds for each idle second."""
    from ontick import Scheduler

    starts = []
    for _ in range(2):
        began = time.perf_counter()
        scheduler = Scheduler(store=url, time_zone=ZONE)
        for number in range(jobs):
            scheduler.add(f"{number % 60} {number % 24} 29 2 *", tick, name=f"job-{number}")
        with scheduler:
            starts.append(time.perf_counter() - began)
            time.sleep(2)
            cpu = time.process_time()
            time.sleep(4)
            idle = (time.process_time() - cpu) / 4 * 1000
    return *starts, idle


def apart(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


@contextmanager
def databases():
    with Cluster(fsync="on") as cluster, tempfile.TemporaryDirectory() as directory:
        yield {
            "PostgreSQL": cluster.new_database,
            "SQLite": lambda: f"sqlite:///{tempfile.mkdtemp(dir=directory)}/jobs.db",
        }


def measure():
    with databases() as kinds:
        for kind, new in kinds.items():
            ours, theirs = apart(ontick_rate, new(), 20_000), apart(apscheduler_rate, new(), 2_000)
            work = f"{kind}: a tick, with 20,000 due a second ({ours:,.0f} and {theirs:,.0f} run)"
            met = ours >= max(15_000, 5 * theirs)
            yield Result(work, "µs", 1e6 / ours, {"APScheduler": 1e6 / theirs}, "15,000 a second, 5x", met)
            overloaded = apart(ontick_rate, new(), 60_000)
            work = f"{kind}: a tick, with 60,000 due a second ({overloaded:,.0f} run)"
            yield Result(work, "µs", 1e6 / overloaded, {}, "no fall", overloaded >= 0.9 * ours)

            ours, theirs = (apart(registering, new(), contender) for contender in ("ontick", "APScheduler"))
            yield Result(f"{kind}: register one job", "ms", ours, {"APScheduler": theirs})

            first, again, idle = apart(many_jobs, new(), 100_000)
            yield Result(f"{kind}, 100,000 jobs: declare and start", "s", first)
            yield Result(f"{kind}, 100,000 jobs: restart with no change", "s", again, {}, "2 s", again <= 2)
            yield Result(f"{kind}, 100,000 jobs: CPU in an idle second", "ms", idle)
