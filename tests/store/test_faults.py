"""Clocks that step, rows that are damaged, a database that is away, forks and signals."""

import json
import os
import signal
import threading
import time
from datetime import UTC, datetime

import pytest

from ontick import CronError, JobConfig, MemoryConfigProvider, Scheduler, current_run
from ontick.testing import VirtualClock
from tests.support import run_python, wait_until

pytest.importorskip("sqlalchemy")

NEVER = "0 0 29 2 *"
YEAR = 365 * 86400 * 10**6
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def with_job(store, /, cron_time, tick=print, **options):
    scheduler = store.scheduler(**options)
    scheduler.add(cron_time, tick, name="report")
    return scheduler


def hold_claim(store, *, expires_in, shift=0):
    """Leave a tick of the job as if another process were running it."""
    now = int(time.time() * 1e6) + shift
    store.scheduler().trigger("report")
    store.sql(
        "INSERT INTO ontick_workers VALUES ('other', 'other:1', :profile, :now, :now, :end, 1)",
        profile=json.dumps({"queues": None, "keep_runs": 1, "keep_for": 1}),
        now=now,
        end=now + int(expires_in * 1e6),
    )
    store.sql(
        "UPDATE ontick_queue SET scheduled_at = :now, run_at = :now, claimed_at = :now, process = 'other',"
        " state = 'running'",
        now=now,
    )


def test_a_clock_that_was_corrected_while_nothing_ran_strands_no_job_and_no_claim(store):
    with with_job(store, "@hourly"):
        pass
    store.sql("UPDATE ontick_jobs SET last_due = next_due + :year, next_due = next_due + :year", year=YEAR)
    hold_claim(store, expires_in=0.1, shift=YEAR)
    with with_job(store, "@hourly", lease="1s") as scheduler:
        assert store.next_due("report") - time.time() <= 3600
        wait_until(lambda: {"abandoned", "succeeded"} <= {run.outcome for run in scheduler.history()})


def test_a_step_forward_gives_other_processes_time_to_renew(store):
    from ontick.store.db.database import Database

    step = 0
    with VirtualClock() as clock:
        database = Database(store.url, None, lambda: round((clock.now().timestamp() + step) * 1e6))
        with with_job(store, NEVER, store=database) as scheduler:
            clock.advance("5s")
            hold_claim(store, expires_in=30)
            step = 600
            clock.advance("10s")
            assert scheduler.history() == []
            clock.advance("10s")
            assert [run.outcome for run in scheduler.history()] == ["succeeded", "abandoned"]


@pytest.mark.parametrize("moved_by", [-3600, 3600])
def test_a_change_to_a_zones_rules_neither_loses_nor_repeats_a_tick(store, moved_by):
    stored = time.time() // 60 * 60 - 60
    tick = datetime.fromtimestamp(stored + moved_by, UTC)
    scheduler = with_job(store, f"{tick.minute} {tick.hour} * * *")
    with scheduler:
        pass
    store.set_due("report", stored)
    with scheduler:
        wait_until(lambda: store.next_due("report") != stored and not store.count("queue"))
    ran = [run.scheduled_at for run in scheduler.history()]
    expected = ([tick], tick.timestamp() + 86400) if moved_by < 0 else ([], tick.timestamp())
    assert (ran, store.next_due("report")) == expected


@pytest.mark.parametrize("damage", [{"missed": "new"}, {"priority": 10**12}, {"jitter": 1e300}, {"new": 1}])
def test_an_option_that_cannot_be_read_stops_one_job_until_it_is_registered_again(store, caplog, damage):
    scheduler = with_job(store, "@every 50ms")
    scheduler.task("noop")(lambda: None)
    config = JobConfig("@every 50ms", name="broken", task="noop")
    scheduler.register(config)
    [(timing,)] = store.sql("SELECT timing FROM ontick_jobs")
    store.sql("UPDATE ontick_jobs SET timing = :timing", timing=json.dumps(json.loads(timing) | damage))
    with scheduler:
        wait_until(lambda: len(scheduler.history("report")) > 3)
        assert caplog.text.count("'broken'") == 1
        scheduler.register(config)
        wait_until(lambda: scheduler.history("broken"))


def test_a_claim_that_waited_long_for_its_task_is_found_when_the_task_arrives(store):
    with store.scheduler() as scheduler:
        web = store.scheduler()
        web.register(JobConfig(NEVER, name="acme", task="noop"))
        web.trigger("acme")
        store.sql("UPDATE ontick_queue SET run_at = run_at - :year", year=YEAR)
        scheduler.task("noop")(lambda: None)
        assert wait_until(scheduler.history)[0].outcome == "succeeded"


def test_a_removal_that_the_store_missed_is_tried_again(store):
    provider = MemoryConfigProvider([JobConfig(NEVER, "true", name="acme")])
    with store.scheduler(config_provider=provider) as scheduler:
        store.sql("ALTER TABLE ontick_jobs RENAME TO away")
        provider.unregister_cron_job("acme")
        scheduler.reload()
        store.sql("ALTER TABLE away RENAME TO ontick_jobs")
        scheduler.reload()
        assert scheduler.jobs == []


