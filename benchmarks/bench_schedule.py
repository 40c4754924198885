"""Parsing and searching in a zone with daylight saving: geometric means over dense and sparse schedules."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from itertools import combinations, count, cycle, islice
from pathlib import Path
from statistics import geometric_mean
from zoneinfo import ZoneInfo

import croniter
import croniter_rs
from apscheduler.triggers.cron import CronTrigger
from cronsim import CronSim

from benchmarks.report import Result, detail
from ontick import CronTime, send_at, validate_cron_expression

LEVEL = 1 / 1.1
ZONE = ZoneInfo("America/New_York")
STARTS = [datetime(2026, 1, 1, tzinfo=ZONE) + n * timedelta(days=3, seconds=56_311) for n in range(100)]
EXPRESSIONS = [
    "* * * * *",
    "*/5 * * * *",
    "*/15 9-17 * * mon-fri",
    "0 * * * *",
    "0 0,12 * * *",
    "30 2 * * *",
    "0 9 * * mon-fri",
    "0 0 * * sun",
    "0 0 1 * *",
    "0 0 1 1 *",
]

NEXT = {
    "ontick": lambda text, start: CronTime(text).get_next_date_from(start),
    "croniter-rs": lambda text, start: croniter_rs.croniter(text, start).get_next(datetime),
    "cronsim": lambda text, start: next(CronSim(text, start)),
    "croniter": lambda text, start: croniter.croniter(text, start).get_next(datetime),
    "APScheduler": lambda text, start: CronTrigger.from_crontab(text, ZONE).get_next_fire_time(None, start),
}
SEND_AT = {
    "ontick": lambda text, _: send_at(text, ZONE),
    "croniter-rs": lambda text, _: croniter_rs.croniter(text, datetime.now(ZONE)).get_next(datetime),
    "cronsim": lambda text, _: next(CronSim(text, datetime.now(ZONE))),
    "croniter": lambda text, _: croniter.croniter(text, datetime.now(ZONE)).get_next(datetime),
}
VALIDATE = {
    "ontick": lambda text, _: validate_cron_expression(text),
    "croniter-rs": lambda text, _: croniter_rs.croniter.is_valid(text),
    "cronsim": lambda text, start: CronSim(text, start),
    "croniter": lambda text, _: croniter.croniter.is_valid(text),
}
PREVIOUS = {
    "ontick": lambda text, start: CronTime(text).get_previous_date_from(start),
    "croniter-rs": lambda text, start: croniter_rs.croniter(text, start).get_prev(datetime),
    "cronsim": lambda text, start: next(CronSim(text, start, reverse=True)),
    "croniter": lambda text, start: croniter.croniter(text, start).get_prev(datetime),
}
MATCHES = {
    "ontick": lambda text, start: CronTime(text).matches(start),
    "croniter-rs": lambda text, start: croniter_rs.croniter.match(text, start),
    "croniter": lambda text, start: croniter.croniter.match(text, start),
}
DESCRIBE = {
    "ontick": lambda text, start: CronTime(text).describe(),
    "cronsim": lambda text, start: CronSim(text, start).explain(),
}
ITERATE = {
    "ontick": lambda text, start: list(islice(CronTime(text).iter_from(start), 1000)),
    "croniter-rs": lambda text, start: croniter_rs.croniter(text, start).get_next_n(1000, datetime),
    "cronsim": lambda text, start: list(islice(CronSim(text, start), 1000)),
    "croniter": lambda text, start: list(islice(croniter.croniter(text, start).all_next(datetime), 1000)),
}


def cpu_time(work, calls, at_least=0):
    """Microseconds a call. A turn that is too short would time the refilling of the processor's caches."""
    began = time.process_time()
    spent = made = 0
    while not made or spent < at_least:
        for text, start in calls:
            work(text, start)
        spent, made = time.process_time() - began, made + len(calls)
    return spent / made * 1e6


@contextmanager
def npm_cron():
    """npm's `cron` as a peer, installed for this run. It times itself, in a Node process that stays warm."""
    if not (shutil.which("node") and (npm := shutil.which("npm"))):
        print("npm cron is left out, as Node is not installed.")
        yield {}
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([npm, "install", "--silent", "--prefix", folder, "cron@4.4.2"], check=True)
        env = {**os.environ, "NODE_PATH": str(Path(folder, "node_modules")), "TZ": ZONE.key}
        command = ["node", Path(__file__).with_name("npm_cron.cjs")]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True
        ) as node:

            def timer(calls):
                calls = [(text, start and start.timestamp() * 1000) for text, start in calls]
                print(json.dumps(calls), file=node.stdin, flush=True)
                return float(node.stdout.readline())

            timer(list(zip(cycle(EXPRESSIONS), STARTS * 10)))  # lets V8 compile it
            yield {"npm cron": timer}


def race(contenders, rounds, others=None, at_least=0):
    """Each contender's least CPU time for a call, in µs. All take turns at every round, a list of calls."""
    timers = {name: partial(cpu_time, work, at_least=at_least) for name, work in contenders.items()} | (
        others or {}
    )
    times = [{name: timer(calls) for name, timer in timers.items()} for calls in rounds]
    return {name: min(each[name] for each in times) for name in timers}


