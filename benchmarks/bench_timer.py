"""The timer under load, beside APScheduler and aiocron. Each trial has a process of its own.

Every job is due each second, and its tick only notes the time. Lateness is counted from the start of the
second in which a tick ran, which flatters a contender that is over a second behind. A tick is lost
if it has not run by the end of the trial. APScheduler is told to run late ticks, which by default it drops.
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
import time
import tracemalloc
from array import array
from functools import cache
from itertools import combinations, islice
from math import ceil
from zoneinfo import ZoneInfo

import psutil

from benchmarks.report import Result, detail

ZONE = "America/New_York"
SECONDS = 4

stamps, heard = array("d"), array("b")
LISTENED = "Scheduler with a listener"
MONITORED = "Scheduler with metrics and alerts"


def tick():
    stamps.append(time.time())


async def async_tick():
    stamps.append(time.time())


# Each contender gives a function that adds one running job, due each second of the given minutes.


@cache
def expression(minutes):
    return f"* {minutes} * * * *"


def cron_job(_):
    from ontick import CronJob

    return lambda minutes, tick: CronJob(expression(minutes), tick, start=True, time_zone=ZONE)


def scheduler(_):
    from ontick import Scheduler

    scheduler = Scheduler(time_zone=ZONE)
    scheduler.start()
    return lambda minutes, tick: scheduler.add(expression(minutes), tick)


def listened(_):
    from ontick import Scheduler

    scheduler = Scheduler(time_zone=ZONE)
    scheduler.add_listener(lambda run: heard.append(run.outcome == "succeeded"))
    scheduler.start()
    return lambda minutes, tick: scheduler.add(expression(minutes), tick)


def monitored(_):
    from ontick import Scheduler
    from ontick.prometheus import SchedulerCollector

    scheduler = Scheduler(time_zone=ZONE, alerts=[lambda problem: None])
    SchedulerCollector(scheduler)
    scheduler.start()
    return lambda minutes, tick: scheduler.add(expression(minutes), tick)


def apscheduler(is_async):
    from apscheduler.schedulers.asyncio import AsyncIOScheduler
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler = (AsyncIOScheduler if is_async else BackgroundScheduler)(timezone=ZONE)
    scheduler.start(paused=True)
    asyncio.get_running_loop().call_soon(scheduler.resume)  # once every job has been added
    return lambda minutes, tick: scheduler.add_job(
        tick, "cron", second="*", minute=minutes, misfire_grace_time=None
    )


def aiocron(_):
    from aiocron import crontab

    return lambda minutes, tick: crontab(expression(minutes), tick, tz=ZoneInfo(ZONE))


CONTENDERS = {
    "CronJob": cron_job,
    "Scheduler": scheduler,
    LISTENED: listened,
    MONITORED: monitored,
    "APScheduler": apscheduler,
    "aiocron": aiocron,
}


# The trials.


def different_minutes(count):
    """Minute fields that all differ, and all hold the next ten minutes."""
    now = time.gmtime().tm_min
    later = [(now + ahead) % 60 for ahead in range(11, 60)]
    left_out = islice(combinations(later, 3), count)
    return [",".join(str(minute) for minute in range(60) if minute not in out) for out in left_out]


async def load(contender, jobs, is_async, different):
    add, function = CONTENDERS[contender](is_async), async_tick if is_async else tick
    fields = different_minutes(jobs) if different else ["*"] * jobs
    for minutes in fields:
        add(minutes, function)
    start = ceil(time.time()) + 2
    await asyncio.sleep(start - 0.01 - time.time())
    cpu, count = time.process_time(), len(stamps)
    await asyncio.sleep(start + SECONDS - 0.01 - time.time())
    cpu, count = time.process_time() - cpu, len(stamps) - count
    await asyncio.sleep(0.01)
    lateness = sorted(stamp % 1 for stamp in stamps[:] if start <= stamp < start + SECONDS)
    return {
        "cpu": cpu / max(count, 1) * 1e6,
        "p99": lateness[len(lateness) * 99 // 100] * 1000 if lateness else 1000,
        "lost": max(0, 100 - 100 * len(lateness) / (jobs * SECONDS)),
    }


async def overload(jobs):
    """Ticks run a second, and how much memory grew in the last six of nine seconds."""
    add = listened(False)
    for _ in range(jobs):
        add("*", int)
    await asyncio.sleep(3)
    memory, ran, began = psutil.Process().memory_info().rss, heard.count(True), time.time()
    await asyncio.sleep(6)
    rate = (heard.count(True) - ran) / (time.time() - began)
    return {"rate": rate, "growth": (psutil.Process().memory_info().rss - memory) / 1e6}


async def size(contender):
    """The bytes that a job holds between ticks, with its last run."""
    from ontick.testing import VirtualClock

    with VirtualClock() as clock:
        add = CONTENDERS[contender](False)
        add("*", tick)
        tracemalloc.start()
        kept = [add("*", tick) for _ in range(100_000)]
        clock.advance("1s")
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return held / len(kept)


async def adding(contender):
    add, best = CONTENDERS[contender](False), float("inf")
    far_off = str((time.gmtime().tm_min + 30) % 60)
    for _ in range(5):
        start = time.process_time()
        for _ in range(1000):
            add(far_off, tick)
        best = min(best, (time.process_time() - start) * 1000)
    return best


async def burst(contender):
    """Milliseconds until the last of 200 blocking ticks, due together, has begun."""
    add = CONTENDERS[contender](False)
    time.sleep(1.3 - time.time() % 1)
    for _ in range(200):
        add("*", lambda: (tick(), time.sleep(30)))
    while len(stamps) < 200:
        time.sleep(0.1)
    return (stamps[199] - int(stamps[0])) * 1000


async def virtual_year(_):
    from ontick import CronJob
    from ontick.testing import VirtualClock

    with VirtualClock() as clock:
        CronJob("0 3 * * *", tick, start=True, time_zone=ZONE)
        start = time.perf_counter()
        clock.advance(days=365)
        return (time.perf_counter() - start) * 1000


def trial(work, *args):
    command = [sys.executable, "-m", "benchmarks.bench_timer", work.__name__, json.dumps(args)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def import_time(statement):
    source = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as in an installed package
    runs = (subprocess.check_output([sys.executable, "-c", source], env=environment) for _ in range(8))
    return min(map(float, runs)) * 1000


def against(work, unit, ours, peers, times=None):
    if times is None:
        return Result(work, unit, ours, peers)
    return Result(work, unit, ours, peers, f"{times}x", ours * times <= min(peers.values()))


def compare_load(what, is_async, different, targets, p99_times=None):
    """`targets` has, for each of ours, how many times less CPU than the best peer it should take."""
    peers = {peer: trial(load, peer, 10_000, is_async, different) for peer in ("APScheduler", "aiocron")}
    cpu, p99 = ({peer: each[key] for peer, each in peers.items()} for key in ("cpu", "p99"))
    for ours, times in targets.items():
        figures, work = trial(load, ours, 10_000, is_async, different), f"{what}, {ours}"
        yield against(f"{work}: CPU a tick", "µs", figures["cpu"], cpu, times)
        if p99_times and ours == "Scheduler":
            yield against(f"{work}: p99 lateness", "ms", figures["p99"], p99, p99_times)
        if figures["lost"]:
            yield Result(f"{work}: ticks lost", "%", figures["lost"], {}, "none", False)


def measure():
    targets = {"CronJob": 10, "Scheduler": 10, LISTENED: 5, MONITORED: 5}
    yield from compare_load("10,000 jobs due every second", False, False, targets, 10)
    yield from compare_load("10,000 coroutine jobs", True, False, {"Scheduler": 8})
    yield from compare_load("10,000 different schedules", False, True, {"Scheduler": 10})
    figures = trial(overload, 200_000)
    work = f"200,000 jobs due every second, more than it can run ({figures['rate']:,.0f} a second run)"
    yield detail(Result(f"{work}: memory growth in 6 s", "MB", max(figures["growth"], 0)))
    yield Result("memory a job, between ticks", "B", trial(size, "Scheduler"))
    peers = {"APScheduler": trial(adding, "APScheduler")}
    yield against("make and start a job", "µs", trial(adding, "Scheduler"), peers)
    yield detail(
        Result("200 blocking ticks due together: the last begins after", "ms", trial(burst, "CronJob"))
    )
    yield detail(Result("a year of a daily job on `VirtualClock`", "ms", trial(virtual_year, "CronJob")))
    peers = {"APScheduler": import_time("from apscheduler.schedulers.background import BackgroundScheduler")}
    yield against("`from ontick import CronJob`", "ms", import_time("from ontick import CronJob"), peers, 2)


if __name__ == "__main__":

    async def main(work, args):
        print(json.dumps(await globals()[work](*json.loads(args))), flush=True)
        os._exit(0)  # a contender that is far behind would take long to wind down

    logging.disable()
    asyncio.run(main(*sys.argv[1:]))
