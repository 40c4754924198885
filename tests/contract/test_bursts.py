"""A burst queues. These need real threads."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from ontick import JobConfig
from tests.contract.support import NEVER, Crowd
from tests.support import wait_until


def crowded_tick(crowd, gate, kind):
    def function(tenant=None):
        with crowd.joined():
            gate.wait()

    async def coroutine(tenant=None):
        with crowd.joined():
            while not gate.is_set():
                await asyncio.sleep(0.005)

    return function if kind == "function" else coroutine


def assert_limited(scheduler, crowd, gate, limit, total):
    wait_until(lambda: crowd.now >= limit)
    time.sleep(0.1)  # for any more to begin
    gate.set()
    wait_until(lambda: len(scheduler.history(limit=1000, outcome="succeeded")) == total)
    assert (crowd.most, crowd.left) == (limit, total)


@pytest.mark.parametrize("kind", ["function", "coroutine"])
def test_twenty_runs_of_a_task_are_under_way_however_they_were_made(place, gate, kind):
    scheduler, crowd = place.scheduler(), Crowd()
    scheduler.task("sync")(crowded_tick(crowd, gate, kind))
    for tenant in range(25):
        scheduler.register(JobConfig(datetime.now(UTC), task="sync", payload={"tenant": tenant}))
    scheduler.enqueue_many("sync", [None] * 25)
    scheduler.start()
    assert_limited(scheduler, crowd, gate, 20, 50)


@pytest.mark.parametrize(
    "wrap", [partial, lambda tick, tenant: lambda: tick(tenant)], ids=["partial", "lambda"]
)
def test_a_function_is_limited_however_it_is_wrapped(place, gate, wrap):
    scheduler, crowd, soon = place.scheduler(), Crowd(), datetime.now(UTC) + timedelta(seconds=0.1)
    for tenant in range(50):
        scheduler.add(soon, wrap(crowded_tick(crowd, gate, "function"), tenant), name=f"tenant-{tenant}")
    scheduler.start()
    assert_limited(scheduler, crowd, gate, 20, 50)


@pytest.mark.parametrize("concurrency", [2, 30])
def test_concurrency_sets_the_limit(place, gate, concurrency):
    scheduler, crowd = place.started(), Crowd()
    scheduler.task("sync", concurrency=concurrency)(crowded_tick(crowd, gate, "function"))
    scheduler.enqueue_many("sync", [None] * 40)
    assert_limited(scheduler, crowd, gate, concurrency, 40)


def test_coroutines_count_against_worker_count(place, gate):
    scheduler, crowd = place.started(worker_count=5), Crowd()
    for kind in ("coroutine", "function"):
        scheduler.task(kind)(crowded_tick(crowd, gate, kind))
        scheduler.enqueue_many(kind, [None] * 20)
    assert_limited(scheduler, crowd, gate, 5, 40)


def test_a_task_at_its_limit_holds_up_no_other(place, gate):
    scheduler, crowd = place.started(worker_count=3), Crowd()
    scheduler.task("slow", concurrency=2)(crowded_tick(crowd, gate, "function"))
    scheduler.task("quick")(lambda: None)
    scheduler.enqueue_many("slow", [None] * 50)
    wait_until(lambda: crowd.now == 2)
    run = scheduler.enqueue("quick")
    wait_until(lambda: scheduler.get_run(run.id).outcome == "succeeded")
    assert [run.state for run in scheduler.in_progress(limit=4)] == [
        "running",
        "running",
        "waiting",
        "waiting",
    ]


def test_runs_that_share_a_lock_never_meet(place):
    crowd, order = Crowd(), []

    def work(number):
        with crowd.joined():
            order.append(number)
            time.sleep(0.002)

    schedulers = [place.started() for _ in range(3 if place.url else 1)]
    for scheduler in schedulers:
        scheduler.task(work, lock="db")
    schedulers[0].enqueue_many(work, [{"number": number} for number in range(30)])
    wait_until(lambda: crowd.left == 30)
    assert (crowd.most, order) == (1, list(range(30)))


def test_sql_ticks_on_one_duckdb_file_all_succeed(place, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect(tmp_path / "data.duckdb") as connection:
        connection.execute("CREATE TABLE visits (tenant integer)")
    scheduler, url = place.started(), f"duckdb:///{tmp_path}/data.duckdb"
    for tenant in range(4):
        scheduler.add(
            NEVER, {"sql": "INSERT INTO visits VALUES (1)", "database": url}, name=f"write-{tenant}"
        )
        scheduler.add(
            NEVER, {"sql": "FROM visits", "database": f"{url}?access_mode=read_only"}, name=f"read-{tenant}"
        )
    for job in scheduler.jobs:
        scheduler.trigger(job.name)
    wait_until(lambda: len(scheduler.history()) == 8)
    assert [run.error for run in scheduler.history()] == [None] * 8


def test_sql_ticks_on_one_server_stay_within_its_connections(place, cluster):
    import psycopg

    with psycopg.connect(cluster.url(), autocommit=True) as admin:
        admin.execute("DROP ROLE IF EXISTS tenant; CREATE ROLE tenant LOGIN CONNECTION LIMIT 30")
    scheduler = place.scheduler(allow_stored_commands=True)
    tick = {"sql": "SELECT pg_sleep(0.3)", "database": cluster.url(user="tenant")}
    for tenant in range(25):
        scheduler.add(datetime.now(UTC), tick, name=f"declared-{tenant}")
        scheduler.register(JobConfig(datetime.now(UTC), tick, name=f"registered-{tenant}"))
    scheduler.start()
    wait_until(lambda: len(scheduler.history()) == 50)
    assert [run.error for run in scheduler.history()] == [None] * 50