def over_expressions(contenders, starts=lambda text: STARTS, others=None, rounds=5):
    calls = [[(text, start) for start in starts(text)] for text in EXPRESSIONS]
    races = [race(contenders, [each] * rounds, others, at_least=0.005) for each in calls]
    return {name: geometric_mean(times[name] for times in races) for name in races[0]}


def hits_and_misses(text):
    """Moments of which half are runs."""
    return [*STARTS[::2], *(CronTime(text).get_next_date_from(start) for start in STARTS[1::2])]


def cold_rounds(seed, rounds=3, size=5000):
    """No expression and no day comes twice, even in different rounds. Single fields do, as in real crontabs.

    Each round has years of its own, so its time includes finding the zone's clock changes in them.
    """
    rng = random.Random(seed)
    texts = set()
    while len(texts) < rounds * size:
        minute = rng.choice([rng.randrange(60), f"*/{rng.randint(2, 30)}", f"{rng.randrange(30)},45"])
        hour = rng.choice(["*", rng.randrange(24), f"{rng.randrange(12)}-{rng.randrange(12, 24)}"])
        date = rng.choice(["*", "*", rng.randint(1, 28)])
        month = rng.choice(["*", "*", "*", rng.randint(1, 12)])
        weekday = rng.choice(["*", "mon-fri", "sat,sun", "wed"]) if date == "*" else "*"
        texts.add(f"{minute} {hour} {date} {month} {weekday}")
    first = STARTS[0].replace(year=2100 + 50 * seed)
    starts = (first + timedelta(day, rng.randrange(86400)) for day in count())
    calls = list(zip(rng.sample(sorted(texts), len(texts)), starts, strict=False))
    return [rng.sample(calls[n * size : (n + 1) * size], size) for n in range(rounds)]


def scattered_rounds(rounds=5, size=500):
    """Starts that are twenty days apart, so that only 18 searches share the cost of learning a year."""
    starts = (STARTS[0].replace(year=2500) + n * timedelta(days=20, seconds=12_345) for n in count())
    return [list(islice(zip(cycle(EXPRESSIONS), starts), size)) for _ in range(rounds)]


def novel_rounds(rounds=3, size=2000):
    """Expressions whose minute and hour fields, too, are each met only once."""
    rng = random.Random(0)
    lists = ([",".join(map(str, some)) for some in combinations(range(end), 4)] for end in (60, 24))
    minutes, hours = (rng.sample(each, rounds * size) for each in lists)
    calls = [(f"{m} {h} * * *", rng.choice(STARTS)) for m, h in zip(minutes, hours, strict=True)]
    return [calls[n::rounds] for n in range(rounds)]


def result(work, times, factors=None):
    ours = times.pop("ontick")
    if factors is None:
        return Result(work, "µs", ours, times)
    target = ", ".join(
        f"within 10% of {name}" if by == LEVEL else f"{by}x {name}" for name, by in factors.items()
    )
    return Result(
        work, "µs", ours, times, target, all(ours * by <= times[name] for name, by in factors.items())
    )


def measure():
    """Warm rows repeat ten expressions and a hundred starts. Cold rows never repeat either."""
    warm, cold = {"croniter-rs": 2, "cronsim": 10}, {"croniter-rs": LEVEL, "cronsim": 5}
    with npm_cron() as npm:
        yield result("parse + next, warm", over_expressions(NEXT, others=npm), warm)
        yield result("parse + next, cold", race(NEXT, cold_rounds(seed=1), npm), cold)
        yield detail(
            result("parse + next, from days that are weeks apart", race(NEXT, scattered_rounds(), npm))
        )
        yield result("parse + next, with fields never seen", race(NEXT, novel_rounds(), npm))
        yield detail(
            result("`send_at`, warm", over_expressions(SEND_AT, lambda text: [None] * 100, npm), warm)
        )
        yield detail(result("`send_at`, expressions never seen", race(SEND_AT, cold_rounds(seed=2)), cold))
    yield detail(result("parse + previous, warm", over_expressions(PREVIOUS), warm))
    yield result("parse + previous, cold", race(PREVIOUS, cold_rounds(seed=3)), cold)
    matches = over_expressions(MATCHES, hits_and_misses)
    yield detail(result("parse + matches, warm", matches, {"croniter-rs": 2, "croniter": 10}))
    yield result("parse + matches, cold", race(MATCHES, cold_rounds(seed=4)), {"croniter": 10})
    yield detail(result("parse + describe, warm", over_expressions(DESCRIBE), {"cronsim": 10}))
    yield result("parse + describe, cold", race(DESCRIBE, cold_rounds(seed=5)))
    yield detail(result("`validate_cron_expression`, warm", over_expressions(VALIDATE), warm))
    yield result("`validate_cron_expression`, cold", race(VALIDATE, cold_rounds(seed=6)), cold)
    totals = over_expressions(ITERATE, lambda text: STARTS[20:21], rounds=3)
    each = {name: total / 1000 for name, total in totals.items()}
    yield result("1,000 runs from `iter_from`, each", each, {"croniter-rs": 2})
