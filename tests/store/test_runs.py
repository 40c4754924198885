"""The contract for runs: claiming, late ticks, overlap, retries and steering, across schedulers."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from ontick import Outcome, current_run
from tests.runtime.support import assert_each_tick_once
from tests.support import wait_until

NEVER = "0 0 29 2 *"


def recorder(runs):
    return lambda: runs.append(current_run())


def outcomes(scheduler, name=None):
    return [run.outcome for run in reversed(scheduler.history(name, 10_000))]


def test_three_schedulers_run_each_tick_once(store):
    runs = []
    schedulers = [store.scheduler() for _ in range(3)]
    for scheduler in schedulers:
        for number in range(10):
            scheduler.add("@every 100ms", recorder(runs), name=f"job-{number}", wait_for_completion=False)
        scheduler.start()
    wait_until(lambda: len(runs) >= 150)
    for scheduler in schedulers:
        scheduler.stop()

    ran = Counter((run.job, run.scheduled_at) for run in runs)
    assert set(ran.values()) == {1}
    assert all(run.started_at >= run.scheduled_at for run in runs)
    history = schedulers[0].history(limit=10_000)
    assert Counter((run.job, run.scheduled_at) for run in history if run.outcome == "succeeded") == ran
    times = sorted(run.scheduled_at for run in runs if run.job == "job-0")
    assert {later - earlier for earlier, later in pairwise(times[:-3])} == {timedelta(milliseconds=100)}


def test_tasks_run_with_room_for_more_runs_than_a_round_claims(store):
    runs, tasks = [], ["mail", "report", "sync"]
    scheduler = store.scheduler(worker_count=10_000)
    for task in tasks:
        scheduler.task(task, concurrency=10_000)(recorder(runs))
        scheduler.enqueue(task)
    with scheduler:
        wait_until(lambda: len(runs) == len(tasks))
    assert sorted(run.job for run in runs) == tasks


def test_an_interval_that_starts_between_microseconds_repeats_no_tick(store):
    runs = []
    with store.scheduler() as scheduler:
        start_at = datetime.now(UTC).replace(microsecond=123_457)
        scheduler.add("@every 33ms", recorder(runs), name="odd", start_at=start_at, wait_for_completion=False)
        wait_until(lambda: len(runs) >= 20)
    times = sorted(run.scheduled_at for run in runs)[:15]
    assert {round((later - earlier).total_seconds(), 4) for earlier, later in pairwise(times)} == {0.033}


@pytest.mark.parametrize(
    ("missed", "hours_ago_run", "hours_ago_missed"),
    [("run_once", [0], [(3, 1)]), ("run_all", [3, 2, 1, 0], []), ("skip", [], [(3, 0)])],
)
def test_ticks_due_while_nothing_was_alive_follow_the_policy(
    store, hourly, missed, hours_ago_run, hours_ago_missed
):
    schedule, last = hourly
    runs = []
    scheduler = store.scheduler()
    scheduler.add(schedule, recorder(runs), name="report", missed=missed)
    with scheduler:
        pass
    store.set_due("report", last - 3 * 3600)
    with scheduler:
        wait_until(lambda: len(scheduler.history()) == len(hours_ago_run) + len(hours_ago_missed))

    def hours_ago(moment):
        return (last - moment.timestamp()) / 3600

    assert [hours_ago(run.scheduled_at) for run in runs] == hours_ago_run
    stretches = [run for run in scheduler.history() if run.outcome is Outcome.missed]
    assert [
        (hours_ago(run.scheduled_at), hours_ago(run.last_scheduled_at)) for run in stretches
    ] == hours_ago_missed
    assert store.next_due("report") == last + 3600


def test_owed_ticks_take_turns_across_schedulers(store, hourly):
    schedule, last = hourly
    spans = []

    def tick():
        began = time.monotonic()
        time.sleep(0.01)
        spans.append((began, time.monotonic(), current_run().scheduled_at))

    first, second = store.scheduler(), store.scheduler()
    for scheduler in (first, second):
        scheduler.add(schedule, tick, name="report", missed="run_all", wait_for_completion=False)
        scheduler.start()
    store.sql("UPDATE ontick_jobs SET next_due = :due", due=int((last - 9 * 3600) * 1e6))
    first.add(NEVER, print, name="other")  # a new ability makes it look far back
    wait_until(lambda: len(spans) == 10)
    assert all(one[1] <= other[0] and one[2] < other[2] for one, other in pairwise(spans))


def test_waiting_for_a_claim_or_a_worker_is_not_lateness(store):
    release, runs = threading.Event(), []
    with store.scheduler(worker_count=1) as scheduler:
        blocker = scheduler.add(NEVER, release.wait, name="blocker", run_on_init=True)
        wait_until(lambda: blocker.is_callback_running)
        due = datetime.now(UTC) + timedelta(seconds=0.5)
        scheduler.add(due, recorder(runs), name="strict", threshold=1)
        wait_until(lambda: store.count("queue") == 2)
        release.set()
        wait_until(lambda: outcomes(scheduler, "strict"))
    assert outcomes(scheduler, "strict") == ["succeeded"]


def test_a_run_on_one_scheduler_overlaps_a_tick_on_another(store):
    release, heard = threading.Event(), []
    first, second = store.scheduler(), store.scheduler()
    job = first.add(NEVER, release.wait, name="slow")
    second.add(NEVER, release.wait, name="slow")
    second.add_listener(heard.append)
    first.start()
    first.trigger("slow")
    wait_until(lambda: job.is_callback_running)
    second.start()
    second.trigger("slow")
    release.set()
    wait_until(lambda: outcomes(first) == ["overlapped", "succeeded"])
    assert [run.outcome for run in wait_until(lambda: heard)] == ["overlapped"]


def test_a_pending_retry_survives_a_restart(store):
    handled = []

    def start():
        scheduler = store.scheduler()
        scheduler.add(
            NEVER, lambda: 1 / 0, name="flaky", retries=1, retry_delay="1h", error_handler=handled.append
        )
        scheduler.start()
        return scheduler

    first = start()
    first.trigger("flaky")
    wait_until(first.history)
    first.stop()
    [(run_at,)] = store.sql("SELECT run_at FROM ontick_queue")
    assert run_at / 1e6 == pytest.approx(time.time() + 3600, abs=960)
    assert handled == []

    store.sql("UPDATE ontick_queue SET run_at = 0")
    second = start()
    wait_until(lambda: len(second.history()) == 2)
    last, earlier = second.history()
    assert (earlier.attempt, last.attempt, last.scheduled_at) == (1, 2, earlier.scheduled_at)
    assert str(last.error) == "ZeroDivisionError: division by zero"
    assert [type(error) for error in wait_until(lambda: handled)] == [ZeroDivisionError]
    assert wait_until(lambda: store.count("queue") == 0)


def test_a_pause_holds_across_restarts_and_owes_nothing(store):
    runs = []
    worker, admin = store.scheduler(), store.scheduler()
    worker.add("@every 50ms", recorder(runs), name="busy", missed="run_all")
    with worker:
        admin.pause("busy")
    with worker:
        assert worker.get("busy").is_paused
        assert store.next_due("busy") is None
        wait_until(lambda: store.count("queue") == 0)
        runs.clear()
        admin.trigger("busy")
        wait_until(lambda: runs)
        resumed = datetime.now(UTC) - timedelta(milliseconds=2)
        admin.resume("busy")
        wait_until(lambda: len(runs) > 3)
    assert all(run.scheduled_at > resumed for run in runs[1:])


def test_pausing_records_what_was_owed_and_runs_none_of_it(store, hourly):
    schedule, last = hourly
    scheduler = store.scheduler()
    scheduler.add(schedule, print, name="report")
    with scheduler:
        pass
    store.set_due("report", last)
    scheduler.pause("report")
    assert outcomes(scheduler) == ["missed"]
    assert wait_until(lambda: store.count("queue") == 0)


def test_time_for_which_a_job_was_stopped_owes_nothing(store, hourly):
    schedule, last = hourly
    with store.scheduler() as scheduler:
        job = scheduler.add(schedule, print, name="report")
        job.stop()
        wait_until(lambda: scheduler.get("report").is_orphaned)
        store.set_due("report", last)
        job.start()
        assert store.next_due("report") == last + 3600
    assert scheduler.history() == []


def test_the_most_urgent_is_claimed_first_and_reserved_workers_stay_free(store):
    release, order = threading.Event(), []
    with store.scheduler(worker_priorities=[10, None]) as scheduler:
        blocker = scheduler.add(NEVER, release.wait, name="blocker", run_on_init=True)
        wait_until(lambda: blocker.is_callback_running)
        for priority in (90, 20, 50, 5):
            scheduler.add(
                NEVER, lambda: order.append(current_run().job), name=f"p{priority}", priority=priority
            )
            scheduler.trigger(f"p{priority}")
        wait_until(lambda: scheduler.history("p5"))
        wait_until(
            lambda: store.sql("SELECT job FROM ontick_queue WHERE process IS NOT NULL") == [("blocker",)]
        )
        release.set()
        wait_until(lambda: len(order) == 4)
    assert order == ["p5", "p20", "p50", "p90"]


def test_a_scheduler_claims_only_its_queues_and_its_own_code(store):
    ran = []
    mail, other = store.scheduler(queues=["mail"]), store.scheduler()
    for name, queue in (("send", "mail"), ("resize", "images")):
        mail.add(NEVER, lambda: ran.append(("mail", current_run().job)), name=name, queue=queue)
    other.add(NEVER, lambda: ran.append(("other", current_run().job)), name="backup")
    with mail, other:
        for name in ("resize", "send", "backup"):
            mail.trigger(name)
        wait_until(lambda: len(mail.history()) == 2)
        assert {job.name: job.is_orphaned for job in other.jobs} == {
            "send": False,
            "resize": True,
            "backup": False,
        }
    assert sorted(ran) == [("mail", "send"), ("other", "backup")]
    assert store.sql("SELECT job FROM ontick_queue") == [("resize",)]


def test_a_full_scheduler_leaves_ticks_to_one_with_room(store):
    release, ran = threading.Event(), []
    schedulers = {name: store.scheduler(worker_count=2) for name in ("one", "two")}
    for which, scheduler in schedulers.items():
        for number in range(4):
            scheduler.add(
                NEVER, lambda which=which: (ran.append(which), release.wait()), name=f"job-{number}"
            )
        scheduler.start()
    for number in range(4):
        schedulers["one"].trigger(f"job-{number}")
    wait_until(lambda: len(ran) == 4)
    release.set()
    assert Counter(ran) == {"one": 2, "two": 2}


def test_a_job_that_hangs_leaves_workers_for_the_others(store):
    release, runs = threading.Event(), []
    with store.scheduler(worker_count=4) as scheduler:
        scheduler.add("@every 10ms", release.wait, name="hangs", wait_for_completion=False)
        wait_until(lambda: "overlapped" in outcomes(scheduler, "hangs"))
        scheduler.add("@every 20ms", recorder(runs), name="healthy")
        wait_until(lambda: len(runs) > 5)
        assert store.sql("SELECT count(*) FROM ontick_queue WHERE job = 'hangs'") == [(100,)]
        scheduler.pause("hangs")
        release.set()


def test_jitter_only_delays(store):
    runs = []
    with store.scheduler() as scheduler:
        scheduler.add("@every 100ms", recorder(runs), name="spread", jitter="80ms", wait_for_completion=False)
        wait_until(lambda: len(runs) >= 12)
    delays = [(run.started_at - run.scheduled_at).total_seconds() for run in runs]
    assert min(delays) >= 0
    assert max(delays) > 0.02
    assert len({run.scheduled_at for run in runs}) == len(runs)


def test_a_thread_past_its_limit_is_recorded_at_once_and_keeps_its_claim(store):
    release = threading.Event()
    with store.scheduler() as scheduler:
        scheduler.add(NEVER, release.wait, name="stuck", time_limit="50ms", run_on_init=True)
        wait_until(scheduler.history)
        scheduler.trigger("stuck")
        release.set()
        wait_until(lambda: store.count("queue") == 0)
    assert outcomes(scheduler) == ["timed_out", "overlapped"]


@pytest.mark.parametrize(
    ("on_crash", "expected"), [("rerun", ["abandoned", "succeeded"]), ("skip", ["abandoned"])]
)
def test_a_run_cut_short_by_shutdown_follows_on_crash(store, on_crash, expected):
    async def tick():
        await asyncio.sleep(60 if current_run().attempt == 1 else 0)

    scheduler = store.scheduler()
    job = scheduler.add(NEVER, tick, name="long", on_crash=on_crash, run_on_init=True)
    scheduler.start()
    wait_until(lambda: job.is_callback_running)
    scheduler.stop("0s")
    with scheduler:
        wait_until(lambda: store.count("queue") == 0)
    assert outcomes(scheduler) == expected


def test_shutdowns_use_up_nothing(store):
    release = threading.Event()
    scheduler = store.scheduler()
    attempts = []

    def tick():
        attempts.append(current_run().attempt)
        while not current_run().is_cancelled:
            release.wait(0.005)

    scheduler.add(NEVER, tick, name="long", run_on_init=True)
    for attempt in range(1, 7):
        scheduler.start()
        wait_until(lambda attempt=attempt: attempt in attempts)
        scheduler.stop("0s")
    assert outcomes(scheduler) == ["abandoned"] * 6
    assert store.sql("SELECT attempt, failures, crashes FROM ontick_queue") == [(7, 0, 0)]


def test_shutdown_releases_claims_that_had_not_begun(store):
    release, runs = threading.Event(), []
    scheduler = store.scheduler(worker_count=2)
    job = scheduler.add(
        NEVER, lambda: (runs.append(current_run()), release.wait()), name="job", wait_for_completion=False
    )
    scheduler.trigger("job")
    scheduler.trigger("job")
    scheduler.start()  # takes both, and one waits as the job has its share of the workers
    wait_until(lambda: job.is_callback_running)
    stopper = threading.Thread(target=scheduler.stop)
    stopper.start()
    wait_until(lambda: not scheduler.status().running)
    release.set()
    stopper.join()
    assert store.sql("SELECT attempt, process FROM ontick_queue") == [(1, None)]
    assert (store.count("workers"), store.count("declarations")) == (0, 0)
    with scheduler:
        wait_until(lambda: len(runs) == 2)
    assert outcomes(scheduler) == ["succeeded", "succeeded"]


def test_a_process_taken_for_dead_cancels_its_tick_and_cannot_overwrite_its_successor(store):
    cancelled = threading.Event()

    def tick():
        if current_run().attempt == 1:
            wait_until(lambda: current_run().is_cancelled)
            cancelled.set()
        return current_run().attempt

    with store.scheduler(lease="2s") as scheduler:
        job = scheduler.add(NEVER, tick, name="job", run_on_init=True)
        wait_until(lambda: job.is_callback_running)
        with store.engine.begin() as connection:  # as if another process had taken it over and finished it
            connection.exec_driver_sql("DELETE FROM ontick_workers")
            connection.exec_driver_sql("DELETE FROM ontick_queue")
        assert cancelled.wait(20)
        wait_until(lambda: not job.is_callback_running)
    assert (job.last_run.outcome, scheduler.history()) == ("abandoned", [])


@pytest.mark.parametrize("commits", [True, False])
def test_a_commit_whose_answer_is_lost_neither_loses_nor_repeats_a_tick(store, commits):
    from ontick.store import StoreError
    from ontick.store.db.database import Database

    runs, faults = [], []

    class Unreliable(Database):
        @contextmanager
        def transaction(self, *args):
            is_pollers = threading.current_thread().name == "ontick-store" and args[0] == "write"
            drops = is_pollers and len(runs) >= len(faults) * 2 and len(faults) < 4
            faults.extend([None] * drops)
            with super().transaction(*args) as tx:
                yield tx
                if drops and not commits:
                    raise StoreError("the line went dead")
            if drops:
                raise StoreError("the line went dead")

    with store.scheduler(store=Unreliable(store.url)) as scheduler:
        scheduler.add("@every 50ms", recorder(runs), name="job", wait_for_completion=False)
        wait_until(lambda: len(faults) == 4 and len(runs) > 60)
        scheduler.pause("job")
        wait_until(lambda: store.count("queue") == 0)
    assert_each_tick_once(scheduler.history(limit=10_000), 50)
    assert len({run.scheduled_at for run in runs}) == len(runs)


def test_a_tick_that_holds_every_pooled_connection_cannot_cost_the_lease(postgres_url):
    import sqlalchemy

    from ontick import Scheduler

    url = postgres_url.replace("postgresql:", "postgresql+psycopg:")
    engine = sqlalchemy.create_engine(url, pool_size=1, max_overflow=0, isolation_level="AUTOCOMMIT")

    def tick():
        with engine.connect():
            first = scheduler.status().last_store_contact
            wait_until(lambda: scheduler.status().last_store_contact > first + timedelta(seconds=1))

    with Scheduler(store=engine) as scheduler:
        job = scheduler.add(NEVER, tick, run_on_init=True)
        wait_until(lambda: job.last_run)
    assert job.last_run.outcome == "succeeded"
    engine.dispose()


def test_status_tells_of_the_store(store):
    scheduler = store.scheduler()
    assert scheduler.status().last_store_contact is None
    with scheduler:
        status = scheduler.status()
    assert status.healthy
    assert abs(status.last_store_contact - datetime.now(UTC)) < timedelta(seconds=30)
    assert not scheduler.status().healthy
