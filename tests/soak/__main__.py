"""The soak: `python -m tests.soak [MINUTES]`, for a minute or more.

Three processes share a PostgreSQL store, with jobs due every second and a stream of enqueued work. Two are
deployed, killed, poisoned and cut off in turn, and the database crashes halfway. The third lives
throughout, and is the one whose memory, threads and descriptors are watched. At the end the database is
restored to the moment of its crash, and work must go on.
"""

import sys
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

import psutil
import psycopg

from ontick import Scheduler
from tests.postgres import Cluster
from tests.soak import ledger
from tests.soak.fleet import Fleet
from tests.soak.proxy import Proxy
from tests.soak.worker import POSTPONEMENT, RATE, workload

SAMPLE_EVERY = 5
LEVEL_AFTER = 10  # minutes. In a shorter soak, history is still filling up.
ROUND = 180  # seconds, in which each of these happens at its time. A shorter soak has one shorter round.
EVENTS = {5: "long", 10: "deploy", 20: "deploy", 30: "silence", 55: "kill", 110: "poison", 170: "deploy"}
ENQUEUED = {"plain": 10, "locked": 2, "postponing": 2}  # a second
KEYS = ("a", "b", "a")  # Each second has a request with each of these.
BURST_EVERY, BURST = 10, 7 * RATE  # of the task that has a rate
# What each measure may gain between the second quarter of the run and the last, on top of a tenth.
SLACK = {
    "memory, MB": 2,
    "threads": 10,
    "descriptors": 10,
    "connections": 5,
    "history rows": 0,
    "tables, MB": 1,
}


class Attempt(NamedTuple):
    run: str
    job: str
    reason: str
    first: int
    last: int
    number: int
    outcome: str
    is_final: bool


