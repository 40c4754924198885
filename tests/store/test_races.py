"""Changes to a declared job that meet each other, or the scheduler's start."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from ontick.store.worker.poller import Poller
from tests.support import wait_until

NEVER = "0 0 29 2 *"


@pytest.fixture
def meanwhile(monkeypatch):
    """Has another thread make a call when the test's next `owner.method` returns. Gives a wait for that."""

    def arrange(owner, method, call):
        original, made, thread = getattr(owner, method), [], threading.current_thread()

        def interrupted(*args, **kwargs):
            result = original(*args, **kwargs)
            if threading.current_thread() is thread and not made:
                made.append(pool.submit(call))
                wait(made, 0.2)  # it may have to wait for its turn
            return result

        monkeypatch.setattr(owner, method, interrupted)
        return lambda: made[0].result(20)

    with ThreadPoolExecutor(1) as pool:
        yield arrange


def during_start(meanwhile, scheduler, call):
    finish = meanwhile(Poller, "joined", call)
    scheduler.start()
    finish()


@pytest.mark.parametrize("removed", [False, True])
def test_stopping_a_job_that_has_a_successor_leaves_that_one_running(store, removed):
    with store.scheduler() as scheduler:
        old = scheduler.add(NEVER, lambda: "old", name="report")
        if removed:
            scheduler.remove("report")
        scheduler.add(NEVER, lambda: "new", name="report", replace=True)
        old.stop()
        scheduler.trigger("report")
        assert [run.result for run in wait_until(scheduler.history)] == ["new"]


def test_a_job_can_be_removed_during_the_start(store, meanwhile):
    scheduler = store.scheduler()
    scheduler.add(NEVER, print, name="report")
    during_start(meanwhile, scheduler, lambda: scheduler.remove("report"))
    assert (scheduler.jobs, store.count("jobs")) == ([], 0)


def test_a_job_that_is_stopped_during_the_start_stays_stopped(store, meanwhile):
    scheduler = store.scheduler()
    job = scheduler.add(NEVER, print, name="report")
    during_start(meanwhile, scheduler, job.stop)
    assert scheduler.get("report").is_active is False


def test_a_job_that_is_started_during_the_start_runs(store, meanwhile):
    scheduler = store.scheduler()
    job = scheduler.add("@every 50ms", lambda: "ran", name="report", start=False)
    during_start(meanwhile, scheduler, job.start)
    assert wait_until(lambda: [run for run in scheduler.history() if run.result == "ran"])


def test_a_schedule_that_is_set_during_the_start_is_stored(store, meanwhile):
    scheduler = store.scheduler()
    job = scheduler.add(NEVER, print, name="report")
    from ontick.store.backend import StoreBackend

    finish = meanwhile(StoreBackend, "join", lambda: job.set_time("0 0 1 1 *"))
    scheduler.start()
    finish()
    assert store.scheduler().get("report").cron_time.source == "0 0 1 1 *"


def test_a_job_that_is_added_as_its_namesake_is_removed_is_both_stored_and_declared(store, meanwhile):
    from ontick.store.backend import StoreBackend

    with store.scheduler() as scheduler:
        scheduler.add(NEVER, print, name="report")
        finish = meanwhile(
            StoreBackend,
            "committed",
            lambda: scheduler.add(NEVER, lambda: "new", name="report", replace=True),
        )
        scheduler.remove("report")
        finish()
        scheduler.trigger("report")
        assert [run.result for run in wait_until(scheduler.history)] == ["new"]


def test_on_complete_may_add_a_job_when_its_own_is_removed(store):
    with store.scheduler() as scheduler:
        scheduler.add(NEVER, print, name="old", on_complete=lambda: scheduler.add(NEVER, print, name="new"))
        scheduler.remove("old")
        assert [job.name for job in scheduler.jobs] == ["new"]
