"""How soon `ontick next` answers, and how soon a long crontab is running."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import Result, detail

CRONITER = """
from datetime import datetime
from croniter import croniter
runs = croniter("*/15 9-17 * * mon-fri", datetime.now().astimezone())
for _ in range(5):
    print(runs.get_next(datetime))
"""

# Each loader has a process of its own, so that no cache is warm. None of the commands comes due.
ONTICK = """
import sys, time
from ontick import Scheduler
from ontick.config.crontab import CrontabProvider
start = time.perf_counter()
with Scheduler(config_provider=CrontabProvider(sys.argv[1])) as scheduler:
    print(time.perf_counter() - start)
    assert sum(job.is_active for job in scheduler.jobs) == int(sys.argv[2])
"""
APSCHEDULER = """
import subprocess, sys, time
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger
start = time.perf_counter()
scheduler = BackgroundScheduler()
for line in open(sys.argv[1]):
    *fields, command = line.split(maxsplit=5)
    scheduler.add_job(subprocess.run, CronTrigger.from_crontab(" ".join(fields)), [command], {"shell": True})
scheduler.start()
print(time.perf_counter() - start)
"""


def start_up():
    commands = {
        "ontick": ["-m", "ontick", "next", "*/15 9-17 * * mon-fri"],
        "a croniter script": ["-c", CRONITER],
        "click": ["-c", "import click"],
    }
    best = dict.fromkeys(commands, float("inf"))
    with tempfile.TemporaryDirectory() as cache:  # with bytecode, as pip leaves a package
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        for name in [*commands] * 15:
            start = time.perf_counter()
            subprocess.run([sys.executable, *commands[name]], check=True, stdout=subprocess.DEVNULL, env=env)
            best[name] = min(best[name], (time.perf_counter() - start) * 1000)
    ours, floor = best.pop("ontick"), best.pop("click")
    yield Result("`ontick next`, from start to exit", "ms", ours, best, "under 100 ms", ours < 100)
    yield detail(Result("of which starting Python and importing click", "ms", floor))


def crontab(lines):
    pick = random.Random(lines)
    hours = [hour for hour in range(24) if (hour - time.localtime().tm_hour) % 24 > 1]
    days = ["* * *", "* * *", "* * mon-fri", "1 * *", "1,15 */3 *", "* * sun"]
    return "".join(
        f"{pick.randrange(60)} {pick.choice(hours)} {pick.choice(days)} echo tenant {line} > /dev/null 2>&1\n"
        for line in range(lines)
    )


def seconds(script, *arguments):
    return float(subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)]))


def load(lines, rounds):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "crontab")
        path.write_text(crontab(lines))
        ours, peer = (
            min(seconds(each, path, lines) for _ in range(rounds)) for each in (ONTICK, APSCHEDULER)
        )
    target = ("5x APScheduler", peer >= 5 * ours) if lines == 10_000 else ()
    return Result(f"load and start a crontab of {lines:,} lines", "s", ours, {"APScheduler": peer}, *target)


def measure():
    yield from start_up()
    yield load(10_000, 3)
