"""Parsing and searching in a zone with daylight saving: geometric means over dense and sparse schedules."""

import random
import time
from datetime import datetime, timedelta
from itertools import count, cycle, islice
from statistics import geometric_mean
from zoneinfo import ZoneInfo

import croniter
import croniter_rs
from apscheduler.triggers.cron import CronTrigger
from cronsim import CronSim

from benchmarks.report import Result
from ontick import CronTime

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


def race(contenders, rounds):
    """Each contender's least CPU time for a call, in µs. They take turns at each round, a list of calls."""
    best = dict.fromkeys(contenders, float("inf"))
    for number, calls in enumerate(rounds):
        for name, work in contenders.items():
            if number > 1 and name in ("croniter", "APScheduler"):  # too slow to repeat, and far behind
                continue
            began = time.process_time()
            for text, start in calls:
                work(text, start)
            best[name] = min(best[name], (time.process_time() - began) / len(calls) * 1e6)
    return best


def over_expressions(contenders, starts=STARTS, rounds=9):
    races = [race(contenders, [[(text, start) for start in starts]] * rounds) for text in EXPRESSIONS]
    return {name: geometric_mean(times[name] for times in races) for name in contenders}


def distinct_rounds(rounds=5, size=5000):
    """No expression comes twice, even in different rounds."""
    rng = random.Random(1)
    texts = {}
    while len(texts) < rounds * size:
        minute = rng.choice([rng.randrange(60), f"*/{rng.randint(2, 30)}", f"{rng.randrange(30)},45"])
        hour = rng.choice(["*", rng.randrange(24), f"{rng.randrange(12)}-{rng.randrange(12, 24)}"])
        date = rng.choice(["*", "*", rng.randint(1, 28)])
        month = rng.choice(["*", "*", "*", rng.randint(1, 12)])
        weekday = rng.choice(["*", "mon-fri", "sat,sun", "wed"]) if date == "*" else "*"
        texts[f"{minute} {hour} {date} {month} {weekday}"] = rng.choice(STARTS)
    calls = list(texts.items())
    rng.shuffle(calls)
    return [calls[n::rounds] for n in range(rounds)]


def scattered_rounds(rounds=5, size=500):
    """Each start is far from all the others, so nothing that was learnt of the zone or the calendar helps."""
    starts = (STARTS[0] + n * timedelta(days=20, seconds=12_345) for n in count())
    return [list(islice(zip(cycle(EXPRESSIONS), starts), size)) for _ in range(rounds)]


def result(work, times, factors=None):
    ours = times.pop("ontick")
    if factors is None:
        return Result(work, "µs", ours, times)
    target = ", ".join(f"{by}x {name}" if by > 1 else f"ahead of {name}" for name, by in factors.items())
    return Result(
        work, "µs", ours, times, target, all(ours * by <= times[name] for name, by in factors.items())
    )


def measure():
    usual = {"croniter-rs": 2, "cronsim": 10}
    yield result("parse + next, recurring expressions", over_expressions(NEXT), usual)
    yield result(
        "parse + next, 5,000 distinct expressions", race(NEXT, distinct_rounds()), {"croniter-rs": 1}
    )
    yield result("parse + next, from days never asked about", race(NEXT, scattered_rounds()))
    each = {name: total / 1000 for name, total in over_expressions(ITERATE, STARTS[20:21], 5).items()}
    yield result("1,000 runs from `iter_from`, each", each, {"croniter-rs": 2})
    yield result("parse + previous", over_expressions(PREVIOUS), usual)
    yield result("parse + matches", over_expressions(MATCHES), {"croniter-rs": 2, "croniter": 10})
    yield result("parse + describe", over_expressions(DESCRIBE), {"cronsim": 10})
