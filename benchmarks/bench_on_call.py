"""How soon the questions of someone on call are answered from a large store, in Python and by the command.

The store has 100,000 jobs with a million runs between them, a task with a million finished runs and a
million that wait, a task that has failed 100,000 times, and 100,000 runs that wait for a lock. For the
commands it has 100,000 more jobs.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import closing

from benchmarks.harness import milliseconds, scaled
from benchmarks.report import Result
from ontick import JobConfig, Scheduler
from ontick.store.db.database import Database
from tests.postgres import Cluster

JOBS, RUNS = scaled(100_000), scaled(1_000_000)
TENANT = "tenant-77"
NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d) "

# Jobs and waiting runs are copies of one that the API made.
COPY_JOB = """
    INSERT INTO {jobs} (
        name, folded, need, task, queue, priority, timing, config, paused, next_due, history_from
    )
    SELECT :prefix || n, :prefix || n,
        need, task, queue, priority, timing, config, paused, next_due, history_from
    FROM numbers, {jobs} WHERE name = 'first'
"""
COPY_WAITING = """
    INSERT INTO {queue} (
        job, reason, lane, state, lock, priority, size, scheduled_at, run_at, since, timing, payload
    )
    SELECT job, reason, lane, :state, lock, priority, size, scheduled_at, run_at + n, since, timing, payload
    FROM numbers, {queue} WHERE id = :id
"""
# A run a second, up to now. The task `broken` failed first; then the jobs' runs alternate with `mail`'s.
ADD_FINISHED = f"""
    INSERT INTO {{runs}} (
        run, job, reason, scheduled_at, last_scheduled_at, started_at, finished_at, attempt, host, timing,
        outcome, error
    )
    SELECT 10000000 + n, job, CASE WHEN job IN ('broken', 'mail') THEN 'enqueue' ELSE 'schedule' END,
        at, at, at, at + 1000, 1, 'web-1:7',
        CASE WHEN job IN ('broken', 'mail') THEN :options ELSE :timing END,
        CASE WHEN fails THEN 'failed' ELSE 'succeeded' END, CASE WHEN fails THEN 'KeyError: 7' END
    FROM (
        SELECT n, :now - CAST({JOBS + 2 * RUNS} - n AS bigint) * 1000000 AS at,
            n <= {JOBS} OR n % 14 = 0 AS fails,
            CASE WHEN n <= {JOBS} THEN 'broken' WHEN n % 2 = 1 THEN 'mail'
                ELSE 'tenant-' || (n / 2 % {JOBS} + 1) END AS job
        FROM numbers
    ) AS each
"""
ADD_FAILURES = """
    INSERT INTO {failures} (job, since, latest, given_up, rerun, is_task, error)
    SELECT 'tenant-' || n, :now, :now, 1, 0, false, 'KeyError: 7' FROM numbers
