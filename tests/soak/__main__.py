"""The soak: `python -m tests.soak [MINUTES]`.

Three processes share a PostgreSQL store. Two of them are killed in turn, and the database crashes halfway.
The third lives throughout, and is the one whose memory, threads and descriptors are watched.
"""

import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import psutil
import psycopg

from ontick import Scheduler
from tests.postgres import Cluster
from tests.soak.worker import workload
from tests.support import wait_until

SAMPLE_EVERY, KILL_EVERY = 5, 90
# What each measure may gain between the second quarter of the run and the last, on top of a tenth.
SLACK = {
    "memory, MB": 2,
    "threads": 10,
    "descriptors": 10,
    "connections": 5,
    "history rows": 0,
    "tables, MB": 1,
}


def query(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchall()


def copy_history(url, history):
    """Read it before it is pruned."""
    rows = query(url, "SELECT id, job, scheduled_at, last_scheduled_at, attempt, outcome FROM ontick_runs")
    history.update((row[0], row[1:]) for row in rows)
    return len(rows)


def sample(url, process, history):
    [(connections, size)] = query(
        url,
        "SELECT (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'), "
        "sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
    )
    memory = process.memory_info().rss / 1e6
    values = (
        memory,
        process.num_threads(),
        process.num_fds(),
        connections,
        copy_history(url, history),
        int(size) / 1e6,
    )
    return dict(zip(SLACK, values, strict=True))


def soak(minutes):
    history, samples, kills = {}, [], 0
    with Cluster(fsync="on") as cluster, ExitStack() as stack:
        url = cluster.url()

        def start():
            command = [sys.executable, "-m", "tests.soak.worker", url, cluster.directory / "workers.log"]
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
            return process

        processes = [start() for _ in range(3)]
        admin = Scheduler(store=url)
        wait_until(admin.history, 60)
        first = int(time.time()) + 1
        steps = int(minutes * 60 / SAMPLE_EVERY)
        for step in range(1, steps + 1):
            time.sleep(max(first + step * SAMPLE_EVERY + 0.1 - time.time(), 0))  # while ticks are running
            if step % (KILL_EVERY // SAMPLE_EVERY) == 0:
                kills += 1
                processes[1 + kills % 2].kill()
                processes[1 + kills % 2] = start()
            if step == steps // 2:
                cluster.stop("immediate")
                time.sleep(15)
                cluster.start()
            samples.append(sample(url, psutil.Process(processes[0].pid), history))
        last = int(time.time()) - 1
        for job in admin.jobs:
            admin.pause(job.name)
        wait_until(lambda: query(url, "SELECT count(*) FROM ontick_queue") == [(0,)], 60)
        for process in processes:
            process.terminate()
        assert [process.wait(60) for process in processes] == [0, 0, 0]
        copy_history(url, history)
    print(f"{minutes:g} minutes, {kills} kills, one crash of the database")
    return reconcile(history.values(), workload(url), range(first, last)) + check_flat(samples)


def reconcile(runs, jobs, seconds):
    """Every due tick has attempts numbered from one, each once, and only a fault leads to another."""
    ticks = defaultdict(list)
    for job, first, last, attempt, outcome in runs:
        for second in range(first // 10**6, last // 10**6 + 1):
            ticks[job, second].append((attempt, outcome))
    problems, endings = [], Counter()
    for name, _, _ in jobs:
        mine = Counter()
        for second in seconds:
            attempts = sorted(ticks[name, second])
            numbered = [number for number, _ in attempts] == list(range(1, len(attempts) + 1))
            repeated = {outcome for _, outcome in attempts[:-1]}
            if (
                not (attempts and numbered and repeated <= {"failed", "abandoned"})
                or attempts[-1][1] == "abandoned"
            ):
                problems.append(f"{name} at {second}: {attempts}")
            mine.update(outcome for _, outcome in attempts[-1:])
            endings["run again after being abandoned"] += "abandoned" in repeated
        if mine[name.partition("-")[0]] < len(seconds) / 4:
            problems.append(f"{name} seldom ended as it should: {dict(mine)}")
        endings += mine
    print(
        f"{len(jobs) * len(seconds):,} ticks due:",
        ", ".join(f"{n:,} {what}" for what, n in endings.most_common()),
    )
    return problems


def check_flat(samples):
    quarter = len(samples) // 4
    problems = []
    print("\n| Highest in each quarter | 1 | 2 | 3 | 4 |\n|---|---|---|---|---|")
    for measure, slack in SLACK.items():
        peaks = [max(each[measure] for each in samples[n * quarter : (n + 1) * quarter]) for n in range(4)]
        print(f"| {measure} |", " | ".join(f"{round(peak, 1):,}" for peak in peaks), "|")
        if peaks[3] > peaks[1] * 1.1 + slack:
            problems.append(f"{measure} grew: {peaks}")
    return problems


if __name__ == "__main__":
    found = soak(float(sys.argv[1]) if len(sys.argv) > 1 else 20)
    sys.exit("\n".join(found[:50]) or None)