def query(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchall()


def copy_history(url, history):
    """Read it before it is pruned."""
    statement = """
        SELECT id, CAST(run AS text), job, reason, scheduled_at / 1000000, last_scheduled_at / 1000000,
            attempt, outcome, is_final IS NOT false
        FROM ontick_runs
    """
    rows = query(url, statement)
    history.update((row[0], Attempt(*row[1:])) for row in rows)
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
    history, samples, enqueued, keyed = {}, [], {}, []
    with (
        Cluster(fsync="on") as cluster,
        Proxy(cluster.directory / ".s.PGSQL.5432") as proxy,
        Fleet(cluster, proxy) as fleet,
    ):
        url, book = cluster.url(), ledger.Ledger(cluster.directory / "ledger")
        admin = Scheduler(store=url)

        def enqueue(task, count=1):
            tokens = [f"{task}-{len(enqueued) + n}" for n in range(count)]
            ids = admin.enqueue_many(task, [{"token": token} for token in tokens])
            enqueued.update(zip(ids, tokens, strict=True))

        def enqueue_with(key):
            asked_at = time.time()
            run = admin.enqueue("keyed", {"token": f"keyed-{key}"}, key=key)
            enqueued[run.id] = f"keyed-{key}"
            keyed.append((run.id, asked_at))

        def wait_for(condition, seconds):
            deadline = time.monotonic() + seconds
            while not condition():
                assert time.monotonic() < deadline, admin.in_progress()
                fleet.supervise()
                time.sleep(0.5)

        wait_for(lambda: len(admin.processes()) == 3 and admin.history(), 60)
        first, length = int(time.time()) + 1, int(minutes * 60)
        round_length = min(ROUND, length)
        events = {second * round_length // ROUND: event for second, event in EVENTS.items()}
        for second in range(1, length + 1):
            time.sleep(max(first + second + 0.1 - time.time(), 0))  # while ticks are running
            fleet.supervise()
            for task, count in ENQUEUED.items():
                enqueue(task, count)
            for key in KEYS:
                enqueue_with(key)
            if second % BURST_EVERY == 1:
                enqueue("rated", BURST)
            if (event := events.get(second % round_length)) in ("long", "poison"):
                enqueue(event)
            elif event:
                getattr(fleet, event)()
            if second == length // 2:
                fleet.crash_the_database()
            if second % SAMPLE_EVERY == 0:
                samples.append(sample(url, psutil.Process(fleet.processes[0].pid), history))
        last = int(time.time()) - 1
        for job in admin.jobs:
            admin.pause(job.name)
        # A pause holds back retries, so those of the jobs are left waiting.
        wait_for(
            lambda: copy_history(url, history) and all(map(is_held_back, admin.in_progress(limit=10_000))),
            180,
        )
        held_back = {run.id for run in admin.in_progress(limit=10_000)}
        copy_history(url, history)
        entries, noticed = book.by_run(), fleet.noticed_a_silence()

        fleet.restore_the_database()
        reused = carry_on_after_a_restore(admin, wait_for) & {attempt.run for attempt in history.values()}
        fleet.stop()

    print(f"{minutes:g} minutes:", ", ".join(f"{count} {what}" for what, count in fleet.counts.items()))
    attempts = defaultdict(list)
    for _, attempt in sorted(history.items()):
        attempts[attempt.run].append(attempt)
    problems = [
        *check_ticks(history.values(), workload(url, book), range(first, last), held_back),
        *check_enqueued(enqueued, attempts, entries),
        *ledger.audit({id: entries[id] for id in entries.keys() - held_back}, attempts, fleet.is_excused),
        *ledger.overlaps(ledger.events_of(entries, "locked"), fleet.is_excused),
        *check_keys(entries, keyed, fleet.is_excused),
        *ledger.beyond_the_rate(ledger.events_of(entries, "rated"), RATE),
        *ledger.back_too_soon(
            {id: mine for id, mine in entries.items() if not fleet.is_excused(mine[0])}, POSTPONEMENT
        ),
        *(f"the id {id} was used again after the restore" for id in reused),
        *([] if noticed else ["no silent connection was logged"]),
    ]
    growth = check_flat(samples)
    return problems + growth if minutes >= LEVEL_AFTER else problems


def carry_on_after_a_restore(admin, wait_for):
    """Wait until every job has ticked again, and new work has been done. Returns the ids of those runs."""
    restored_at = datetime.now(UTC)
    ids = set(admin.enqueue_many("plain", [{"token": "restored"}] * 50))
    wait_for(lambda: all(admin.get_run(id).outcome == "succeeded" for id in ids), 90)
    names = {job.name for job in admin.jobs}

    def have_all_ticked():
        for run in admin.history(limit=2000):
            if run.scheduled_at > restored_at and run.started_at:
                names.discard(run.job)
                ids.add(run.id)
        return not names

    wait_for(have_all_ticked, 90)
    return ids


def check_keys(entries, requests, is_excused):
    """Runs with one key go one at a time, and no request is lost in a run that had already begun."""
    events = ledger.events_of(entries, "keyed")
    problems = ledger.lost_in_a_merge(entries, requests)
    for token in {each.token for each in events}:
        problems += ledger.overlaps([each for each in events if each.token == token], is_excused)
    print(f"{len(requests):,} requests with a key became {len({id for id, _ in requests}):,} runs")
    return problems


def is_held_back(run):
    return run.reason != "enqueue" and run.state == "waiting" and run.attempt > 1


def is_in_order(attempts, *, is_over=True):
    """They are numbered from one, a fault or a postponement leads to each, and only the last is final."""
    return (
        [attempt.number for attempt in attempts] == list(range(1, len(attempts) + 1))
        and {attempt.outcome for attempt in attempts[:-1]} <= {"failed", "abandoned", "postponed"}
        and [attempt.is_final for attempt in attempts] == [False] * (len(attempts) - 1) + [is_over]
    )


def check_ticks(history, jobs, seconds, held_back):
    """Every due tick has ended once, and none was given up for a neighbour's crashes."""
    ticks = defaultdict(list)
    for attempt in history:
        for second in range(attempt.first, attempt.last + 1):
            ticks[attempt.job, second].append(attempt)
    problems, endings = [], Counter()
    for name, _, _ in jobs:
        mine = Counter()
        for second in seconds:
            attempts = sorted(ticks[name, second], key=lambda attempt: attempt.number)
            is_over = not (attempts and attempts[-1].run in held_back)
            if not is_in_order(attempts, is_over=is_over) or (
                is_over and attempts[-1].outcome == "abandoned"
            ):
                problems.append(f"{name} at {second}: {attempts}")
            mine.update(attempt.outcome for attempt in attempts if attempt.is_final)
            endings["run again after being abandoned"] += any(a.outcome == "abandoned" for a in attempts[:-1])
        if mine[name.partition("-")[0]] < len(seconds) / 8:
            problems.append(f"{name} seldom ended as it should: {dict(mine)}")
        endings += mine
    print(
        f"{len(jobs) * len(seconds):,} ticks due:",
        ", ".join(f"{n:,} {what}" for what, n in endings.most_common()),
    )
    return problems


def check_enqueued(enqueued, attempts, entries):
    """Every enqueued run has succeeded with its own payload, but for the poison, which is given up."""
    problems = []
    for id, token in enqueued.items():
        outcome = "abandoned" if token.startswith("poison") else "succeeded"
        tokens = {entry.token for entry in entries.get(id, ()) if entry.event != "handled"}
        if not is_in_order(attempts[id]) or attempts[id][-1].outcome != outcome or tokens != {token}:
            problems.append(f"{token}: {attempts[id]}, with {tokens}")
    tasks = Counter(token.partition("-")[0] for token in enqueued.values())
    print(f"{len(enqueued):,} runs enqueued:", ", ".join(f"{n:,} {task}" for task, n in tasks.most_common()))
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
