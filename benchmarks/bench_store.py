"""Runs a second through a store, beside APScheduler's SQLAlchemy store.

Both databases keep their default durability. Each contender runs in a process of its own.
"""

import logging
import time

from benchmarks.harness import apart, databases, scaled
from benchmarks.report import Result, detail

ZONE = "America/New_York"
WARM_UP, SECONDS = 3, scaled(8)
MANY, TOO_MANY, FOR_APSCHEDULER = scaled(20_000), scaled(60_000), scaled(2000)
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


def measure():
    with databases() as kinds:
        for kind, new in kinds.items():
            ours, theirs = apart(ontick_rate, new(), MANY), apart(apscheduler_rate, new(), FOR_APSCHEDULER)
            work = f"{kind}: a tick, with {MANY:,} due a second ({ours:,.0f} and {theirs:,.0f} run)"
            met = ours >= max(15_000, 5 * theirs)
            yield Result(work, "µs", 1e6 / ours, {"APScheduler": 1e6 / theirs}, "15,000 a second, 5x", met)
            overloaded = apart(ontick_rate, new(), TOO_MANY)
            work = f"{kind}: a tick, with {TOO_MANY:,} due a second ({overloaded:,.0f} run)"
            yield detail(Result(work, "µs", 1e6 / overloaded, {}, "no fall", overloaded >= 0.9 * ours))

            ours, theirs = (apart(registering, new(), contender) for contender in ("ontick", "APScheduler"))
            yield Result(f"{kind}: register one job", "ms", ours, {"APScheduler": theirs})
