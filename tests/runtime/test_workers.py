"""The worker pool, on real threads."""

import threading
import time
from datetime import UTC, datetime, timedelta
from math import inf
from operator import call

import pytest

from ontick import CronError, Scheduler
from ontick.clock import SYSTEM
from ontick.model.admission import MOST_IN_PROGRESS
from ontick.runtime.pool import Pool
from ontick.runtime.runner import MOST_FOR_A_JOB as MOST_WORKERS
from ontick.runtime.timer import Timer
from ontick.runtime.workers import worker_ceilings
from tests.runtime.support import NEVER, nothing, outcomes
from tests.support import wait_until


def add_due_together(count, tick, **options):
    scheduler = Scheduler(**options)
    soon = datetime.now(UTC) + timedelta(milliseconds=50)
    for _ in range(count):
        scheduler.add(soon, tick, threshold=60_000, concurrency=count)
    return scheduler


@pytest.mark.parametrize(
    ("count", "priorities", "ceilings"),
    [
        (None, [10, 30, None, "any"], [10, 30, inf, inf]),
        (6, [20, 30, 40], [20, 30, 40, inf, inf, inf]),
        (2, [20, 30, 40], [20, 30]),
        (2, None, [inf, inf]),
    ],
)
def test_worker_count_pads_or_trims_the_priorities(count, priorities, ceilings):
    assert worker_ceilings(count, priorities) == ceilings


def test_a_job_that_no_worker_would_take_is_refused():
    with pytest.raises(CronError, match="no worker would take"):
        Scheduler(worker_priorities=[10]).add(NEVER, nothing)


def test_a_reserved_worker_is_kept_for_urgent_jobs(live, gate):
    scheduler = live(worker_priorities=[10, None])
    hung = scheduler.add(NEVER, gate.wait, run_on_init=True)
    wait_until(lambda: hung.is_callback_running)
    waiting = [scheduler.add(NEVER, nothing, priority=priority, run_on_init=True) for priority in (50, 11)]
    urgent = scheduler.add(NEVER, nothing, priority=10, run_on_init=True)
    wait_until(lambda: urgent.last_run)
    assert [job.last_date() for job in waiting] == [None, None]
    assert scheduler.status().oldest_waiting_tick
    gate.set()
    wait_until(lambda: len(scheduler.history()) == 4)
    assert scheduler.status().oldest_waiting_tick is None


def test_worker_count_is_a_limit():
    threads = []
    with add_due_together(
        30, lambda: threads.append(time.sleep(0.01) or threading.get_ident()), worker_count=3
    ):
        wait_until(lambda: len(threads) == 30)
    assert len(set(threads)) <= 3


def test_blocking_ticks_that_are_due_together_all_get_a_worker():
    meeting = threading.Barrier(200, timeout=20)
    with add_due_together(200, meeting.wait) as scheduler:
        wait_until(lambda: len(scheduler.history(limit=200)) == 200)
    assert outcomes(scheduler) == ["succeeded"] * 200


def test_blocking_ticks_get_workers_many_at_a_look_while_the_main_thread_computes(monkeypatch):
    steps, begun, gate, look = [], [], threading.Event(), Pool._look
    monkeypatch.setattr(
        Pool, "_look", lambda self, step, *rest: steps.append(step) or look(self, step, *rest)
    )
    with add_due_together(100, lambda: begun.append(1) or gate.wait(30)):
        end = time.monotonic() + 20
        while len(begun) < 100 and time.monotonic() < end:
            pass
        gate.set()
    assert len(begun) == 100
    assert max(steps) >= 16


def test_ticks_that_only_compute_get_few_threads():
    threads = []

    def compute():
        end = time.thread_time() + 0.002
        while time.thread_time() < end:
            sum(range(1000))
        threads.append(threading.get_ident())

    with add_due_together(300, compute):
        wait_until(lambda: len(threads) == 300)
    assert len(set(threads)) < 60


