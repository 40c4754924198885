"""Records what systemd or croniter makes of random schedules, for test_dialects.py.

    python -m tests.schedule.record_dialects systemd|croniter [COUNT]

It needs `systemd-analyze` or croniter, and also prints each schedule that ontick reads otherwise. The files
here are from systemd 252 and croniter 8.0.
"""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from random import Random

from ontick import CronError, CronTime

START = datetime(2027, 1, 1, tzinfo=UTC)
RUNS = 6
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def first_runs(text, dialect, seed):
    """ontick's first runs in UTC, as seconds since the epoch; None if it refuses the text."""
    try:
        cron_time = CronTime.from_dialect(text, dialect, "UTC", seed=seed)
    except CronError:
        return None
    return [int(run.timestamp()) for run in islice(cron_time.iter_from(START), RUNS)]


def some_items(random, make):
    return ",".join(make() for _ in range(random.choice([1, 1, 1, 2, 3])))


def systemd_text(random):
    def component(low, high, star=0.3):
        def item():
            first, last = sorted(random.randint(low, high + (random.random() < 0.05)) for _ in range(2))
            step = random.randint(1, (high - low) // 3)
            return random.choice(
                [f"{first}", f"{first:02}", f"{first}..{last}", f"{first}/{step}", f"{first}..{last}/{step}"]
            )

        return "*" if random.random() < star else some_items(random, item)

    def weekday():
        first, last = sorted(random.sample(range(7), 2))
        return random.choice(
            [DAYS[first].title(), "Friday", f"{DAYS[first]}..{DAYS[last]}", "Mon-Wed", "Sat..Sun"]
        )

    year = random.choice(["", "*-", "*-", "*-", "28-", "2027..2029-", "2028,2031-", "2026/3-"])
    date = random.choice([f"-{component(1, 31)}"] * 3 + [f"~{component(1, 20)}"])
    time = f"{component(0, 23)}:{component(0, 59, 0.1)}{random.choice(['', '', ':' + component(0, 59)])}"
    parts = [some_items(random, weekday), f"{year}{component(1, 12, 0.6)}{date}", time]
    return (
        " ".join(part for part, odds in zip(parts, (0.4, 0.7, 0.8), strict=True) if random.random() < odds)
        or "daily"
    )


def systemd_runs(text, seed):
    command = [
        "systemd-analyze",
        "calendar",
        f"--base-time=@{START.timestamp():.0f}",
        f"--iterations={RUNS}",
        text,
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TZ": "UTC"})
    if done.returncode:
        return None
    moments = re.findall(r"(?:elapse|#\d+): \w+ (\S+ \S+) UTC", done.stdout)
    return [int(datetime.fromisoformat(f"{moment}Z").timestamp()) for moment in moments]


def croniter_text(random):
    def field(low, high, star, *own):
        def item():
            first, last, step = (
                random.randint(low, high),
                random.randint(low, high),
                random.randint(1, high + 2),
            )
            forms = [
                first,
                first,
                f"{first}-{last}",
                f"*/{step}",
                f"{first}/{step}",
                f"{first}-{last}/{step}",
            ]
            return str(random.choice(forms))

        if random.random() < star:
            return "*"
        if random.random() < 0.3:
            return random.choice(["H", "H/4", f"H({low}-{high})", f"H({low + 1}-{high})/3", *own])
        return some_items(random, item)

    fields = [
        field(0, 59, 0.1),
        field(0, 23, 0.2),
        field(1, 31, 0.5, "?", "L", "1,L", "25-L", "31-l", "15W", "w1", "1-31", "*/1", "*,5"),
        field(1, 12, 0.6, "nov-feb", "JAN-jan", "mar/4", "apr-jan/3"),
        field(0, 7, 0.4, "?", "L5", "l7", "mon#2", "1-3#1", "fri-mon#5", "7#1,L2", "0-7", "sat-sun", "1,5#2"),
        field(0, 59, 0.1),
        random.choice(["*", "2028", "2027-2029", "2028,2031", "*/4"]),
    ]
    if random.random() < 0.05:
        return random.choice(["@yearly", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"])
    return " ".join(fields[: random.choice([5, 5, 6, 7])])


def croniter_runs(text, seed):
    from croniter import CroniterBadCronError, CroniterBadDateError, croniter

    runs = []
    try:
        schedule = croniter(text, START, hash_id=seed, max_years_between_matches=400)
        while len(runs) < RUNS:
            runs.append(int(schedule.get_next()))
    except CroniterBadDateError:
        pass
    except CroniterBadCronError:
        return None
    return runs


SYSTEMS = {"systemd": (systemd_text, systemd_runs), "croniter": (croniter_text, croniter_runs)}


def record(dialect, count=400):
    make_text, their_runs = SYSTEMS[dialect]
    random = Random(1)
    with Path(__file__).with_name(f"{dialect}_vectors.jsonl").open("w", encoding="utf-8") as file:
        for number in range(int(count)):
            text, seed = make_text(random), f"job-{number}"
            theirs, ours = their_runs(text, seed), first_runs(text, dialect, seed)
            print(json.dumps([text, seed, theirs]), file=file)
            if theirs != ours:
                print(f"{text!r} with {seed}: {dialect} has {theirs}, and ontick {ours}")


if __name__ == "__main__":
    record(*sys.argv[1:])
