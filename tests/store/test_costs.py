"""What a round costs depends on the work that it does. These count rows and statements, and time nothing."""

import pytest

from ontick.store import gates, queue
from ontick.store.worker import search
from ontick.testing import VirtualClock
from tests.store.conftest import Store
from tests.support import wait_until


@pytest.fixture
def postgres(postgres_url):
    store = Store(postgres_url)
    yield store
    store.close()


def test_plans_that_were_made_for_a_small_queue_do_not_read_a_large_one(postgres):
    scheduler = postgres.scheduler()
    scheduler.task("work", rate="1000/s")(lambda: None)

    def run_one_of_each_kind():
        for options in ({}, {"lock": "ledger"}, {"key": "order"}):
            scheduler.wait_for(scheduler.enqueue("work", **options).id, "30s")

    scheduler.enqueue("work", at="1d")
    postgres.sql("ALTER TABLE ontick_queue SET (autovacuum_enabled = false)")
    postgres.sql("ANALYZE")
    with scheduler:
        run_one_of_each_kind()
        scheduler.enqueue_many("work", [None] * 5000, at="1d")
        run_one_of_each_kind()

    def counted():
        statement = """
            SELECT n_tup_del, idx_tup_fetch + seq_tup_read FROM pg_stat_user_tables
            WHERE relname = 'ontick_queue'
        """
        return postgres.sql(statement)[0]

    wait_until(lambda: counted()[0] == 6, 30)
    assert counted()[1] < 5000


def test_the_round_trips_of_a_round_do_not_grow_with_its_jobs_and_tasks(postgres, monkeypatch):
    from ontick.store.db.pipeline import PipelineSession  # It needs psycopg.

    trips, send = [0], PipelineSession.send

    def count_and_send(session, queries, seconds):
        if queries[0].sql.startswith("BEGIN"):
            trips.append(0)
        trips[-1] += 1
        send(session, queries, seconds)

    monkeypatch.setattr(PipelineSession, "send", count_and_send)

    def most_trips(count):
        with VirtualClock("2027-01-04T08:59:59Z") as clock:
            scheduler = postgres.scheduler(namespace=f"of_{count}")
            for number in range(count):
                scheduler.task(f"task-{number}", lock=f"lock-{number}")(lambda: None)
                scheduler.add("0 9 * * *", lambda: None, name=f"job-{number}", queue=f"queue-{number}")
            with scheduler:
                for number in range(count):
                    scheduler.enqueue(f"task-{number}", at="1s")
                clock.advance("0.5s")
                trips[:] = [0]
                clock.advance("0.5s")
                most = max(trips)
                assert len(scheduler.history(outcome="succeeded")) == 2 * count
        return most

    assert most_trips(15) == most_trips(1)


@pytest.mark.parametrize("why", ["paused", "unserved"])
def test_a_backlog_that_cannot_run_leaves_the_line_at_its_lock_in_a_few_rounds(store, monkeypatch, why):
    advances, advance = [], gates.advance
    monkeypatch.setattr(gates, "advance", lambda change: advances.append(advance(change)))
    with VirtualClock() as clock:
        scheduler, other = store.scheduler(queues=["default"]), store.scheduler(queues=["bulk"])
        for each in (scheduler, other):
            each.task("bulk", lock="ledger", queue="bulk")(lambda: None)

        @scheduler.task(lock="ledger")
        def hold():
            scheduler.enqueue_many("bulk", [None] * 1500)
            scheduler.enqueue("urgent")
            clock.advance()
            scheduler.pause("bulk") if why == "paused" else other.stop()
            advances.clear()

        scheduler.task("urgent", lock="ledger")(lambda: None)
        with scheduler, other:
            scheduler.enqueue(hold)
            clock.advance("1s")
        assert [run.job for run in scheduler.history()] == ["urgent", "hold"]
    assert len(advances) < 20


def test_a_tick_is_claimed_at_once_however_many_lanes_come_before_its_own(store, monkeypatch):
    monkeypatch.setattr(search.LaneWindow, "move_past", lambda window, heads: None)
    monkeypatch.setattr(search, "LANES_AT_ONCE", 3)
    scheduler, ticks = store.scheduler(queues=["default"]), []
    scheduler.task("work")(lambda: None)
    for number in range(3):
        scheduler.enqueue("work", queue=f"another-{number}")
    scheduler.add("@every 100ms", lambda: ticks.append(None), name="job")
    with scheduler:
        wait_until(lambda: ticks, 30)


def test_a_task_with_runs_in_many_queues_locks_few_more_than_it_claims(store, monkeypatch):
    scheduler, calls, asked = store.scheduler(), [], []
    scheduler.task("work", concurrency=2)(lambda: calls.append(None))
    for number in range(200):
        scheduler.enqueue("work", queue=f"queue-{number}")
    lock_candidates = queue.lock_candidates

    def lock_and_note(*args):
        asked.append(lock_candidates(*args))
        return asked[-1]

    monkeypatch.setattr(queue, "lock_candidates", lock_and_note)
    with scheduler:
        wait_until(lambda: len(calls) == 200, 60)
    assert len(asked[0].rows) <= 4