def test_a_hung_bare_job_holds_up_no_other(bare, gate):
    begun, ticks = [], []
    hung = bare("@every 2ms", lambda: begun.append(1) or gate.wait())
    wait_until(lambda: len(begun) == MOST_WORKERS and hung.last_run and hung.last_run.outcome == "overlapped")
    bare("@every 10ms", lambda: ticks.append(1))
    wait_until(lambda: len(ticks) > 3)
    assert len(begun) == MOST_WORKERS


def test_a_hung_job_takes_half_the_workers_and_has_a_bounded_backlog(live, gate):
    begun = []
    scheduler = live(worker_count=4)
    hung = scheduler.add("@every 2ms", lambda: begun.append(1) or gate.wait(), wait_for_completion=False)
    wait_until(lambda: "overlapped" in outcomes(scheduler) and len(begun) == 2)
    other = scheduler.add(NEVER, nothing, run_on_init=True)
    wait_until(lambda: other.last_run)
    hung.stop()
    assert (len(begun), outcomes(scheduler).count("cancelled")) == (2, MOST_IN_PROGRESS - 2)


def test_the_backlog_runs_once_the_job_recovers(live, gate):
    scheduler = live(worker_count=4)
    job = scheduler.add(NEVER, gate.wait, wait_for_completion=False)
    for _ in range(20):
        scheduler.trigger(job.name)
    wait_until(lambda: job.is_callback_running)
    gate.set()
    wait_until(lambda: outcomes(scheduler) == ["succeeded"] * 20)


def test_a_stopped_scheduler_leaves_no_threads():
    before = set(threading.enumerate())
    with add_due_together(5, lambda: time.sleep(0.01)) as scheduler:
        scheduler.add_listener(repr)
        wait_until(lambda: len(scheduler.history()) == 5)
    wait_until(lambda: {thread.name for thread in set(threading.enumerate()) - before} <= {"ontick-loop"})


@pytest.mark.parametrize(("longest_lag", "ends"), [(60, {"succeeded"}), (0, {"succeeded", "missed"})])
def test_under_overload_ticks_wait_for_a_while_and_then_are_late(monkeypatch, gate, longest_lag, ends):
    monkeypatch.setattr("ontick.memory.timetable.BACKLOG", 2)
    monkeypatch.setattr("ontick.memory.timetable.LONGEST_LAG", longest_lag)
    scheduler, heard = Scheduler(worker_count=1), []
    scheduler.add_listener(heard.append)
    for number in range(6):
        scheduler.add("* * * * * *", lambda: gate.wait(20), name=f"job-{number}", missed="skip")
    with scheduler:
        first = wait_until(scheduler.in_progress)[0].scheduled_at
        wait_until(lambda: datetime.now(UTC) > first + timedelta(seconds=2.4))
        assert not heard
        gate.set()
        last = first + timedelta(seconds=2)
        wait_until(lambda: sum(run.last_scheduled_at >= last for run in heard) >= 6)
    assert {run.outcome for run in heard if run.scheduled_at <= last} == ends


def test_workers_that_a_stall_roused_rest_once_the_line_is_brisk(gate, monkeypatch):
    for name in ("BRISK", "BRISK_WHEN_BUSY"):  # so that it is, however loaded the machine
        monkeypatch.setattr(f"ontick.runtime.pool.{name}", 1)
    threads, is_over = [], threading.Event()

    def work():
        gate.wait(20)
        threads.append(threading.get_ident())
        if not is_over.is_set():
            pool.submit([work])

    pool = Pool("test", call, [inf] * 16, timer := Timer(SYSTEM))
    pool.submit([work] * 1000)
    wait_until(lambda: len(pool._busy) == 16 and not pool._watching)
    gate.set()
    try:
        assert wait_until(lambda: len(threads) > 20_000 and len(pool._busy) <= 2)
    finally:
        is_over.set()
        wait_until(pool.is_idle)
        pool.close()
        timer.close()


def test_bare_jobs_of_one_name_do_not_wait_for_each_other(bare, gate):
    jobs = [bare("@every 10ms", gate.wait, name="twin", wait_for_completion=True) for _ in range(2)]
    begun = []
    bare("@every 10ms", lambda: begun.append(1), name="twin", wait_for_completion=True)
    wait_until(lambda: len(begun) > 2 and all(job.is_callback_running for job in jobs))