"""


def seed(url):
    scheduler = Scheduler(store=url)
    for task in ("mail", "sync", "broken", "report"):
        scheduler.task(task)(lambda **payload: None)
    scheduler.start()  # which makes the tasks known to the store
    scheduler.stop()
    scheduler.register(JobConfig("0 3 * * *", name="first", task="report", payload={"tenant": 7}))
    ready, holder = scheduler.enqueue("mail", {"to": 7}), scheduler.enqueue("sync", lock="ledger")
    with closing(Database(url)) as database, database.transaction("schema") as tx:
        timing = tx.value("SELECT timing FROM {jobs}")
        tx.run(NUMBERS % JOBS + COPY_JOB, prefix="tenant-")
        tx.run(NUMBERS % RUNS + COPY_WAITING, id=int(ready.id), state="ready")
        tx.run(NUMBERS % JOBS + COPY_WAITING, id=int(holder.id), state="locked_out")
        tx.run(NUMBERS % (JOBS + 2 * RUNS) + ADD_FINISHED, now=tx.now, timing=timing, options="{}")
        tx.run(NUMBERS % (JOBS // 20) + ADD_FAILURES, now=tx.now)
        if tx.is_postgres:  # as autovacuum would have
            tx.run("ANALYZE")


def queries(scheduler):
    last = scheduler.history(TENANT, 1)[0]
    yield "in_progress()", scheduler.in_progress
    yield "problems()", scheduler.problems
    yield "count_jobs()", scheduler.count_jobs
    yield "get_run(id)", lambda: scheduler.get_run(last.id)
    yield "history(before=run)", lambda: scheduler.history(before=last)
    yield "history(before=date)", lambda: scheduler.history(before=last.finished_at)
    yield "job.last_success", lambda: scheduler.get(TENANT).last_success
    yield "job.last_date()", lambda: scheduler.get(TENANT).last_date()
    yield "job.is_callback_running", lambda: scheduler.get(TENANT).is_callback_running
    yield (
        "backfill(dry_run=True)",
        lambda: scheduler.backfill(TENANT, "2020-01-01", "2021-01-01", dry_run=True),
    )
    for name in (TENANT, "mail", "sync", "typo"):
        yield f"in_progress({name!r})", lambda name=name: scheduler.in_progress(name)
    filters = [{}, {"since": "1h"}, {"since": "90d"}, {"before": last.finished_at}]
    for name in (None, TENANT, "mail", "broken", "typo"):
        for outcome in (None, "succeeded", "failed", "timed_out"):
            for times in filters:
                options = {"name": name, "outcome": outcome, **times}
                yield describe("history", options), lambda options=options: scheduler.history(**options)
    for options in (
        {},
        {"offset": JOBS - 100},
        {"search": "typo"},
        {"search": "Tenant-9999"},
        {"queue": "typo"},
        {"order": "next_run"},
        *({"state": state} for state in ("active", "paused", "finished", "orphaned")),
    ):
        yield describe("find_jobs", options), lambda options=options: scheduler.find_jobs(**options)


def describe(method, options):
    given = (
        f"{key}={value!r}" if key != "before" else "before=date" for key, value in options.items() if value
    )
    return f"{method}({', '.join(given)})"


COMMANDS = [
    "ps",
    "ps sync",
    "jobs list",
    "jobs list typo",
    f"jobs list --offset {2 * JOBS - 100}",
    "history",
    "history typo",
    "history mail --outcome failed --since 7d",
    f"logs {TENANT}",
    "logs mail",
    f"backfill {TENANT} 2020-01-01 2021-01-01 --dry-run",
]


# A process's peak memory starts at that of its parent, so a small one starts the command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def seconds_and_megabytes(command, url, cache):
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache, "ONTICK_STORE": url}
    launch = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "ontick", *command.split()]
    costs = []
    for _ in range(3):
        code, seconds, peak = map(float, subprocess.check_output(launch, env=env).split())
        assert code == (2 if command == "history typo" else 0), command
        costs.append((seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)))
    return min(costs)


def on(store, url, cache):
    seed(url)
    times = {name: milliseconds(query) for name, query in queries(Scheduler(store=url))}
    name = max(times, key=times.get)
    work = f"{store}: the slowest of {len(times)} queries, `{name}`"
    yield Result(work, "ms", times[name], target="under 100 ms", met=times[name] < 100)
    with closing(Database(url)) as database, database.transaction("schema") as tx:
        tx.run(NUMBERS % JOBS + COPY_JOB, prefix="further-")
    costs = {command: seconds_and_megabytes(command, url, cache) for command in COMMANDS}
    for index, (most, unit, limit) in enumerate([("slowest", "s", 1), ("largest", "MB", 100)]):
        cost, command = max((cost[index], command) for command, cost in costs.items())
        work = f"{store}: the {most} of {len(costs)} commands, `ontick {command}`"
        yield Result(work, unit, cost, target=f"under {limit} {unit}", met=cost < limit)


def measure():
    with tempfile.TemporaryDirectory() as directory:
        yield from on("SQLite", f"sqlite:///{directory}/jobs.db", directory)
        with Cluster() as cluster:
            yield from on("PostgreSQL", cluster.new_database(), directory)