def test_a_restart_of_postgres_fails_no_later_call_and_holds_up_no_stop(new_cluster, monkeypatch):
    monkeypatch.setattr("ontick.store.worker.poller.LAST_WAIT", 600)
    with new_cluster() as cluster:
        scheduler = Scheduler(store=cluster.url(), lease="10m")
        scheduler.start()
        scheduler.history()
        cluster.restart()
        assert scheduler.history() == []
        cluster.stop()
        stopping = threading.Thread(target=scheduler.stop, daemon=True)
        stopping.start()
        stopping.join(30)
        assert not stopping.is_alive()


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_a_lease_that_runs_out_says_why_its_tick_is_cancelled(store, caplog):
    began, cancelled = threading.Event(), threading.Event()

    def tick():
        began.set()
        wait_until(lambda: current_run().is_cancelled)
        cancelled.set()

    with with_job(store, NEVER, tick, lease="2s") as scheduler:
        scheduler.trigger("report")
        assert began.wait(30)
        store.sql("ALTER TABLE ontick_workers RENAME TO away")
        assert cancelled.wait(30)
        wait_until(lambda: "The lease of 2s was not renewed in time" in caplog.text)


def test_a_process_that_is_frozen_while_it_starts_does_not_hold_up_the_others(postgres_url):
    import psycopg

    scheduler = Scheduler(store=postgres_url, keep_runs=1)
    runs = []
    scheduler.add("@every 50ms", lambda: runs.append(1), name="report")
    scheduler.history()
    with psycopg.connect(postgres_url) as frozen:
        frozen.execute("SELECT pg_advisory_xact_lock(%s)", [int.from_bytes(b"ontick")])
        with scheduler:
            wait_until(lambda: len(runs) > 5)


@posix_only
def test_a_signal_handler_that_interrupts_a_transaction_does_not_wait_for_it(store, monkeypatch):
    from ontick.store.db.sql import Transaction

    scheduler = store.scheduler()
    scheduler.register(JobConfig(NEVER, name="acme", task="noop"))
    errors = []

    def handle(number, frame):
        scheduler.pause("acme")
        try:
            scheduler.history()
        except CronError as error:
            errors.append(str(error))

    previous = signal.signal(signal.SIGUSR1, handle)
    try:
        monkeypatch.setattr(
            Transaction, "notify", lambda _: (monkeypatch.undo(), signal.raise_signal(signal.SIGUSR1))
        )
        scheduler.trigger("acme")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    wait_until(lambda: scheduler.get("acme").is_paused)
    assert ["signal handler" in error for error in errors] == [True]


@posix_only
def test_a_forked_child_fires_a_job_under_a_lease_of_its_own(store):
    script = """
        import os, sys
        from ontick import Scheduler
        with Scheduler(store=sys.argv[1]) as scheduler:
            job = scheduler.add("@never", lambda: os.getpid(), name="report")
            if not (child := os.fork()):
                job.fire_on_tick()
                os._exit(0)
            os.waitpid(child, 0)
            print([run.result == child for run in scheduler.history()], scheduler.in_progress())
    """
    done = run_python(script, store.url)
    assert done.stdout == "[True] []\n", done.stderr


@posix_only
def test_a_child_forked_while_a_provider_is_being_read_can_start(store):
    script = """
        import os, signal, sys, threading, warnings
        from ontick import MemoryConfigProvider, Scheduler

        warnings.simplefilter("ignore")
        parent, reading = os.getpid(), threading.Event()

        class Slow(MemoryConfigProvider):
            def get_configs(self):
                if os.getpid() == parent:
                    reading.set()
                    threading.Event().wait()
                return []

        scheduler = Scheduler(store=sys.argv[1], config_provider=Slow())
        threading.Thread(target=scheduler.reload, daemon=True).start()
        reading.wait()
        if os.fork() == 0:
            signal.alarm(20)
            with scheduler:
                print(scheduler.status().running, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(script, store.url).stdout == "True\n"


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_hosts_own_clock_decides_nothing(store, monkeypatch, skew):
    monkeypatch.setattr("ontick.clock.SYSTEM.time", lambda: time.time() + skew)
    ran, date = [], time.time() + 1
    with store.scheduler() as scheduler:
        scheduler.add(
            datetime.fromtimestamp(date, UTC), lambda: ran.append(time.time()), name="once", threshold=60_000
        )
        with pytest.raises(CronError, match="in the past"):
            scheduler.add(datetime.fromtimestamp(date - 90, UTC), print, name="past")
        assert wait_until(lambda: ran)[0] >= date - 0.001


def test_the_search_for_work_does_not_pass_a_claim_that_waits_for_a_worker(store):
    release = threading.Event()
    scheduler = with_job(store, NEVER, worker_count=1, lease="2s")
    scheduler.add(NEVER, lambda: release.wait(30), name="slow", priority=1)
    for name in ("slow", "report"):
        scheduler.trigger(name)
    store.sql("UPDATE ontick_queue SET run_at = run_at - :year", year=YEAR)
    with scheduler:
        renewals = set()
        wait_until(
            lambda: renewals.update(store.sql("SELECT seen_at FROM ontick_workers")) or len(renewals) > 4
        )
        release.set()
        wait_until(lambda: scheduler.history("report"))


def test_work_that_gets_behind_the_search_is_found(store, hourly):
    schedule, last = hourly
    with with_job(store, schedule, lease="2s") as scheduler:
        scheduler.trigger("report")
        wait_until(scheduler.history)
        store.set_due("report", last)
        wait_until(lambda: scheduler.history()[0].scheduled_at.timestamp() == last)
