"""Many real processes on one store, and what happens when they or the database fail."""

import os
import signal
import socket
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

import pytest

from tests.store.conftest import Store
from tests.store.fleet import Fleet
from tests.store.pgbouncer import pooling
from tests.support import run_python, wait_until


def test_four_schedulers_share_200_jobs_a_second_through_a_rolling_deploy(store, tmp_path):
    with Fleet(store, tmp_path / "book", jobs=200) as fleet:
        old = fleet.start(4)
        fleet.run_for(3)
        for process in old[:2]:
            fleet.start()
            fleet.stop(process)
        fleet.run_for(1)
        history = fleet.finish()
    assert fleet.audit(history) == set()
    assert len(Counter(tick[3] for tick in fleet.ticks())) >= 4
    assert sum(run.outcome == "succeeded" for run in history) >= 200 * 5


def test_what_a_killed_process_was_running_is_run_again(store, tmp_path):
    with Fleet(store, tmp_path / "book", jobs=20, seconds=0.9, lease="3s") as fleet:
        [victim] = fleet.start(seconds=60)
        fleet.wait_for_tick_in(victim)
        fleet.start(2)
        victim.kill()
        fleet.processes.remove(victim)
        wait_until(lambda: any(tick[2] == 2 for tick in fleet.ticks()), 60)
        history = fleet.finish()
    lost = {tick[:3] for tick in fleet.ticks() if tick[3] == victim.pid}
    assert lost <= fleet.audit(history)
    assert any(run.outcome == "abandoned" and run.host.endswith(f":{victim.pid}") for run in history)


def test_a_process_frozen_past_its_lease_is_replaced_and_then_rejoins(store, tmp_path):
    with Fleet(store, tmp_path / "book", jobs=20, seconds=2, lease="3s") as fleet:
        frozen, _ = fleet.start(2)
        fleet.wait_for_tick_in(frozen)
        with store.engine.begin() as connection:
            if not store.is_postgres:  # frozen while writing to SQLite, it would lock everyone out
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            frozen.send_signal(signal.SIGSTOP)
        wait_until(lambda: any(tick[2] == 2 for tick in fleet.ticks()), 60)
        frozen.send_signal(signal.SIGCONT)
        fleet.wait_for_tick_in(frozen)
        history = fleet.finish()
    assert fleet.audit(history)
    assert "lost its claims" in (tmp_path / "book.log").read_text()


@pytest.mark.parametrize("past_the_lease", [False, True])
def test_work_resumes_by_itself_after_postgres_restarts(new_cluster, tmp_path, past_the_lease):
    with new_cluster() as cluster:
        store = Store(cluster.url())
        with Fleet(
            store, tmp_path / "book", jobs=50, seconds=0.5, lease="3s" if past_the_lease else "30s"
        ) as fleet:
            fleet.start(2)
            fleet.run_for(1)
            cluster.stop("immediate")
            log = tmp_path / "book.log"
            wait_until(lambda: "No tick will start" in log.read_text())
            began = len(fleet.ticks())
            if past_the_lease:
                with pytest.raises(AssertionError):
                    wait_until(lambda: len(fleet.ticks()) > began + 100, 6)
            cluster.start()
            fleet.run_for(3)
            history = fleet.finish()
        store.close()
    abandoned = fleet.audit(history)
    assert past_the_lease or not abandoned
    assert "The store works again" in log.read_text()


def test_schedulers_work_behind_pgbouncer_in_transaction_mode(cluster, postgres_url, tmp_path):
    with pooling(cluster, 6432):
        store = Store(postgres_url)
        store.url += "&port=6432"
        with Fleet(store, tmp_path / "book", jobs=50) as fleet:
            fleet.start(3)
            fleet.run_for(2)
            history = fleet.finish()
        store.close()
    assert fleet.audit(history) == set()
    assert "No tick will start" not in (tmp_path / "book.log").read_text()


@pytest.mark.parametrize("parent_runs", [False, True])
def test_forked_children_join_with_identities_of_their_own(store, parent_runs):
    script = """
        import os, sys, time
        from ontick import Scheduler
        scheduler = Scheduler(store=sys.argv[1])
        for number in range(10):
            scheduler.add("@every 100ms", time.time, name=f"job-{number}")
        scheduler.history()
        if sys.argv[2] == "True":
            scheduler.start()
        children = []
        for _ in range(2):
            if not (child := os.fork()):
                assert not scheduler.status().running
                with scheduler:
                    while not any(run.host.endswith(f":{os.getpid()}") for run in scheduler.history()):
                        time.sleep(0.05)
                sys.exit()
            children.append(child)
        print(*(os.waitpid(child, 0)[1] for child in children))
        scheduler.stop()
    """
    result = run_python(script, store.url, parent_runs, timeout=90)
    assert result.stdout == "0 0\n", result.stderr
    assert "No tick will start" not in result.stderr
    history = store.scheduler().history(limit=10**6)
    assert len({run.host for run in history}) >= 2
    assert len({(run.job, run.scheduled_at) for run in history}) == len(history)
    assert store.count("workers") == 0


def test_exiting_without_stop_gives_the_running_tick_to_the_next_process(store):
    script = """
        import sys, time
        from ontick import Scheduler
        scheduler = Scheduler(store=sys.argv[1])
        job = scheduler.add("0 0 29 2 *", lambda: time.sleep(60), name="long", run_on_init=True)
        scheduler.start()
        while not job.is_callback_running:
            time.sleep(0.01)
        sys.exit(3)
    """
    assert run_python(script, store.url).returncode == 3
    assert [run.outcome for run in store.scheduler().history()] == ["abandoned"]
    assert store.sql("SELECT attempt, process FROM ontick_queue") == [(2, None)]


def test_the_web_example_runs_each_tick_once_in_three_workers(store, tmp_path):
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    examples = Path(__file__).parents[2] / "examples"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "web_app:app",
        "--workers=3",
        f"--port={port}",
        f"--app-dir={examples}",
    ]
    with subprocess.Popen(command, env=os.environ | {"ONTICK_STORE": store.url}, cwd=tmp_path) as server:
        try:
            admin = store.scheduler()
            wait_until(lambda: admin.history() and store.count("workers") == 3, 90)
            url = f"http://127.0.0.1:{port}/tenants/acme/report?schedule=@every+200ms"
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                urllib.request.Request(url, method="PUT")
            ).close()
            wait_until(lambda: len(admin.history("report:acme")) >= 5)
        finally:
            server.terminate()
    history = admin.history(limit=10**6)
    assert len({(run.job, run.scheduled_at) for run in history}) == len(history)
    assert store.count("workers") == 0
